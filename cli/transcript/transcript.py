"""Follows each session's calls and streams, so that results are paired and text is shown once."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from ...schema import CallTracker, Event, Record, Run, SessionKey
from . import wording
from .screen import Screen, Source
from .wording import Remark

PATIENCE_SECONDS = 1.0
"""How long a stream may be silent before its unfinished line is shown."""

_REMEMBERED_SESSIONS = 500
_SPEECH = ("thinking", "text")


@dataclass(eq=False)
class _Stream:
    """The chunks of an answer, of its thinking, or of a tool's output."""

    source: Source
    remark: Remark
    event_id: str
    received: list[str] = field(default_factory=list)
    held: str = ""
    """Not on the screen yet."""
    heard: float = 0.0


@dataclass
class _Session:
    calls: CallTracker = field(default_factory=CallTracker)
    previous: Event | None = None
    streams: dict[tuple[str, str, str], _Stream] = field(default_factory=dict)
    """By author, branch, and what is streamed."""


class Transcript:
    """Puts records on a screen. Those of each session must come in order."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._sessions: OrderedDict[SessionKey, _Session] = OrderedDict()

    def add(self, record: Record) -> None:
        event = record.whole_event()
        if record.run:
            self._add_run(Source(record.key, "", record.timestamp, None), record.run)
        elif event is None:
            self._add_notice(record)
        elif record.kind == "chunk":
            self._add_chunk(Source(record.key, event.author, record.timestamp, None), event)
        else:
            self._add_event(Source(record.key, event.author, record.timestamp, record.seq), event)

    def open_calls(self, key: SessionKey) -> list[str]:
        return [wording.call_text(each.call) for each in self._session(key).calls.open_calls()]

    def release(self, *, silent_for: float = PATIENCE_SECONDS) -> None:
        """Show what is held of the streams that have fallen silent."""
        now = time.monotonic()
        for session in self._sessions.values():
            for stream in session.streams.values():
                if stream.held and now - stream.heard >= silent_for:
                    self._show(stream, len(stream.held))
                    self.screen.end_line(stream)

    def _session(self, key: SessionKey) -> _Session:
        if key not in self._sessions:
            if len(self._sessions) == _REMEMBERED_SESSIONS:
                self._forget(next(iter(self._sessions)))
            self._sessions[key] = _Session()
        self._sessions.move_to_end(key)
        return self._sessions[key]

    def _forget(self, key: SessionKey) -> None:
        for stream in self._sessions.pop(key, _Session()).streams.values():
            self._finish(stream)

    def _add_notice(self, record: Record) -> None:
        self._forget(record.key)
        source = Source(record.key, "", record.timestamp, None)
        if record.kind == "reset":
            self.screen.announce(
                "Some records were missed here. `turnlog show` has all of a session's events."
                if self.screen.labelled
                else "The live view lost its place. The session follows from its start."
            )
            return
        self.screen.say(source, wording.of_life(record))
        for key, value in (record.state or {}).items():
            self.screen.say(source, Remark("change", f"set {wording.assignment(key, value)}"))

    def _add_run(self, source: Source, run: Run) -> None:
        streams = self._session(source.key).streams
        # A run that never started has no worker, and the streams are not its own.
        if run.worker and not run.is_open:
            for voice in list(streams):
                self._finish(streams.pop(voice))
        self.screen.say(source, wording.of_run(run))

    def _add_chunk(self, source: Source, chunk: Event) -> None:
        session = self._session(source.key)
        if (name := chunk.tool_progress_stream()) is not None:
            remark = wording.progress(chunk, session.calls.progress_of(chunk))
            pieces = [(f"{chunk.tool_progress_call_id()} {name}", remark)]
        else:
            pieces = [(kind, wording.speech(kind, text)) for kind, text in _speech(chunk)]
        for kind, remark in pieces:
            if kind == "text" and (thinking := session.streams.get(_voice(chunk, "thinking"))):
                self._finish(thinking)
            new = _Stream(source, remark, chunk.id)
            stream = session.streams.setdefault(_voice(chunk, kind), new)
            if kind in _SPEECH:
                stream.received.append(remark.text)
            stream.held += remark.text
            stream.heard = time.monotonic()
            speakers = {each.source.author for each in session.streams.values()}
            if kind in _SPEECH and len(speakers) == 1 and not self.screen.labelled:
                self._show(stream, len(stream.held))
            else:
                # Streams that run side by side take turns by the line, not by the token.
                self._show_whole_lines(stream)

    def _add_event(self, source: Source, event: Event) -> None:
        session = self._session(source.key)
        streamed = self._close_streams(session, event)
        remarks = [*_content(session, event, streamed), *wording.of_effects(event)]
        if not (remarks or streamed or event.text):
            remarks = [Remark("aside", "(nothing to show)")]
        for remark in remarks:
            self.screen.say(source, remark)
        session.previous = event

    def _close_streams(self, session: _Session, event: Event) -> set[str]:
        """End the streams that an event closes. Gives the kinds of its speech that they showed."""
        ends = event.parts or event.turn_complete or event.interrupted or event.error_code
        streamed = set()
        for voice, stream in list(session.streams.items()):
            kind = voice[-1]
            if voice == _voice(event, kind) and (ends or event.id == stream.event_id):
                whole = "".join(text for each, text in _speech(event) if each == kind)
                received = "".join(stream.received)
                # Otherwise the viewer joined in mid-answer, or the answer was changed.
                if kind in _SPEECH and (not whole or whole.startswith(received)):
                    stream.held += whole[len(received) :]
                    streamed.add(kind)
            elif not (event.author == "user" and event.text):  # A new turn ends them all.
                continue
            self._finish(session.streams.pop(voice))
        return streamed

    def _show_whole_lines(self, stream: _Stream) -> None:
        self._show(stream, stream.held.rfind("\n") + 1)
        while len(stream.held) > (room := self.screen.room(stream.remark)):
            full_lines = len(stream.held) // room * room
            self._show(stream, stream.held.rfind(" ", 0, full_lines + 1) + 1 or full_lines)
            self.screen.end_line(stream)

    def _show(self, stream: _Stream, length: int) -> None:
        text, stream.held = stream.held[:length], stream.held[length:]
        self.screen.write(stream.source, stream.remark._replace(text=text), writer=stream)

    def _finish(self, stream: _Stream) -> None:
        self._show(stream, len(stream.held))
        self.screen.end_line(stream)


def _voice(event: Event, kind: str) -> tuple[str, str, str]:
    return event.author, event.branch, kind


def _speech(event: Event) -> Iterator[tuple[str, str]]:
    for part in event.parts:
        for kind in _SPEECH:
            if text := getattr(part, kind):
                yield kind, text


def _content(session: _Session, event: Event, streamed: set[str]) -> Iterator[Remark]:
    exchanges = iter(session.calls.add(event))
    # Neighbouring parts of a kind are pieces of one text.
    for _, group in groupby(event.parts, key=lambda part: part.kind):
        parts = list(group)
        for kind in _SPEECH:
            text = "".join(getattr(part, kind) or "" for part in parts)
            if text and kind not in streamed:
                yield wording.speech(kind, text)
        for part in parts:
            yield from wording.of_part(part)
            if result := part.function_response:
                exchange = next(exchanges)
                alone = bool(exchange and len(exchange.event.tool_calls()) == 1)
                follows = bool(exchange and alone and exchange.event is session.previous)
                yield wording.of_result(result, exchange, follows_call=follows)
