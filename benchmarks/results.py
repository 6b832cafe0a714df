"""Keeps each benchmark's latest rows, and makes the table and the chart of them."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from . import chart
from .report import Row, table

KEPT = Path("build/bench")
DOCS = Path("docs")
FIGURES = re.compile(r"(<!-- figures: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def keep(name, rows):
    KEPT.mkdir(parents=True, exist_ok=True)
    (KEPT / f"{name}.json").write_text(json.dumps([asdict(row) for row in rows]))


def kept(names):
    files = [KEPT / f"{name}.json" for name in names]
    return [Row(**row) for file in files if file.exists() for row in json.loads(file.read_text())]


def draw(rows, folder=KEPT):
    (path := folder / "speed.svg").write_text(chart.draw(rows), "utf-8")
    return path


def publish(names, machine):
    """Put the latest rows in the docs, wherever a comment names their benchmarks."""

    def figures(place):
        opening, named, closing = place.groups()
        text = f"{machine}." if named == "machine" else table(kept(named.split()))
        return f"{opening}\n{text}\n\n{closing}"

    for page in DOCS.glob("*.md"):
        page.write_text(FIGURES.sub(figures, page.read_text("utf-8")), "utf-8")
    draw(kept(names), DOCS)
