import gzip
import json
import time

import pytest

from opik_verify_nb.sources import waiting
from opik_verify_nb.sources.langfuse import reading
from tests.langfuse.suite import ITEMS
from tests.standins.langfuse import LangfuseStandIn


class Clock:
    """A clock whose pauses are noted, and move it on without being taken."""

    def __init__(self):
        self.offset, self.waits = 0, []

    def time(self):
        return time.time() + self.offset

    monotonic = time

    def set(self, seconds):
        self.offset = seconds - time.time()

    def sleep(self, seconds):
        self.waits.append(seconds)
        self.offset += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (waiting, reading):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def empty_server(monkeypatch, clock):
    with LangfuseStandIn() as standin:
        standin.now = clock.time
        for name, value in standin.environment.items():
            monkeypatch.setenv(name, value)
        yield standin


@pytest.fixture
def server(empty_server):
    empty_server.put_dataset("sums", ITEMS)
    return empty_server


@pytest.fixture
def recording(shared):
    """Reads what a real server answered, by the recording's name."""

    def read(name):
        with gzip.open(shared / "recordings" / "langfuse" / f"{name}.jsonl.gz") as lines:
            return [json.loads(line) for line in lines]

    return read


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
def waits(clock):
    return clock.waits
