"""Records as a conversation that people can read."""

from .screen import Screen
from .transcript import Transcript
from .wording import assignment, local_time, of_run

__all__ = ["Screen", "Transcript", "assignment", "local_time", "of_run"]
