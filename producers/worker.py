"""The worker: it takes queued runs, carries them out side by side, and ends each in the log."""

import asyncio
import logging
import math
import os
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio
from anyio.abc import TaskStatus

from ..bus.run_workers import RunWorker
from ..bus.runs import RunKey, claim_runs, forget_run, wait_for_runs
from ..schema import InvalidInput, LeaseLost, Run, SessionKey, SessionNotFound, TurnlogError
from ..schema.key import check_id
from ..schema.run import Ending
from ..schema.tracing import called_with, consuming
from ..sessions import Log, Session
from ..sessions.client import Client
from ..sessions.meters import meters
from .driver import Driver
from .failures import RETRY_SECONDS, describe, exits_as_errors, logger, outlasting_outages
from .leases import Lease, LeasedLog, Leases
from .loading import driver_for
from .presence import Presence
from .runner import CLEANUP_SECONDS

failures = logging.getLogger("turnlog.agents")
"""Gets the exception, with its traceback, of each run that fails."""

DEFAULT_CONCURRENCY = 1000
DEFAULT_GRACE = 20.0

_CLAIM = 16
"""Sessions reserved at a time: few, so that idle workers share a burst."""
_CLOSING_SECONDS = 5.0
_WITHDRAWING_SECONDS = 1.0
_ERROR_CHARACTERS = 2000


class Worker:
    """Serves the runs of `apps`, or of all apps, with one agent.

    The agent is turnlog's kind, a google-adk agent, App or Runner, or a `Driver`.
    """

    def __init__(
        self,
        log: Log,
        agent: object,
        *,
        apps: Collection[str] = (),
        concurrency: int = DEFAULT_CONCURRENCY,
        grace: float = DEFAULT_GRACE,
    ) -> None:
        if isinstance(apps, str):
            raise InvalidInput(f"`apps` must be a list of ids, such as [{apps!r:.40}].")
        for app in apps:
            check_id("app", app)
        if type(concurrency) is not int or concurrency < 1:
            raise InvalidInput(f"`concurrency` must be 1 or more, not {concurrency!r:.40}.")
        if not (isinstance(grace, int | float) and 0 <= grace < math.inf):
            raise InvalidInput(f"`grace` must be a number of seconds, not {grace!r:.40}.")
        self.id = f"{socket.gethostname()}-{os.getpid()}-{os.urandom(3).hex()}"
        self.log = log
        self.driver: Driver = driver_for(agent)
        self.apps = tuple(apps)
        self.concurrency = concurrency
        self.grace = grace

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Work until cancelled, and wait out outages.

        Once cancelled it takes no more runs, gives those that it has `grace` seconds, and ends
        the rest as interrupted. Raises `Misconfigured` at the start if a worker of another agent
        is up, unless both name their apps.
        """
        agent = str(getattr(self.driver, "name", type(self.driver).__name__))
        presence = Presence(self.log, RunWorker(self.id, agent, tuple(sorted(self.apps))))
        await presence.join()
        leases = Leases(self.log, presence)
        shift = _Shift(self, await self.log.connections.client(), leases)
        async with leases.renewing() as renewing:
            # Not in a task group: they go on after the cancellation, for the runs that are left.
            parts = [asyncio.create_task(shift.listen()), asyncio.create_task(shift.dispatch())]
            try:
                task_status.started()
                broken, _ = await asyncio.wait([renewing, *parts], return_when="FIRST_COMPLETED")
                broken.pop().result()
            finally:
                with anyio.CancelScope(shield=True):
                    try:
                        await shift.drain(presence)
                    finally:
                        await _cancel([*parts, *shift.tasks])
                        await self._close_driver()

    async def _close_driver(self) -> None:
        if close := getattr(self.driver, "close", None):
            with anyio.move_on_after(_CLOSING_SECONDS):
                await close()


class _Shift:
    """A worker from its start to its stop."""

    def __init__(self, worker: Worker, client: Client, leases: Leases) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._worker = worker
        self._runs = client.runs
        self._bus = client.link.bus
        self._leases = leases
        self._capacity = worker.concurrency
        self._stopping: set[RunKey] = set()
        self._wake = asyncio.Event()

    async def listen(self) -> None:
        seen: dict[str, str] = {}
        failing = False
        while True:
            try:
                seen, failing = await wait_for_runs(self._bus, seen), False
            except TurnlogError as error:
                if not failing:
                    logger.warning("The worker waits for its servers: %s", error)
                seen, failing = {}, True
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self._wake.set()
                await asyncio.sleep(0)  # The claim goes out before the next wait does.

    async def dispatch(self) -> None:
        while True:
            self._wake.clear()
            wanted = max(0, min(_CLAIM, self._capacity - len(self.tasks)))
            try:
                sessions, stopping = await claim_runs(self._bus, wanted, self._worker.apps)
            except TurnlogError as error:
                logger.warning("Could not look for runs, and will try again: %s", error)
                await self._wake.wait()
                continue
            # If the worker began to stop meanwhile, the reservations lapse.
            for key in sessions if self._capacity else ():
                self.tasks.add(task := asyncio.create_task(self._take(key)))
                task.add_done_callback(self._free)
            self._stopping = set(stopping)
            for lease in self._leases.held if stopping else ():
                self._pass_on_stop(lease)
            if len(sessions) < _CLAIM:
                await self._wake.wait()

    async def drain(self, presence: Presence) -> None:
        self._capacity = 0
        with anyio.move_on_after(_WITHDRAWING_SECONDS), suppress(TurnlogError):
            await presence.withdraw()
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=self._worker.grace)
        for lease in self._leases.held:
            lease.ask_to_stop()
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=_CLOSING_SECONDS)

    def _free(self, task: asyncio.Task[None]) -> None:
        if len(self.tasks) > self._capacity - _CLAIM:
            self._wake.set()
        self.tasks.remove(task)

    def _pass_on_stop(self, lease: Lease) -> None:
        if (lease.key, lease.run_id) in self._stopping:
            lease.ask_to_stop()

    async def _take(self, key: SessionKey) -> None:
        worker = self._worker
        with self._leases.holding(key) as lease:
            try:
                with_message = not getattr(worker.driver, "appends_message", False)
                start = await self._runs.start_next(key, worker.id, with_message=with_message)
                if run := start.run:
                    session = Session.of_run(worker.log.connections, start, run.id)
                    lease.run_id = run.id
                    self._pass_on_stop(lease)
                    ending, error = await self._carry_out(lease, session, run)
                    finish = partial(self._runs.finish, key, run.id, ending, error)
                    with called_with(run.trace or {}):
                        if ended := await outlasting_outages(finish):
                            meters.ended_runs[ended.status] += 1
            except SessionNotFound:
                if lease.run_id:
                    with suppress(TurnlogError):
                        await forget_run(self._bus, RunKey(key, lease.run_id))
            except TurnlogError as error:
                # Its reservation or lease runs out, and another process sees to it.
                logger.warning("Had to let go of a run of %s: %s", key, error)

    async def _carry_out(
        self, lease: Lease, session: Session, run: Run
    ) -> tuple[Ending, str | None]:
        driving = asyncio.create_task(self._drive(lease, session, run))
        meters.active_runs += 1
        try:
            await asyncio.wait([driving, lease.stop], return_when="FIRST_COMPLETED")
            if not driving.done():
                # If the run was asked to stop, it ends as it was asked to instead.
                return "interrupted", "Its worker was stopped."
            if driving.cancelled():
                return "failed", "The agent cancelled itself."
            return driving.result()
        finally:
            meters.active_runs -= 1
            if not driving.done():
                await _cancel([driving])
                driving.cancel()
            # An agent that ignores cancellation is silenced before the run is closed.
            lease.end()

    async def _drive(self, lease: Lease, session: Session, run: Run) -> tuple[Ending, str | None]:
        try:
            with consuming("run", [run.trace]), _logging_failure(lease), exits_as_errors():
                log = LeasedLog(self._worker.log, lease, session)
                await self._worker.driver.drive(log, session, run)
        except (Exception, BaseExceptionGroup) as error:
            return "failed", ": ".join(filter(None, describe(error)))[:_ERROR_CHARACTERS]
        return "done", None


@contextmanager
def _logging_failure(lease: Lease) -> Iterator[None]:
    try:
        yield
    except (LeaseLost, SessionNotFound) as error:
        logger.warning("The run %r of %s was cut off: %s", lease.run_id, lease.key, error)
        raise
    except (Exception, BaseExceptionGroup):
        failures.exception("The run %r of %s failed", lease.run_id, lease.key)
        raise


async def _cancel(tasks: Collection[asyncio.Task]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=CLEANUP_SECONDS)
