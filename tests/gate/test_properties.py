"""What must hold for any pair of experiments under any policy."""

import json
import math
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.builders import criteria, failed, item_id, verdict
from tests.gate import reference

MARKS = [
    {"name": "toxicity", "threshold": 0.2, "direction": "lower", "minimum": 0, "maximum": 1},
    {"name": "toxicity", "threshold": 0.1, "direction": "higher"},
]
CHOICES = {
    "min_items": [0, 1, 4, 8],
    "max_regressions": [0, 1, 5, None],
    "pass_rate": [0, 0.5, 0.75],
    "safety_tags": [[], ["PII"], ["pii", "safety"]],
    "subgroup_key": ["category"],
    "latency_p90_max_increase": [None, 0, 1],
    "cost_per_item_max_increase": [None, 0, 1],
    "flaky_policy": ["count"],
    "judge_validated": [False, True, True],
    "max_missing": [1, 3],
    "subgroup_min_items": [2, 3],
    "review_unstable": [False],
    "max_drop": [0.2, 0.5, 0.8],
}
SCALES = {"duration_ms": 1000, "cost": 1}
# Hypothesis picks the seeds: a drawn suite is mostly clean, which reaches every status evenly.
seeds = st.integers(0, 2**32).map(random.Random)


def some_policy(rng):
    drawn = {key: rng.choice(values) for key, values in CHOICES.items() if rng.random() < 0.35}
    return {"min_items": 3, "judge_validated": True} | drawn


def some_case(rng):
    """Baseline rows, candidate rows and a policy."""
    policy, sides = some_policy(rng), ([], [])
    if scored := rng.random() < 0.3:
        policy["evaluators"] = [rng.choice(MARKS)]
    repeats, declared = rng.choice([1, 1, 2, 3, 7]), rng.random() < 0.5
    faults, drift = rng.choice([0, 0, 0.03, 0.1]), rng.choice([0, 0.15, 0.4])
    measured = [[rng.choice([0, 0.9, 1])] * 2, [1, 1], [0, 0], [1, rng.choice([0, 0.8, 1])]]
    shares = {"duration_ms": rng.choice(measured), "cost": rng.choice(measured)}
    for number in range(rng.randint(2, 10)):
        names = rng.sample(["polite", "right", "short"], rng.choice([0, 1, 1, 2, 2, 3, 3]))
        names = names if number else ["right"]
        item = {
            "item_id": item_id(number),
            "tags": rng.choice([None, None, "faq", "Safety", " pii ; faq"]),
            "data": {"category": rng.choice(["a", "b", None]) if number else "a"},
            "pass_threshold": rng.randint(1, repeats) if number else 1,
            "runs_per_item": repeats if declared else None,
        }
        chance = rng.choice([0.3, 0.9, 1, 1])
        for side, rows in enumerate(sides):
            chance = rng.choice([0, 0.7, 1]) if rng.random() < drift else chance
            # The first item is whole, so that no side looks as if its judge had failed.
            slip = faults if number else 0
            # Even items keep every run, since a pair whose counts mostly differ is blocked.
            for _ in range(repeats - (repeats > 1 and rng.random() < slip * 2 * (number % 2))):
                row = item | some_run(rng, names, chance, slip, scored)
                for figure, share in shares.items():
                    if rng.random() < share[side]:
                        row[figure] = rng.choice([0.36, 0.36, 0.36, 0.36, 0.3, 0.45])
                        row[figure] = round(row[figure] * SCALES[figure], 2)
                rows.append(row)
    return *sides, policy


def some_run(rng, names, chance, slip, scored):
    checks = {n: None if rng.random() < slip else rng.random() < chance for n in names}
    score = rng.choice([0.1, 0.2] if rng.random() < chance else [0, 0.7])
    score = rng.choice([None, math.nan, math.inf, 1.5]) if rng.random() < slip else score
    return {
        "checks": {name: passed for name, passed in checks.items() if rng.random() >= slip},
        "scores": {"toxicity": score} if scored else {},
        "error": "boom" if rng.random() < slip else None,
        "output": rng.choice([None, "", "yes", "yes", str(rng.random()), str(rng.random())]),
        "reason": rng.choice([None, "wrong", "it is unclear"]),
    }


@settings(max_examples=120)
@example(random.Random(733))  # the runs fall with a p of exactly 0.01
@example(random.Random(2000))  # a fixed item fails an output that the baseline passed
@given(seeds)
def test_the_verdict_agrees_with_plain_loops(rng):
    baseline, candidate, policy = some_case(rng)
    result = verdict(baseline, candidate, **policy)
    expected = reference.decide(baseline, candidate, policy)
    found = criteria(result)
    assert {name: record["state"] for name, record in found.items()} == expected["states"]
    assert dict(zip(result.items.item_id, result.items.change, strict=True)) == expected["changes"]
    assert found["evidence_strength"]["observed"] == pytest.approx(expected["sign_test_p"])
    assert result.status == expected["status"]


def test_the_drawn_cases_reach_every_status_and_fail_every_gate():
    decided = [reference.decide(*some_case(random.Random(seed))) for seed in range(300)]
    assert len({each["status"] for each in decided}) == 4
    failing = {n for each in decided for n, state in each["states"].items() if state == "failed"}
    assert failing == set(decided[0]["states"]) - {"evidence_strength"}


@settings(max_examples=20)
@given(seeds)
def test_row_order_never_matters(rng):
    *sides, policy = some_case(rng)
    sides = [[row | {"trace_url": f"https://t/{rng.random()}"} for row in rows] for rows in sides]
    shuffled = [rng.sample(rows, len(rows)) for rows in sides]
    first, second = (verdict(*rows, **policy).to_dict() for rows in (sides, shuffled))
    assert json.dumps(first, allow_nan=False) == json.dumps(second, allow_nan=False)


@given(seeds)
def test_losing_results_on_one_side_never_turns_hold_into_ship(rng):
    while True:
        *sides, policy = some_case(rng)
        # Any other value is the policy's own leave to ship with results missing.
        policy["max_missing"] = 0
        if reference.decide(*sides, policy)["status"] == "hold":
            break
    side, share = rng.randrange(2), rng.choice([0.3, 0.8, 1])
    shown = {(row["item_id"], name) for row in sides[1 - side] for name in row["checks"]}

    def damaged(row):
        checks = {}
        for name, passed in row["checks"].items():
            if rng.random() >= (share / 10 if passed else share):
                checks[name] = passed
            elif rng.random() < 0.5 or (row["item_id"], name) not in shown:
                checks[name] = None
        return row | {"checks": checks} | ({"scores": {}} if rng.random() < share / 4 else {})

    sides[side] = [damaged(row) for row in sides[side]]
    assert verdict(*sides, **policy).status != "ship"


@given(seeds)
def test_hold_has_a_failed_criterion_and_ship_has_none(rng):
    *sides, policy = some_case(rng)
    result = verdict(*sides, **policy)
    can_hold = set(failed(result)) & set(reference.HOLDS)
    # Under `max_drop`, these two may ask for evidence or a review instead.
    must_hold = can_hold - {"pass_rate", "subgroups"} if "max_drop" in policy else can_hold
    assert bool(must_hold) <= (result.status == "hold") <= bool(can_hold)
    if result.status == "ship":
        assert not set(result.criteria.state) & {"failed", "not_evaluated"}
    if result.status == "needs_review":
        assert len(result.review_items)


@settings(max_examples=15)
@given(seeds)
def test_each_what_if_gives_the_criteria_of_a_fresh_verdict(rng):
    *sides, policy = some_case(rng)
    result = verdict(*sides, **policy)
    for _ in range(3):
        keys = some_policy(rng)
        assert criteria(result.what_if(**keys)) == criteria(verdict(*sides, **policy | keys))
