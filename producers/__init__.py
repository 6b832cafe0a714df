"""What writes to the log."""

from .agent import Agent, Context
from .driver import Driver
from .failures import AgentError
from .importing import (
    DifferentRecording,
    FileImport,
    Imported,
    Recording,
    import_files,
    import_session,
    load_recording,
)
from .runner import Runner
from .worker import Worker

__all__ = [
    "Agent",
    "AgentError",
    "Context",
    "DifferentRecording",
    "Driver",
    "FileImport",
    "Imported",
    "Recording",
    "Runner",
    "Worker",
    "import_files",
    "import_session",
    "load_recording",
]
