"""An inbox of the sessions that an agent has escalated and no person has answered.

Fill it with `turnlog consume examples/escalations.py:inbox`; read it with
`python examples/escalations.py`.
"""

import asyncio
import json
from hashlib import sha256
from pathlib import Path

from turnlog.consumers import consumer
from turnlog.schema import Record

INBOX = Path("inbox")
PERSON = "support"
"""The author of a person's answer."""


def digest(ids: list[str]) -> str:
    return sha256(json.dumps(ids).encode()).hexdigest()


def file(record: Record) -> None:
    """A session has one note, which its records replace or remove in order: repeats do no harm."""
    ids = [record.key.app, record.key.user, record.key.session]
    note = INBOX / f"{digest(ids[:2])}-{digest(ids)}.json"
    event = record.whole_event()
    if record.kind == "erased":
        for each in INBOX.glob(f"{digest(ids[:2])}-*"):
            each.unlink()
    elif event and event.actions.escalate:
        INBOX.mkdir(exist_ok=True)
        draft = note.with_suffix(".draft")
        draft.write_text(json.dumps([str(record.timestamp), ids, event.text]))
        draft.replace(note)
    else:
        note.unlink(missing_ok=True)


def matters(record: Record) -> bool:
    return not record.event or record.event.actions.escalate or record.event.author == PERSON


@consumer("escalations", start="first", kinds=["event", "deleted"], where=matters)
async def inbox(record: Record) -> None:
    await asyncio.to_thread(file, record)


if __name__ == "__main__":
    for time, ids, text in sorted(json.loads(note.read_text()) for note in INBOX.glob("*.json")):
        print(f"{time[:16]}  {'/'.join(ids)!r}  {text!r}")
