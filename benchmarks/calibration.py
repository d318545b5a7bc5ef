"""How often the intervals and tests are right, on synthetic suites where the truth is known.

Run as `python -m benchmarks.calibration [TRIALS]`. It is seeded, so its table does not vary.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from opik_verify_nb.analysis.unchanged import unchanged
from scipy.stats import multinomial

from opik_verify_nb.analysis.noise import evidence
from opik_verify_nb.analysis.power import detectable_drop
from opik_verify_nb.analysis.resampling import ratio_intervals
from opik_verify_nb.analysis.slices import find_slices, slice_items
from opik_verify_nb.analysis.statistics import ALPHA, tango_interval
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.comparison import Scoring, compare
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.pair import pair_up
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Decision, decide
from opik_verify_nb.gate.policy import Policy

Row = tuple[str, str, str]
# The chance that an item is fixed, and that it regresses.
FLIP_RATES = [(0.01, 0.01), (0.05, 0.05), (0.02, 0.1), (0, 0.1), (0.1, 0.2), (0.25, 0.25)]
# Beta distributions of an item's chance to pass a run, with means of 0.5 and 0.8.
SKILLS = {"middling": (2, 2), "easy": (2, 0.5)}
FIELDS = {"topic": 25, "language": 8, "channel": 4, "plan": 3, "region": 2}


def experiments(
    passed: np.ndarray, data: pd.DataFrame | None = None, **figures: np.ndarray
) -> list[Experiment]:
    """A baseline and a candidate, from arrays that are by side, item and run."""
    _, items, runs = passed.shape
    ids = pd.DataFrame({"item_id": pd.array(np.char.mod("%06d", np.arange(items)), TEXT)})
    sides = []
    for side, outcomes in enumerate(passed):
        columns = {name: values[side].ravel() for name, values in figures.items()}
        checks = {"row": np.arange(items * runs), "check": "ok", "passed": outcomes.ravel()}
        experiment = build_experiment(
            Info(name=f"side {side}", source="synthetic"),
            items=ids,
            runs=pd.DataFrame({"item": np.repeat(np.arange(items), runs), **columns}),
            checks=pd.DataFrame(checks),
            data=data,
        )
        sides.append(experiment)
    return sides


def compared(*arrays: Any, **figures: np.ndarray) -> Decision:
    """The same two, scored. No criterion is needed here, so none is evaluated."""
    pair = pair_up(*experiments(*arrays, **figures))
    return Decision(policy=Policy(), pair=pair, comparison=compare(pair, Scoring()))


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
        yield f"Pass-rate interval covers, {items} items", f"{least:.1%} (exact)", "at least 93%"
    for items in (20, 100):
        covered = []
        for _ in range(trials):
            values = rng.lognormal(0, 0.5, (items, 1)) * rng.lognormal(0, 0.3, (2, items, 3))
            values[1] *= 1.2
            decision = compared(values > 0, duration_ms=values, cost=values)
            found = ratio_intervals(*decision.applied[0].sides)
            covered.append((found["ratio_low"] <= 1.2) & (found["ratio_high"] >= 1.2))
        for name, hits in zip(("p90", "Cost"), np.transpose(covered), strict=True):
            yield f"{name} ratio's interval covers, {items} items", share(hits), "about 95%"


def run_test(rng: np.random.Generator, trials: int) -> Iterator[Row]:
    def suites(drop: float, trials: int = trials, kind: str = "easy") -> Iterator[Decision]:
        """100 items of 3 runs at threshold 1; the candidate loses `drop` of its passes."""
        for _ in range(trials):
            skill = rng.beta(*SKILLS[kind], (100, 1)) * np.array([1, 1 - drop])[:, None, None]
            yield compared(rng.random((2, 100, 3)) < skill)

    same = list(suites(0, 4 * trials))
    alarms = [evidence(decision)["run_test_p"] <= ALPHA for decision in same]
    yield "Run-level test, false alarms", share(alarms), "at most 5%"
    # Easy items seldom flip at threshold 1, which flatters the run-level test; so try both kinds.
    for kind, drop in (("middling", 0.2), ("easy", 0.1)):
        worse = pd.DataFrame(map(evidence, suites(drop, kind=kind)))
        by_runs, by_items = worse["run_test_p"] <= ALPHA, worse["sign_test_p"] <= ALPHA
        yield f"Run-level test, power on {kind} items", share(by_runs), "twice the sign test's"
        yield "Sign test, power on the same suites", share(by_items), ""
    lost = np.median([detectable_drop(decision.applied[0]) or (0, 0) for decision in same], axis=0)
    found = [evidence(d)["run_test_p"] <= ALPHA for d in suites(lost[0] / lost[1] / 0.8)]
    yield "The stated detectable drop is detected", share(found), "about 80%"


def hold_rate(rng: np.random.Generator, trials: int) -> Iterator[Row]:
    """The stated hold rate, against how often the policy itself holds fresh runs of one code."""

    def decided(skill: np.ndarray) -> Decision:
        pair = pair_up(*experiments(rng.random((2, len(skill), 3)) < skill[:, None]))
        return decide(Decision(policy=Policy(), pair=pair))

    suites = {
        "50 middling items": rng.beta(*SKILLS["middling"], 50),
        "4 flaky items in 100": np.where(np.arange(100) < 4, 0.5, 1),
    }
    for name, skill in suites.items():
        same = [decided(skill) for _ in range(trials)]
        stated = [unchanged(decision).rates["hold_rate"].iloc[0] for decision in same]
        held = share([decision.status == "hold" for decision in same])
        yield f"Mean stated hold rate of unchanged code, {name}", share(stated), f"{held}, as held"


def slice_finder(rng: np.random.Generator, trials: int) -> Iterator[Row]:
    def search(planted: float) -> tuple[Decision, pd.DataFrame]:
        """2,000 items, of which 5% flip each way; the first 80 regress `planted` more often."""
        data = pd.DataFrame({name: rng.integers(0, n, 2000) for name, n in FIELDS.items()})
        data["topic"] = np.arange(2000) // 80
        draw = rng.random(2000)
        fixed, regressed = draw > 0.95, draw < 0.05 + planted * (data["topic"].to_numpy() == 0)
        decision = compared(np.array([~fixed, ~regressed])[..., None], "v" + data.astype(TEXT))
        found = find_slices(decision)
        return decision, found[found["stands_out"]]

    alarms = [len(search(0)[1]) > 0 for _ in range(trials)]
    yield "Slice finder, false alarms", share(alarms), "at most 5%"
    hits = []
    for _ in range(trials):
        decision, found = search(0.3)
        exact = [np.array_equal(slice_items(decision, s), range(80)) for s in found["slice"]]
        hits.append(any(exact))
    yield "Slice finder names the planted slice exactly", share(hits), "at least 90%"


def share(hits: object) -> str:
    """A share with its standard error."""
    flags = np.asarray(hits)
    return f"{flags.mean():.1%} ± {flags.std() / np.sqrt(len(flags)):.1%}"


def main(trials: int = 500) -> None:
    print("| Figure | Measured | Target |\n|---|---|---|")
    for study in (intervals, run_test, hold_rate, slice_finder):
        for row in study(np.random.default_rng(0), trials):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
