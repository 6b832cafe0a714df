"""Webhooks: each record as one POST, signed as Standard Webhooks says."""

import base64
import hmac
import time
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import anyio
import httpx
from anyio.abc import TaskStatus
from msgspec import Raw

from ..history.positions import bind_receiver
from ..schema import InvalidInput, Record
from ..schema.codec import encode
from ..schema.record import RawRecord
from ..schema.tracing import current_trace
from ..sessions import Log
from .definition import Consumer
from .failures import MaybeOutage, Safe, TryLater
from .handling import consume

DEFAULT_NAME = "webhook"
DEFAULT_TIMEOUT = 15.0
DEFAULT_CONCURRENCY = 16

_KEY_BYTES = range(24, 65)
_REPLY_BYTES = 64 * 1024
_REPLY_SECONDS = 1.0
# With these and with redirects, a receiver says nothing of the record: it would refuse any.
_ABOUT_THE_RECEIVER = {401, 403, 404, 405, 407, 408, 410, 425, 429, 502, 503, 504}


class _Down(Safe, TryLater):
    pass


class _Broken(Safe, MaybeOutage):
    pass


async def consume_webhook(
    log: Log,
    url: str,
    secret: str,
    *,
    name: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    concurrency: int = DEFAULT_CONCURRENCY,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    **options: Any,
) -> None:
    """Post records to a URL until cancelled. The other options are those of a `Consumer`.

    `secret` is `whsec_` and a key in base64; with several, set apart by spaces, each one signs.
    """
    if "batch" in options:
        raise InvalidInput("A webhook takes one record a request, and no `batch`.")
    sender = _Sender(read_url(url), _read_keys(secret), timeout)
    try:
        options |= {"timeout": timeout, "concurrency": concurrency}
        consumer = Consumer(DEFAULT_NAME if name is None else name, sender.send, **options)
        await _bind(log, consumer.name, url, anew=name is not None)
        # The sender's own deadline comes first, and says what it was waiting for.
        consumer = replace(consumer, timeout=timeout + 2 * _REPLY_SECONDS)
        await consume(log, consumer, task_status=task_status)
    finally:
        with anyio.CancelScope(shield=True):
            await sender.http.aclose()


async def _bind(log: Log, name: str, url: str, *, anew: bool) -> None:
    """Two receivers that shared a name by accident would each get a part of the records."""
    history, digest = (
        (await log.connections.client()).link.history,
        sha256(url.encode()).hexdigest(),
    )
    if not await history.write(lambda tx: bind_receiver(tx, name, digest, anew=anew)):
        raise InvalidInput(
            f"The consumer {name!r} posts to another URL. Give a second receiver a name of its own "
            f"with --name; or, if the receiver has moved, say --name {name}."
        )


def read_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 2**16:
            return parsed
    raise InvalidInput("The webhook's URL must be one such as https://example.com/hooks/turnlog.")


def origin(url: httpx.URL) -> str:
    """All of a URL that may be shown: its user, path and query can each be a secret."""
    return f"{url.scheme}://{url.netloc.decode()}"


def _read_keys(secret: str) -> list[bytes]:
    with suppress(ValueError):
        texts = [each.removeprefix("whsec_").rstrip("=") for each in secret.split()]
        keys = [base64.b64decode(text + "=" * (-len(text) % 4), validate=True) for text in texts]
        if keys and all(len(key) in _KEY_BYTES for key in keys):
            return keys
    raise InvalidInput(
        "The webhook's secret must be `whsec_` and 24 to 64 bytes in base64. To make one: "
        "export TURNLOG_WEBHOOK_SECRET=whsec_$(openssl rand -base64 32)"
    )


class _Sender:
    def __init__(self, url: httpx.URL, keys: list[bytes], timeout: float) -> None:
        self.http = httpx.AsyncClient(
            headers={"content-type": "application/json", "user-agent": "turnlog"},
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            # The consumer bounds the connections, and `send` the time of a whole request.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
            timeout=None,
            follow_redirects=False,
        )
        self._url = url
        self._keys = keys
        self._timeout = timeout
        self._receiver = f"The receiver at {origin(url)}"

    async def send(self, record: Record) -> None:
        data = Raw(RawRecord(encode(record)).frame)
        type_name = "user.erased" if record.kind == "erased" else f"session.{record.kind}"
        body = encode({"type": type_name, "timestamp": record.appended_at, "data": data})
        headers = self._sign(record.id, body) | (current_trace() or {})
        request = self.http.build_request("POST", self._url, content=body, headers=headers)
        try:
            with anyio.fail_after(self._timeout):
                response = await self.http.send(request, stream=True)
        except TimeoutError:
            raise _Broken(
                f"{self._receiver} did not answer in {self._timeout:g} seconds."
            ) from None
        except httpx.ConnectError as error:
            raise _Down(f"{self._receiver} cannot be reached: {error!s:.200}") from None
        except httpx.HTTPError as error:
            # The message may quote the reply, and the reply the record.
            raise _Broken(f"{self._receiver} broke off ({type(error).__name__}).") from None
        await _discard(response)
        self._check(response)

    def _sign(self, message_id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        signed = f"{message_id}.{now}.".encode() + body
        digests = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in self._keys)
        signature = " ".join(f"v1,{digest.decode()}" for digest in digests)
        return {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": signature}

    def _check(self, response: httpx.Response) -> None:
        answered = f"{self._receiver} answered {response.status_code}"
        if response.is_redirect:
            raise _Down(f"{answered}, and redirects are not followed. Give its final URL.")
        if response.status_code in _ABOUT_THE_RECEIVER:
            wait = response.headers.get("retry-after", "")
            raise _Down(f"{answered}.", seconds=float(wait) if wait.isdecimal() else 0)
        if response.is_server_error:
            raise _Broken(f"{answered}.")
        if not response.is_success:
            raise Safe(f"{answered}.")


async def _discard(response: httpx.Response) -> None:
    """Read a short reply to its end, so that its connection serves again. Drop a long one."""
    try:
        with anyio.move_on_after(_REPLY_SECONDS), suppress(httpx.HTTPError):
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _REPLY_BYTES:
                    break
    finally:
        with anyio.CancelScope(shield=True):
            await response.aclose()
