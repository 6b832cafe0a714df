"""Bringing recorded sessions into the log."""

from .files import FileImport, import_files
from .loading import DifferentRecording, Imported, import_session, load_recording
from .recording import Recording
from .stores import StoreImport, import_store, is_store

__all__ = [
    "DifferentRecording",
    "FileImport",
    "Imported",
    "Recording",
    "StoreImport",
    "import_files",
    "import_session",
    "import_store",
    "is_store",
    "load_recording",
]
