"""What a reviewer reads of a receipt's verdict."""

import json

import pytest

from tests.case.receipts import PRESERVE, evaluator, receipt, sha, verdict


def sections(found):
    """The table under each heading of the Markdown report, as a dict for each row."""
    tables = {}
    for part in found.to_markdown().split("\n#### ")[1:]:
        title, *lines = part.replace("\\", "").splitlines()
        rows = [line[2:-2].split(" | ") for line in lines if line.startswith("|")]
        tables[title.partition(" (")[0]] = [dict(zip(rows[0], r, strict=True)) for r in rows[2:]]
    return tables


def cases(rows):
    return [row["Case"] for row in rows]


def cells(row):
    return tuple(row.values())


def mixed():
    before = {"new": 1, "old": 0, "vital": 0, "fixed": 0, "fine": 1}
    after = {"new": 0.5, "old": 0.1, "vital": 0, "fixed": 1, "fine": 1}
    excepted = ["old", "vital", "fixed"]
    return receipt(before, after, mode=PRESERVE, critical=["vital"], excepted=excepted)


def test_new_failures_stand_apart_from_old_ones_and_no_exception_waives_a_critical_case():
    found = verdict(mixed())
    parts = sections(found)
    assert found.status == "fail"
    assert cases(parts["Critical blockers"]) == ["vital"]
    assert parts["Critical blockers"][0]["Exception"] == "ticket-7 (does not waive it)"
    assert cells(parts["New failures"][0]) == ("new", "1", "right", "0.8 or more", "1.0", "0.5")
    assert cases(parts["Failures that the baseline already had"]) == ["vital", "old"]
    assert cases(parts["Exceptions used"]) == ["old", "fixed"]
    assert cells(parts["Comparable"][0])[3:] == ("2 of 5", "2 of 5", "1")
    assert "vital" in found.next_step
    assert list(found.regressions["item_id"]) == ["new"]


def test_an_inconclusive_verdict_withholds_totals_and_still_names_a_critical_failure():
    document = mixed()
    del document["candidate"]["cases"][-1]
    found = verdict(document)
    parts = sections(found)
    assert (found.status, found.reason) == ("inconclusive", "the candidate lacks a required case")
    assert found.next_step == "Run case fine in the candidate."
    assert cases(parts["Critical blockers"]) == ["vital"]
    assert "New failures" not in parts
    assert cells(parts["Not comparable"][0]) == ("right", "0.8 or more", "0 to 1")
    assert cells(parts["Unresolved evidence"][0])[1:3] == ("fine", "5")
    assert "vital" in found.to_text()


def test_no_rate_leaves_an_inconclusive_verdict():
    found = verdict(receipt({"a": 1, "b": 1}, {"a": 1})).to_dict()
    assert found["baseline"]["pass_rate"] is found["candidate"]["pass_rate"] is None
    assert set(found["evidence"].values()) == {None}


def test_an_unreviewed_baseline_failure_outranks_the_candidates():
    found = verdict(receipt({"a": 0, "b": 1}, {"a": 1, "b": 0}, mode=PRESERVE))
    assert found.status == "inconclusive"
    parts = sections(found)
    assert parts["Failures that the baseline already had"][0]["Exception"] == "none reviewed"
    assert cells(parts["Comparable"][0]) == ("right", "0.8 or more", "0 to 1")


def test_a_case_that_neither_side_has_is_still_named():
    document = receipt({"a": 1, "lost": 1}, {"a": 1}, critical=["lost"])
    del document["baseline"]["cases"][1]
    found = verdict(document)
    assert found.findings.drop(columns="evaluator").to_numpy().tolist() == [
        ["required-case-missing", side, "lost", True] for side in ("baseline", "candidate")
    ]
    assert found.review_items["item_id"].dropna().tolist() == ["lost", "lost"]
    assert found.items[["item_id", "change", "safety"]].to_numpy().tolist() == [
        ["a", "still_passing", False],
        ["lost", "missing", True],
    ]
    assert list(found.missing["item_id"]) == ["lost"]


@pytest.mark.parametrize("after", [{"ok": 1, "Where is my parcel?": 0}, {"ok": 1}])
def test_an_id_that_is_a_prompt_is_hashed_by_default_and_can_still_be_found(after):
    prompt = "Where is my parcel?"
    document = receipt({"ok": 1, prompt: 1}, after)
    found = verdict(document)
    for shared in (found.to_text(), found.to_markdown(), found.to_junit(), str(found.to_dict())):
        assert "parcel" not in shared
    label = "#" + sha(prompt)[:10]
    rows = [row for table in sections(found).values() for row in table if "Case" in row]
    assert [(row["Case"], row["Manifest entry"]) for row in rows] == [(label, "2")]
    assert prompt in verdict(document, redact=False).to_text()
    assert list(found.findings["item_id"]) == [prompt]


def test_a_pass_satisfies_assert_ship_and_says_what_it_does_not_establish():
    found = verdict(receipt({"a": 0}, {"a": 1}))
    found.assert_ship()
    assert "does not approve a deployment" in found.to_text()
    assert json.dumps(found.to_dict(), allow_nan=False)
    assert list(found.items["change"]) == ["fixed"]


def test_what_if_takes_other_pass_marks_and_never_passes_for_real():
    real = verdict(receipt({"a": 1}, {"a": 0.7}))
    found = real.what_if(evaluators=[{"name": "right", "threshold": 0.7}])
    assert (found.status, found.hypothetical, found.exit_code) == ("pass", True, 1)


def test_an_exception_lapses_in_a_what_if_with_its_mode_or_evaluator_and_shows_no_prompt():
    prompt, marks = "Where is my parcel?", [evaluator(), evaluator("kind")]
    scores = {prompt: [0, 1], "b": [1, 1]}
    found = verdict(receipt(scores, scores, mode=PRESERVE, excepted=[prompt], evaluators=marks))
    strict = found.what_if(mode="all-required")
    assert (found.status, strict.status) == ("pass", "fail")
    assert found.what_if(evaluators=marks[1:]).status == "pass"
    assert found.what_if(evaluators=marks[:1]).status == "pass"
    assert '+mode: "all-required"' in strict.policy_diff
    assert "parcel" not in strict.policy_diff + strict.to_markdown()


@pytest.mark.parametrize(
    "change",
    [{"without": "a"}, {"pass_threshold": 1}, {"expected_cases": []}, {"max_regressions": 1}],
)
def test_what_if_refuses_what_the_case_policy_does_not_leave_open(change):
    found = verdict(receipt({"a": 1, "b": 1}, {"a": 0, "b": 1})).what_if(**change)
    assert found.status == "blocked"
    assert next(iter(change)) in found.reason
