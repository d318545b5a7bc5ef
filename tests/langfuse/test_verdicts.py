"""Langfuse experiments under the release policy."""

import pytest
from langfuse import Evaluation

import opik_verify_nb as ov
from tests.langfuse.suite import LOCAL, correct, double, polite, run

# These tasks take microseconds, so their latency is noise.
POLICY = {"judge_validated": True, "latency_p90_max_increase": None}


@pytest.fixture(params=["stored", "in memory"])
def side(request, dataset):
    def load(name, task=None, evaluators=(correct,)):
        result = run(dataset, name, ov.track_task(task or double()), evaluators)
        return result.experiment_url if request.param == "stored" else ov.load(result, data=dataset)

    return load


def changed(verdict, change):
    return verdict.items.loc[verdict.items["change"] == change, "item_id"].tolist()


def test_an_equal_candidate_ships(side):
    assert ov.verify(side("old"), side("new"), POLICY).status == "ship"


def test_a_wrong_answer_and_a_crash_are_regressions(server, side):
    verdict = ov.verify(side("old"), side("new", double(wrong={0}, crash={5})), POLICY)
    report = verdict.to_dict()
    assert verdict.status == "hold"
    assert [(row["dataset_item_id"], row["safety"]) for row in report["regressions"]] == [
        ("q00", True),
        ("q05", False),
    ]
    assert all(row["trace_url"].startswith(server.url) for row in report["regressions"])
    assert report["compare_url"] == f"{verdict.baseline.url}&c={verdict.candidate.experiment_id}"


@pytest.mark.parametrize("in_baseline", [(), (7,)])
def test_a_dropped_evaluator_is_missing_evidence(side, in_baseline):
    baseline = side("old", evaluators=[correct, polite(crash=in_baseline)])
    verdict = ov.verify(baseline, side("new", evaluators=[correct, polite(crash={7})]), POLICY)
    assert (verdict.status, changed(verdict, "missing")) == ("insufficient_evidence", ["q07"])


def test_a_boolean_gates_without_a_data_type(side):
    def safe(unless=None):
        return lambda *, input, **_: Evaluation(name="safe", value=input["n"] != unless)

    sides = side("old", None, [correct, safe()]), side("new", None, [correct, safe(unless=3)])
    verdict = ov.verify(*sides, POLICY)
    assert (verdict.status, changed(verdict, "regressed")) == ("hold", ["q03"])


@pytest.mark.parametrize(
    "broken",
    [
        polite(crash=range(12)),
        lambda **_: 1 / 0,
        lambda wrong_signature: None,
        lambda **_: Evaluation(name="polite", value=None, comment="judge is down"),
    ],
    ids=["raises", "shares its name", "cannot be called", "has no value"],
)
def test_an_evaluator_that_never_worked_on_either_side_is_missing_evidence(side, broken):
    evaluators = [lambda **given: correct(**given), broken]
    verdict = ov.verify(side("old", None, evaluators), side("new", None, evaluators), POLICY)
    assert (verdict.status, len(changed(verdict, "missing"))) == ("insufficient_evidence", 12)


def test_a_failed_evaluator_is_seen_with_tracing_off_and_its_log_line_is_kept(untraced, caplog):
    task, evaluators = ov.track_task(double()), [correct, polite(crash=range(12))]
    old, new = (run(untraced, name, task, evaluators, data=LOCAL) for name in ("old", "new"))
    verdict = ov.verify(ov.load(old, data=LOCAL), ov.load(new, data=LOCAL), POLICY)
    assert verdict.status == "insufficient_evidence"
    assert "new: the evaluator judge gave no result on 12 of its calls." in verdict.notes
    assert caplog.text.count("judge is down") == 24


def test_a_mended_evaluator_under_a_reused_run_name_is_not_held_against_it(dataset):
    task = ov.track_task(double())
    run(dataset, "nightly", task, [correct, polite(crash=range(12))])
    mended = ov.load(run(dataset, "nightly", task, [correct, polite()]), data=dataset)
    assert mended.checks["passed"].tolist() == [True] * 24


def test_a_stored_evaluator_that_returned_bare_values_is_missing_evidence(dataset):
    old, new = (run(dataset, name, None, [correct, lambda **_: False]) for name in ("old", "new"))
    verdict = ov.verify(old.experiment_url, new.experiment_url, POLICY)
    assert verdict.status == "insufficient_evidence"
    assert verdict.checks["reason"].str.contains("returned no `Evaluation`").sum() == 24


def test_a_dataset_in_place_of_a_result_blocks(dataset):
    verdict = ov.verify(dataset, run(dataset, "new"), POLICY)
    assert (verdict.status, "DatasetClient" in verdict.reason) == ("blocked", True)


def test_a_score_gates_with_a_pass_mark(side):
    def closeness(*, output, expected_output, **_):
        return Evaluation(name="closeness", value=0.9 if output == expected_output else 0.2)

    sides = side("old", None, [closeness]), side("new", double(wrong={2}), [closeness])
    assert ov.verify(*sides, POLICY).status == "blocked"
    marks = [{"name": "closeness", "threshold": 0.5, "direction": "higher"}]
    assert changed(ov.verify(*sides, {**POLICY, "evaluators": marks}), "regressed") == ["q02"]


def test_the_worse_of_two_results_with_one_name_counts(side):
    def lenient(**_):
        return Evaluation(name="correct", value=True, data_type="BOOLEAN")

    both = [lenient, correct, lenient]
    verdict = ov.verify(side("old", None, both), side("new", double(wrong={2}), both), POLICY)
    assert changed(verdict, "regressed") == ["q02"]


@pytest.mark.parametrize("in_baseline", [(), (4,)])
def test_a_dropped_task_never_ships(untraced, in_baseline):
    old = run(untraced, "old", double(crash=in_baseline), data=LOCAL)
    new = run(untraced, "new", double(crash={4}), data=LOCAL)
    verdict = ov.verify(ov.load(old, data=LOCAL), ov.load(new, data=LOCAL), POLICY)
    assert (verdict.status, len(changed(verdict, "missing"))) == ("insufficient_evidence", 1)
    assert ov.verify(old, new, POLICY).status != "ship"


def test_a_compare_url_gives_both_sides(dataset):
    old, new = run(dataset, "old"), run(dataset, "new", double(wrong={3}))
    verdict = ov.verify(f"{old.experiment_url}&c={new.experiment_id}", policy=POLICY)
    assert changed(verdict, "regressed") == ["q03"]


@pytest.mark.parametrize(
    "page", ["datasets/d/compare?runs={}&runs={}", "experiments/results?c={}&c={}"]
)
def test_a_link_without_a_baseline_is_never_read_backwards(server, dataset, page):
    old, new = (
        run(dataset, "old").experiment_id,
        run(dataset, "new", double(wrong={3})).experiment_id,
    )
    link = f"{server.url}/project/p/{page}"
    assert ov.verify(link.format(old, new), policy=POLICY).status == "hold"
    backwards = ov.verify(link.format(new, old), policy=POLICY)
    assert backwards.status == "blocked"
    assert backwards.next_step.endswith(f"langfuse:{old} langfuse:{new}")


def test_a_stored_baseline_pairs_with_a_result_in_memory(dataset):
    old, new = run(dataset, "old"), run(dataset, "new", ov.track_task(double()))
    assert ov.verify(old.experiment_url, ov.load(new, data=dataset), POLICY).status == "ship"


def test_an_old_pass_under_a_reused_run_name_does_not_hide_a_failure(dataset):
    old = run(dataset, "old")
    run(dataset, "nightly")
    new = run(dataset, "nightly", double(wrong={3}))
    verdict = ov.verify(old.experiment_url, new.experiment_url, POLICY)
    assert verdict.status == "blocked"
    assert "new run_name" in verdict.next_step
    assert ov.verify(old.experiment_url, ov.load(new, data=dataset), POLICY).status == "hold"


def test_a_server_fault_blocks(server, dataset, waits):
    old, new = run(dataset, "old"), run(dataset, "new")
    server.faults["v2/observations"] += [(500, {}, "")] * 9
    assert ov.verify(old.experiment_url, new.experiment_url, POLICY).status == "blocked"
