"""The sessions that were written to last."""

from ..schema import SessionKey
from .database import Transaction, row_id
from .positions import LAST_POSITION

_RECORDS_A_PARTITION = 500


def read_recent_keys(transaction: Transaction, partitions: int, limit: int) -> list[SessionKey]:
    """Up to `limit` live sessions of each partition, from among its last records."""
    return [
        SessionKey(*row)
        for partition in range(partitions)
        for row in transaction.run(
            "recent_sessions",
            first=row_id(partition, 0),
            end=row_id(partition, LAST_POSITION),
            records=_RECORDS_A_PARTITION,
            limit=limit,
        )
    ]
