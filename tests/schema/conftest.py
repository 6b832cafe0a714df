import pytest

from support import corpus


@pytest.fixture
def adk_corpus():
    events = [event for path in corpus.adk_files() for event in corpus.adk_events(path)]
    assert len(events) == 350
    return events


@pytest.fixture
def rust_corpus():
    lines = corpus.rust_lines()
    assert len(lines) == 59
    return lines
