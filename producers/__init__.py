"""What writes to the log."""

from .importing import (
    DifferentRecording,
    FileImport,
    Imported,
    Recording,
    import_files,
    import_session,
    load_recording,
)

__all__ = [
    "DifferentRecording",
    "FileImport",
    "Imported",
    "Recording",
    "import_files",
    "import_session",
    "load_recording",
]
