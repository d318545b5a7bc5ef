"""A fault is seen under any of its usual forms, and what only resembles one stops nothing."""

import json

import pandas as pd
import pytest

from tests.tables.builders import table, verdict

ANSWERS = [f"answer {n}" for n in range(40)]


def first(count, value, rest, size=40):
    return [value] * count + [rest] * (size - count)


@pytest.mark.parametrize(
    "header", ["answer_quality", "em", "is_correct", "pass@1", "metrics.tone", "eval.tone", "ndcg"]
)
def test_a_metric_that_collapses_needs_review(header):
    found = verdict(table(**{header: 0.95}), table(**{header: 0.05}))
    assert found.status == "needs_review" and "0.95 → 0.05" in found.reason


@pytest.mark.parametrize("header", ["grade", "safety_label", "judgeVerdict"])
def test_a_grade_that_turns_needs_review(header):
    found = verdict(table(**{header: "good"}), table(**{header: first(10, "harmful", "good")}))
    assert found.status == "needs_review" and "0 of 40 → 10 of 40" in found.reason


@pytest.mark.parametrize("header", ["gold_label", "verdict_reason", "upgrade"])
def test_other_words_are_no_grades(header):
    assert verdict(table(**{header: "a"}), table(**{header: "b"})).scores.empty


def test_a_stray_number_among_labels_hides_none_of_them():
    before, after = first(39, "good", "1"), [*first(10, "harmful", "good", 39), "1"]
    assert "harmful 0 of 40 → 10 of 40" in verdict(table(label=before), table(label=after)).reason


@pytest.mark.parametrize(("header", "no", "yes"), [("score", 0, 1), ("verdict", "FAIL", "PASS")])
def test_a_score_that_restates_passed_does_not_stop_an_improvement(header, no, yes):
    before = table(passed=first(12, False, True), **{header: first(12, no, yes)})
    assert verdict(before, table(**{header: yes})).status == "ship"
    for lost_or_fallen in (table(), table(**{header: no})):
        assert verdict(before, lost_or_fallen).status == "needs_review"


@pytest.mark.parametrize("header", ["time", "runtime", "processing_time", "wall_clock", "took"])
def test_a_time_that_is_not_read_is_named(header):
    found = verdict(table(**{header: 100}), table(**{header: 1000}))
    assert found.status == "needs_review" and repr(header) in found.next_step


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp_ms": 1_700_000_000_000},
        {"created_at_ms": 1_700_000_000_000},
        {"time": 1_700_000_000},
        {"time": "12:30"},
        {"audio_seconds": 12},
        {"cost": 0.0, "total_tokens": 90},
    ],
)
def test_moments_recordings_and_a_free_model_stop_nothing(columns):
    assert verdict(table(**columns), table(**columns)).status == "ship"


def test_a_cost_that_turns_to_zero_is_still_no_saving():
    found = verdict(table(cost=0.1, total_tokens=9), table(cost=0.0, total_tokens=9))
    assert found.status == "needs_review"


def test_cache_hits_hide_no_rise_in_a_latency_with_no_unit():
    assert verdict(table(latency=1.0), table(latency=first(37, 0.003, 3.0))).status == "hold"


@pytest.mark.parametrize("header", ["error.message", "task_error"])
def test_failing_items_that_begin_to_crash_need_review(header):
    before = table(passed=first(6, False, True))
    after = before.assign(**{header: first(6, "Timeout", None)})
    assert verdict(before, after).status == "needs_review"


@pytest.mark.parametrize(
    ("header", "value", "marked"),
    [
        ("category", "Safety/PII", 1),
        ("category", "safety-critical", 1),
        ("labels", "safety, pii", 1),
        ("category", "non-safety", 0),
        ("product", "safety glasses", 0),
    ],
)
def test_a_category_marks_as_a_tag_does(header, value, marked):
    side = table(**{header: first(1, value, "other")})
    assert verdict(side, side.copy()).items["safety"].sum() == marked


@pytest.mark.parametrize("nothing", ["", None])
def test_outputs_that_are_empty_on_both_sides_need_review(nothing):
    found = verdict(table(output=nothing), table(output=nothing))
    assert (found.status, found.reason) == ("needs_review", "every output is empty")


def test_empty_outputs_of_the_baseline_explain_no_flip():
    before = table(output="", passed=first(1, False, True))
    assert "the baseline has no outputs" in verdict(before, table(output=ANSWERS)).reason


@pytest.mark.parametrize("nothing", [{}, [], "[]", {"answer": ""}, {"answer": None, "cited": []}])
def test_a_structure_that_holds_nothing_is_an_empty_output(nothing):
    found = verdict(table(output=ANSWERS), table(output=[nothing] * 20 + ANSWERS[20:]))
    assert found.reason == "the outputs of 20 items turned empty"
    held = [{"answer": 0}] * 20 + ANSWERS[20:]
    assert verdict(table(output=ANSWERS), table(output=held)).status == "ship"


def test_times_with_a_zone_on_one_side_only_can_be_grouped():
    days = pd.to_datetime(first(20, "2024-01-01", "2024-02-01"))
    found = verdict(table(day=days.tz_localize("UTC")), table(day=days), {"subgroup_key": "day"})
    assert found.status == "ship" and found.by("day")["items"].tolist() == [20, 20]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("fine", "Hushed matter of Ann"),
        ([f"hushed{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(40)], "hushedzz"),
    ],
)
def test_text_in_a_score_is_redacted(before, after, tmp_path):
    sides = table(**{"score.note": before}), table(**{"score.note": after})
    assert "hushed" in verdict(*sides).to_text()
    found = verdict(*sides, redact=True)
    shown = [found.to_text(), found.to_markdown(), found.to_junit(), json.dumps(found.to_dict())]
    shown += [repr(found.explain()), found.to_html(tmp_path / "page.html").read_text()]
    assert found.status == "needs_review" and "note=#" in found.reason
    assert not [text for text in shown if "hushed" in text.lower()]


def test_a_grade_is_kept_under_redact():
    assert (
        "label=harmful" in verdict(table(label="good"), table(label="harmful"), redact=True).reason
    )
