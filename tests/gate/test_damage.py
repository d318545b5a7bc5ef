"""Less or worse evidence never improves a verdict.

Each synthetic pair is short of `ship` for one reason, and is otherwise as good as it can be: it
has fixes that pay for its regressions. Damage is aimed at the items that show the fault, as well
as spread at random. It leaves what any loss leaves, a difference between the two sides.
"""

import random

import numpy as np
import pandas as pd
import pytest

from tests.gate.tables import table, verify

HARMED = ["i00", "i01", "i02", "i03", "i04", "i05"]


def side(seed):
    """Two checks on each of three runs. Items 30 and up fail `right` in the baseline alone."""
    rng = random.Random(seed)
    runs = table(
        runs=3,
        input=lambda n, _: f"Question {n}",
        output=lambda n, run: f"Answer {seed} {n} {run}",
        tags=lambda n, _: "safety" if n == 20 else "faq",
        duration_ms=lambda *_: rng.uniform(900, 1100),
        cost=lambda *_: rng.uniform(0.009, 0.011),
        error=None,
        **{"score.tone": lambda *_: rng.uniform(0.8, 1)},
    )
    rows = pd.concat([runs.assign(check="right"), runs.assign(check="kind")], ignore_index=True)
    rows["passed"] = ~((seed == 0) & (rows["check"] == "right") & (rows["item_id"] >= "i30"))
    return rows.astype({"passed": "boolean", "error": "string"})


def faulty(fault):
    """A baseline, a candidate, and the items that show the fault."""
    before, after = side(0), side(1)
    ids = {"safety": ["i20"], "safety slip": ["i20"], "score": list(after["item_id"][:60].unique())}
    ids = ids.get(fault, HARMED)
    harmed, right = after["item_id"].isin(ids), after["check"] == "right"
    if fault in ("regression", "safety", "judge flip"):
        after.loc[harmed & right, "passed"] = False
    if fault == "judge flip":
        after.loc[harmed, "output"] = before["output"]
    elif fault == "safety slip":
        after.loc[harmed & (after["run"] == 1), "passed"] = False
    elif fault == "new failure":
        before.loc[harmed & right, "passed"] = False
        after.loc[harmed, "passed"] = False
    elif fault == "crash":
        after.loc[harmed, ["error", "passed"]] = "Timeout", None
    elif fault == "missing":
        after.loc[harmed, "passed"] = None
    elif fault == "score":
        after.loc[harmed, "score.tone"] -= 0.6
    elif fault in ("duration_ms", "cost"):
        after.loc[harmed, fault] *= 10
    keys = {"max_regressions": 6} if fault in ("safety", "judge flip") else {}
    return before, after, ids, keys


def blank(*columns, value=None):
    def damage(rows, hit):
        return rows.assign(**{name: rows[name].mask(hit, value) for name in columns})

    return damage


def retried(rows, hit):
    again = rows[hit].assign(run=rows["run"] + 3, passed=True, error=None, **{"score.tone": 0.9})
    return pd.concat([rows, again])


def crashed(rows, hit):
    rows = blank("passed", "output", "score.tone")(rows, hit)
    return rows.assign(error=rows["error"].mask(hit, "RateLimitError"))


def cached(rows, hit):
    return blank("cost", value=0.0)(blank("duration_ms", value=2.0)(rows, hit), hit)


COLUMNS = ["run", "passed", "output", "tags", "duration_ms", "cost", "error", "score.tone", "input"]
DAMAGES = {
    "drop items": lambda rows, hit: rows[~hit],
    "drop a run": lambda rows, hit: rows[~(hit & (rows["run"] == 1))],
    "keep one run": lambda rows, hit: rows[~hit | (rows["run"] == 0)],
    "drop a check": lambda rows, hit: rows[~(hit & (rows["check"] == "right"))],
    "drop the other check": lambda rows, hit: rows[~(hit & (rows["check"] == "kind"))],
    "drop failures": lambda rows, hit: rows[~hit | rows["passed"].fillna(False)],
    "repeat rows": lambda rows, hit: pd.concat([rows, rows[hit]]),
    "repeat runs": lambda rows, hit: pd.concat([rows, rows[hit].assign(run=rows["run"] + 3)]),
    "append retries": retried,
    "lose results": blank("passed"),
    "lose scores": blank("score.tone"),
    "lose outputs": blank("output"),
    "lose figures": blank("duration_ms", "cost"),
    "zero costs": blank("cost", value=0.0),
    "infinite times": blank("duration_ms", value=np.inf),
    "cache": cached,
    "crash": crashed,
    **{f"drop {name}": lambda rows, _, name=name: rows.drop(columns=name) for name in COLUMNS},
    **{
        f"rename {name}": lambda rows, _, name=name: rows.rename(columns={name: "x"})
        for name in COLUMNS
    },
}
FAULTS = [
    "regression",
    "safety",
    "safety slip",
    "judge flip",
    "new failure",
    "crash",
    "missing",
    "score",
    "duration_ms",
    "cost",
]


def test_the_pair_ships_but_for_its_fault():
    assert verify(side(0), side(1)).status == "ship"


def damaged_pairs(fault, most):
    """Each damage on each side: aimed at the fault, at all items, or at some drawn by a seed."""
    *sides, ids, keys = faulty(fault)
    rng = random.Random(fault)
    cases = [(name, place) for name in DAMAGES for place in (0, 1)]
    for name, place in rng.sample(cases, min(most, len(cases))):
        every = list(sides[0]["item_id"].unique())
        aim = rng.choice([ids, ids, ids, every, rng.sample(every, 15)])
        pair = list(sides)
        pair[place] = DAMAGES[name](sides[place], sides[place]["item_id"].isin(aim))
        yield (name, place, len(aim)), verify(*pair, **keys)


@pytest.mark.parametrize("fault", FAULTS)
def test_no_damage_to_either_side_ships(fault):
    *sides, _, keys = faulty(fault)
    assert verify(*sides, **keys).status not in ("ship", "blocked")
    assert [case for case, result in damaged_pairs(fault, 24) if result.status == "ship"] == []


def past_max_drop(fault):
    """Sides that differ in one run of some items, which only a `max_drop` holds."""
    harmed = range(16) if fault == "subgroup" else range(0, 200, 5)

    def runs(worse):
        def good(n, run):
            return not (worse and n in harmed and run == 1)

        return table(
            size=200,
            runs=3,
            passed=lambda n, run: good(n, run) or fault == "score",
            topic=lambda n, _: "a" if n < 20 else "b",
            output=lambda n, run: f"Answer {worse} {n} {run}",
            error=None,
            **{"score.tone": lambda n, run: 0.9 if good(n, run) or fault != "score" else 0.1},
        ).astype({"passed": "boolean", "error": "string"})

    keys = {
        "pass rate": {"max_drop": 0.04},
        "subgroup": {"max_drop": 0.1, "subgroup_key": "topic"},
        "score": {"evaluators": [{"name": "tone", "direction": "higher", "max_drop": 0.04}]},
    }
    loose = {"max_regressions": None, "review_unstable": False, "max_missing": 200}
    return runs(False), runs(True), [f"i{n:02}" for n in harmed], keys[fault] | loose


@pytest.mark.parametrize("fault", ["pass rate", "subgroup", "score"])
def test_no_loss_on_one_side_or_both_proves_a_max_drop(fault):
    before, after, ids, keys = past_max_drop(fault)
    assert verify(before, before.copy(), **keys).status == "ship"
    assert verify(before, after, **keys).status == "hold"
    lose = blank("passed", "score.tone")
    others = [each for each in before["item_id"].unique() if each not in ids][-len(ids) :]

    def hit(aim, runs=(1,)):
        return before["item_id"].isin(aim) & before["run"].isin(runs)

    pairs = {
        "the worst runs": (before, lose(after, hit(ids))),
        "and as many of the baseline's": (lose(before, hit(others)), lose(after, hit(ids))),
        "and the same of the baseline's": (lose(before, hit(ids)), lose(after, hit(ids))),
        "and the baseline's rows": (before[~hit(others)], lose(after, hit(ids))),
        "the candidate's items": (before, lose(after, hit(ids, range(3)))),
        "the baseline's items": (lose(before, hit(ids, range(3))), after),
        "the baseline crashes": (crashed(before, hit(ids, range(3))), after),
    }
    assert [name for name, pair in pairs.items() if verify(*pair, **keys).status == "ship"] == []


@pytest.mark.parametrize("fault", FAULTS)
def test_no_rerun_of_the_candidate_and_no_crashed_rerun_of_the_baseline_ships(fault):
    before, after, ids, keys = faulty(fault)
    reruns = {
        "candidate_reruns": [after.copy(), side(2)],
        "baseline_reruns": [crashed(before, before["item_id"].isin(ids))],
    }
    assert verify(before, after, options=reruns, **keys).status not in ("ship", "blocked")
