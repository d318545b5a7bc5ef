"""A suite that changed between the two experiments."""

import pytest

import opik_verify_nb as ov
from tests.builders import experiment, on, suite, verdict

REVIEW = {"changed_items": "review"}
WHY = {"why": "Retired", "by": "reviewer"}


def test_the_block_points_to_the_key_and_an_added_pass_ships():
    blocked = verdict(suite(), suite(size=13))
    assert blocked.status == "blocked" and "`changed_items: review`" in blocked.next_step
    v = verdict(suite(), suite(size=13), **REVIEW)
    assert v.status == "ship" and v.missing.empty and v.evidence["items"] == 12
    assert v.changed_items.to_numpy().tolist() == [["i12", "added"]] and "i12" in str(v)
    assert v.what_if(changed_items="block").status == "blocked"


@pytest.mark.parametrize(
    ("baseline", "candidate", "status"),
    [
        (suite(size=13), suite(), "needs_review"),
        (suite({12: "F"}, size=13), suite(), "ship"),
        (suite({12: "X"}, size=13), suite(), "needs_review"),
        (suite({12: "F"}, size=13, tags=on({12: "safety"})), suite(), "needs_review"),
        (suite(), suite({12: "F"}, size=13), "needs_review"),
        (suite(), suite({12: "?"}, size=13), "insufficient_evidence"),
        (suite(size=13, input="a"), suite(size=13, input=on({12: "b"}, "a")), "needs_review"),
        (suite({12: "F"}, size=13, input="a"), suite(size=13, input=on({12: "b"}, "a")), "ship"),
    ],
)
def test_which_changes_need_a_review(baseline, candidate, status):
    v = verdict(baseline, candidate, redact=True, **REVIEW)
    assert v.status == status and "Changed items" in str(v)
    if status == "needs_review":
        assert v.review_items["item_id"].tolist() == ["i12"]
        assert v.accept("i12", **WHY).status == "ship"
    else:
        with pytest.raises(ov.VerifyError):
            v.accept("i12", **WHY)


def test_a_second_edit_is_not_covered():
    def edited(text):
        return verdict(suite(input="a"), suite(input=on({3: text}, "a")), **REVIEW)

    assert edited("b").accept("i03", **WHY).status == "ship"
    assert edited("c").status == "needs_review"


def test_two_versions_compare_but_one_version_cannot_lose_an_item():
    def versions(after):
        baseline = experiment(suite(size=13), suite_version="v1")
        return verdict(baseline, experiment(suite({3: "F"}), suite_version=after), **REVIEW)

    assert versions("v2").regressions["item_id"].tolist() == ["i03"]
    assert versions("v1").status == "blocked" and "changed_items" not in versions("v1").next_step


def test_a_rerun_lines_up_with_a_side_that_lacks_an_item():
    rerun = [row for row in suite() if row["item_id"] == "i03"]
    v = verdict(suite(), suite({3: "F"})[1:], candidate_reruns=[rerun], **REVIEW)
    assert v.flaky["item_id"].tolist() == ["i03"]
