"""The consumers of the log: the session consumer, the sinks, and your own."""

from .audit import consume_audit
from .dead_letters import Parked, drop_dead_letters, list_parked, retry_dead_letters
from .definition import Consumer, consumer
from .erasure import ErasureResult, erase, erasures
from .failures import TryLater
from .handling import consume
from .managing import move_consumer, remove_consumer
from .pruning import Pruned, prune
from .session import consume_sessions

__all__ = [
    "Consumer",
    "ErasureResult",
    "Parked",
    "Pruned",
    "TryLater",
    "consume",
    "consume_audit",
    "consume_sessions",
    "consumer",
    "drop_dead_letters",
    "erase",
    "erasures",
    "list_parked",
    "move_consumer",
    "prune",
    "remove_consumer",
    "retry_dead_letters",
]
