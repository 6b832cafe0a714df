"""W3C trace context, through the OpenTelemetry API, which is imported only if there is a trace."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import ModuleType

Trace = dict[str, str]
"""The headers `traceparent` and, if there is one, `tracestate`."""

_UNTRACED = nullcontext()


def current_trace() -> Trace | None:
    # No span can be active unless someone has imported this.
    return _spans().current_trace() if "opentelemetry.trace" in sys.modules else None


def called_with(headers: Mapping[str, str]) -> AbstractContextManager[None]:
    """Go on with the trace that these headers name, unless a span is active already."""
    if "traceparent" not in headers or current_trace():
        return _UNTRACED
    return _spans().within(headers)


def consuming(name: str, traces: Iterable[Trace | None]) -> AbstractContextManager[None]:
    """A span for work on records: the child of a lone record's span, or linked to those of many."""
    traces = list(traces)
    return _spans().consuming(name, traces) if any(traces) else _UNTRACED


@cache
def _spans() -> ModuleType:
    from . import spans

    return spans
