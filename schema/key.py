"""The name of a session."""

import msgspec

from .errors import InvalidInput

MAX_ID_BYTES = 512


class SessionKey(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """Names a session. Each id is 1 to 512 bytes of any text but NUL, `.` or `..`."""

    app: str
    user: str
    session: str

    def __str__(self) -> str:
        return f"{self.app}/{self.user}/{self.session}"

    def check(self) -> None:
        """Raise `InvalidInput` unless all three ids are valid."""
        check_id("app", self.app)
        check_id("user", self.user)
        check_id("session", self.session)


def check_id(role: str, value: object) -> None:
    """Raise `InvalidInput` unless `value` can be the id of an app, user, session or run."""
    if type(value) is not str:
        raise InvalidInput(f"The {role} id must be a str, not {type(value).__name__}.")
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        raise InvalidInput(f"The {role} id {value!r:.60} holds a lone surrogate.") from error
    if not 1 <= size <= MAX_ID_BYTES:
        raise InvalidInput(f"The {role} id must be 1 to {MAX_ID_BYTES} bytes long, not {size}.")
    if "\0" in value:
        raise InvalidInput(f"The {role} id {value!r:.60} holds a NUL character.")
    if value in (".", ".."):
        raise InvalidInput(f"The {role} id cannot be {value!r}, which no URL can carry.")
