"""Recorded sessions and events, which are kept beside the repository in ../shared/corpus."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared" / "corpus"


def corpus_path(name=""):
    """A file or folder of the corpus. Without it the test is skipped, or in CI it fails."""
    path = ROOT / name
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"The corpus is missing: there is no {path}.")
    return path


def adk_files():
    """The 34 sessions that google-adk and adk-js recorded."""
    return sorted(corpus_path("adk").glob("*.json"))


def adk_events(path):
    """The events of one recorded session, as parsed JSON."""
    session = json.loads(path.read_bytes())
    return session if isinstance(session, list) else session["events"]


def rust_lines(name="events.jsonl"):
    """The lines of a file that adk-rust wrote, as bytes."""
    return corpus_path(f"adk-rust/{name}").read_bytes().splitlines()
