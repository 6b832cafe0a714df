"""Prometheus metrics: this process's own, and the deployment's."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import accumulate

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus
from prometheus_client import REGISTRY, start_http_server
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ..schema import Misconfigured, TurnlogError
from .log import Log
from .meters import BUCKETS, Durations, meters
from .status import Status

STATUS_SECONDS = 5.0
"""How often the deployment's figures are read, and how long a read may take."""


async def serve_metrics(
    log: Log,
    *,
    port: int,
    host: str = "127.0.0.1",
    task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """Serve Prometheus's default registry, with turnlog's metrics in it, until cancelled.

    `task_status` gets the URL. A scrape never waits for the event loop or for a server.
    """
    deployment = _DeploymentCollector(log)
    await deployment.refresh()
    with ExitStack() as stack:
        for collector in (ClientCollector(), deployment):
            REGISTRY.register(collector)
            stack.callback(REGISTRY.unregister, collector)
        shown = f"[{host}]" if ":" in host else host
        try:
            server, _ = start_http_server(port, host)
        except (OSError, UnicodeError) as error:
            raise Misconfigured(
                f"Cannot serve metrics on {shown}:{port}: {error}. Choose another host or port."
            ) from error
        stack.callback(server.server_close)
        try:
            task_status.started(f"http://{shown}:{server.server_port}/metrics")
            while True:
                await anyio.sleep(STATUS_SECONDS)
                await deployment.refresh()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(server.shutdown)


class ClientCollector(Collector):
    """What this process has done, through all its logs. Appends are timed from now on."""

    def __init__(self) -> None:
        self._seconds = meters.append_seconds = meters.append_seconds or Durations()

    def collect(self) -> Iterator[Metric]:
        yield Counter("turnlog_appends", "Appends and chunks that Redis answered.", meters.appends)
        yield Counter("turnlog_flushes", "Calls to Redis that carried them.", meters.flushes)
        bounds = [*map(str, map(float, BUCKETS)), "+Inf"]
        yield Histogram(
            "turnlog_append_seconds",
            "Time from an append's start until it cannot be lost.",
            list(zip(bounds, accumulate(self._seconds.counts), strict=True)),
            self._seconds.total,
        )
        for name, text, label, counts in (
            ("append_failures", "Appends that a server failed.", "error", meters.append_failures),
            ("consumed_records", "Records that were consumed.", "consumer", meters.consumed),
            ("handler_failures", "Calls that raised.", "consumer", meters.handler_failures),
            ("http_requests", "Requests that found a route.", "route", meters.requests),
            ("http_errors", "Requests answered with an error.", "status", meters.request_errors),
            ("ended_runs", "Runs that this worker ended.", "status", meters.ended_runs),
        ):
            yield _labelled(Counter, name, text, label, counts)
        yield Gauge("turnlog_viewers", "Streams that this gateway has open.", meters.viewers)
        yield Gauge("turnlog_active_runs", "Runs that this worker has.", meters.active_runs)


class _DeploymentCollector(Collector):
    """`Log.status` as last read. While it cannot be read, its figures are left out."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._status: Status | None = None

    async def refresh(self) -> None:
        status = None
        with anyio.move_on_after(STATUS_SECONDS), suppress(TurnlogError):
            status = await self._log.status()
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield Gauge("turnlog_servers_up", "Whether Redis and history answer.", status is not None)
        if status:
            yield from _deployment_metrics(status)


def _deployment_metrics(status: Status) -> Iterator[Metric]:
    yield Counter("turnlog_records", "Records that were ever appended.", status.records)
    stalled = {name: name in status.stalls for name in status.lag}
    parked = {name: status.parked.get(name, 0) for name in status.lag}
    for name, text, values in (
        ("lag_records", "Records that a consumer is behind.", status.lag),
        ("lag_seconds", "How long the oldest of those has waited.", status.lag_seconds),
        ("consumer_processes", "A consumer's processes that are up.", status.workers),
        ("consumer_stalled", "Whether a consumer is waiting out an error.", stalled),
        ("parked_sessions", "Sessions behind a record that keeps failing.", parked),
    ):
        yield _labelled(Gauge, name, text, "consumer", values)
    for name, text, value in (
        ("dead_letters", "Parked records and unreadable entries.", status.dead_letters),
        ("running_runs", "Runs that a worker has.", status.running_runs),
        ("waiting_runs", "Runs that wait for a worker.", sum(status.waiting_runs.values())),
        ("workers", "Workers that are up.", len(status.run_workers)),
        ("unserved_apps", "Apps with waiting runs and no worker.", len(status.unserved_apps)),
        ("bus_memory_bytes", "The memory that Redis uses.", status.bus_memory),
        ("history_acknowledges", "Whether appends wait for history.", bool(status.bus_weakness)),
    ):
        yield Gauge(f"turnlog_{name}", text, value)


def _labelled(
    kind: type[Counter | Gauge], name: str, text: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"turnlog_{name}", text, labels=[label])
    # A copy, since the event loop may add a key during a scrape.
    for key, value in dict(values).items():
        family.add_metric([key], value)
    return family
