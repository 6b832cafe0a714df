"""What a backup must learn from the history that it replaces."""

from typing import NamedTuple

from ..schema.erasure import Erasure
from . import erasures
from .database import Transaction


class Legacy(NamedTuple):
    """What must not go back in time with the records."""

    epoch: int
    fence: int
    erasures: list[Erasure]


def read_legacy(transaction: Transaction) -> Legacy:
    [(epoch, fence)] = transaction.run("highest_counters")
    return Legacy(epoch, fence, erasures.read_erasures(transaction))


def inherit(transaction: Transaction, legacy: Legacy) -> None:
    """Give a backup the counters of a later history, and erase the users that it has erased."""
    # Positions are about to be given out again. Cursors and consumers tell by these numbers.
    transaction.run("lift_epochs", epoch=legacy.epoch)
    transaction.run("lift_fences", fence=legacy.fence + 1)
    done = {each.id for each in erasures.read_erasures(transaction) if each.stage != "requested"}
    missed = [each for each in legacy.erasures if each.id not in done]
    for erasure in missed:
        users = [user for (user,) in transaction.run("app_users", app=erasure.app)]
        # With no such user in the backup, the erasure is only put on record.
        user = next((user for user in users if erasure.is_of(erasure.app, user)), "")
        erasures.add_erasure(transaction, erasure, user)
        erasures.count_erased(transaction, erasure, erasure.sessions, erasure.events)
        transaction.run("mark_user_deleted", app=erasure.app, user=user)
        erasures.remove_user(transaction, erasure)
        erasures.mark_out_of_redis(transaction, erasure)
        erasures.mark_done(transaction, erasure, ())
