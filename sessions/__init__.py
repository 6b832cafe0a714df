"""The client: `async with connect() as log`."""

from ..history.rebuilding import Difference
from ..history.writes import DeadLetter
from .export import export_session
from .following import Feed
from .handle import Session
from .listing import SessionInfo
from .log import Log, connect
from .rebuilding import Rebuilt
from .replaying import Replay
from .settings import Settings
from .status import Status

__all__ = [
    "DeadLetter",
    "Difference",
    "Feed",
    "Log",
    "Rebuilt",
    "Replay",
    "Session",
    "SessionInfo",
    "Settings",
    "Status",
    "connect",
    "export_session",
]
