"""What a worker needs of an agent, whichever framework it is written for."""

from typing import Protocol

from ..schema import Run
from ..sessions import Log, Session


class Driver(Protocol):
    """If it also has an async `close()`, the worker awaits that when it stops. Its `name`, or else
    its class's, tells its workers from those of other agents.

    The run's message is appended with its start. A driver whose framework does that itself sets
    `appends_message = True`.
    """

    async def drive(self, log: Log, session: Session, run: Run) -> None:
        """Append all that the agent yields, until its turn ends.

        `session` has the state but no past events, and is tied to the run. Appends go through it
        or through other handles so tied (`Session.tie_to_run`), and chunks through `Log.stream`. An
        exception fails the run, and the driver first appends an error event for it. When
        cancelled it just stops: the worker closes what was left unfinished.
        """
