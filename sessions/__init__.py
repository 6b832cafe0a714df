"""The client: `async with connect() as log`."""

from ..history.writes import DeadLetter
from .export import export_session
from .following import Feed
from .handle import Session
from .log import Log, SessionInfo, connect
from .settings import Settings
from .status import Status

__all__ = [
    "DeadLetter",
    "Feed",
    "Log",
    "Session",
    "SessionInfo",
    "Settings",
    "Status",
    "connect",
    "export_session",
]
