"""The consumers of the log: the session consumer, the sinks, and your own."""

from .audit import consume_audit
from .definition import Consumer, consumer
from .session import consume_sessions

__all__ = ["Consumer", "consume_audit", "consume_sessions", "consumer"]
