"""Verifying audit files, which are written here from the documented format alone."""

import json
import random
from hashlib import sha256
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from turnlog.consumers.audit import latest_checkpoint, load_checkpoints, read_audit, verify
from turnlog.schema import InvalidInput, Misconfigured, TurnlogError

OURS, THEIRS = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
LOSS = {"type": "loss", "found_at": "2026-01-01T00:00:00Z", "lines": 9, "positions": [8]}


def public(key):
    return key.public_key().public_bytes_raw().hex()


def statement(type, line, hash, key, reason=""):
    fields = {"type": type, "deployment": "d", "line": line, "hash": hash}
    fields |= {"signed_at": "2026-01-01T00:00:00Z", "reason": reason}
    signature = key.sign(" ".join(map(str, ["turnlog-audit", *fields.values()])).encode())
    return json.dumps({**fields, "key": public(key), "signature": signature.hex()}) + "\n"


def erasure(*spans):
    return {"type": "erasure", "id": "e", "subject": "s", "requested_at": "t", "lines": spans}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def header(*positions, format=1, deployment="d"):
    return {"type": "header", "format": format, "deployment": deployment, "positions": positions}


def record(partition, position):
    content = {"kind": "event", "key": ["shop", f"user{partition}", "s"], "text": "é\u2028\x85"}
    salt = f"{position:032x}"
    return {
        "type": "record",
        "partition": partition,
        "position": position,
        "digest": sha256((salt + compact(content)).encode()).hexdigest(),
        "salt": salt,
        "record": content,
    }


def without_content(line):
    return {name: value for name, value in line.items() if name not in ("salt", "record")}


def write_chain(folder, *files, key=OURS):
    hash, number = "0" * 64, 0
    for index, bodies in enumerate(files, 1):
        text = ""
        for body in bodies:
            number += 1
            chained = compact({"line": number, **without_content(body)})[1:-1]
            hash = sha256((hash + chained).encode()).hexdigest()
            text += compact({"hash": hash, "line": number, **body}) + "\n"
        (folder / f"{index:08}.jsonl").write_bytes(text.encode())
    (folder / "checkpoint.json").write_text(statement("checkpoint", number, hash, key))


@pytest.fixture
def folder(tmp_path):
    """Three files of seven lines."""
    files = [
        [header(start, start), *(record(p, start + n) for n in (1, 2, 3) for p in (0, 1))]
        for start in (0, 3, 6)
    ]
    write_chain(tmp_path, *files)
    return tmp_path


def load(folder):
    return {path: path.read_bytes().splitlines(True) for path in sorted(folder.glob("*.jsonl"))}


def index_of(path):
    return int(path.stem) if path.suffix == ".jsonl" else path.stem


def found(folder, **options):
    report = verify(folder, keys=[public(OURS)], **options)
    assert report.ok == (not report.problems)
    return [(index_of(Path(each.file)), each.line, each.cause) for each in report.problems]


def test_a_whole_chain_is_counted_and_its_progress_reported(folder):
    steps = []
    report = verify(folder, on_progress=lambda *step: steps.append(step))
    size = sum(path.stat().st_size for path in folder.glob("*.jsonl"))
    assert (report.ok, report.files, report.lines, report.records) == (True, 3, 21, 18)
    assert (report.checkpoint.hash, report.key_trusted) == (
        list(read_audit(folder))[-1]["hash"],
        False,
    )
    assert (steps, steps[-1]) == (sorted(steps), (size, size))


def test_content_may_be_missing_only_where_a_signed_erasure_says(tmp_path):
    start = [header(0), without_content(record(0, 1)), record(0, 2), without_content(record(0, 3))]
    write_chain(tmp_path, [*start, erasure((2, 2), (4, 4))])
    assert (found(tmp_path), verify(tmp_path).erased) == ([], 2)

    write_chain(tmp_path, [*start, erasure((2, 3))])
    assert found(tmp_path) == [(1, 4, "edited")]

    write_chain(tmp_path, start)
    checkpoint = (tmp_path / "checkpoint.json").read_bytes()
    write_chain(tmp_path, [*start, erasure((2, 4))])
    (tmp_path / "checkpoint.json").write_bytes(checkpoint)
    assert found(tmp_path) == [(1, 2, "edited")]


def test_an_erasure_that_begins_during_a_verification_is_no_problem(tmp_path):
    first, second = [header(0), record(0, 1)], [header(1), record(0, 2)]
    write_chain(tmp_path, first, second)

    def erase_once(done, total):
        if not (tmp_path / "00000003.jsonl").exists():
            erased = [second[0], without_content(second[1])]
            write_chain(tmp_path, first, erased, [header(2), erasure((4, 4))])

    report = verify(tmp_path, on_progress=erase_once)
    assert (report.ok, report.erased) == (True, 1)


def test_random_edits_drops_and_swaps_are_each_named(folder):
    chance, original = random.Random(1), load(folder)
    for _ in range(1500):
        index, path = chance.choice(list(enumerate(original, 1)))
        lines, row = list(original[path]), chance.randrange(7)
        match chance.choice(["edit", "drop", "swap", "repeat", "empty"]):
            case "edit":
                line = bytearray(lines[row])
                line[chance.randrange(len(line) - 1)] ^= chance.randrange(1, 256)
                lines[row], expected = bytes(line), (index, row + 1, "edited")
            case "drop":
                del lines[row]
                expected = (index, row + 1, "removed")
                if row == 6:
                    expected = (3, 7, "cut-off") if index == 3 else (index + 1, 1, "removed")
            case "swap":
                row, other = sorted(chance.sample(range(7), 2))
                lines[row], lines[other] = lines[other], lines[row]
                expected = (index, row + 1, "reordered")
            case "empty":
                row = row or 1
                lines[row] = compact(without_content(json.loads(lines[row]))).encode() + b"\n"
                expected = (index, row + 1, "edited")
            case _:
                lines.insert(row, lines[row])
                expected = (index, row + 2, "reordered")
        path.write_bytes(b"".join(lines))
        assert found(folder) == [expected], lines
        path.write_bytes(b"".join(original[path]))


def test_a_cut_at_any_byte_is_named(folder):
    path = folder / "00000003.jsonl"
    data = path.read_bytes()
    for size in range(0, len(data), 7):
        path.write_bytes(data[:size])
        assert found(folder) == [(3, data[:size].count(b"\n") + 1, "cut-off")]


@pytest.mark.parametrize(
    ("index", "expected"), [(1, (2, 1, "removed")), (2, (3, 1, "removed")), (3, (2, 8, "cut-off"))]
)
def test_a_removed_file_is_named(folder, index, expected):
    (folder / f"{index:08}.jsonl").unlink()
    assert found(folder) == [expected]


def test_a_line_being_written_is_no_problem_unless_the_checkpoint_is_gone(folder):
    with (folder / "00000003.jsonl").open("ab") as file:
        file.write(b'{"hash":"12')
    assert found(folder) == []
    assert len(list(read_audit(folder))) == 21
    (folder / "checkpoint.json").unlink()
    assert found(folder) == [(3, 8, "cut-off")]


def test_a_chain_written_anew_fails_whatever_is_done_about_its_checkpoint(tmp_path):
    write_chain(tmp_path, [header(0), record(0, 1)])
    file = tmp_path / "checkpoint.json"
    original = file.read_text()

    write_chain(tmp_path, [header(0, 0), record(1, 1)], key=THEIRS)
    assert found(tmp_path) == [("checkpoint", 1, "unsigned")]
    file.write_text(file.read_text().replace(public(THEIRS), public(OURS)))
    assert found(tmp_path) == [("checkpoint", 1, "unsigned")]
    file.unlink()
    assert found(tmp_path) == [("checkpoint", 1, "unsigned")]
    file.write_text(original)
    assert found(tmp_path) == [(1, 2, "edited")]


def test_kept_checkpoints_catch_the_holder_of_the_key(tmp_path):
    lines, kept = [header(0), *(record(0, n) for n in range(1, 6))], []
    for count in (2, 4, 6):
        write_chain(tmp_path, lines[:count])
        kept.append(latest_checkpoint(tmp_path))
    assert found(tmp_path, checkpoints=kept) == []

    write_chain(tmp_path, lines[:5])
    assert (found(tmp_path), found(tmp_path, checkpoints=kept)) == ([], [(1, 6, "cut-off")])

    write_chain(
        tmp_path, [*lines[:2], {"type": "gap", "partition": 0, "after": 1, "upto": 2}, *lines[3:]]
    )
    assert (found(tmp_path), found(tmp_path, checkpoints=kept)) == ([], [(1, 4, "edited")])
    assert "lines 3 to 4" in verify(tmp_path, checkpoints=kept).problems[0].detail


def test_a_file_of_kept_checkpoints_may_be_saved_again_but_not_changed(folder):
    file, checkpoint = folder / "kept.txt", latest_checkpoint(folder)
    file.write_bytes(b"\xef\xbb\xbf" + (checkpoint.json + b"\n").replace(b"\n", b"\r\n") * 2)
    assert load_checkpoints(file) == [checkpoint] * 2

    file.write_bytes(checkpoint.json.replace(b'"line":21', b'"line":20'))
    with pytest.raises(InvalidInput, match="line 20 has been changed"):
        verify(folder, checkpoints=load_checkpoints(file))
    for content, message in [(b"", "holds no checkpoint"), (b"\xff{", "Entry 1 of")]:
        file.write_bytes(content)
        with pytest.raises(InvalidInput, match=message):
            load_checkpoints(file)
    with pytest.raises(InvalidInput, match="64 hex digits"):
        verify(folder, keys=["audit.key"])


def test_only_a_trusted_key_acknowledges_a_loss_and_only_that_loss(tmp_path):
    write_chain(tmp_path, [header(0), LOSS, record(0, 1), LOSS])
    file, hash = tmp_path / "acknowledgements.json", list(read_audit(tmp_path))[1]["hash"]
    file.write_text(statement("acknowledgement", 2, hash, THEIRS, "Fine."))
    assert found(tmp_path) == [(1, 2, "lost"), (1, 4, "lost")]
    file.write_text(statement("acknowledgement", 2, hash, OURS, "Fine."))
    assert found(tmp_path) == [(1, 4, "lost")]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([[header(0), record(0, 1), record(0, 3)]], (1, 3, "gap")),
        ([[header(0), record(0, 1), record(0, 1)]], (1, 3, "gap")),
        ([[header(4), record(0, 5)]], (1, 1, "gap")),
        ([[header(0), record(0, 1)], [header(2)]], (2, 1, "gap")),
        ([[header(0)], [header(0, deployment="other")]], (2, 1, "edited")),
        ([[header(0), record(1, 1)]], (1, 2, "edited")),
        ([[record(0, 1)]], (1, 1, "edited")),
    ],
)
def test_right_hashes_do_not_excuse_wrong_lines(tmp_path, files, expected):
    write_chain(tmp_path, *files)
    assert found(tmp_path) == [expected]


def test_a_loss_does_not_hide_a_later_edit(tmp_path):
    write_chain(tmp_path, [header(0), LOSS, record(0, 1), {**record(0, 2), "record": {}}])
    assert found(tmp_path) == [(1, 2, "lost"), (1, 4, "edited")]


@pytest.mark.parametrize(
    ("resave", "detail"),
    [
        (lambda data: data.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda data: b"\xef\xbb\xbf" + data, "byte order mark"),
        (lambda data: b"\n" + data, "blank"),
    ],
)
def test_what_an_editor_does_is_an_edit_with_its_cause_named(folder, resave, detail):
    path = folder / "00000002.jsonl"
    path.write_bytes(resave(path.read_bytes()))
    assert found(folder) == [(2, 1, "edited")]
    assert detail in str(verify(folder).problems[0])


def test_a_newer_format_is_refused(tmp_path):
    write_chain(tmp_path, [header(0, format=2)])
    with pytest.raises(Misconfigured, match="format 2"):
        verify(tmp_path)


@pytest.mark.parametrize("read", [verify, lambda folder: list(read_audit(folder))])
def test_a_missing_or_empty_folder_is_an_error(tmp_path, read):
    with pytest.raises(InvalidInput, match="no audit folder"):
        read(tmp_path / "missing")
    with pytest.raises(InvalidInput, match="holds no audit lines"):
        read(tmp_path)
    (tmp_path / "00000001.jsonl").mkdir()
    with pytest.raises(TurnlogError):
        read(tmp_path)


def test_any_bytes_give_a_report(folder):
    chance, path = random.Random(2), folder / "00000002.jsonl"
    data = path.read_bytes()
    for _ in range(500):
        junk = chance.choice([chance.randbytes(40), b"[" * 5000, b"9" * 5000, b"\xff", b"-", b"\n"])
        start = chance.randrange(len(data))
        changed = data[:start] + junk + data[start + chance.randrange(50) :]
        path.write_bytes(changed)
        assert verify(folder).ok == (changed == data)
