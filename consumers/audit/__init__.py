"""The audit: every record, in one hash chain of JSON lines."""

from .files import read_audit
from .report import Problem, Report
from .sink import consume_audit
from .verifying import verify

__all__ = ["Problem", "Report", "consume_audit", "read_audit", "verify"]
