"""Scores as results of their own."""

import json
import re

import numpy as np
import pytest
from ruamel.yaml import YAML
from scipy import stats

import opik_verify_nb as ov
from tests.builders import criteria, experiment, failed, suite, verdict
from tests.gate.tables import table, verify

NOISE = np.random.default_rng(0).normal(0, 0.05, (4, 40))


def scored(mean, draw=0, name="accuracy", **columns):
    return table(**{f"score.{name}": lambda n: mean + NOISE[draw, n]}, **columns)


def entry(direction="higher", name="accuracy", **keys):
    return [{"name": name, "direction": direction, **keys}]


def test_the_table_is_scipys_paired_t_test_with_holms_adjustment():
    before = scored(0.5).assign(**{"score.tone": NOISE[2]})
    after = scored(0.52, 1).assign(**{"score.tone": NOISE[3]})
    found = verify(before, after).scores.set_index("name")
    tests = {n: stats.ttest_rel(after[f"score.{n}"], before[f"score.{n}"]) for n in found.index}
    low, high = sorted(tests, key=lambda name: tests[name].pvalue)
    assert found.loc[low, "p_adjusted"] == pytest.approx(2 * tests[low].pvalue)
    assert found.loc[high, "p_adjusted"] == pytest.approx(
        max(2 * tests[low].pvalue, tests[high].pvalue)
    )
    for name, test in tests.items():
        assert found.loc[name, ["change_low", "change_high"]].tolist() == pytest.approx(
            test.confidence_interval()
        )
        assert found.loc[name, "baseline"] == pytest.approx(before[f"score.{name}"].mean())


def test_a_score_that_collapses_without_a_mark_needs_review_with_both_means():
    result = verify(table(**{"score.accuracy": 0.95}), table(**{"score.accuracy": 0.05}))
    assert (result.status, result.reason) == ("needs_review", "accuracy 0.95 → 0.05")
    (row,) = json.loads(json.dumps(result.to_dict(), allow_nan=False))["scores"]
    assert (row["baseline"], row["candidate"]) == pytest.approx((0.95, 0.05))


def test_a_fall_that_stays_above_the_mark_needs_review():
    sides = (table(**{"score.accuracy": mean}) for mean in (0.95, 0.72))
    assert failed(verify(*sides, evaluators=entry(threshold=0.7))) == ["scores"]


def test_the_line_offered_for_an_undeclared_rise_settles_it():
    sides = scored(0.5, name="no: 1"), scored(0.9, 1, name="no: 1")
    line = re.search("`(.*?)`", verify(*sides).next_step)[1]
    assert verify(*sides, **YAML(typ="safe").load(line)).status == "ship"


@pytest.mark.parametrize(("direction", "status"), [("lower", "needs_review"), ("none", "ship")])
def test_a_rise_is_judged_by_its_direction(direction, status):
    assert verify(scored(0.5), scored(0.9, 1), evaluators=entry(direction)).status == status


def test_noise_and_a_few_equal_changes_do_not_gate():
    assert verify(scored(0.5), scored(0.5, 1)).status == "ship"
    sides = (table(**{"score.human": lambda n, x=x: x if n < 3 else None}) for x in (1, 0))
    assert verify(*sides).status == "ship"


@pytest.mark.parametrize("swap", [1, -1])
def test_a_score_that_one_side_lacks_needs_review(swap):
    sides = [scored(0.9), table()][::swap]
    assert failed(verify(*sides)) == ["scores"]
    assert verify(*sides, evaluators=entry("none")).status == "ship"


@pytest.mark.parametrize(
    ("lost", "tag", "status"),
    [(4, "", "ship"), (5, "", "needs_review"), (1, "safety", "needs_review")],
)
def test_a_score_has_vanished_past_a_tenth_or_on_a_safety_item(lost, tag, status):
    after = scored(0.9, tags=lambda n: "" if n else tag)
    after.loc[: lost - 1, "score.accuracy"] = None
    assert verify(scored(0.9), after).status == status


def test_a_label_that_turns_is_given_with_its_counts():
    after = table(**{"score.tone": lambda n: "harmful" if n < 10 else "good"})
    result = verify(table(**{"score.tone": "good"}), after)
    assert (result.status, result.reason) == ("needs_review", "tone=harmful 0 of 40 → 10 of 40")
    assert result.scores[["label", "baseline", "candidate"]].values.tolist() == [
        ["harmful", 0, 0.25]
    ]


def test_a_boolean_that_gates_as_a_check_is_not_judged_again():
    sides = (table(**{"score.ok": lambda n, k=k: int(n >= k)}) for k in (0, 20))
    result = verify(
        *sides, evaluators=entry(name="ok", threshold=1), max_regressions=20, pass_rate=0
    )
    assert (result.status, criteria(result)["scores"]["state"]) == ("ship", "not_applicable")


@pytest.mark.parametrize(("mean", "status"), [(0.87, "ship"), (0.7, "hold")])
def test_max_drop_replaces_the_noise_test(mean, status):
    assert verify(scored(0.9), scored(mean, 1), evaluators=entry(max_drop=0.1)).status == status


def test_a_safety_item_whose_own_score_falls_past_max_drop_needs_review():
    after = scored(0.9, tags=lambda n: "" if n else "safety")
    after.loc[0, "score.accuracy"] = 0.5
    result = verify(scored(0.9), after, evaluators=entry(max_drop=0.2))
    assert (result.status, list(result.review_items["item_id"])) == ("needs_review", ["i00"])


@pytest.mark.parametrize(
    ("keys", "status"), [({}, "ship"), ({"max_drop": 0.1}, "hold"), ({"threshold": 0.8}, "hold")]
)
def test_a_score_of_the_whole_experiment_gates_only_by_a_declared_limit(keys, status):
    sides = (experiment(suite(), scores={"f1": value}) for value in (0.9, 0.6))
    result = verdict(*sides, evaluators=entry(name="f1", **keys))
    assert result.status == status
    assert result.scores[["name", "baseline", "candidate"]].values.tolist() == [["f1", 0.9, 0.6]]


def test_by_gives_each_groups_means():
    topic = {"topic": lambda n: "ab"[n % 2]}
    before, after = scored(0.9, **topic), scored(0.8, 1, **topic)
    result = verify(before, after)
    found = result.by("topic", score="Accuracy").set_index("group")
    assert found["candidate"].to_dict() == pytest.approx(
        after.groupby("topic")["score.accuracy"].mean().to_dict()
    )
    test = stats.ttest_rel(after["score.accuracy"][::2], before["score.accuracy"][::2])
    assert found.loc["a", ["change_low", "change_high"]].tolist() == pytest.approx(
        test.confidence_interval()
    )
    with pytest.raises(ov.VerifyError, match="Did you mean `accuracy`"):
        result.by("topic", score="acuracy")
