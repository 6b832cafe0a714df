"""How long work tells its caller how far it has come."""

from collections.abc import Callable

Progress = Callable[[int, int], object]
"""Takes how much is done, and of how much."""


def no_progress(done: int, total: int) -> None:
    """For a caller that does not ask."""
