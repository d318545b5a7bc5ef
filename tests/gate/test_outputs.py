"""What a verdict hands out: `to_dict`, `assert_ship` and the frames."""

import json
import pickle

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import experiment, on, suite, verdict

STATUSES = ["ship", "hold", "needs_review", "insufficient_evidence", "blocked"]
FRAMES = {
    "criteria": "name threshold observed passed note",
    "runs": "side item_id run passed error duration_ms cost output trace_url",
    "checks": "side item_id run check passed value reason",
    "items": "item_id baseline_passed candidate_passed baseline_runs_passed baseline_runs_total "
    "candidate_runs_passed candidate_runs_total change flaky safety tags",
    "regressions": "item_id input assertion reason trace_url safety flaky",
    "flaky": "item_id baseline_runs candidate_runs",
    "missing": "item_id why",
    "review_items": "item_id why",
    "mismatches": "item_id field baseline candidate",
}
SHAPE = {
    "policy": "source path values",
    "suite": "name id version",
    "baseline": "experiment_id name url items pass_rate",
    "candidate": "experiment_id name url items pass_rate",
    "evidence": "items fixes regressions sign_test_p",
    "criteria": "name threshold observed passed note",
    "regressions": "dataset_item_id input assertion reason trace_url safety flaky",
    "flaky": "dataset_item_id baseline_runs candidate_runs",
    "review_items": "dataset_item_id why",
}


def eventful(redact=False, ids=None, **changed):
    """A verdict with a row in every list, whose content all says SECRET."""
    fields = {
        "input": "SECRET input",
        "expected": "SECRET expected",
        "output": "SECRET output",
        "reason": "SECRET reason",
        "data": {"topic": "faq", "customer": "SECRET name"},
        "tags": on({0: "safety"}),
        "duration_ms": 5,
    } | ({"item_id": ids} if ids else {})
    special = {0: "FF", 1: "PF", 2: "??", 3: "XX"}
    candidate = suite(special, rest="PP", error=on({3: "SECRET error"}), **fields | changed)
    baseline = suite(rest="PP", **fields)
    return verdict(baseline, candidate, redact=redact, subgroup_key="topic", judge_validated=False)


def is_plain(value):
    if type(value) is dict:
        return all(type(key) is str and is_plain(part) for key, part in value.items())
    if type(value) is list:
        return all(map(is_plain, value))
    return type(value) in (str, int, float, bool, type(None))


@pytest.mark.parametrize("status", STATUSES)
def test_to_dict_is_strict_json_with_every_key(status):
    report = ov.demo(status).to_dict()
    assert is_plain(report)
    assert json.loads(json.dumps(report, allow_nan=False))["status"] == status
    assert {"compare_url", "recorded", "next_step", *SHAPE} <= set(report)
    for name, keys in SHAPE.items():
        records = [report[name]] if isinstance(report[name], dict) else report[name]
        assert records == "not_evaluated" or all(set(keys.split()) <= set(r) for r in records)


def test_a_regression_names_its_input_assertion_reason_and_trace():
    candidate = suite({0: "F"}, reason="Wrong total.", trace_url="https://t/{}".format)
    (regression,) = verdict(suite(input="2 + 2"), candidate).to_dict()["regressions"]
    expected = ["i00", "2 + 2", "correct", "Wrong total.", "https://t/0", False, False]
    assert [regression[key] for key in SHAPE["regressions"].split()] == expected


def test_values_read_from_a_policy_file_are_plain(repository):
    text = "pass_rate: 0.90\nmin_items: 0x3\nsafety_tags: ['a']\nflaky_policy: 'count'"
    (repository / "opik-release-policy.yaml").write_text(text)
    assert is_plain(ov.verify(experiment(suite()), experiment(suite())).to_dict())


@pytest.mark.parametrize("ids", [None, "SECRET prompt {}".format, "SECRET注文{}".format])
@pytest.mark.parametrize("changed", [{}, {"input": "SECRET other"}, {"size": 11}])
def test_redact_leaks_nothing(ids, changed):
    if ids or "size" not in changed:
        assert "SECRET" in json.dumps(eventful(False, ids, **changed).to_dict())
    result = eventful(True, ids, **changed)
    for each in (result, result.what_if(max_regressions=9), result.what_if(without="SECRET id")):
        assert "SECRET" not in json.dumps(each.to_dict())


def test_redact_keeps_plain_ids_and_leaves_the_frames_whole():
    result = eventful(redact=True)
    assert result.to_dict()["regressions"][0]["dataset_item_id"] == "i00"
    assert list(result.regressions.reason) == ["SECRET reason", "SECRET error"]


def test_ids_from_another_column_are_hashed_under_redact():
    tables = (pd.DataFrame({"email": ["a@b.c"], "passed": [passed]}) for passed in (True, False))
    report = ov.verify(*tables, {}, redact=True, columns={"item_id": "email"}).to_dict()
    assert report["regressions"][0]["dataset_item_id"].startswith("#")
    assert "a@b.c" not in json.dumps(report)


def test_assert_ship_passes_only_on_ship():
    assert ov.demo("ship").assert_ship() is None
    for status in STATUSES[1:]:
        result = ov.demo(status)
        with pytest.raises(AssertionError) as raised:
            result.assert_ship()
        assert str(raised.value) == str(result)


@pytest.mark.parametrize("status", ["ship", "hold", "blocked"])
def test_every_frame_has_its_columns(status):
    result = ov.demo(status)
    for name, columns in FRAMES.items():
        assert set(columns.split()) <= set(getattr(result, name)), name


def test_frames_have_a_row_per_run_result_and_item():
    result = eventful()
    assert (len(result.runs), len(result.checks), len(result.items)) == (48, 46, 12)
    runs = result.runs.query("side == 'candidate'").passed[:8]
    assert runs.tolist() == [False, False, True, False, pd.NA, pd.NA, False, False]
    assert result.items.loc[0, ["tags", "topic"]].tolist() == [["safety"], "faq"]


def test_a_field_that_shares_a_name_with_a_column_of_ours_is_prefixed():
    items = verdict(suite(data={"change": "mine"}), suite()).items
    assert items.loc[0, ["change", "data.change"]].tolist() == ["still_passing", "mine"]


def spoil(value):
    """Empty every list and dict in a value, in place."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            spoil(part)
        value.clear()


@pytest.mark.parametrize("changed", [{}, {"input": "other"}])
def test_editing_what_a_verdict_hands_out_cannot_change_it(changed):
    result, untouched = eventful(**changed), eventful(**changed)
    spoil(result.to_dict())
    spoil(result.evidence)
    for name in FRAMES:
        frame = getattr(result, name)
        for column in range(frame.shape[1] if len(frame) else 0):
            spoil(frame.iloc[:, column].tolist())
            frame.iloc[:, column] = frame.iloc[::-1, column].values.copy()
    assert result.to_dict() == untouched.to_dict()
    again, fresh = (each.what_if(pass_threshold=2) for each in (result, untouched))
    assert again.to_dict() == fresh.to_dict()
    for name in FRAMES:
        pd.testing.assert_frame_equal(getattr(again, name), getattr(fresh, name))


def test_a_verdict_can_be_pickled_for_another_process():
    result = eventful()
    assert pickle.loads(pickle.dumps(result)).what_if().to_dict() == result.what_if().to_dict()


def test_verifying_leaves_the_users_frames_as_they_were():
    tables = [pd.DataFrame({"id": ["b", "a"], "passed": [True, None], "k": 1}) for _ in range(2)]
    copy = tables[0].copy()
    ov.verify(*tables, {"subgroup_key": "k"}).to_dict()
    pd.testing.assert_frame_equal(tables[0], copy)
