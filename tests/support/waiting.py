"""Waiting on a condition, with a deadline.

An AssertionError from a check means "not yet" and is shown if time runs out. Any other error
is raised at once.
"""

import inspect
import time
from contextlib import contextmanager

import anyio


async def eventually(check, *, timeout=20):
    """Return the first truthy result of `check`, which is sync or async."""
    attempts = _Attempts(check, timeout)
    with anyio.move_on_after(timeout):
        while True:
            with attempts.noting_failure():
                result = check()
                attempts.last = await result if inspect.isawaitable(result) else result
                if attempts.last:
                    return attempts.last
            await anyio.sleep(attempts.next_pause())
    raise attempts.timed_out()


def wait_until(check, *, timeout=20):
    """Return the first truthy result of `check`, which is sync."""
    attempts = _Attempts(check, timeout)
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with attempts.noting_failure():
            attempts.last = check()
            if inspect.isawaitable(attempts.last):
                raise TypeError("An async check needs `eventually`.")
            if attempts.last:
                return attempts.last
        time.sleep(attempts.next_pause())
    raise attempts.timed_out()


class _Attempts:
    def __init__(self, check, timeout):
        self.last = "no answer"
        self._check = check
        self._timeout = timeout
        self._pause = 0.001

    @contextmanager
    def noting_failure(self):
        try:
            yield
        except AssertionError as failure:
            self.last = failure

    def next_pause(self):
        self._pause = min(self._pause * 1.3, 0.05)
        return self._pause

    def timed_out(self):
        try:
            check = inspect.getsource(self._check).strip()
        except (OSError, TypeError):
            check = repr(self._check)
        return AssertionError(
            f"Not true after {self._timeout} s: {check}\nThe last check gave: {self.last!r}"
        )
