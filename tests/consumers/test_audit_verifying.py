"""Verifying audit files, which are written here from the documented format alone."""

import json
import random
from hashlib import sha256

import pytest

from turnlog.consumers.audit import read_audit, verify
from turnlog.schema import InvalidInput, Misconfigured, TurnlogError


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


def write_chain(folder, *files):
    hash, number = "0" * 64, 0
    for index, bodies in enumerate(files, 1):
        text = ""
        for body in bodies:
            number += 1
            chained = compact({"line": number, **without_content(body)})[1:-1]
            hash = sha256((hash + chained).encode()).hexdigest()
            text += compact({"hash": hash, "line": number, **body}) + "\n"
        (folder / f"{index:08}.jsonl").write_bytes(text.encode())
    (folder / "head").write_text(f"{number} {hash}\n")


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


def found(folder):
    report = verify(folder)
    assert report.ok == (not report.problems)
    return [(int(each.file[-14:-6]), each.line, each.cause) for each in report.problems]


def test_a_whole_chain_is_counted_and_its_progress_reported(folder):
    steps = []
    report = verify(folder, on_progress=lambda *step: steps.append(step))
    size = sum(path.stat().st_size for path in folder.glob("*.jsonl"))
    assert (report.ok, report.files, report.lines, report.records) == (True, 3, 21, 18)
    assert (report.head, report.end_checked) == (list(read_audit(folder))[-1]["hash"], True)
    assert (steps, steps[-1]) == (sorted(steps), (size, size))


def test_erasing_a_user_leaves_the_chain_whole_and_is_counted(folder):
    head = verify(folder).head
    for path, lines in load(folder).items():
        erased = [
            compact(without_content(json.loads(line))).encode() + b"\n"
            if b"user1" in line
            else line
            for line in lines
        ]
        path.write_bytes(b"".join(erased))
        assert b"user1" not in path.read_bytes()
    report = verify(folder)
    assert (report.ok, report.records, report.erased, report.head) == (True, 18, 9, head)


def test_random_edits_drops_and_swaps_are_each_named(folder):
    chance, original = random.Random(1), load(folder)
    for _ in range(1500):
        index, path = chance.choice(list(enumerate(original, 1)))
        lines, row = list(original[path]), chance.randrange(7)
        match chance.choice(["edit", "drop", "swap", "repeat"]):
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


def test_a_line_being_written_is_no_problem_unless_the_head_is_gone(folder):
    with (folder / "00000003.jsonl").open("ab") as file:
        file.write(b'{"hash":"12')
    assert found(folder) == []
    assert len(list(read_audit(folder))) == 21
    (folder / "head").unlink()
    assert found(folder) == [(3, 8, "cut-off")]
    assert not verify(folder).end_checked


def test_a_chain_written_anew_does_not_match_the_head(tmp_path):
    write_chain(tmp_path, [header(0), record(0, 1)])
    head = (tmp_path / "head").read_bytes()
    write_chain(tmp_path, [header(0, 0), record(1, 1)])
    (tmp_path / "head").write_bytes(head)
    assert found(tmp_path) == [(1, 2, "edited")]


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
    loss = {"type": "loss", "found_at": "2026-01-01T00:00:00Z", "lines": 9, "positions": [8]}
    write_chain(tmp_path, [header(0), loss, record(0, 1), {**record(0, 2), "record": {}}])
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
