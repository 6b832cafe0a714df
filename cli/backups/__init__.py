"""Backups of a deployment whose history is SQLite: making them, and putting them back."""

from .manifest import Manifest
from .restoring import restore_backup
from .taking import take_backup

__all__ = ["Manifest", "restore_backup", "take_backup"]
