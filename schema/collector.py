"""Keeping Python's garbage collector out of a large decoding.

That makes thousands of objects and no cycle. Left on, the collector would take them for growth,
and walk the whole heap several times over.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_LARGE_BYTES = 64 * 1024


@contextmanager
def collector_paused() -> Iterator[None]:
    # Found off, it is left alone: the thread that paused it may be turning it on just now.
    if was_on := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def decode_undisturbed(decode: Callable[[bytes], T], data: bytes) -> T:
    if len(data) < _LARGE_BYTES:
        return decode(data)
    with collector_paused():
        return decode(data)
