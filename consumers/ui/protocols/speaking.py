"""Joins the chunks of an answer with the event that closes it, so that its text is said once."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from ....schema import Event, Record
from ....schema.closing import closes_answer
from .updates import Retracted, Said, Speech, SpeechEnded, SpeechKind, Update

_KINDS: tuple[SpeechKind, ...] = get_args(SpeechKind)


class Answer:
    """One response of one agent, from its first chunk to its event."""

    def __init__(self, first: Record, author: str) -> None:
        self.text_id = f"{first.cursor}-calls"
        """The id of its latest text or, while it has none, another to file its calls under."""
        self._id = first.cursor
        self._author = author
        self._chunk_id: str | None = None
        self._speeches: list[Speech] = []
        self._open: Speech | None = None
        self._said: dict[SpeechKind, list[str]] = defaultdict(list)

    def add_chunk(self, chunk: Event) -> Iterator[Update]:
        self._chunk_id = chunk.id
        for part in chunk.parts:
            if part.thinking:
                yield from self._say("thinking", part.thinking)
            if part.text:
                yield from self._say("text", part.text)

    def is_closed_by(self, event: Event) -> bool:
        return closes_answer(event, self._chunk_id)

    def close(self, event: Event) -> Iterator[Update]:
        """Say what the chunks left out. If they said something else, take that back."""
        for kind in _KINDS:
            whole = "".join(getattr(part, kind) or "" for part in event.parts)
            said = "".join(self._said[kind])
            if whole and not whole.startswith(said):
                yield from self.pause()
                yield Retracted([each for each in self._speeches if each.kind == kind])
                said = ""
            if rest := whole[len(said) :]:
                yield from self._say(kind, rest)
        yield from self.pause()

    def pause(self) -> Iterator[Update]:
        if self._open:
            yield SpeechEnded(self._open)
            self._open = None

    def _say(self, kind: SpeechKind, text: str) -> Iterator[Update]:
        if not (self._open and self._open.kind == kind):
            yield from self.pause()
            number = len(self._speeches)
            self._open = Speech(f"{self._id}-{number}", kind, self._author, is_first=not number)
            self._speeches.append(self._open)
            if kind == "text":
                self.text_id = self._open.id
            yield self._open
        self._said[kind].append(text)
        yield Said(self._open, text)
