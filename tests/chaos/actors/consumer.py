"""A user's consumer, for `turnlog consume`."""

from chaos.notes import Notes
from turnlog.consumers import consumer

notes = Notes("consumed")


@consumer("witness", start="first", kinds=["created", "event", "run"], batch=500)
async def witness(records):
    notes.add(records=[[r.key.user, r.key.session, r.position, r.id, _what(r)] for r in records])


def _what(record):
    if record.run:
        return f"{record.run.id} {record.run.status}"
    return record.event.text if record.event else record.kind
