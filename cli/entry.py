"""Where the program starts."""

import gc
import io
import os
import signal
import sys


def main() -> None:
    # A batch of records or frames holds thousands of objects and no cycle, so the default of 700
    # only wastes time, and the full passes that it leads to stall every stream.
    gc.set_threshold(20_000)
    _fill_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        # Loading takes long enough for a Ctrl-C to land in it.
        from .app import app

        app(prog_name="turnlog")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _fill_closed_streams() -> None:
    """A socket would take a closed stream's number, and libuv aborts when it closes such a one."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115, PTH123
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
