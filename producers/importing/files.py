"""Imports many files: reads them one after another, and loads their sessions side by side."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

import anyio
import anyio.from_thread
import anyio.to_thread
import msgspec
from anyio.abc import TaskGroup

from ...schema import Conflict, InvalidInput, SessionKey, SessionNotFound, TurnlogError
from ...schema.key import check_id
from ...schema.state import scope_of
from ...sessions import Log
from .layouts import read_session
from .loading import Imported, load_recording
from .recording import Recording
from .shared_state import Written

STANDARD_INPUT = "-"
DEFAULT_APP = "imported"
DEFAULT_USER = "user"

_FILES_AT_ONCE = 32
_EVENTS_A_REPORT = 500


class FileImport(msgspec.Struct, kw_only=True):
    """What became of one file: either `imported` or `error` is set."""

    file: str
    imported: Imported | None = None
    defaults: dict[str, str] = {}
    """Those of `app`, `user` and `session` that neither the file nor the caller named."""
    error: str | None = None


async def import_files(
    log: Log,
    files: Iterable[str | os.PathLike[str]],
    *,
    app: str | None = None,
    user: str | None = None,
    session: str | None = None,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> list[FileImport]:
    """Import each file as one session; `-` is standard input. The ids replace the files' own.

    A file that is not valid gets an `error`, and the others go on. A fault of the servers is
    raised. `progress` is called, from any thread, with the work done and its total if known.
    """
    results = [FileImport(file=os.fspath(file)) for file in files]
    given = {"app": app, "user": user, "session": session}
    run = _Run(log, {role: id for role, id in given.items() if id is not None})
    meter = _Meter([result.file for result in results], progress)
    try:
        async with anyio.create_task_group() as tasks:
            for index, result in enumerate(results):
                await run.start(tasks, result, meter.of(index))
    except* TurnlogError as faults:
        raise faults.exceptions[0] from None
    return results


class _Run:
    def __init__(self, log: Log, ids: dict[str, str]) -> None:
        for role, id in ids.items():
            check_id(role, id)
        self._log = log
        self._ids = ids
        self._room = anyio.Semaphore(_FILES_AT_ONCE)
        self._last_to_touch: dict[object, anyio.Event] = {}
        self._written: Written = {}

    async def start(
        self, tasks: TaskGroup, result: FileImport, advance: Callable[[float], None]
    ) -> None:
        """Read a file, and leave the loading of its session to a task."""
        await self._room.acquire()
        with ExitStack() as held:
            held.callback(self._room.release)
            held.callback(advance, 1)
            recording = held.enter_context(Recording())
            try:
                # Abandoned on Ctrl-C, since standard input may never end.
                named = await anyio.to_thread.run_sync(
                    _read_file, result.file, recording, advance, abandon_on_cancel=True
                )
                key = self._key(result, named)
            except InvalidInput as error:
                result.error = str(error)
                return
            done, ahead = self._join_queues(key, recording)
            held.callback(done.set)
            tasks.start_soon(self._load, held.pop_all(), ahead, result, key, recording, advance)

    def _key(self, result: FileImport, named: dict[str, str]) -> SessionKey:
        name = "stdin" if result.file == STANDARD_INPUT else Path(result.file).stem
        defaults = {"app": DEFAULT_APP, "user": DEFAULT_USER, "session": name}
        ids = named | self._ids
        result.defaults = {role: id for role, id in defaults.items() if role not in ids}
        key = SessionKey(**defaults | ids)
        key.check()
        return key

    def _join_queues(
        self, key: SessionKey, recording: Recording
    ) -> tuple[anyio.Event, list[anyio.Event]]:
        """Files that want one id, or write the same shared state, load in the order given."""
        owners = {"session": key, "user": (key.app, key.user), "app": key.app}
        keys = [*recording.final_state, *recording.unlisted_keys]
        touched = {key, *(owners[scope_of(each)] for each in keys)}
        ahead = [self._last_to_touch[each] for each in touched if each in self._last_to_touch]
        done = anyio.Event()
        self._last_to_touch |= dict.fromkeys(touched, done)
        return done, ahead

    async def _load(
        self,
        held: ExitStack,
        ahead: list[anyio.Event],
        result: FileImport,
        key: SessionKey,
        recording: Recording,
        advance: Callable[[float], None],
    ) -> None:
        with held:
            for each in ahead:
                await each.wait()
            try:
                result.imported = await load_recording(
                    self._log,
                    key,
                    recording,
                    rename="session" not in self._ids,
                    progress=lambda done: advance((1 + done / max(recording.events, 1)) / 2),
                    written=self._written,
                )
            except (InvalidInput, Conflict, SessionNotFound) as error:
                result.error = str(error)


def _read_file(file: str, recording: Recording, advance: Callable[[float], None]) -> dict[str, str]:
    def after_event() -> None:
        if size and (recording.events + recording.chunks) % _EVENTS_A_REPORT == 0:
            advance(min(stream.tell() / size, 1) / 2)
        anyio.from_thread.check_cancelled()

    size = _size(file)
    try:
        # Not `sys.stdin`: Python cannot exit while an abandoned thread holds its lock.
        is_piped = file == STANDARD_INPUT
        with open(0 if is_piped else file, "rb", closefd=not is_piped) as stream:
            return read_session(stream, recording, after_event=after_event)
    except FileNotFoundError as error:
        raise InvalidInput("There is no such file.") from error
    except IsADirectoryError as error:
        example = Path(file, "*.json")
        raise InvalidInput(f"It is a folder. Name the files in it, as in {example}.") from error
    except OSError as error:
        raise InvalidInput(f"It cannot be read and set aside: {error.strerror}.") from error


def _size(file: str) -> int:
    """The size of a regular file, and 0 for anything else."""
    try:
        return Path(file).stat().st_size if file != STANDARD_INPUT and Path(file).is_file() else 0
    except OSError:
        return 0


class _Meter:
    """Adds up the work on all files, each weighed by its size."""

    def __init__(self, files: list[str], report: Callable[[int, int | None], None]) -> None:
        self._sizes = list(map(_size, files))
        self._total = sum(self._sizes) or None
        self._done = 0
        self._report = report

    def of(self, index: int) -> Callable[[float], None]:
        """A function that takes the share of one file's work that is done."""
        counted = 0

        def advance(share: float) -> None:
            nonlocal counted
            step = round(self._sizes[index] * share) - counted
            counted += step
            self._done += step
            self._report(self._done, self._total)

        return advance
