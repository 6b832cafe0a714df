"""Odd inputs, each of which can be made at any size."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from turnlog.schema import Event, decode_event, encode_event
from turnlog.schema.event import new_id

from . import workload

CORPUS = Path("../shared/corpus/adk")


class Input(NamedTuple):
    name: str
    size: int
    unit: str
    events: Callable[[int], list[Event]]


def _messages(text):
    return lambda count: [Event.message("user", text) for _ in range(count)]


def _long_text(kilobytes):
    return [Event.message("user", "two lamps " * 100 * kilobytes)]


def _long_result(kilobytes):
    rows = [{"id": "a1b2c3d4e5f6", "tags": ["lamp", "vase"], "n": 1.5}] * 18 * kilobytes
    return [workload.from_adk({"functionResponse": {"name": "query", "response": {"rows": rows}}})]


def _large_state(keys):
    return [Event.message("user", "Hi", state_delta={f"key{n}": "x" * 85 for n in range(keys)})]


def _recorded(count):
    events = []
    for file in sorted(CORPUS.glob("*.json")):
        session = json.loads(file.read_bytes())
        found = session if isinstance(session, list) else session["events"]
        events += (decode_event(json.dumps(each)) for each in found)
    whole = itertools.cycle(each for each in events if not each.partial)
    return [each.replace(id=new_id()) for each in itertools.islice(whole, count)]


def as_lines(events):
    return b"".join(encode_event(event, event.dialect) + b"\n" for event in events)


INPUTS = (
    *([Input("Recorded google-adk events", 1000, "events", _recorded)] if CORPUS.exists() else []),
    Input("Tiny events in one session", 1000, "events", _messages("a")),
    Input("Text that is not ASCII", 1000, "events", _messages("注文は月曜日に発送 😀\n" * 30)),
    Input("Tool calls with token counts", 1000, "events", workload.tool_calls),
    Input("One event of text", 1000, "kB", _long_text),
    Input("One tool result", 1000, "kB", _long_result),
    Input("State, 100 bytes a key", 10_000, "keys", _large_state),
)
