"""How much a caller may have under way on one gateway, so that none can use up its memory."""

import math
from asyncio import Semaphore
from dataclasses import dataclass
from weakref import WeakValueDictionary

from ...bus.runs import sessions_with_runs
from ...schema import SessionKey, TurnlogError
from ...sessions import Log
from .access import Principal

MAX_USER_REQUESTS = 100
MAX_USER_STREAMS = 1000
MAX_USER_CATCHING_UP = 8
MAX_USER_BUSY_SESSIONS = 100
MAX_USER_UPLOAD_BYTES = 64 * 1024 * 1024
MAX_UPLOAD_BYTES = 512 * 1024 * 1024
"""For all tokens together. The key has as much again, so that browsers cannot starve servers."""

SMALL_BYTES = 64 * 1024
"""Any connection may buffer this much, so the limit on connections covers a body of this size."""


class TooMany(TurnlogError):
    """The caller has too much under way. Nothing was written, and it can try again."""


class Limit:
    """An amount that is lent out. A `with` block borrows one of it."""

    __slots__ = ("_left", "_most", "_refusal", "_within")

    def __init__(self, most: float, refusal: str = "", *, within: "Limit | None" = None) -> None:
        self._left = self._most = most
        self._refusal = refusal
        self._within = within

    def take(self, amount: int) -> None:
        if amount > self._left:
            raise TooMany(f"{self._refusal.format(self._most)} Try again when some have ended.")
        if self._within:
            self._within.take(amount)
        self._left -= amount

    def give_back(self, amount: int) -> None:
        self._left += amount
        if self._within:
            self._within.give_back(amount)

    def __enter__(self) -> None:
        self.take(1)

    def __exit__(self, *_: object) -> None:
        self.give_back(1)


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Allowance:
    requests: Limit
    streams: Limit
    """Those with no end of their own: a session's stream, a socket, and each subscription."""
    upload_bytes: Limit
    pages: Semaphore | None = None
    """Streams take turns with these to catch up from storage."""


class Allowances:
    """All of a user's tokens share one allowance, since whoever has one token can get more."""

    def __init__(self) -> None:
        refusal = "The gateway holds at most {:,} bytes of large bodies at once."
        self._of_key = Allowance(Limit(math.inf), Limit(math.inf), Limit(MAX_UPLOAD_BYTES, refusal))
        self._token_uploads = Limit(MAX_UPLOAD_BYTES, refusal)
        self._of_users = WeakValueDictionary[tuple[str, str], Allowance]()

    def of(self, principal: Principal) -> Allowance:
        if not (grant := principal.grant):
            return self._of_key
        user = (grant.app, grant.user)
        return self._of_users.get(user) or self._of_users.setdefault(user, self._for_user())

    def _for_user(self) -> Allowance:
        return Allowance(
            Limit(MAX_USER_REQUESTS, "A user may have at most {:,} requests under way."),
            Limit(MAX_USER_STREAMS, "A user may have at most {:,} streams and subscriptions."),
            Limit(
                MAX_USER_UPLOAD_BYTES,
                "A user may be sending at most {:,} bytes of large bodies at once.",
                within=self._token_uploads,
            ),
            Semaphore(MAX_USER_CATCHING_UP),
        )


class Upload:
    """What one request's body holds of a limit, until the `with` block ends.

    Bytes count as they arrive: by its stated length, a body that is never sent would hold them too.
    """

    __slots__ = ("_held", "_limit")

    def __init__(self, limit: Limit) -> None:
        self._limit = limit
        self._held = 0

    def grow_to(self, size: int) -> None:
        if size > SMALL_BYTES:
            self._limit.take(size - self._held)
            self._held = size

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._limit.give_back(self._held)


async def check_room_for_run(log: Log, key: SessionKey) -> None:
    """A session limits its own queue, but a token can make any number of sessions."""
    busy = await sessions_with_runs((await log.connections.client()).link.bus, key)
    if key not in busy and len(busy) >= MAX_USER_BUSY_SESSIONS:
        raise TooMany(
            f"A user may have runs open in at most {MAX_USER_BUSY_SESSIONS} sessions. "
            "Cancel some, or try again when they have ended."
        )
