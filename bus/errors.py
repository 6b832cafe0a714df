"""What goes wrong with Redis, put in words that say what to do and hold no secret."""

import ssl

from redis import exceptions

from ..schema import BusFull, Misconfigured, TurnlogError, Unavailable

FAILURES = (TimeoutError, exceptions.RedisError, OSError)

_MOVING = (exceptions.AskError, exceptions.TryAgainError)
_PASSING = (
    *_MOVING,
    exceptions.ClusterDownError,
    exceptions.ConnectionError,
    exceptions.ReadOnlyError,
    exceptions.TimeoutError,
    OSError,
)


class Refusal(TurnlogError):
    """A script declined to run. `code` says why."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


class WrongServer(exceptions.RedisError):
    """What answered is not what the URL says."""


def is_passing(error: Exception) -> bool:
    """Whether the end of a failover, or of the move of a slot, may mend it."""
    return (
        isinstance(error, _PASSING)
        and not isinstance(error, exceptions.AuthenticationError)
        and not _certificate_problem(error)
    )


def translate(error: Exception, name: str) -> TurnlogError:
    where, text = f"Redis at {name}", str(error)
    code = text.partition(" ")[0]
    if code in ("UNRECOVERED", "DIVERGED", "FOREIGN", "AHEAD", "NEWER"):
        return Refusal(code)
    if isinstance(error, exceptions.OutOfMemoryError):
        return BusFull(
            f"{where} is full. Appends work again once a session consumer has drained its "
            "backlog; if none is behind, raise maxmemory."
        )
    if problem := _misconfiguration(error):
        return Misconfigured(f"{where} {problem}")
    if isinstance(error, TimeoutError | exceptions.TimeoutError):
        return Unavailable(f"{where} did not answer in time.")
    if isinstance(error, _MOVING):
        return Unavailable(
            f"{where} is still moving a slot. If the move was interrupted, finish it with "
            "`redis-cli --cluster fix`."
        )
    if isinstance(error, exceptions.ResponseError):
        return Unavailable(f"{where} answered with an error: {text:.300}")
    return Unavailable(f"Cannot reach {where}: {text:.300}")


def _misconfiguration(error: Exception) -> str | None:
    text = str(error)
    if isinstance(error, WrongServer):
        return f"cannot be used: {text}"
    if isinstance(error, exceptions.AuthenticationError):
        return "refused the user name or password: check the URL."
    if isinstance(error, exceptions.NoPermissionError) or text.startswith("unknown "):
        # Redis quotes the arguments of a command that it does not know.
        return f"refused a command that turnlog needs: {text.partition(', with args')[0]:.200}"
    if text.startswith("DB index"):
        return "has no database of that number: check the URL."
    return _certificate_problem(error)


def _certificate_problem(error: BaseException | None) -> str | None:
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"has a certificate that is not trusted: {error.verify_message.rstrip('.')}. Use a "
            "host name that it lists, and name its authority in ?ssl_ca_certs=FILE."
        )
    reason = getattr(error, "reason", None) or ""
    if "CERTIFICATE" in reason or "UNKNOWN_CA" in reason:
        return (
            "wants a client certificate that it trusts. Name one in "
            "?ssl_certfile=FILE&ssl_keyfile=FILE."
        )
    return None
