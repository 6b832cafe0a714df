"""What the store needs of a database, and the statements that it runs there."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..schema import Misconfigured

T = TypeVar("T")

SQL = Path(__file__).parent / "sql"


def _read_queries(file: Path) -> dict[str, str]:
    _, *named = re.split(r"^-- name: (\w+)\n", file.read_text("utf-8"), flags=re.M)
    return dict(zip(named[::2], named[1::2], strict=True))


QUERIES = {name: text for file in SQL.glob("*.sql") for name, text in _read_queries(file).items()}

_PARTITION_SHIFT = 48


def row_id(partition: int, position: int) -> int:
    """The id of a record, and of the session that it creates."""
    return (partition << _PARTITION_SHIFT) + position


def partition_of_row(row_id: int) -> int:
    return row_id >> _PARTITION_SHIFT


def position_of(row_id: int) -> int:
    return row_id & ((1 << _PARTITION_SHIFT) - 1)


def check_format(history: str, ours: int, found: int, moved_to: str) -> None:
    """Refuse a history that this process must not use, given the row of the query `format`."""
    if moved_to:
        raise Misconfigured(
            f"The history at {history} has moved to {moved_to}. Name that one in TURNLOG_HISTORY."
        )
    if found > ours:
        raise Misconfigured(
            f"The history at {history} has format {found}, and this turnlog reads up to {ours}. "
            "Upgrade turnlog."
        )


class Transaction(Protocol):
    def run(self, query: str, /, **parameters: Any) -> Iterable[Any]:
        """Run a named statement of the `sql` folder."""
        ...

    def run_rows(self, query: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """Run a statement that takes `$rows`, however many there are."""
        ...

    def run_script(self, script: str) -> None:
        """Run a migration."""
        ...

    def has_table(self, name: str) -> bool: ...


class Database(Protocol):
    """Runs functions in transactions, and puts the driver's errors in turnlog's terms."""

    name: str
    format: int | None
    """Once set, every transaction first checks that the history is still one that we can use."""

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` on one consistent snapshot."""
        ...

    async def write(self, work: Callable[[Transaction], T], *, fenced: bool = False) -> T:
        """Run `work` and commit it durably. If cancelled, it still commits or rolls back whole.

        No other write runs meanwhile, except that `fenced` ones may run beside each other. Those
        begin by advancing positions under their fences, and write shared rows in sorted order.
        """
        ...

    async def scrub(self) -> str | None:
        """Rid the files of deleted rows. Returns what is left for the operator to do, if any."""
        ...

    async def close(self) -> None: ...
