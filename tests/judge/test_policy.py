"""`judge: none`, and what people's scores do to a verdict."""

import pytest

import opik_verify_nb as ov
from tests.builders import criteria, experiment, failed, on, suite, verdict


def test_the_next_step_leads_to_the_check_and_to_judge_none():
    waiting = verdict(suite(), suite(), judge_validated=False)
    assert "`v.check_judge()`" in waiting.next_step
    assert "`judge: none`" in waiting.next_step
    result = verdict(suite(), suite(), judge_validated=False, judge="none")
    assert (result.status, criteria(result)["judge"]["state"]) == ("ship", "not_applicable")


@pytest.mark.parametrize("info", [{"judge_model": "gpt-x"}, {"source": "opik_ui"}])
def test_judge_none_blocks_where_the_source_shows_a_judge(info):
    result = verdict(suite(), experiment(suite(), **info), judge="none")
    assert result.status == "blocked"
    assert "the candidate was judged by" in result.reason


def test_judge_none_is_not_offered_where_it_would_block():
    result = verdict(suite(), experiment(suite(), judge_model="gpt-x"), judge_validated=False)
    assert "judge: none" not in result.next_step


def labelled(labels, special=None, **fields):
    """A boolean `human` on some items, which a source would take for a check."""
    rows = suite(special, **fields)
    for number, passed in labels.items():
        rows[number]["checks"] = rows[number]["checks"] | {"human": passed}
    return rows


def test_labels_that_the_policy_names_are_no_check():
    sides = labelled({0: True, 1: True, 2: True}), labelled({5: True, 6: True})
    assert verdict(*sides).status != "ship"
    result = verdict(*sides, judge_labels="human")
    assert (result.status, result.check_judge().table["labels"]["all"]) == ("ship", 5)


def test_a_failure_that_only_a_person_saw_needs_review(tmp_path):
    sides = map(experiment, (labelled({2: False}), labelled({1: False, 2: False})))
    policy = {"judge_validated": True, "judge_labels": "human"}
    result = ov.verify(*sides, policy, review=tmp_path / "review.yaml")
    assert (result.status, failed(result)) == ("needs_review", ["scores"])
    assert result.review_items["item_id"].tolist() == ["i01"]
    assert result.accept("i01", why="The label is wrong", by="tester").status == "ship"


def test_a_safety_regression_that_only_a_person_saw_holds():
    sides = (labelled({1: passed}, tags=on({1: "safety"})) for passed in (True, False))
    assert verdict(*sides, judge_labels="human").status == "hold"


def test_labelling_the_baseline_keeps_what_was_accepted(tmp_path):
    def verify(labels):
        sides = map(experiment, (labelled(labels), suite({3: "F"})))
        policy = {"judge_validated": True, "judge_labels": "human"}
        return ov.verify(*sides, policy, review=tmp_path / "review.yaml")

    verify({}).accept("i03", why="The reference is out of date", by="tester")
    assert verify({0: True}).status == "ship"
