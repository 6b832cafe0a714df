"""Every error that turnlog raises. Each message says what happened and what to do next."""


class TurnlogError(Exception):
    """The root of all turnlog errors."""


class InvalidInput(TurnlogError, ValueError):
    """An event, id, cursor, file or setting is not valid. Nothing was written."""


class LimitExceeded(InvalidInput):
    """Input is past a stated limit of size or nesting. Nothing was written."""


class SessionNotFound(TurnlogError, LookupError):
    """The session was never created, or has been deleted."""

    def __init__(self, key: object) -> None:
        super().__init__(key)
        self.key = key

    def __str__(self) -> str:
        return f"There is no session {self.key}."


class SessionExists(TurnlogError):
    """The session's id is in use. Nothing was written."""

    def __init__(self, key: object) -> None:
        super().__init__(key)
        self.key = key

    def __str__(self) -> str:
        return f"The session {self.key} exists already."


class RunNotFound(TurnlogError, LookupError):
    """No run with that id was ever submitted to the session."""

    def __init__(self, key: object, run_id: str) -> None:
        super().__init__(key, run_id)
        self.key = key
        self.run_id = run_id

    def __str__(self) -> str:
        return f"The session {self.key} has no run {self.run_id!r}."


class SessionBusy(TurnlogError):
    """The session has an open run, and the caller asked not to wait. Nothing was written."""

    def __init__(self, key: object, run_id: str) -> None:
        super().__init__(key, run_id)
        self.key = key
        self.run_id = run_id

    def __str__(self) -> str:
        return f"The session {self.key} is busy with the run {self.run_id!r}. Wait, or cancel it."


class Conflict(TurnlogError):
    """Another writer got there first. Nothing was written: load the session and decide again."""

    def __init__(self, expected: int, actual: int, reason: str = "another writer appended") -> None:
        super().__init__(expected, actual, reason)
        self.expected = expected
        self.actual = actual
        self.reason = reason

    def __str__(self) -> str:
        place = f"Expected the session at seq {self.expected}, but it is at {self.actual}"
        if self.expected == self.actual:
            place = f"Could not append at seq {self.actual}"
        return f"{place}: {self.reason}. Load it again."


class Unavailable(TurnlogError):
    """A server cannot be reached or cannot do the work now. Trying again is safe."""


class OutcomeUnknown(Unavailable, TimeoutError):
    """An append timed out and may have been stored. Appending the same events again is safe."""


class BusFull(Unavailable):
    """Redis is at its memory limit. Appends work again once the backlog has drained."""


class Misconfigured(TurnlogError):
    """The servers are set up in a way that could lose or mix up data. Nothing was changed."""


class LeaseLost(TurnlogError):
    """Another process has taken this work over, so the write was refused."""
