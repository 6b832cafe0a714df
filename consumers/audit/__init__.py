"""The audit: every record, in one signed hash chain of JSON lines."""

from .files import read_audit
from .report import FoundLoss, Problem, Report
from .signatures import Statement
from .sink import consume_audit
from .statements import acknowledge, latest_checkpoint, load_checkpoints
from .verifying import verify

__all__ = [
    "FoundLoss",
    "Problem",
    "Report",
    "Statement",
    "acknowledge",
    "consume_audit",
    "latest_checkpoint",
    "load_checkpoints",
    "read_audit",
    "verify",
]
