"""Damaged input raises only turnlog's errors, from every decoder.

Each test damages what a release stored, in the same ways on every run. To search further:

    ulimit -v 2000000; FUZZ_SECONDS=60 pytest tests/test_fuzzing.py
"""

import io
import itertools
import json
import os
import random
import re
import shutil
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import contextmanager, suppress

import jwt
from formats import stored
from formats.write import CALL

from turnlog.bus.log import Entry
from turnlog.consumers import audit, tokens
from turnlog.consumers.audit.lines import hash_of, parse
from turnlog.consumers.session import _Batch
from turnlog.history import migrations, positions, writes
from turnlog.producers.importing import Recording
from turnlog.producers.importing.layouts import read_session
from turnlog.schema import Event, TurnlogError, conversation, decode_event, encode_event, open_calls
from turnlog.schema.draft import draft_event
from turnlog.schema.record import Cursor
from turnlog.sessions.hub import Hub

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
RELEASE = stored.RELEASES[-1]
API_KEY = "a key that is long enough"

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*"|-?\d[\d.e]*|true|false|null|\{[^{}]*\}|\[[^][]*\]')
_VALUES = [
    *b"null true 0 -1 1.5 999 1e18 1e999 -1e300 NaN [] {} [null] [[]] [[1,0]] [{}]".split(),
    *rb'"" "x" "\u0000" "\ud800" "user:" "adk" "adk-rust" "event" "created" "run"'.split(),
    *b'"deleted" "chunk" "reset" "0000-00-00T00:00:00Z" "9999-12-31T23:59:60-23:59"'.split(),
    *(b"%d" % number for number in (2**48, 2**63 - 1, 2**63, 2**64, -(2**63))),
    *('"é😀"'.encode(), b'"\xff"', b'{"":null}', b"9" * 5000, b'"%b"' % (b"x" * 5000)),
    *(b"[" * depth + b"]" * depth for depth in (199, 3000)),
]


def damage(data, choose):
    """Mostly swaps a JSON value for another, since broken syntax gets no further than a parser."""
    for _ in range(choose.choice((1, 1, 1, 2, 4))):
        start = choose.randrange(len(data) + 1)
        end, new = start + choose.choice((0, 1, 1, 30, 10**6)), choose.randbytes(start % 3)
        if choose.random() < 0.85 and (token := _TOKEN.search(data, start)):
            (start, end), other = token.span(), _TOKEN.search(data, choose.randrange(len(data)))
            new = other[0] if other and choose.random() < 0.3 else choose.choice(_VALUES)
        data = data[:start] + new + data[end:]
    return data


def rounds(count):
    """A source of chance for each round."""
    first, deadline = int(time.time()) * 10**6 if SECONDS else 0, time.monotonic() + SECONDS
    for done in itertools.count():
        if done >= count and time.monotonic() > deadline:
            return
        yield random.Random(first + done)


@contextmanager
def only_our_errors(data):
    try:
        with suppress(TurnlogError):
            yield
    except Exception as error:
        error.add_note(f"The input: {data!r:.3000}")
        raise


def event_texts():
    parts = [
        {"text": "é", "thought": True, "thoughtSignature": "AAEC"},
        {"inlineData": {"mimeType": "image/png", "data": "AAEC"}},
        {"fileData": {"mimeType": "text/plain", "fileUri": "gs://a/b"}},
        {"functionResponse": {"id": "c1", "name": "find", "response": {"n": [1]}}},
        {"executableCode": {"code": "1", "language": "PYTHON"}},
    ]
    content = {"role": "model", "parts": parts}
    compaction = {"startTimestamp": 1.5, "endTimestamp": 2.5, "compactedContent": content}
    rich = {"content": content, "usageMetadata": {"promptTokenCount": 3}, "branch": "a.b"}
    actions = {"compaction": compaction, "rewindBeforeInvocationId": "e-1"}
    events = [CALL, CALL | rich, CALL | {"actions": actions}, CALL | {"partial": True}]
    dialects = (None, "adk", "adk-rust")
    return [encode_event(decode_event(event), each) for event in events for each in dialects]


def test_an_event_that_is_read_can_be_appended_shown_and_written_in_every_dialect():
    texts = event_texts()
    for choose in rounds(1500):
        with only_our_errors(data := damage(choose.choice(texts), choose)):
            event = draft_event(decode_event(data)).event
            conversation([event]), open_calls([event])
            for dialect in (None, "adk", "adk-rust"):
                assert isinstance(decode_event(encode_event(event, dialect)), Event)


def test_import_files():
    texts = event_texts()
    export = {"id": "s", "appName": "a", "state": {"k": 1}, "events": [CALL]}
    files = [b"\n".join(texts[2::3]), b"[%b]" % b",".join(texts[:2]), json.dumps(export).encode()]
    files.append(json.dumps({"output": export}, indent=1).encode())
    for choose in rounds(500):
        with only_our_errors(data := damage(choose.choice(files), choose)), Recording() as read:
            read_session(io.BytesIO(data), read, after_event=lambda: None)
            assert sum(map(len, read.batches())) == read.events


def test_cursors():
    for choose in rounds(500):
        with only_our_errors(data := damage(b"1.22.333.4.1767323046000-5", choose)):
            cursor = Cursor.parse(data.decode(errors="surrogateescape"))
            assert not Cursor.parse(cursor.text).is_after(cursor)


def test_tokens_whether_damaged_before_or_after_they_were_signed():
    token = tokens.make_token(API_KEY, "shop", "ann", "s1").encode()
    grant, (header, claims, signature) = (
        tokens.read_token(API_KEY, token.decode()),
        token.split(b"."),
    )
    for choose in rounds(300):
        new_header = urlsafe_b64encode(damage(urlsafe_b64decode(header + b"=="), choose))
        for data in (damage(token, choose), b".".join([new_header, claims, signature])):
            with only_our_errors(data):
                text = data.decode(errors="surrogateescape")
                assert tokens.read_token(API_KEY, text) in (None, grant)
        with only_our_errors(data := damage(urlsafe_b64decode(claims + b"=="), choose)):
            tokens.read_token(API_KEY, jwt.api_jws.encode(data, tokens._signing_key(API_KEY)))


def rechained(lines):
    """With the hashes put right, so that a reader goes on to what the lines say."""
    hash = b"0" * 64
    for data in lines:
        if line := parse(data):
            hash = hash_of(hash, line.chained)
            data = data.replace(line.hash, hash, 1)
        yield data


def test_audit_files(tmp_path):
    folder = shutil.copytree(RELEASE / "audit", tmp_path / "audit")
    files = {path: path.read_bytes() for path in sorted(folder.iterdir())}
    readers = (audit.verify, audit.latest_checkpoint, lambda folder: list(audit.read_audit(folder)))
    for choose in rounds(200):
        lines = files[path := choose.choice(list(files))].splitlines(keepends=True)
        notes = [row for row, line in enumerate(lines) if b'"type":"record"' not in line]
        row = choose.choice([*notes, choose.randrange(len(lines))])
        lines[row] = damage(lines[row], choose)
        path.write_bytes(b"".join(rechained(lines)))
        for read in readers:
            with only_our_errors(lines[row]):
                read(folder)
        path.write_bytes(files[path])


class Undo(Exception):
    pass


async def test_stream_entries_on_their_way_to_viewers_and_to_history(tmp_path):
    def store(transaction):
        claim = positions.claim(transaction, "session", [partition])[partition]
        (batch := _Batch()).add(partition, claim, entries)
        batch.changes.store(transaction)
        writes.store_dead_letters(transaction, batch.letters)
        raise Undo

    stored.restore_history(RELEASE, tmp_path / "history.db")
    history = migrations.open_database(f"sqlite:///{tmp_path}/history.db")
    streams = {}
    for command in stored.redis_commands(RELEASE):
        if (log := re.search(rb"\{(\d+)\}:log$", command[1])) and command[2] != b"MAXLEN":
            epoch, _, numbers, records = command[4::2]
            entry = Entry(command[2].decode(), epoch, numbers, records)
            streams.setdefault(int(log[1]), []).append(entry)
    try:
        for choose in rounds(1000):
            entries = list(streams[partition := choose.choice(list(streams))])
            row, field = choose.randrange(len(entries)), choose.choice(("numbers", "records"))
            data = damage(getattr(entries[row], field), choose)
            entries[row] = entries[row]._replace(**{field: data})
            with only_our_errors(entries[row]), suppress(Undo):
                Hub(link=None)._deliver(entries[row])
                await history.write(store)
    finally:
        await history.close()
