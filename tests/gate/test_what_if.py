import random
from types import SimpleNamespace

import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.evidence.comparison import compare
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.pair import pair_up
from opik_verify_nb.gate.requirements import evaluate
from tests.builders import criteria, experiment, failed, on, suite, verdict
from tests.gate.test_properties import CHOICES, some_case


@pytest.fixture
def held():
    return verdict(suite({1: "F"}, cost=1), suite({0: "F"}, cost=2))


def test_a_hypothetical_ship_is_marked_and_releases_nothing(held):
    before = held.to_dict()
    result = held.what_if(max_regressions=1, cost_per_item_max_increase=1)
    assert (result.status, result.hypothetical, result.exit_code) == ("ship", True, 1)
    assert result.to_dict()["hypothetical"] is True
    assert "not a verdict" in result.next_step
    with pytest.raises(AssertionError):
        result.assert_ship()
    with pytest.raises(ov.VerifyError, match="hypothetical"):
        result.record()
    assert held.to_dict() == before


def test_a_what_if_that_changes_nothing_is_still_hypothetical():
    assert verdict(suite(), suite()).what_if().exit_code == 1


def test_chained_changes_add_up_and_compare_with_the_real_verdict(held):
    result = held.what_if(without="i00").what_if(cost_per_item_max_increase=1)
    assert (result.status, len(result.items)) == ("ship", 11)
    assert {"regressions", "cost"} <= set(result.changes.name)
    assert "+cost_per_item_max_increase: 1.0" in result.policy_diff


def test_leaving_an_item_out_twice_is_leaving_it_out(held):
    result = held.what_if(without=["i00"]).what_if(without=["i00", "i01"])
    assert list(result.items.item_id) == [f"i{n:02}" for n in range(2, 12)]


def test_without_takes_an_id_a_list_a_column_or_a_frame(held):
    for without in ("i00", ["i00"], held.regressions.item_id, held.regressions):
        assert failed(held.what_if(without=without)) == ["cost"]


def test_without_is_a_verdict_on_the_other_rows():
    fields = {"tags": on({2: "safety", 5: "faq"}), "data": lambda n: {"odd": n % 2}, "cost": float}
    sides = suite({4: "PF"}, rest="PP", **fields), suite({2: "FF", 7: "F?"}, rest="PP", **fields)
    fewer = ([row for row in rows if row["item_id"] not in ("i00", "i04")] for rows in sides)
    supposed = verdict(*sides, subgroup_key="odd").what_if(without=["i00", "i04"])
    real = verdict(*fewer, subgroup_key="odd")
    assert criteria(supposed) == criteria(real)
    pd.testing.assert_frame_equal(supposed.items, real.items)


def test_without_every_item_never_ships(held):
    report = held.what_if(without=held.items.item_id, min_items=0).to_dict()
    assert report["status"] == "needs_review"


def test_without_the_mismatched_items_a_blocked_verdict_is_decided():
    baseline = experiment(suite(size=13, input="q"), suite_version="v1", items_total=13)
    candidate = experiment(suite(input=on({3: "new"}, "q")), suite_version="v2", items_total=12)
    blocked = verdict(baseline, candidate)
    assert blocked.what_if(without="i03").status == "blocked"
    result = blocked.what_if(without=blocked.mismatches)
    assert (result.status, result.exit_code, len(result.items)) == ("ship", 1, 11)


def test_a_pass_threshold_rescores_the_items_and_lasts_through_a_chain():
    real = verdict(suite(rest="PPP"), suite({0: "PPF"}, rest="PPP"))
    assert real.what_if(pass_threshold=2).status == "ship"
    strict = real.what_if(pass_threshold=3).what_if(flaky_policy="count")
    assert failed(strict) == ["regressions", "pass_rate"]
    assert strict.what_if(pass_threshold=1).status == real.status == "ship"


@pytest.mark.parametrize("key", CHOICES)
def test_a_changed_key_gives_the_criteria_of_a_new_verdict(key):
    rng = random.Random(key)
    *sides, policy = some_case(rng)
    supposed = verdict(*sides, **policy)
    for value in CHOICES[key]:
        supposed = supposed.what_if(**{key: value})
        assert criteria(supposed) == criteria(verdict(*sides, **policy | {key: value}))


@pytest.mark.parametrize("seed", range(8))
def test_a_pass_threshold_gives_the_verdict_on_rows_that_declare_it(seed):
    rng = random.Random(seed)
    sides = [suite({n: rng.choices("PPPF?X", k=3) for n in range(12)}) for _ in range(2)]
    loose, strict = (
        verdict(*([row | {"pass_threshold": needed} for row in rows] for rows in sides))
        for needed in (1, 2)
    )
    supposed = loose.what_if(pass_threshold=2)
    assert criteria(supposed) == criteria(strict)
    pd.testing.assert_frame_equal(supposed.items, strict.items)


@pytest.mark.parametrize("seed", range(12))
def test_a_rule_that_names_its_keys_reads_no_others(seed):
    *sides, keys = some_case(random.Random(seed))
    policy = verdict(*sides, **keys).policy
    comparison = compare(pair_up(*map(experiment, sides)), policy.scoring)
    for rule in (rule for rule in policy.rules if rule.keys is not None):
        own = SimpleNamespace(**{key: getattr(policy, key) for key in rule.keys})
        for gaps in ({}, {Fact.ITEM_TAGS: Gap(Fact.ITEM_TAGS, Remedy.ADD_TAGS_COLUMN)}):
            found, whole = (evaluate(rule, comparison, each, gaps) for each in (own, policy))
            assert (found.state, found.note) == (whole.state, whole.note)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"max_regresions": 1}, "max_regresions"),
        ({"pass_rate": 90}, "pass_rate"),
        ({"subgroup_key": "absent"}, "absent"),
        ({"pass_threshold": 2}, "pass_threshold"),
        ({"pass_threshold": 0}, "pass_threshold"),
        ({"without": ["i99"]}, "i99"),
        ({"without": pd.DataFrame({"id": ["i00"]})}, "item_id"),
    ],
)
def test_a_wrong_argument_gives_a_blocked_hypothetical_verdict(held, arguments, named):
    result = held.what_if(**arguments)
    assert (result.status, result.hypothetical) == ("blocked", True)
    assert named in result.reason


def test_nothing_of_a_refused_what_if_carries_on(held):
    refused = held.what_if(without="i00", pass_rate=90)
    assert len(refused.what_if(without="i00").items) == 11


def test_a_verdict_that_read_nothing_stays_blocked(tmp_path):
    blocked = ov.verify(tmp_path / "a.csv", tmp_path / "b.csv", {})
    assert blocked.what_if(min_items=0, without="a").to_dict()["status"] == "blocked"
