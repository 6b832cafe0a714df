"""Which servers to use: as given, else from the environment, else the embedded ones."""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote

from ..schema import InvalidInput

DEFAULT_PARTITIONS = 16
MAX_PARTITIONS = 256
DEFAULT_TIMEOUT = 10.0
MAX_TIMEOUT = 86_400

# macOS allows the path of a unix socket 104 bytes, and Linux 108.
_MAX_SOCKET_BYTES = 100


class Settings:
    """Each argument falls back on its `TURNLOG_…` variable, and then on `turnlog up`'s default."""

    def __init__(
        self,
        bus: str | None = None,
        history: str | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
        partitions: int | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        folder = directory or os.environ.get("TURNLOG_DIR") or ".turnlog"
        self.directory = Path(folder).expanduser().resolve()
        named_bus = bus or os.environ.get("TURNLOG_BUS")
        self.embedded = not named_bus
        """Whether the bus is the Redis that `turnlog up` runs in `directory`."""
        self.bus = named_bus or f"unix://{quote(str(self.socket))}"
        self.history = (
            history or os.environ.get("TURNLOG_HISTORY") or f"sqlite:///{self.directory}/history.db"
        )
        self.partitions = _partitions(partitions)
        """Counts only when the history is new."""
        if not (isinstance(timeout, int | float) and 0 < timeout <= MAX_TIMEOUT):
            raise InvalidInput(
                f"`timeout` must be above 0 and up to {MAX_TIMEOUT:,} seconds, not {timeout!r:.40}."
            )
        self.timeout = timeout
        """Seconds for which an append is retried."""

    @property
    def socket(self) -> Path:
        """Where the embedded Redis listens."""
        path = self.directory / "redis.sock"
        if len(bytes(path)) <= _MAX_SOCKET_BYTES:
            return path
        name = hashlib.sha256(bytes(self.directory)).hexdigest()[:16]
        return Path(f"/tmp/turnlog-{os.getuid()}/{name}.sock")

    @property
    def audit(self) -> Path:
        """The folder of the audit files."""
        return self.directory / "audit"


def _partitions(given: int | None) -> int:
    text = os.environ.get("TURNLOG_PARTITIONS", "") if given is None else str(given)
    if not text:
        return DEFAULT_PARTITIONS
    if not (text.isdecimal() and 1 <= int(text) <= MAX_PARTITIONS):
        raise InvalidInput(f"The partition count must be 1 to {MAX_PARTITIONS}, not {text!r}.")
    return int(text)
