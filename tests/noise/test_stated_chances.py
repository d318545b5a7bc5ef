"""The chances that a verdict states, against counting and against the gate itself."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

import opik_verify_nb as ov
from tests.builders import failed, on, suite, verdict
from tests.gate.tables import table, verify


def stated(result, rate="hold_rate"):
    return result.explain().unchanged.set_index("name")[rate]


def words(result):
    return " ".join(text for part in result.explain().sections for text in part.sentences)


def tosses(rng, flaky, runs=1, **fields):
    letters = {n: "".join(rng.choice(["P", "F"], runs)) for n in range(flaky)}
    return suite(letters, rest="P" * runs, **fields)


@pytest.mark.parametrize(
    "policy",
    [
        {"max_regressions": 2},
        {"flaky_policy": "count", "pass_rate": 0.9, "max_regressions": 4},
        {"max_drop": 0.08, "max_regressions": None},
    ],
)
def test_every_rule_is_tripped_as_often_as_the_gate_trips_it(policy):
    rng = np.random.default_rng(0)
    fields = {"size": 100, "tags": on({0: "safety"}), "data": lambda n: {"topic": n < 8}}
    results = [
        verdict(*(tosses(rng, 24, 2, **fields) for _ in "ab"), subgroup_key="topic", **policy)
        for _ in range(40)
    ]
    said = sum(stated(result, "stop_rate") for result in results[:8]) / 8
    assert {r.name for r in results[0].policy.rules if r.simulate} <= set(said.index)
    for name, rate in said.items():
        stops = [r.status != "ship" if name == "any" else name in failed(r) for r in results]
        assert rate == pytest.approx(
            np.mean(stops), abs=0.02 + 2.5 * np.sqrt(rate * (1 - rate) / 20)
        )


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (1, 1)])
def test_reruns_are_part_of_the_gate_that_is_described(before, after):
    # Every order of four results, so that 32 items are exactly coin tosses.
    orders = list(product("PF", repeat=4)) * 2
    runs = [suite({n: order[at] for n, order in enumerate(orders)}, size=50) for at in range(4)]
    reruns = {"baseline_reruns": runs[2:3] * before, "candidate_reruns": runs[3:] * after}
    result = verdict(*runs[:2], max_regressions=3, pass_rate=0.3, **reruns)
    expected = binom.sf(3, 32, 0.5 ** (2 + before + after))
    assert stated(result)["any"] == pytest.approx(expected, abs=0.12)


def test_the_figure_for_four_trials_is_of_the_gate_with_both_reruns(shared):
    a, b, c, d = sorted((shared / "data" / "tau-airline").glob("*.csv"))
    result = ov.verify(a, b, {"max_regressions": 3, "pass_rate": 0.3}, [c], [d])
    # Ten items pass in two of the trials, and one order in six makes that a firm regression.
    assert stated(result)["any"] == pytest.approx(binom.sf(3, 10, 1 / 6), abs=0.04)


def test_a_rule_that_is_not_simulated_is_named():
    result = verdict(suite(rest="PP"), suite(rest="PP"), judge_validated=False)
    assert "Not simulated, and taken as met: `judge`." in words(result)
    assert "Not simulated" not in words(verdict(suite(rest="PP"), suite(rest="PP")))


def test_a_judge_that_times_out_is_noise_too():
    result = verdict(suite(size=50), suite(size=50), baseline_reruns=[suite({0: "?"}, size=50)])
    assert stated(result, "stop_rate")["completeness"] == pytest.approx(1 - 0.98**50, abs=0.05)


@pytest.mark.parametrize(
    ("name", "policy"),
    [
        ("pass_rate", {"max_drop": 0.06}),
        ("scores", {"evaluators": [{"name": "f1", "direction": "higher", "max_drop": 0.06}]}),
    ],
)
def test_missing_runs_and_scores_leave_a_margin_unproven_as_often_as_stated(name, policy):
    rng = np.random.default_rng(0)

    def side():
        lost = rng.random((2, 300)) < 0.03
        values = {"passed": True, "score.f1": 0.9}
        return table(size=100, runs=3, **values).assign(
            **{
                key: np.where(gone, None, values[key])
                for key, gone in zip(values, lost, strict=True)
            }
        )

    results = [verify(side(), side(), **policy) for _ in range(30)]
    seen = np.mean([name in failed(result) for result in results])
    said = np.mean([stated(result, "stop_rate")[name] for result in results[:8]])
    assert 0.1 < seen < 0.9 and said == pytest.approx(seen, abs=0.2)


def test_a_real_rise_in_cost_is_not_taken_for_noise():
    before, after = (suite(rest="PP", cost=lambda n, k=k: k * (1 + n)) for k in (1, 3))
    assert stated(verdict(before, after))["cost"] == 0


def test_a_fallen_score_is_explained_with_both_means():
    def scored(mean):
        return suite(size=40, scores=lambda n: {"accuracy": mean + (n % 2 - 0.5) / 50})

    marks = [{"name": "accuracy", "threshold": 0.7, "direction": "higher"}]
    text = words(verdict(scored(0.95), scored(0.72), evaluators=marks))
    assert text.startswith("accuracy moved by more than noise")
    assert "accuracy 0.95 → 0.72 (-0.23, 95% interval" in text and "no change" not in text


def test_a_budget_names_the_items_that_rose_most_and_none_that_fell():
    before = suite(duration_ms=on({0: 9000}, 100))
    after = suite(duration_ms=lambda n: 8000 if n == 0 else 100 * n)
    result = verdict(before, after)
    assert "Items that slowed most: i11, i10, i09, i08, i07 and" in words(result)
    assert "i00" not in result.explain().margins.set_index("name")["items"]["latency"]


def test_redaction_says_that_fields_were_not_searched():
    def fields(n):
        return {"topic": n < 10}

    sides = suite(size=40, data=fields), suite(dict.fromkeys(range(10), "F"), size=40, data=fields)
    text = words(verdict(*sides, redact=True))
    assert "withheld 1 field from the slice search" in text and "Nothing stands out" not in text
