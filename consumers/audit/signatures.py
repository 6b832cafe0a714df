"""Signed statements about a line of the chain, and the Ed25519 keys that sign them."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ...schema import InvalidInput, Misconfigured, Timestamp
from .disk import sync

Kind = Literal["checkpoint", "acknowledgement"]

LONGEST_REASON = 1000

_LONGEST_STATEMENT = 16 * 1024
_Word = Annotated[str, msgspec.Meta(pattern=r"\A\S+\Z")]


class Statement(msgspec.Struct, frozen=True, omit_defaults=True):
    """A checkpoint vouches for the chain up to a line. An acknowledgement accepts a loss line."""

    type: Kind
    deployment: _Word
    line: Annotated[int, msgspec.Meta(ge=1)]
    hash: _Word
    signed_at: _Word
    key: str
    signature: str
    reason: str = ""

    @property
    def json(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"

    @property
    def message(self) -> bytes:
        fields = (self.type, self.deployment, self.line, self.hash, self.signed_at, self.reason)
        return " ".join(map(str, ("turnlog-audit", *fields))).encode()

    def is_signed_by(self, *keys: str) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.key))
            key.verify(bytes.fromhex(self.signature), self.message)
        except (ValueError, InvalidSignature):
            return False
        return self.key in keys


def parse_statement(data: bytes | str, kind: Kind) -> Statement | None:
    try:
        statement = msgspec.json.decode(data, type=Statement)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return statement if statement.type == kind else None


def read_statements(path: Path, kind: Kind) -> Iterator[Statement | None]:
    """One for each line of the file that is not blank: None where the line is something else."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        while text := file.readline(_LONGEST_STATEMENT):
            if text.strip():
                yield parse_statement(text, kind)


def check_public_key(key: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", text := key.strip().lower()):
        raise InvalidInput("A public key is the 64 hex digits that `turnlog audit key` prints.")
    return text


def key_path(data_folder: Path) -> Path:
    """Where the private key is. It lies beside the audit, so that copies of the audit lack it."""
    return Path(os.environ.get("TURNLOG_AUDIT_KEY") or data_folder / "audit.key").expanduser()


class SigningKey:
    def __init__(self, path: Path) -> None:
        try:
            key = serialization.load_pem_private_key(path.read_bytes(), None)
        except FileNotFoundError as error:
            raise Misconfigured(
                f"There is no audit key at {path}. The audit sink makes one when it first runs."
            ) from error
        except OSError as error:
            raise Misconfigured(f"Cannot read the audit key {path}: {error.strerror}.") from error
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise Misconfigured(
                f"{path} is not an Ed25519 private key in PEM with no password. "
                "`openssl genpkey -algorithm ed25519` makes one."
            )
        self._key = key
        self.public = key.public_key().public_bytes_raw().hex()

    @classmethod
    def find_or_make(cls, path: Path) -> "SigningKey":
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            pem = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            # The link is made whole or not at all, and of two sinks that race, one wins.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(pem)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, path)
            sync(path.parent)
        return cls(path)

    def sign(
        self, kind: Kind, deployment: str, line: int, hash: str, reason: str = ""
    ) -> Statement:
        now = Timestamp.now().text
        unsigned = Statement(kind, deployment, line, hash, now, self.public, "", reason)
        return msgspec.structs.replace(unsigned, signature=self._key.sign(unsigned.message).hex())
