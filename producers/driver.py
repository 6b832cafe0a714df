"""What a worker needs of an agent, whichever framework it is written for."""

from typing import Protocol

from ..schema import Run, SessionKey
from ..sessions import Log


class Driver(Protocol):
    """If it also has an async `close()`, the worker awaits that when it stops."""

    async def drive(self, log: Log, key: SessionKey, run: Run) -> None:
        """Append the run's message, and then all that the agent yields, until its turn ends.

        Appends go through handles tied to the run (`Session.tie_to_run`), and chunks through
        `Log.stream`. An exception fails the run, and the driver first appends an error event for
        it. When cancelled it just stops: the worker closes what was left unfinished.
        """
