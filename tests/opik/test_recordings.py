"""Pairs with a known truth, as a real Opik 2.1.24 served them."""

import json
import re

import msgspec
import pytest

from opik_verify_nb.sources.opik import wire
from tests.standins.opik_recordings import json_lines, load_recording, read_recording

NAMES = """
    assertion_loosened ci_retry costlier crash hold judge_changed judge_changed_long_traces
    judge_fails long_values marked_safety_later playground_clean prompts repeats rescored resumed
    row_added_in_place sampled scores scoring_aborted ship slow_judge slow_task suite_grew
    traces_deleted unpriced_model
""".split()  # noqa: SIM905

# The fields that the reader takes from each route.
SHAPES = {
    r"experiments/[^/]+": wire.Record,
    r"experiments": wire.Page[wire.Record],
    r"datasets/retrieve|datasets/[^/]+": wire.Dataset,
    r"datasets/[^/]+/versions": wire.Page[wire.Version],
    r"datasets/[^/]+/items": wire.Page[wire.StoredItem],
    r"datasets/[^/]+/items/experiments/items": wire.Page[wire.Row[object]],
    r"traces": wire.Page[wire.ListedTrace],
    r"traces/[^/]+": wire.ListedTrace,
    r"spans": wire.Page[wire.Span],
    r"spans/search": list[wire.Span],
}


@pytest.fixture
def truths(shared):
    return json.loads((shared / "recordings/opik/expected.json").read_text())


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def recording(server, shared, name):
    recording = read_recording(shared / f"recordings/opik/{name}.jsonl.gz")
    load_recording(server, recording)
    return recording


def test_every_recording_is_tried(truths):
    assert sorted(truths) == NAMES


@pytest.mark.parametrize("by", ["ids", "name"])
def test_a_recorded_pair_gets_a_right_verdict(recording, truths, name, verify, by):
    truth = truths[name]
    sources = [truth["baseline"], truth["candidate"]] if by == "ids" else [truth["suite"]]
    verdict = verify(*sources, policy={"latency_p90_max_increase": None, **truth.get("policy", {})})
    assert verdict.status in truth["status"], repr(verdict)
    assert verdict.candidate.experiment_id == truth["candidate"]
    if "regressions" in truth:
        assert sorted(verdict.regressions["item_id"]) == truth["regressions"]


def as_read(body, shape):
    """A reply as far as the reader sees it, without the orders that Opik leaves open."""
    read = msgspec.json.decode(json.dumps(body), type=shape)
    for row in getattr(read, "content", ()):
        if type(row) is wire.Row:
            row.experiment_items = sorted(row.experiment_items, key=lambda run: run.trace_id)
    # Opik adds up decimals, and its durations differ in the last digit between routes.
    return json.loads(msgspec.json.encode(read), parse_float=lambda text: f"{float(text):.9g}")


def test_the_stand_in_answers_as_the_real_server_did(server, recording):
    for request, status, body in recording:
        if request.path == "is-alive/ping":
            continue
        reply = server.reply(request)
        assert reply.status == status, request
        if status == 200:
            shape = next(
                shape for path, shape in SHAPES.items() if re.fullmatch(path, request.path)
            )
            ours = json_lines(reply.body.decode()) if isinstance(body, list) else reply.body
            assert as_read(ours, shape) == as_read(body, shape), request
