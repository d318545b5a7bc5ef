import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources import http, waiting
from opik_verify_nb.sources.opik import traces
from tests.standins.opik import OpikStandIn


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(http, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr(waiting, "FIRST_POLL_SECONDS", 0.01)


@pytest.fixture(autouse=True)
def sampled_spans(monkeypatch):
    """With `task_only=False`, these small suites are read as large ones are."""
    monkeypatch.setattr(traces, "FEW_RUNS", 0)


@pytest.fixture
def server():
    with OpikStandIn() as standin:
        yield standin


@pytest.fixture
def verify():
    """`ov.verify` with a validated judge."""

    def run(*sources, policy=(), **options):
        return ov.verify(*sources, policy={"judge_validated": True, **dict(policy)}, **options)

    return run
