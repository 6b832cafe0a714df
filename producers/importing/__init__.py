"""Bringing recorded sessions into the log."""

from .files import FileImport, import_files
from .loading import DifferentRecording, Imported, import_session, load_recording
from .recording import Recording

__all__ = [
    "DifferentRecording",
    "FileImport",
    "Imported",
    "Recording",
    "import_files",
    "import_session",
    "load_recording",
]
