"""The consumers of the log: the session consumer and the sinks."""

from .session import consume_sessions

__all__ = ["consume_sessions"]
