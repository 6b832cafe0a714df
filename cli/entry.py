"""Where the program starts."""

import io
import signal
import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        # Loading takes long enough for a Ctrl-C to land in it.
        from .app import app

        app(prog_name="turnlog")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
