"""The forks that history has only a part of."""

from ..schema.record import RecordHeader
from .database import Transaction, partition_of_row
from .positions import header_after


def read_unfinished_forks(transaction: Transaction) -> list[RecordHeader]:
    """The last record of each."""
    return [
        last
        for session_id, position in list(transaction.run("unfinished_forks"))
        if (last := header_after(transaction, partition_of_row(session_id), position - 1))
    ]
