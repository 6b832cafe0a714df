"""The consumers of the log: the session consumer and the sinks."""

from .audit import consume_audit
from .session import consume_sessions

__all__ = ["consume_audit", "consume_sessions"]
