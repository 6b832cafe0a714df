"""What writes to the log."""

from .agent import Agent, Context
from .driver import Driver
from .failures import AgentError
from .importing import (
    DifferentRecording,
    FileImport,
    Imported,
    Recording,
    StoreImport,
    import_files,
    import_session,
    import_store,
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
    "StoreImport",
    "Worker",
    "import_files",
    "import_session",
    "import_store",
    "load_recording",
]
