"""Copies of turnlog with a safeguard taken out, to show that the checker notices."""

import shutil
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]

SAFEGUARDS = {
    "fencing": [("history/sql/queries.sql", " AND fence = given.column3", "")],
    # Without fencing, these refuse a stale commit, at the price of the consumer's life.
    "backstops": [
        ("history/writes.py", "if follows != last:", "if False:"),
        ("history/sql/queries.sql", "INSERT INTO turnlog_records", "REPLACE INTO turnlog_records"),
    ],
    # Each of these two answers a resend if the other does not.
    "last-reply": [("bus/lua/append.lua", "tonumber(ARGV[2]) <= tonumber(last_serial)", "false")],
    "fingerprints": [
        ("bus/lua/append.lua", "if found[2] then", "if false then"),
        ("bus/lua/append.lua", "call('HEXISTS', head, fingerprint) == 1", "false"),
    ],
}


def copy_without(safeguards, folder):
    """Make the copy in `folder`, for PYTHONPATH. That without `backstops` needs SQLite."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for source in project["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(ROOT / source, folder / "turnlog" / source)
    for name, old, new in (edit for each in safeguards for edit in SAFEGUARDS[each]):
        file = folder / "turnlog" / name
        text = file.read_text()
        assert text.count(old) == 1, f"{name} no longer has {old!r} once. Update SAFEGUARDS."
        file.write_text(text.replace(old, new))
    return folder
