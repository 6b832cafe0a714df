"""Backups of a deployment whose history is SQLite: making them, and putting them back."""
