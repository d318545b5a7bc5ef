from types import SimpleNamespace

import pytest
from tenacity import nap

from tests.langfuse.suite import ITEMS
from tests.standins.langfuse import LangfuseStandIn


@pytest.fixture
def server(monkeypatch):
    with LangfuseStandIn() as standin:
        standin.put_dataset("sums", ITEMS)
        for name, value in standin.environment.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def client(server):
    return server.client()


@pytest.fixture
def untraced(server):
    return server.client(tracing_enabled=False)


@pytest.fixture
def dataset(client):
    return client.get_dataset("sums")


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are noted and not taken."""
    seconds = []
    monkeypatch.setattr(nap, "time", SimpleNamespace(sleep=seconds.append))
    return seconds
