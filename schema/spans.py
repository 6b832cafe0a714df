"""The calls to OpenTelemetry. Use them through `tracing`, which spares others the import."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .tracing import Trace

_LONGEST_TRACESTATE = 512
"""What W3C asks everyone to pass on. Each record of a batch stores it again."""

# Not the global propagator: that adds baggage, which may hold anything.
_w3c = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("turnlog")


def current_trace() -> Trace | None:
    if trace.get_current_span() is trace.INVALID_SPAN:
        return None
    headers: Trace = {}
    _w3c.inject(headers)
    if len(headers.get("tracestate", "")) > _LONGEST_TRACESTATE:
        del headers["tracestate"]
    return headers or None


@contextmanager
def within(headers: Mapping[str, str]) -> Iterator[None]:
    token = context.attach(_w3c.extract(headers))
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def consuming(name: str, traces: Sequence[Trace | None]) -> Iterator[None]:
    parent, links = traces[0], []
    if any(each != parent for each in traces):
        distinct = {each["traceparent"]: each for each in traces if each}.values()
        spans = (trace.get_current_span(_w3c.extract(each)) for each in distinct)
        parent, links = None, [trace.Link(span.get_span_context()) for span in spans]
    # An exception's message may quote a record, so only its type is noted.
    quiet = {"record_exception": False, "set_status_on_exception": False}
    with (
        within(parent or {}),
        _tracer.start_as_current_span(
            name, None, trace.SpanKind.CONSUMER, None, links, **quiet
        ) as span,
    ):
        try:
            yield
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", type(error).__name__)
            raise
