"""Where the program starts."""

import gc
import io
import signal
import sys


def main() -> None:
    # A batch holds thousands of objects and no cycle, so the default of 700 only wastes time.
    gc.set_threshold(20_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        # Loading takes long enough for a Ctrl-C to land in it.
        from .app import app

        app(prog_name="turnlog")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
