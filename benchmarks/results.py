"""Keeps each benchmark's latest rows, and makes the table and the chart of them."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from . import chart
from .report import Row, table

KEPT = Path("build/bench")
PAGE = Path("docs/speed.md")


def keep(name, rows):
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / f"{name}.json").write_text(json.dumps([asdict(row) for row in rows]))


def kept(names):
    files = [KEPT / f"{name}.json" for name in names]
    return [Row(**row) for file in files if file.exists() for row in json.loads(file.read_text())]


def draw(rows, folder=KEPT):
    (path := folder / "speed.svg").write_text(chart.draw(rows), "utf-8")
    return path


def publish(rows, machine):
    """Put the rows in the docs, in the place of those that are there."""
    figures = f"<!-- figures -->\n{machine}.\n\n{table(rows)}\n<!-- /figures -->"
    old = re.compile(r"<!-- figures -->.*<!-- /figures -->", re.DOTALL)
    PAGE.write_text(old.sub(lambda _: figures, PAGE.read_text("utf-8")), "utf-8")
    draw(rows, PAGE.parent)
