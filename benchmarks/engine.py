"""Loaded experiments to a verdict, beside plain loops that compute most of its criteria.

Run as `python -m benchmarks.engine [RUNS]`; RUNS counts the item-runs of both sides together.
The data is synthetic. The loops get it as lists of tuples, made outside the timing.
"""

import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import signal, stats

import opik_verify_nb as ov
from benchmarks.tables import fastest
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT

REPEATS = 3
# The library evaluates these too, so the ratio is in the loops' favour.
BEYOND_THE_LOOPS = ("checks", "scores", "validity")
POLICY = {"judge_validated": True, "subgroup_key": "category", "max_missing": 5}
SHAPES = {
    "one check": {},
    "one check, long outputs": {"outputs": True},
    "ten checks": {"checks": 10},
}
WHAT_IFS = {
    "max_regressions": (1, 2, 3),
    "latency_p90_max_increase": (0.1, 0.2, 0.3),
    "pass_rate": (0.7, 0.8, 0.9),
    "subgroup_min_items": (2, 3, 4),
    "flaky_policy": ("count",) * 3,
    "pass_threshold": (2, 3, 2),
}


@dataclass
class Plain:
    """An experiment as loops would hold it.

    Attributes:
        items: Each id's input, category and tags.
        runs: Tuples of id, (check, passed) pairs, error, output, duration and cost.
    """

    items: dict
    runs: list


def synthetic(items: int, seed: int, *, checks: int = 1, outputs: bool = False) -> ov.Experiment:
    """One side, with its runs in random order. A tenth of the items are hard."""
    rng, number = np.random.default_rng(seed), pd.Series(np.arange(items))
    item = rng.permutation(items * REPEATS) // REPEATS
    ids = "item-" + number.astype(TEXT)
    runs = pd.DataFrame(
        {
            "item_id": pd.Categorical.from_codes(item, ids),
            "duration_ms": rng.lognormal(7, 0.5, len(item)),
            "cost": rng.gamma(2, 0.001, len(item)),
        }
    )
    if outputs:
        variant = pd.Series(item * 50 + rng.integers(0, 50, len(item))).astype(TEXT)
        runs["output"] = "Your refund is due within five business days. " * 20 + variant
    chance = np.repeat(np.where(item % 10, 0.98, 0.2) ** (1 / checks), checks)
    passed = pd.Series(rng.random(len(chance)) < chance, dtype="boolean")
    results = {
        "row": np.repeat(np.arange(len(item)), checks),
        "check": pd.Categorical.from_codes(
            np.tile(np.arange(checks), len(item)), [f"check {n}" for n in range(checks)]
        ),
        "passed": passed.mask(rng.random(len(chance)) < 0.001 / checks),
    }
    text = number.astype(TEXT)
    return build_experiment(
        Info(name=f"synthetic {seed}", source="table"),
        items=pd.DataFrame({"item_id": ids, "input": "Where is order " + text}),
        runs=runs,
        checks=pd.DataFrame(results),
        data=pd.DataFrame({"category": "topic " + (number % 12).astype(TEXT)}),
        tags=pd.DataFrame({"item_id": ids[::51], "tags": "safety"}),
    )


def plain(experiment: ov.Experiment) -> Plain:
    def values(column: pd.Series) -> list:
        return column.to_numpy(object, na_value=None).tolist()

    ids, runs, checks = values(experiment.items["item_id"]), experiment.runs, experiment.checks
    tags, keys = values(experiment.items["tags"]), ["item_id", "run"]
    results = {key: [] for key in zip(*(values(runs[key]) for key in keys), strict=True)}
    for *key, check, passed in zip(
        *(values(checks[c]) for c in (*keys, "check", "passed")), strict=True
    ):
        results[tuple(key)].append((check, passed))
    facts = values(experiment.items["input"]), values(experiment.data["category"]), map(list, tags)
    columns = [values(runs[name]) for name in ("error", "output", "duration_ms", "cost")]
    return Plain(
        dict(zip(ids, zip(*facts, strict=True), strict=True)),
        list(zip(values(runs["item_id"]), results.values(), *columns, strict=True)),
    )


def tally(side: Plain, checks: dict) -> tuple[dict, float, float]:
    """Each item's outputs of passed, failed and missing runs; p90 latency; mean cost."""
    counts, durations, costs = {key: ([], [], []) for key in side.items}, [], []
    for key, results, error, output, duration, cost in side.runs:
        outcome = 0 if len(results) == len(checks[key]) else 2
        for _, passed in results:
            if passed is None:
                outcome = 2
            elif not passed:
                outcome = 1
                break
        counts[key][1 if error else outcome].append(output)
        if duration is not None:
            durations.append(duration)
        if cost is not None:
            costs.append(cost)
    return counts, np.quantile(durations, 0.9), sum(costs) / len(costs)


@cache
def chances(before: int, after: int, passes: int) -> np.ndarray:
    return stats.hypergeom.pmf(range(after + 1), before + after, passes, after)


def runs_fell(tables: Counter) -> float:
    total, observed = np.ones(1), 0
    for (a, b, c, d), size in tables.items():
        if a + b and c + d and a + c and b + d:
            observed, power = observed + c * size, chances(a + b, c + d, a + c)
            while size:
                total = signal.fftconvolve(total, power) if size & 1 else total
                size >>= 1
                power = signal.fftconvolve(power, power) if size else power
    return total[: observed + 1].sum()


def loops(baseline: Plain, candidate: Plain) -> list[str]:
    """The criteria that fail under `POLICY`."""
    if baseline.items != candidate.items:
        raise SystemExit("The two sides hold different items.")
    checks = {key: set() for key in baseline.items}
    for side in (baseline, candidate):
        for run in side.runs:
            seen = checks[run[0]]
            for name, _ in run[1]:
                seen.add(name)
    (old, old_p90, old_cost), (new, new_p90, new_cost) = (
        tally(side, checks) for side in (baseline, candidate)
    )
    found, tables, groups = Counter(), Counter(), Counter()
    for key, (_, category, tags) in baseline.items.items():
        before, after, safety = old[key], new[key], "safety" in tags
        a, b, c, d = len(before[0]), len(before[1]), len(after[0]), len(after[1])
        total = max(a + b + len(before[2]), c + d + len(after[2]))
        tables[a, b, c, d] += 1
        if safety:
            found["gaps"] += min(a + b, c + d) < total
            found["unstable"] += d and not b
        if not ((a or b == total) and (c or d == total)):
            found["missing"] += 1
            continue
        if bool(a) != bool(c):
            groups[category] += 1 if c else -1
            found["fixes" if c else "falls"] += 1
            passing, failing = (after[0], before[1]) if c else (before[0], after[1])
            found["unchanged"] += any(output and output in failing for output in passing)
            found["safety"] += safety and not c
            if a and not b:
                found["counted"] += 1
                continue
        if a * (c + d) > c * (a + b):
            found["unstable"] += chances(a + b, c + d, a + c)[: c + 1].sum() <= 0.01
    stats.binomtest(found["fixes"], found["fixes"] + found["falls"] or 1)
    fell = runs_fell(tables) <= 0.01
    failures = {
        "min_items": len(old) - found["missing"] < 10,
        "regressions": found["counted"],
        "safety": found["safety"],
        "pass_rate": found["falls"] > found["fixes"],
        "subgroups": min(groups.values(), default=0) < 0,
        "latency": new_p90 > old_p90 * 1.25,
        "cost": new_cost > old_cost * 1.25,
        "attribution": found["unchanged"],
        "completeness": found["missing"] > POLICY["max_missing"] or found["gaps"],
        "stability": found["unstable"] or fell,
    }
    return [name for name, fails in failures.items() if fails]


def engine(baseline: ov.Experiment, candidate: ov.Experiment) -> list[str]:
    criteria = ov.verify(baseline, candidate, POLICY).criteria
    failed = criteria["name"][criteria["state"] == "failed"]
    return [name for name in failed if name not in BEYOND_THE_LOOPS]


def sides(runs: int, **shape: int) -> list[ov.Experiment]:
    return [synthetic(runs // (2 * REPEATS), seed, **shape) for seed in (1, 2)]


def time_verdicts(runs: int) -> None:
    print(f"A verdict on {runs:,} item-runs, in CPU time (targets: 3x faster; growth at most 12x)")
    for name, shape in SHAPES.items():
        pair = sides(runs, **shape)
        lists = [plain(side) for side in pair]
        if engine(*pair) != loops(*lists):
            raise SystemExit(f"The engine and the loops disagree on {name}.")
        ours, theirs = fastest(engine, *pair)[1], fastest(loops, *lists)[1]
        tenth = fastest(engine, *sides(runs // 10, **shape))[1]
        print(
            f"  {name:24} {ours:6.3f} s, loops {theirs:6.3f} s: {theirs / ours:4.1f}x faster; "
            f"{ours / tenth:4.1f}x the time of a tenth"
        )


def suppose(verdict: ov.Verdict, key: str, values: list) -> None:
    verdict.what_if(**{key: values.pop()})


def time_what_ifs(items: int) -> None:
    pair = sides(items * 2 * REPEATS, outputs=True)
    verdict, again = ov.verify(*pair, POLICY), fastest(loops, *map(plain, pair))[1]
    print(f"what_if on {items:,} items; the loops alone, with no read, take {again * 1000:,.0f} ms")
    without = [list(verdict.items["item_id"][n : n + 5]) for n in range(3)]
    for key, values in (WHAT_IFS | {"without": without}).items():
        cpu = fastest(partial(suppose, verdict, key, list(values)))[1]
        print(f"  {key:24} {cpu * 1000:6.1f} ms: {again / cpu:4.0f}x faster")


def main(runs: int = 1_000_000) -> None:
    time_verdicts(runs)
    for items in (runs // 50, runs // 10):
        time_what_ifs(items)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
