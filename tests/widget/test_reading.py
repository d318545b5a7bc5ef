"""The explorer agrees with the frames, and nothing in it reads as what it is not."""

import re

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import on, suite, verdict
from tests.case import receipts
from tests.views.formats import FORMATS, Reading
from tests.widget.driver import Driver


def words(html):
    return " ".join(Reading(html.replace("><", "> <")).text.split())


@pytest.mark.parametrize("status", ["hold", "insufficient_evidence"])
def test_a_mark_lists_as_many_items_as_its_tooltip_counts(status):
    shown, checked = Driver(ov.demo(status)), 0
    plots = {"flips": "overview", "groups": "slices", "flakiness": "flakiness", "score0": "scores"}
    for plot, tab in plots.items():
        for trace in shown.use("tab", tab).canvas.plots[plot]["data"]:
            for row, text in list(zip(trace["customdata"], trace["hovertext"], strict=True))[:8]:
                counted = int(re.search(r"(\d+) items?(<br>|$)", text)[1])
                assert len(shown.send("kind", "All").send("pick", plot, row).ids) == counted
                checked += 1
    assert checked > 20


def test_the_flips_are_the_frames_even_where_the_sign_test_leaves_some_out():
    after = suite({0: "F", 1: "F"}, output=on({1: "other"}, "same"), reason="Unclear.")
    found = verdict(suite(output="same"), after)
    assert ((found.items["change"] == "regressed").sum(), found.evidence["regressions"]) == (2, 1)
    text = words(Driver(found).canvas.html)
    assert "regressed ▲ 0 ▼ 2 sign test p = 1, without 1 where the judge hesitated" in text


def test_a_limit_of_none_does_not_read_as_no_limit():
    shown = Driver(verdict(suite(tags="safety"), suite({0: "F"}, tags="safety")))
    assert "Rule: none allowed." in words(shown.use("criterion", "safety").canvas.html)


def test_what_a_failure_implies_is_told_in_words():
    shown = Driver(verdict(suite(), suite({0: "F"}), judge_validated=False))
    assert "judge not validated implies needs review" in words(shown.canvas.html)
    assert "Rule: at most 0. Implies hold." in words(shown.canvas.html)


def test_runs_without_a_result_do_not_read_as_failures():
    shown = Driver(verdict(suite(rest="PPP"), suite({0: "???"}, rest="PPP")))
    assert "i00 ? missing ✓ 3/3 ? missing" in words(shown.canvas.html.replace("</b>", "</b> "))
    assert "0 of 3 runs passed, 3 runs missing" in words(shown.use("open", "0").canvas.html)


def test_a_hypothetical_header_says_what_was_changed_and_what_is_real():
    found = verdict(suite({1: "F"}), suite({0: "F"})).what_if(max_regressions=1)
    header = words(Driver(found).header.value)
    assert "HYPOTHETICAL SHIP" in header
    assert (
        "Changed for this what-if: max_regressions: 1. The real verdict is HOLD: 1 regression"
        in header
    )


def test_a_search_that_the_filter_defeats_offers_all_items():
    shown = Driver(verdict(suite(), suite({0: "F"}))).use("kind", "Regressed")
    shown.use("search", "", "i07")
    assert shown.ids == []
    assert "Search all items" in shown.canvas.html
    assert shown.use("kind", "All").ids == ["i07"]


def test_scores_without_a_pass_mark_lead_to_a_policy_tab():
    found = verdict(*(suite(rest="-", scores={"tone": score}) for score in (0.9, 0.4)))
    assert "v.what_if(evaluators=" in words(Driver(found).canvas.html)
    tried = found.what_if(evaluators=[{"name": "tone", "threshold": 0.5, "direction": "higher"}])
    shown = Driver(tried).use("tab", "policy")
    assert re.search("What if ~ ?HYPOTHETICAL HOLD", words(shown.canvas.html))
    # Every item now meets the mark, and the mean has still fallen.
    shown.use("policy.set", "evaluators:0:threshold", "0.3")
    assert re.search(
        "Real ! ?BLOCKED .* What if ~ ?HYPOTHETICAL NEEDS REVIEW", words(shown.canvas.html)
    )


@pytest.mark.parametrize(
    ("after", "keys"),
    [
        (suite(input="a", tags="safety"), {"subgroup_key": "aera"}),
        (suite(input="a", tags="safety"), {"safety_tags": ["safty"]}),
        (suite(input="a", tags="safety", size=13), {}),
        (suite(input=on({3: "b"}, "a"), tags="safety"), {}),
    ],
)
def test_the_call_that_a_blocked_verdict_offers_gets_past_it(after, keys):
    found = verdict(suite(input="a", tags="safety"), after, **keys)
    call = re.search(r"v\.what_if\(.*?\)", words(Driver(found).canvas.html))[0]
    assert (found.status, eval(call, {"v": found}).status) == ("blocked", "ship")


@pytest.mark.parametrize("score", [0.1, None])
def test_nothing_private_leaves_a_case_verdict(score):
    def side(run, last):
        ids = pd.Series([f"secret question {n}" for n in range(4)])
        table = pd.DataFrame({"item_id": ids, "score.right": [1, 1, 1, last], "cost": [1, 2, 3, 4]})
        table = table.assign(input=ids, output="secret", reason="secret", who=["secret", "x"] * 2)
        facts = {"application_ref": "abc", "evaluator_versions": {"right": "1"}}
        return ov.load(table, experiment_id=run, **receipts.IDENTITY, **facts)

    old, new = side("old", 1), side("new", score)
    policy = ov.draft_manifest(old, critical=["secret question 3"])
    policy |= {"baseline_run_id": "old", "baseline_review_ref": "review-1"}
    policy |= {"evaluators": [receipts.evaluator()]}
    assert "secret" in "".join(Driver(ov.verify(old, new, policy, redact=False)).tour())
    real = ov.verify(old, new, policy)
    assert real.status == ("fail" if score else "inconclusive")
    for found in (
        real,
        real.what_if(mode=receipts.PRESERVE),
        real.what_if(without="secret question 0"),
    ):
        outputs = [write(found) for write in FORMATS.values()]
        assert "secret" not in "".join([*outputs, repr(found.explain()), *Driver(found).tour()])
