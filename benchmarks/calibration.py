"""How often the intervals and tests are right, on synthetic suites where the truth is known.

Run as `python -m benchmarks.calibration [TRIALS]`. It is seeded, so its table does not vary.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import multinomial

import opik_verify_nb as ov
from opik_verify_nb.analysis.statistics import ALPHA, tango_interval
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT

Row = tuple[str, str]
# The chance that an item is fixed, and that it regresses.
FLIP_RATES = [(0.01, 0.01), (0.05, 0.05), (0.02, 0.1), (0, 0.1), (0.1, 0.2), (0.25, 0.25)]
# Beta distributions of an item's chance to pass a run, with means of 0.5 and 0.8.
SKILLS = {"middling": (2, 2), "easy": (2, 0.5)}
FIELDS = {"topic": 25, "language": 8, "channel": 4, "plan": 3, "region": 2}


def experiments(
    passed: np.ndarray, data: pd.DataFrame | None = None, **figures: np.ndarray
) -> list[Experiment]:
    """A baseline and a candidate, from arrays that are by side, item and run. NaN is missing."""
    _, items, runs = passed.shape
    ids = pd.DataFrame({"item_id": pd.array(np.char.mod("%06d", np.arange(items)), TEXT)})
    sides = []
    for side, outcomes in enumerate(passed):
        columns = {name: values[side].ravel() for name, values in figures.items()}
        checks = {
            "row": np.arange(items * runs),
            "check": "ok",
            "passed": pd.array(outcomes.ravel(), "boolean"),
        }
        experiment = build_experiment(
            Info(name=f"side {side}", source="synthetic"),
            items=ids,
            runs=pd.DataFrame({"item_id": ids["item_id"].repeat(runs).array, **columns}),
            checks=pd.DataFrame(checks),
            data=data,
        )
        sides.append(experiment)
    return sides


def compared(*arrays: Any, **figures: np.ndarray) -> ov.Verdict:
    """The verdict on the same two, under the default policy."""
    return ov.verify(*experiments(*arrays, **figures), {"judge_validated": True})


def coverage(items: int, fixed: float, regressed: float) -> float:
    """The exact chance that the interval holds the true change, summed over every outcome."""
    ups, downs = np.indices((items + 1, items + 1)).reshape(2, -1)
    ups, downs = ups[ups + downs <= items], downs[ups + downs <= items]
    counts = np.column_stack([ups, downs, items - ups - downs])
    chance = multinomial.pmf(counts, items, [fixed, regressed, 1 - fixed - regressed])
    low, high = tango_interval(ups, downs, np.full(len(ups), items))
    return float(chance[(low <= fixed - regressed) & (fixed - regressed <= high)].sum())


def intervals(rng: np.random.Generator, trials: int) -> Iterator[Row]:
    for items in (10, 20, 50, 100, 200):
        least = min(coverage(items, *rates) for rates in FLIP_RATES)
        yield f"Pass-rate interval covers, {items} items", f"{least:.1%} (exact)"
    for items in (20, 100):
        covered = []
        for _ in range(trials):
            values = rng.lognormal(0, 0.5, (items, 1)) * rng.lognormal(0, 0.3, (2, items, 3))
            values[1] *= 1.2
            found = compared(values > 0, duration_ms=1000 * values, cost=values).explain().ratios
            covered.append((found["ratio_low"] <= 1.2) & (found["ratio_high"] >= 1.2))
        for name, hits in zip(("p90", "Cost"), np.transpose(covered), strict=True):
            yield f"{name} ratio's interval covers, {items} items", share(hits)


def run_test(rng: np.random.Generator, trials: int) -> Iterator[Row]:
    def suites(drop: float, trials: int = trials, kind: str = "easy") -> Iterator[ov.Verdict]:
        """100 items of 3 runs at threshold 1; the candidate loses `drop` of its passes."""
        for _ in range(trials):
            skill = rng.beta(*SKILLS[kind], (100, 1)) * np.array([1, 1 - drop])[:, None, None]
            yield compared(rng.random((2, 100, 3)) < skill)

    same = list(suites(0, 4 * trials))
    alarms = [verdict.evidence["run_test_p"] <= ALPHA for verdict in same]
    yield "Run-level test, false alarms", share(alarms)
    # Easy items seldom flip at threshold 1, which flatters the run-level test; so try both kinds.
    for kind, drop in (("middling", 0.2), ("easy", 0.1)):
        worse = pd.DataFrame(verdict.evidence for verdict in suites(drop, kind=kind))
        by_runs, by_items = worse["run_test_p"] <= ALPHA, worse["sign_test_p"] <= ALPHA
        yield f"Run-level test, power on {kind} items", share(by_runs)
        yield "Sign test, power on the same suites", share(by_items)
    drop = np.median([verdict.explain().detectable_drop or 0 for verdict in same[:trials]])
    found = [verdict.evidence["run_test_p"] <= ALPHA for verdict in suites(drop / 0.8)]
    yield "The stated detectable drop is detected", share(found)


def slice_finder(rng: np.random.Generator, trials: int) -> Iterator[Row]:
    def search(planted: float) -> pd.DataFrame:
        """2,000 items, of which 5% flip each way; the first 80 regress `planted` more often."""
        data = pd.DataFrame({name: rng.integers(0, n, 2000) for name, n in FIELDS.items()})
        data["topic"] = np.arange(2000) // 80
        draw = rng.random(2000)
        fixed, regressed = draw > 0.95, draw < 0.05 + planted * (data["topic"].to_numpy() == 0)
        verdict = compared(np.array([~fixed, ~regressed])[..., None], "v" + data.astype(TEXT))
        found = verdict.find_slices()
        return found[found["stands_out"]]

    alarms = [len(search(0)) > 0 for _ in range(trials)]
    yield "Slice finder, false alarms", share(alarms)
    hits = [(search(0.3)["slice"] == "topic=v0").any() for _ in range(trials)]
    yield "Slice finder names the planted slice exactly", share(hits)


def share(hits: object) -> str:
    """A share with its standard error."""
    flags = np.asarray(hits)
    return f"{flags.mean():.1%} ± {flags.std() / np.sqrt(len(flags)):.1%}"


def main(trials: int = 500) -> None:
    print("| Figure | Measured |\n|---|---|")
    for study in (intervals, run_test, slice_finder):
        for row in study(np.random.default_rng(0), trials):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
