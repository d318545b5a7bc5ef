"""From results to runs, and from runs to items."""

import itertools
import json
import math

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import criteria, experiment, failed, item_id, on, suite, verdict

TOXICITY = [{"name": "toxicity", "threshold": 0.2, "direction": "lower"}]


def item(result, number):
    return result.items.set_index("item_id").loc[item_id(number)]


def test_items_without_assertions_are_unscored_and_outside_the_rate():
    rows = suite({6: "F", 7: "F"} | dict.fromkeys(range(8, 12), "-"))
    result = verdict(rows, rows)
    assert result.status == "insufficient_evidence"
    assert result.to_dict()["candidate"]["pass_rate"] == 6 / 8
    assert list(result.missing.change) == ["unscored"] * 4


def test_outputs_that_the_judge_left_unjudged_are_missing_and_not_regressions():
    result = verdict(suite(output="a"), suite({2: "-", 5: "-"}, output="b"))
    assert result.status == "insufficient_evidence"
    assert list(result.missing.item_id) == ["i02", "i05"]
    assert result.regressions.empty
    assert "10 of 12" in criteria(result)["min_items"]["note"]
    assert "i02, i05" in result.next_step


def test_a_row_that_arrives_seven_times_is_one_run():
    candidate = suite({3: "F" * 7}, trace_id=str)
    result = verdict(suite(), candidate)
    assert (result.status, list(result.regressions.candidate_runs)) == ("hold", ["0/1"])
    assert "counted once" in " ".join(result.notes)


def test_copies_that_disagree_block():
    clean = pd.DataFrame({"item_id": range(12), "run": 0, "passed": True})
    twice = pd.concat([clean, clean[:1].assign(passed=False)])
    assert ov.verify(clean, twice, {}).to_dict()["error"] == "conflicting_copies"


@pytest.mark.parametrize("runs", sorted(set(map("".join, itertools.permutations("FFP")))))
@pytest.mark.parametrize(("flaky_policy", "counted"), [("exclude", 0), ("count", 1)])
def test_a_flaky_regression_counts_only_under_count(runs, flaky_policy, counted):
    sides = (suite({0: first}, rest="PPP", pass_threshold=2) for first in ("PPP", runs))
    result = verdict(*sides, flaky_policy=flaky_policy)
    assert result.flaky.iloc[:, :4].to_numpy().tolist() == [["i00", "3/3", "1/3", "regressed"]]
    assert criteria(result)["regressions"]["observed"] == len(result.regressions) == counted


@pytest.mark.parametrize("losing", [0, 1])
def test_a_check_that_one_side_lacks_is_missing_and_named(losing):
    sides = [suite(checks={"correct": True, "polite": True})] * 2
    sides[losing] = suite()
    result = verdict(*sides)
    assert result.status == "insufficient_evidence"
    assert "polite" in criteria(result)["completeness"]["note"]
    assert result.missing.why.str.contains('"polite" has no result').all()


def test_a_check_that_only_some_runs_lack_is_named():
    rows = suite(rest="PP", checks={"a": True, "b": True}, pass_threshold=2)
    result = verdict(rows, [rows[0] | {"checks": {"a": True}}, *rows[1:]])
    assert list(result.missing.why) == [
        'The candidate is missing 1/2 runs (the check "b" has no result).'
    ]


def test_scores_that_are_not_finite_are_missing_and_the_json_stays_valid():
    odd = {0: math.nan, 1: None, 2: math.inf}
    baseline = suite(rest="-", scores={"accuracy": 1})
    candidate = suite(rest="-", scores=lambda n: {"accuracy": odd.get(n, 1)})
    marks = [{"name": "accuracy", "threshold": 0.5, "direction": "higher"}]
    report = verdict(baseline, candidate, evaluators=marks).to_dict()
    assert [row["dataset_item_id"] for row in report["missing"]] == ["i00", "i01", "i02"]
    assert json.loads(json.dumps(report, allow_nan=False))["status"] == "insufficient_evidence"


@pytest.mark.parametrize(
    ("score", "change"),
    [(0.2, "still_passing"), (0.2000001, "regressed"), (-0.1, "missing"), (1.1, "missing")],
)
def test_a_score_passes_at_its_mark_and_is_missing_outside_its_range(score, change):
    marks = [TOXICITY[0] | {"minimum": 0, "maximum": 1}]
    sides = (suite(scores={"toxicity": value}) for value in (0.1, score))
    assert set(verdict(*sides, evaluators=marks).items.change) == {change}


def test_a_score_without_a_mark_fails_no_item():
    result = verdict(suite(scores={"style": 1}), suite(scores={"style": 0}))
    assert (set(result.items.change), failed(result)) == ({"still_passing"}, ["scores"])
    assert result.checks.query("check == 'style'").passed.isna().all()


def test_lower_latency_reads_as_better_and_a_higher_bad_score_as_a_regression():
    baseline = suite(duration_ms=800, scores={"toxicity": 0.1})
    candidate = suite(duration_ms=400, scores={"toxicity": 0.4})
    result = verdict(baseline, candidate, evaluators=TOXICITY)
    assert "800 ms → 400 ms, better" in criteria(result)["latency"]["note"]
    assert set(result.regressions.score) == {"0.4, above the ceiling of 0.2"}


def test_a_crash_fails_its_run_despite_a_passing_assertion():
    result = verdict(suite(), suite(error=on({4: "KeyError: 'order'"})))
    assert result.status == "hold"
    assert list(result.regressions.reason) == ["KeyError: 'order'"]


def test_a_judge_error_is_no_failure():
    reason = on({0: "LLM infrastructure error: 429"})
    assert item(verdict(suite(), suite({0: "F"}, reason=reason)), 0).change == "missing"


def test_the_sdks_name_for_a_judge_crash_is_no_check_of_the_other_runs():
    rows = suite(rest="PP")
    result = verdict(rows, [rows[0] | {"checks": {"llm_judge": None}}, *rows[1:]])
    assert (result.status, item(result, 0).candidate_runs_passed) == ("ship", 1)


def test_an_item_whose_judge_crashed_on_both_sides_is_missing_and_not_unscored():
    rows = suite(checks=on({0: {"llm_judge": None}}, {"correct": True}))
    assert failed(verdict(rows, rows)) == ["completeness"]


@pytest.mark.parametrize(
    ("runs", "change"),
    [
        ("PP?", "still_passing"),
        ("PF?", "missing"),
        ("FF?", "regressed"),
        ("F", "missing"),
        ("FF", "regressed"),
    ],
)
def test_an_item_fails_only_if_its_missing_runs_could_not_save_it(runs, change):
    sides = (suite({0: first}, rest="PPP", pass_threshold=2) for first in ("PPP", runs))
    assert item(verdict(*sides), 0).change == change


def test_runs_short_of_the_declared_number_are_missing_on_both_sides():
    sides = (suite({0: first}, rest="PPP", runs_per_item=3) for first in ("P", "F"))
    assert item(verdict(*sides), 0).change == "missing"


def test_a_threshold_above_an_items_rows_makes_the_rest_missing():
    rows = suite(pass_threshold=on({0: 2}, 1))
    assert item(verdict(rows, rows), 0).change == "missing"


def test_runs_that_are_missing_on_decided_items_are_counted_in_the_note():
    result = verdict(suite(rest="PPP"), suite({0: "P??"}, rest="PPP"))
    assert criteria(result)["completeness"]["note"].startswith("2 runs missing")


@pytest.mark.parametrize("tags", ["Safety", " SAFETY ", "faq;safety", "['faq', 'Safety']"])
@pytest.mark.parametrize("tagged", [0, 1])
def test_a_tag_on_either_side_marks_an_item_however_it_is_written(tags, tagged):
    sides = [suite(tags=None if tagged else tags), suite({0: "F"}, tags=tags if tagged else None)]
    assert "safety" in failed(verdict(*sides))


def test_a_safety_tag_in_brackets_matches_the_same_text_on_an_item():
    result = verdict(suite(tags="[pii]"), suite({0: "F"}), safety_tags=["[PII]"])
    assert "safety" in failed(result)


def test_single_runs_say_that_flakiness_was_not_evaluated():
    result = verdict(suite(), suite())
    assert result.to_dict()["flaky"] == "not_evaluated"
    assert (
        "`exclude` excluded nothing; 3 runs of each item" in criteria(result)["regressions"]["note"]
    )


@pytest.mark.parametrize("side", ["baseline", "candidate"])
def test_an_item_that_flips_in_a_rerun_is_flaky_and_keeps_its_result(side):
    rerun, status = {"baseline": (0, "ship"), "candidate": (1, "needs_review")}[side]
    result = verdict(suite({1: "F"}), suite({0: "F"}), **{f"{side}_reruns": [suite({rerun: "F"})]})
    assert (result.status, item(result, 0).change) == (status, "regressed")
    assert list(result.flaky.item_id) == ["i00", "i01"]


def test_a_rerun_that_agrees_or_has_no_result_marks_nothing():
    result = verdict(suite(), suite({0: "F", 1: "F"}), candidate_reruns=[suite({0: "F", 1: "?"})])
    assert result.to_dict()["flaky"] == []
    assert criteria(result)["regressions"]["observed"] == 2


def test_a_rerun_that_fails_a_further_check_excuses_no_regression():
    rerun = suite(checks={"correct": True, "polite": False})
    result = verdict(suite({1: "F"}), suite({0: "F"}), baseline_reruns=[rerun])
    assert (result.status, failed(result)) == ("hold", ["regressions"])


def test_a_fact_that_one_side_records_is_a_note():
    result = verdict(experiment(suite(input="q"), judge_model="m"), suite())
    assert result.status == "ship"
    assert "Only the baseline records these" in result.notes[0]
    assert "judge model, inputs" in result.notes[0]
