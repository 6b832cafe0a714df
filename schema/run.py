"""A run: one turn of an agent, queued by anyone and carried out by a worker."""

from typing import Literal

from .codec import stored_decoder
from .content import Model
from .event import Event
from .tracing import Trace

RunStatus = Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]
Ending = Literal["done", "failed", "cancelled", "interrupted"]
Stop = Literal["cancelled", "interrupted"]
IfBusy = Literal["queue", "refuse", "interrupt"]


class Run(Model, frozen=True, kw_only=True):
    """A run as of one `run` record. It is started at most once."""

    id: str
    status: RunStatus
    invocation_id: str
    message: Event | None = None
    """What the user said, while the run is queued. After that it is an event of the session."""
    worker: str = ""
    start_seq: int = 0
    """The session's seq when the run started: the events after it are the run's."""
    stop: Stop | None = None
    """Set while a running run is asked to stop: the status that it will end with."""
    error: str | None = None
    """Why the run failed or was interrupted."""
    trace: Trace | None = None
    """The W3C trace context of its submission, while the run is queued."""

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "running")


decode_run = stored_decoder(Run).decode
