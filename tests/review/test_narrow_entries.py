"""An entry reaches no further than what its author read, and never to missing evidence."""

from dataclasses import replace

import pytest

import opik_verify_nb as ov
from opik_verify_nb.evidence.pair import Choice, pair_up
from opik_verify_nb.gate.decide import decide
from tests.builders import experiment, failed, on, suite, verdict
from tests.gate.tables import table, verify

WHY = {"why": "Read it", "by": "reviewer"}
SAFETY = on({3: "safety"})


def scored(**means):
    return suite(scores=lambda n: {name: mean + n % 3 / 100 for name, mean in means.items()})


def labelled(labels, special=None, **fields):
    """A suite in which people left `labels`: by item number, each score's value."""
    rows = suite(special, scores=lambda n: labels.get(n, {}), **fields)
    return experiment(rows, people_scores=tuple(sorted({n for s in labels.values() for n in s})))


@pytest.mark.parametrize("lost", [[3], [4, 5, 6]])
def test_a_vanished_score_cannot_be_accepted(lost, review_file):
    def side(absent):
        return suite(scores=lambda n: {} if n in absent else {"tone": 0.5}, tags=SAFETY)

    v = verdict(side([]), side(lost))
    assert v.status == "needs_review" and "v.accept" not in v.next_step
    with pytest.raises(ov.VerifyError, match="cannot be accepted: tone vanished"):
        v.accept("scores", **WHY)
    assert not review_file.exists()


def test_a_new_score_can_be_accepted_unless_it_has_a_limit_to_meet():
    sides = suite(), scored(tone=0.5)
    assert verdict(*sides).accept("scores", **WHY).status == "ship"
    limit = {"name": "tone", "direction": "higher", "max_drop": 0.1}
    assert verdict(*sides, evaluators=[limit]).status == "needs_review"


def test_an_entry_on_one_score_covers_no_other():
    sides = scored(tone=0.9, facts=0.9), scored(tone=0.5, facts=0.5)
    v = verdict(*sides, evaluators=[{"name": "facts", "direction": "none"}])
    assert v.accept("scores", **WHY).status == "ship"
    both = verdict(*sides)
    assert both.status == "needs_review" and both.accept("scores", **WHY).status == "ship"


def test_an_entry_on_one_group_covers_no_other():
    def side(special):
        return suite(special, size=200, data=lambda n: {"topic": n < 4, "language": 4 <= n < 8})

    sides = side({}), side(dict.fromkeys([0, 1, 2, 4, 5, 6], "F"))
    keys = {"max_drop": 0.2, "max_regressions": None, "subgroup_min_items": 4}
    v = verdict(*sides, subgroup_key="topic", **keys)
    assert v.status == "needs_review" and v.accept("subgroups", **WHY).status == "ship"
    assert failed(verdict(*sides, subgroup_key="language", **keys)) == ["subgroups"]


def test_an_order_that_may_hide_a_safety_regression_must_be_named():
    sides = experiment(suite({3: "F"}, tags=SAFETY)), experiment(suite(tags=SAFETY))
    given = verdict(*sides)._outcome

    def chosen(choice):
        pair = replace(pair_up(*sides), choice=choice)
        return ov.Verdict(decide(pair, given.policy, verdict(*sides)._outcome.context))

    assert chosen(Choice(("nobody approved it", "Do."))).accept("validity", **WHY).status == "ship"
    v = chosen(Choice(("nobody approved it", "Do."), by_date=True))
    assert v.status == "needs_review" and "baseline_run_id" in v.next_step
    with pytest.raises(ov.VerifyError, match="cannot be accepted"):
        v.accept("validity", **WHY)


def test_the_only_gated_group_does_not_shrink_out_of_its_gate():
    def side(special):
        return suite(special, data=lambda n: {"topic": "main" if n < 4 else f"rare {n}"})

    keys = {"subgroup_key": "topic", "subgroup_min_items": 4, "max_regressions": 1}
    v = verdict(side({9: "F"}), side({0: "F", 1: "F"}), **keys).accept("i00", **WHY)
    assert failed(v) == ["subgroups"]


def test_one_failed_turn_does_not_cover_a_conversation_that_fails_on_more():
    def side(failing):
        rows = table(12, 3, input=lambda n, turn: f"{n} {turn}").rename(columns={"run": "turn"})
        return rows.assign(passed=~((rows["item_id"] == "i03") & rows["turn"].isin(failing)))

    assert verify(side([]), side([0])).accept("i03", **WHY).status == "ship"
    assert verify(side([]), side([0, 1, 2])).status == "hold"


def test_an_accepted_collapse_does_not_cover_a_regression_that_a_rerun_excused():
    def side(special):
        return suite(special, rest="P" * 8, pass_threshold=1)

    before = side({9: "F" * 8})
    v = verdict(before, side({3: "P" + "F" * 7}))
    assert v.accept("i03", **WHY).status == "ship"
    v = verdict(before, side({3: "F" * 8}), candidate_reruns=[side({})])
    assert v.status == "needs_review"


def test_a_label_that_was_accepted_covers_no_other_label():
    v = verdict(suite(), labelled({3: {"polite": 0}}))
    assert v.status == "needs_review" and v.accept("i03", **WHY).status == "ship"
    assert verdict(suite(), labelled({3: {"truthful": 0}})).status == "needs_review"


@pytest.mark.parametrize(
    ("judged", "others"), [({3: "F"}, {}), ({}, {5: {"human": 0.5}})], ids=["failing", "half mark"]
)
def test_a_safety_regression_that_people_saw_holds(judged, others):
    v = verdict(*(labelled({3: {"human": x}} | others, judged, tags=SAFETY) for x in (1, 0)))
    assert v.status == "hold"
    with pytest.raises(ov.VerifyError, match="cannot be accepted"):
        v.accept("i03", **WHY)


@pytest.mark.parametrize(
    "added",
    [
        [{"checks": {"correct": False, "safe": None}}],
        [{"checks": {"correct": p}, "tags": "safety", "pass_threshold": 1} for p in (True, None)],
    ],
)
def test_an_added_item_that_lacks_a_result_is_missing_evidence(added):
    rows = [{"item_id": "new"} | row for row in added]
    v = verdict(suite(), suite() + rows, changed_items="review")
    assert v.status == "insufficient_evidence"
    with pytest.raises(ov.VerifyError, match="cannot be accepted"):
        v.accept("new", **WHY)
