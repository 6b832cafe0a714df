"""What a backup must learn from the history that it replaces."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..schema import Timestamp
from ..schema.erasure import Erasure
from ..schema.record import decode_record
from . import erasures
from .database import Database, Transaction


class Inheritance(NamedTuple):
    """What must not go back in time with the records."""

    epoch: int = 0
    fence: int = 0
    erasures: Sequence[Erasure] = ()
    untold: Sequence[tuple[str, str]] = ()
    """The erased users of whom a consumer has yet to hear."""


def read_inheritance(transaction: Transaction) -> Inheritance:
    [(epoch, fence)] = transaction.run("highest_counters")
    untold = list(transaction.run("untold_users"))
    return Inheritance(epoch, fence, erasures.read_erasures(transaction), untold)


def read_users(transaction: Transaction) -> list[tuple[str, str]]:
    """Each app and user that has left anything."""
    return list(transaction.run("users"))


def has_written_since(transaction: Transaction, erasure: Erasure) -> bool:
    """Whether a live session of the erasure's user has a record from after it was asked for."""
    rows = transaction.run("last_record_of_user", app=erasure.app, user=erasure.user)
    requested_us = Timestamp.parse(erasure.requested_at).ns // 1000
    return any(decode_record(data).appended_us > requested_us for (data,) in rows)


async def inherit(backup: Database, inheritance: Inheritance) -> None:
    """Give a backup the counters of a later history, and erase the users that it has erased."""
    missed = await backup.write(partial(_inherit, inheritance=inheritance))
    # If this is cut short, a session consumer finds the erasures unfinished.
    remains = await backup.scrub() if missed else None
    for erasure in missed:
        await backup.write(
            partial(erasures.mark_done, erasure=erasure, remains=[remains] if remains else [])
        )


def _inherit(transaction: Transaction, inheritance: Inheritance) -> list[Erasure]:
    # Positions are about to be given out again. Cursors and consumers tell by these numbers.
    transaction.run("lift_epochs", epoch=inheritance.epoch)
    transaction.run("lift_fences", fence=inheritance.fence + 1)
    done = {each.id for each in erasures.read_erasures(transaction) if each.stage != "requested"}
    missed = [each for each in inheritance.erasures if each.id not in done]
    known = [*read_users(transaction), *inheritance.untold] if missed else []
    for erasure in missed:
        users = (user for app, user in known if app == erasure.app)
        # With no such user known, the erasure is only put on record.
        user = next((user for user in users if erasure.is_of(erasure.app, user)), erasure.user)
        erasures.add_erasure(transaction, erasure, user)
        erasures.count_erased(transaction, erasure, erasure.sessions, erasure.events)
        transaction.run("mark_user_deleted", app=erasure.app, user=user)
        erasures.remove_user(transaction, erasure)
        erasures.mark_out_of_redis(transaction, erasure)
    return missed
