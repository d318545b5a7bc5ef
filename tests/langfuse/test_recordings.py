"""Verdicts on what a real Langfuse held, for pairs whose truth is known."""

import json
from datetime import datetime

import pytest

import opik_verify_nb as ov

POLICY = {"judge_validated": True, "latency_p90_max_increase": None}
STATUSES = {
    "ship": "ship evaluator_skips repinned media masked ui_model_changed",
    "hold": "clean untyped task_raises staggered local cost odd sdk4 paging ui_items_added_singly "
    "ui_prompt_changed server_judge compare_button annotated scores_refused scores_dropped "
    "lag_no_scores lag_judge_done",
    "insufficient_evidence": "evaluator_raises evaluator_always_raises subset trace_deleted",
    # Nothing shows which local items should have run.
    "needs_review": "local_plain",
}
STATUS = {name: status for status, names in STATUSES.items() for name in names.split()}
BLOCKED = {
    "edited": "edited-004",
    "added": "added-012",
    "reused": "24 runs of 12 items",
    "unknown_id": "no experiment with the id or name 'nope'",
}
REFUSED = {"bad_keys": "refused the credentials", "not_v4_mode": "v4 mode"}


@pytest.fixture
def truths(shared):
    return json.loads((shared / "recordings" / "langfuse" / "expected.json").read_text("utf-8"))


@pytest.fixture
def recorded(empty_server, recording, truths, clock):
    """Loads a recording, an hour after it was made. Gives its truth, with `ids` to verify."""

    def load(name):
        empty_server.load(recording(name))
        empty_server.rules = None  # none were recorded
        ends = [row["endTime"] for row in empty_server.experiments.values()]
        if ends:
            clock.set(datetime.fromisoformat(max(ends)).timestamp() + 3600)
        truth = truths[name]
        return truth | {"ids": [f"langfuse:{truth[side]}" for side in ("baseline", "candidate")]}

    return load


def changed(verdict, change):
    return verdict.items.loc[verdict.items["change"] == change, "item_id"].tolist()


def test_every_recording_has_a_test(truths):
    assert {*STATUS, *BLOCKED, *REFUSED, "lag_judge_pending"} == set(truths)


@pytest.mark.parametrize("by", ["id", "name"])
@pytest.mark.parametrize("name", STATUS)
def test_a_recorded_pair_gets_the_right_verdict(empty_server, recorded, name, by):
    truth = recorded(name)
    sides = [empty_server.experiments[truth[side]][by] for side in ("baseline", "candidate")]
    verdict = ov.verify(*(f"langfuse:{side}" for side in sides), POLICY)
    assert verdict.status == STATUS[name], verdict.reason
    for change, key in (("regressed", "regressions"), ("fixed", "fixes"), ("missing", "missing")):
        assert changed(verdict, change) == truth.get(key, [])
    for side, cost in truth.get("cost_per_run", {}).items():
        assert getattr(verdict, side).runs["cost"].tolist() == pytest.approx([cost] * 12)


@pytest.mark.parametrize("name", BLOCKED)
def test_a_recorded_pair_that_cannot_be_compared_blocks(recorded, name):
    verdict = ov.verify(*recorded(name)["ids"], POLICY)
    assert (verdict.status, BLOCKED[name] in verdict.reason) == ("blocked", True), verdict.reason


@pytest.mark.parametrize("name", REFUSED)
def test_a_recorded_refusal_is_explained(empty_server, recording, name):
    last = recording(name)[-1]
    reply = last["status"], {}, json.dumps(last["body"])
    empty_server.intercept = lambda *_: reply
    verdict = ov.verify("langfuse:a", "langfuse:b", POLICY)
    assert verdict.status == "blocked"
    assert REFUSED[name] in f"{verdict.reason} {verdict.next_step}"


@pytest.mark.parametrize("page", ["results", "analytics"])
def test_the_compare_buttons_link_is_read_oldest_first(recorded, page):
    truth = recorded("compare_button")
    verdict = ov.verify(truth["url_from_the_compare_button"].replace("results", page), None, POLICY)
    assert (verdict.status, changed(verdict, "regressed")) == ("hold", truth["regressions"])


@pytest.mark.parametrize("seconds", [0, 6, 20, 34])
def test_a_judge_that_has_not_scored_yet_is_waited_for(empty_server, recorded, clock, seconds):
    """`lag_judge_pending` is this pair at 6 s. Each score shows when the real one did."""
    truth = recorded("lag_judge_done")
    end = empty_server.experiments[truth["candidate"]]["endTime"]
    clock.set(datetime.fromisoformat(end).timestamp() + seconds)
    verdict = ov.verify(*truth["ids"], POLICY)
    assert (verdict.status, changed(verdict, "regressed")) == ("hold", truth["regressions"])
    assert changed(verdict, "missing") == []


@pytest.mark.parametrize("name", ["media", "masked", "odd"])
def test_a_stored_run_has_the_same_items_as_a_result_in_memory(empty_server, recorded, name):
    baseline = ov.load(recorded(name)["ids"][0])
    dataset = empty_server.client(tracing_enabled=False).get_dataset(baseline.info.suite_name)
    result = dataset.run_experiment(
        name="in memory",
        task=ov.track_task(lambda item: item.id),
        evaluators=[lambda **_: {"name": "correct", "value": True}],
    )
    verdict = ov.verify(baseline, ov.load(result, data=dataset), {**POLICY, "max_missing": 1})
    assert verdict.status == "ship", verdict.reason


def test_a_prompt_experiment_misses_an_item_that_it_did_not_run(empty_server, recorded):
    truth = recorded("ui_items_added_singly")
    # The newest item, so that the rows' own versions no longer reach it.
    tasks = empty_server.tasks
    empty_server.tasks = {k: t for k, t in tasks.items() if t["experimentItemId"][-3:] != "011"}
    for experiment in empty_server.experiments.values():
        experiment["itemCount"] -= 1
    assert changed(ov.verify(*truth["ids"], POLICY), "missing") == ["ui_added482-011"]


def test_a_prompt_experiment_on_a_chosen_version_is_read_at_it(empty_server, recorded):
    truth = recorded("ui_prompt_changed")
    [(version, items)] = empty_server.versions["ui_bulk482"].items()
    empty_server.put_dataset("ui_bulk482", [*items, {"id": "later"}], at="2027-01-02T19:35:00Z")
    for experiment in empty_server.experiments.values():
        experiment["metadata"]["dataset_version"] = version.isoformat()
    verdict = ov.verify(*truth["ids"], POLICY)
    assert (verdict.status, len(verdict.items)) == ("hold", 12)


def test_a_link_to_runs_that_overlap_in_time_asks_for_the_baseline(empty_server, recorded):
    truth = recorded("ui_prompt_changed")
    link = "{}/project/p/experiments/results?baseline={candidate}&c={baseline}"
    link = link.format(empty_server.url, **truth)
    assert "at the same time" in ov.verify(link, policy=POLICY).reason
    named = ov.verify(link, policy={**POLICY, "baseline_run_id": truth["baseline"]})
    assert changed(named, "regressed") == truth["regressions"]
