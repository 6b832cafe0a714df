import os

import pytest

from turnlog.producers.adk import TurnlogSessionService


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Leave google-adk no key, exporter or metadata lookup, here and in child processes."""
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GEMINI_", "OTEL_", "ADK_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def service(log):
    return TurnlogSessionService(log=log)


@pytest.fixture
async def other(deployment):
    """A second service with connections of its own, as another process has."""
    async with deployment.connect() as log:
        yield TurnlogSessionService(log=log)
