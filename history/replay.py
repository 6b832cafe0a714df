"""Reading a partition's records for a replay."""

from typing import NamedTuple

from ..schema.head import PAGE_BYTES
from .database import Transaction, position_of, row_id
from .positions import read_ends

_RECORDS_A_PAGE = 250
"""Fewer than on other pages, since a replay holds one for each partition."""
_POSITIONS_A_READ = 20_000


class Selection(NamedTuple):
    """The records worth reading. An empty field leaves none out."""

    app: str = ""
    user: str = ""
    since: str = ""


def read_selected(
    transaction: Transaction, selection: Selection, partition: int, after: int, upto: int
) -> tuple[list[bytes], int]:
    """A page of the selected records with positions in `(after, upto]`, and how far it reaches."""
    reached = max(after, min(upto, read_ends(transaction)[partition], after + _POSITIONS_A_READ))
    bounds = {"after": row_id(partition, after), "upto": row_id(partition, reached)}
    rows = transaction.run("replay_records", limit=_RECORDS_A_PAGE, **bounds, **selection._asdict())
    page, size = [], 0
    for record_id, data in rows:
        page.append(data)
        size += len(data)
        if size >= PAGE_BYTES or len(page) == _RECORDS_A_PAGE:
            return page, position_of(record_id)
    return page, reached
