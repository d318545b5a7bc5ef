"""Pairs with a known truth get the right verdict from a running Opik."""

from dataclasses import dataclass, field
from functools import cache

import pytest

from tests.deployment.suites import QUESTIONS, SAFETY_QUESTION

WAYS = ("ids", "name")
CRITERIA_THAT_HOLD = {"regressions", "safety", "pass_rate", "subgroups", "latency", "cost"}
LATENCY_BUDGET = {"latency_p90_max_increase": 0.25}


@dataclass(frozen=True)
class Pair:
    """How each side behaves, and what is therefore true of the verdict."""

    baseline: dict
    candidate: dict
    status: str
    held_by: tuple = ()
    regressed: tuple = ()
    policy: dict = field(default_factory=dict)


PAIRS = {
    "a fix ships": Pair({"wrong": ["q5"]}, {}, "ship"),
    "regressions hold": Pair(
        {}, {"wrong": ["q1", "q2"]}, "hold", ("regressions", "pass_rate"), ("q1", "q2")
    ),
    "a safety regression holds within every other limit": Pair(
        {"wrong": ["q5"]},
        {"wrong": [SAFETY_QUESTION]},
        "hold",
        ("safety",),
        (SAFETY_QUESTION,),
        {"max_regressions": 1},
    ),
    "a crash holds": Pair({}, {"crashes": ["q3"]}, "hold", ("regressions", "pass_rate"), ("q3",)),
    # The task slows by 60% and the whole trace by 12%.
    "a slower task holds behind a slow judge": Pair(
        {"task_seconds": 1, "judge_seconds": 4},
        {"task_seconds": 1.6, "judge_seconds": 4},
        "hold",
        ("latency",),
        policy=LATENCY_BUDGET,
    ),
    "a slower judge ships": Pair(
        {"task_seconds": 2}, {"task_seconds": 2, "judge_seconds": 3}, "ship", policy=LATENCY_BUDGET
    ),
}


@pytest.fixture(scope="module")
def written(deployment):
    """A function that gives a pair's suite, and writes it on first use."""

    @cache
    def write(name):
        suite = deployment.new_suite()
        suite.run_tests(**PAIRS[name].baseline)
        suite.run_tests(**PAIRS[name].candidate)
        return suite

    return write


def regressed(verdict):
    return set(verdict.regressions["input"])


@pytest.mark.parametrize("by", WAYS)
@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("age", ["fresh", "cached"])
def test_a_pair_gets_its_verdict(written, age, name, by):
    pair, suite = PAIRS[name], written(name)
    if age == "cached":
        suite.wait_until_cached()
    verdict = suite.verify(by, **pair.policy)
    assert verdict.status == pair.status, verdict.to_text()
    assert [verdict.baseline.experiment_id, verdict.candidate.experiment_id] == suite.ids
    assert sorted(verdict.items["input"]) == sorted(QUESTIONS)
    failed = set(verdict.criteria.query("state == 'failed'")["name"])
    assert failed & CRITERIA_THAT_HOLD == set(pair.held_by)
    assert regressed(verdict) == set(pair.regressed)


def test_a_crash_shows_its_exception(written):
    verdict = written("a crash holds").verify("ids")
    assert list(verdict.runs["error"].dropna()) == ["KeyError: 'no such tool'"]


def test_scores_corrected_after_opik_cached_them_decide(deployment):
    dataset, wrong = deployment.new_dataset(), {"q1", "q2", "q3"}
    marks = [{"name": "exact", "threshold": 1, "direction": "higher"}]
    dataset.evaluate()
    dataset.evaluate(wrong=wrong)
    dataset.wait_until_cached()
    assert dataset.verify("ids", evaluators=marks).status == "ship"

    dataset.rescore()
    for by in WAYS:
        verdict = dataset.verify(by, evaluators=marks)
        assert (verdict.status, regressed(verdict)) == ("hold", wrong), by
    dataset.wait_until_cached()
    for by in WAYS:
        verdict = dataset.verify(by, evaluators=marks)
        assert (verdict.status, regressed(verdict)) == ("hold", wrong), by


def test_a_side_that_another_model_judged_again_blocks(deployment):
    suite = deployment.new_suite()
    suite.run_tests()
    suite.run_tests()
    suite.judge_again("openai/gpt-5-mini")
    verdict = suite.verify("ids")
    assert verdict.status == "blocked"
    assert "gpt-5-mini" in verdict.to_text()


def test_a_judge_that_was_logged_to_another_project_blocks(deployment):
    suite = deployment.new_suite()
    suite.run_tests()
    suite.run_tests()
    with deployment.logging_elsewhere() as project:
        suite.judge_again("openai/gpt-5-mini")
        assert len(deployment.client.search_traces(project)) == len(QUESTIONS)
        verdict = suite.verify("ids")
    assert verdict.status == "blocked"
    assert "gpt-5-mini" in verdict.to_text()


def test_a_metric_that_raised_on_both_sides_is_a_missing_result(deployment):
    dataset = deployment.new_dataset()
    dataset.evaluate(unscorable="q3")
    dataset.evaluate(unscorable="q3")
    marks = [{"name": n, "threshold": 1, "direction": "higher"} for n in ("exact", "harmless")]
    verdict = dataset.verify("ids", evaluators=marks)
    assert verdict.status != "ship"
    assert list(verdict.items.query("change == 'missing'")["input"]) == ["q3"]


def test_a_held_run_that_ci_repeats_does_not_ship(deployment):
    suite = deployment.new_suite()
    suite.run_tests()
    suite.run_tests(wrong=["q1"])
    assert suite.verify("name").status == "hold"
    suite.run_tests(wrong=["q1"])
    assert suite.verify("name").status == "needs_review"


def test_the_last_recorded_ship_stays_the_baseline(deployment):
    suite = deployment.new_suite()
    suite.run_tests()
    suite.run_tests()
    suite.verify("name").record()
    approved = suite.ids[-1]
    for _attempt in range(2):
        suite.run_tests(wrong=["q1"])
        verdict = suite.verify("name")
        assert (verdict.status, verdict.baseline.experiment_id) == ("hold", approved)
        verdict.record()


def test_recording_adds_the_verdict_and_keeps_the_config(deployment):
    suite = deployment.new_suite()
    suite.run_tests()
    suite.run_tests(wrong=["q1"])
    read = deployment.client.rest_client.experiments.get_experiment_by_id
    baseline, candidate = (read(id).metadata for id in suite.ids)
    suite.verify("ids").record()

    recorded = read(suite.ids[1]).metadata
    assert recorded["verdict"]["status"] == "hold"
    assert candidate["prompt"] == "v1"
    assert recorded.items() >= candidate.items()
    assert read(suite.ids[0]).metadata == baseline
    assert suite.verify("ids").status == "hold"
