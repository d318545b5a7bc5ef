import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import experiment, on, suite, verdict

MARK = {"threshold": 0.5, "direction": "higher"}
BASE = {"input": "q", "expected": "a", "pass_threshold": 1, "runs_per_item": 1, "output": "o"}
INFO = {"suite_id": "s", "suite_version": "v1", "judge_model": "m", "data_is_content": True}

# Each fault, in the order in which it blocks: its code, and what it changes in the candidate.
FAULTS = [
    ("same_experiment", {}, {"experiment_id": "first"}),
    ("unfinished_experiment", {}, {"status": "running"}),
    ("different_suite", {}, {"suite_id": "other"}),
    ("different_version", {}, {"suite_version": "v2"}),
    ("different_items", {"size": 13}, {}),
    ("different_content", {"input": on({3: "other"}, "q")}, {}),
    ("different_content", {"expected": on({3: "other"}, "a")}, {}),
    ("different_content", {"data": {"topic": "other"}}, {}),
    ("different_execution", {"pass_threshold": 2}, {}),
    ("too_many_runs", {"special": {0: "??"}}, {}),
    ("different_judge", {}, {"judge_model": "other"}),
    ("judge_failed", {"rest": "?"}, {}),
]


def side(faults=(), **info):
    fields, info = BASE | {"data": {"topic": "faq"}}, INFO | info
    for _, changed_fields, changed_info in faults:
        fields, info = fields | changed_fields, info | changed_info
    return experiment(suite(**fields), **info)


def code(result):
    report = result.to_dict()
    assert (result.status, result.exit_code, report["criteria"]) == ("blocked", 2, [])
    assert result.next_step
    return report["error"]


@pytest.mark.parametrize("at", range(len(FAULTS)), ids=[fault[0] for fault in FAULTS])
def test_each_fault_blocks_alone_in_a_rerun_and_before_those_after_it(at):
    baseline, alone = side(experiment_id="first"), side(FAULTS[at : at + 1])
    assert code(verdict(baseline, alone)) == FAULTS[at][0]
    assert code(verdict(baseline, side(), candidate_reruns=[alone])) == FAULTS[at][0]
    assert code(verdict(baseline, side(FAULTS[at:]), subgroup_key="absent")) == FAULTS[at][0]


def test_a_bad_policy_blocks_before_an_unreadable_source(tmp_path):
    absent = tmp_path / "absent.csv"
    assert code(ov.verify(absent, absent, {"pass_rate": 90})) == "bad_policy"
    assert code(ov.verify(absent, absent, {})) != "bad_policy"


def test_one_object_or_path_is_one_experiment_and_equal_content_is_two(tmp_path):
    table = pd.DataFrame({"item_id": range(12), "passed": True})
    table.to_csv(path := tmp_path / "run.csv", index=False)
    assert code(ov.verify(table, table, {})) == "same_experiment"
    assert code(ov.verify(path, str(path), {})) == "same_experiment"
    assert ov.verify(table, table.copy(), {"judge_validated": True}).status == "ship"


def test_reruns_must_differ_from_each_other():
    rerun = side()
    assert code(verdict(side(), side(), baseline_reruns=[rerun, rerun])) == "same_experiment"


def test_mismatches_list_each_item_and_field():
    result = verdict(suite(input="q"), suite(size=11, input=on({3: "other"}, "q")))
    assert result.mismatches.to_numpy().tolist() == [
        ["i03", "input", "q", "other"],
        ["i11", "item", "present", "absent"],
    ]
    assert "i11" in result.reason


def test_mismatches_list_the_items_of_a_rerun_that_blocks():
    result = verdict(suite(), suite(), baseline_reruns=[suite(size=13)])
    assert list(result.mismatches.item_id) == ["i12"]
    assert result.what_if(without=result.mismatches).status == "ship"


def test_table_data_that_differs_between_the_sides_blocks_nothing():
    result = verdict(suite(data={"model": "old"}), suite(data={"model": "new"}))
    assert result.status == "ship"
    assert "model" not in result.items
    assert set(result.runs.model) == {"old", "new"}


@pytest.mark.parametrize("baseline_id", ["other", None])
def test_a_pinned_baseline_admits_no_other(baseline_id):
    assert verdict(side(experiment_id="b"), side(), baseline_run_id="b").status == "ship"
    result = verdict(side(experiment_id=baseline_id), side(), baseline_run_id="b")
    assert code(result) == "unreviewed_baseline"


def test_a_threshold_that_no_item_can_reach_blocks():
    rows = suite(rest="PP", pass_threshold=3)
    assert code(verdict(rows, rows)) == "unreachable_threshold"


def test_scores_without_any_pass_mark_are_listed_and_never_guessed():
    rows = suite(rest="-", scores={"accuracy": 1, "toxicity": 0})
    result = verdict(rows, rows)
    assert code(result) == "no_pass_mark"
    assert "accuracy, toxicity" in result.reason


def test_a_candidate_that_crashed_everywhere_is_held_and_not_blocked():
    assert verdict(suite(output="a"), suite(rest="X")).status == "hold"


@pytest.mark.parametrize(
    ("keys", "meant"),
    [
        ({"subgroup_key": "catgory"}, "category"),
        ({"evaluators": [MARK | {"name": "acuracy"}]}, "accuracy"),
        ({"safety_tags": ["saftey"]}, "safety"),
    ],
)
def test_a_misspelt_name_blocks_and_suggests_the_nearest(keys, meant):
    rows = suite(data={"category": "a"}, scores={"accuracy": 1}, tags="safety")
    result = verdict(rows, rows, **keys)
    assert code(result).startswith("unknown_")
    assert f"`{meant}`" in result.next_step


def test_a_slip_in_the_suites_safety_tag_blocks_and_an_unrelated_tag_does_not():
    assert code(verdict(suite(tags="safty"), suite())) == "unknown_safety_tag"
    assert verdict(suite(tags="sales"), suite()).status == "ship"
