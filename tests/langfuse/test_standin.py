"""The stand-in against the recordings of a real server."""

import json
import re
from collections import Counter
from datetime import datetime

import httpx
import pytest
from langfuse import Evaluation

from tests.langfuse.test_recordings import BLOCKED, STATUS


def replay(server, exchanges):
    """Ask what was asked of the real server. Yields each recorded reply with the stand-in's."""
    cursor = None
    with httpx.Client(base_url=server.url, auth=(server.public_key, server.secret_key)) as http:
        for exchange in exchanges:
            query = exchange["query"] | (
                {"cursor": cursor} if "cursor" in exchange["query"] else {}
            )
            reply = http.get(exchange["path"], params=query).raise_for_status().json()
            cursor = reply.get("meta", {}).get("cursor")
            yield exchange, reply


def rows_of(body):
    """A link to media expires an hour after each request."""
    return json.loads(re.sub('"urlExpiry": "[^"]+"', '"urlExpiry": 0', json.dumps(body["data"])))


def assert_same(exchange, reply):
    real = exchange["body"]
    assert rows_of(reply) == rows_of(real), exchange["path"]
    # A cursor is opaque.
    ours, theirs = (body.get("meta", {}) for body in (reply, real))
    assert ours | {"cursor": "cursor" in ours} == theirs | {"cursor": "cursor" in theirs}


@pytest.mark.parametrize("name", [*STATUS, *BLOCKED])
def test_loaded_with_a_recordings_facts_it_answers_as_the_server_did(empty_server, recording, name):
    empty_server.load(recording(name))
    for exchange, reply in replay(empty_server, recording(name)):
        assert_same(exchange, reply)


def test_it_shows_late_scores_when_the_server_did(empty_server, recording, clock):
    empty_server.load(recording("lag_judge_done"))
    clock.set(datetime.fromisoformat("2027-01-02T19:43:15.5Z").timestamp())
    early = [each for each in recording("lag_judge_pending") if "scores" in each["path"]]
    assert len(early) == 2
    for exchange, reply in replay(empty_server, early):
        assert_same(exchange, reply)


def stored_rows(server, experiment_id):
    """An experiment's rows, without the ids, times and outputs that differ between two runs."""
    tasks = [task for task in server.tasks.values() if task["experimentId"] == experiment_id]
    items = {task["traceId"]: task["experimentItemId"] for task in tasks}
    names = {key: span["name"] for key, span in server.spans.items()}
    fields = "experimentItemId level environment input expectedOutput experimentItemMetadata"
    rows = [[task[key] for key in fields.split()] for task in tasks]
    rows += [
        [items[span["traceId"]], names.get(span["parentObservationId"])]
        + [span[key] for key in ("name", "type", "level", "costDetails", "totalCost")]
        for span in server.spans.values()
        if span["traceId"] in items
    ]
    rows += [
        [items[subject["traceId"]], subject["kind"], names[subject["id"]]]
        + [score[key] for key in ("name", "source", "dataType")]
        + [float(score["value"])]
        for score in server.scores.values()
        if (subject := score["subject"]).get("traceId") in items
    ]
    return Counter(json.dumps(row, sort_keys=True) for row in rows)


def correct(**_):
    return Evaluation(name="correct", value=True, data_type="BOOLEAN")


def ok(**_):
    return Evaluation(name="correct", value=True)


def second(**_):
    raise RuntimeError("judge is down")


def task(*, item):
    if item.id == "task_raises-002":
        raise RuntimeError("boom on 2")


@pytest.mark.parametrize(
    ("name", "evaluators"),
    [
        ("untyped", [ok]),
        ("task_raises", [correct]),
        ("evaluator_always_raises", [correct, second]),
        ("media", [correct]),
    ],
)
def test_it_stores_what_the_sdk_sends_as_the_server_did(empty_server, recording, name, evaluators):
    empty_server.load(recording(name))
    real = min(empty_server.experiments.values(), key=lambda row: row["startTime"])
    dataset = empty_server.client().get_dataset(name)
    result = dataset.run_experiment(name="again", task=task, evaluators=evaluators)
    assert stored_rows(empty_server, result.experiment_id) == stored_rows(empty_server, real["id"])
