"""Whether `max_drop`, `calibrate`, `plan` and the stated chances keep their word.

Every measured share is of real calls to `verify`, on synthetic suites where the truth is known.
Run as `python -m benchmarks.noise [STUDY ...]`. It is seeded, so its tables do not vary.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import beta, binom

import opik_verify_nb as ov
from benchmarks.calibration import experiments, share
from opik_verify_nb.analysis.score_model import drawn_changes
from opik_verify_nb.evidence.experiment import Experiment

Row = tuple[str, ...]
VALIDATED = {"judge_validated": True}
ANY_MISSING = {"max_missing": 1000}
MARKED = VALIDATED | {
    "evaluators": [{"name": name, "threshold": 1, "direction": "higher"} for name in ("c1", "c2")]
}


@dataclass(frozen=True)
class Suite:
    """Items whose chances to pass a run follow a beta distribution with mean `rate`.

    Most always pass or always fail, as in real suites. A run takes and costs a log-normal amount.
    A share of the runs is `missing` its result, at random.
    """

    items: int
    runs: int
    rate: float
    missing: float = 0

    def __str__(self) -> str:
        return (
            f"{self.items:,} x {self.runs}, {self.rate:.0%}"
            + f", {self.missing:.0%} missing" * bool(self.missing)
        )

    @property
    def _places(self) -> np.ndarray:
        return (np.arange(self.items) + 0.5) / self.items

    @cached_property
    def skill(self) -> np.ndarray:
        return beta.ppf(self._places, self.rate, 1 - self.rate)[:, None]

    def run(
        self, rng: np.random.Generator, drops: list[float], whole: bool = False
    ) -> list[Experiment]:
        """An experiment for each true drop: of runs at random or, if `whole`, of whole items."""
        places, skill = self._places, self.skill
        shape = len(drops), self.items, self.runs
        lost = np.divide(drops, skill.mean())[:, None, None]
        kept = rng.random((*shape[:2], 1 if whole else self.runs)) >= lost
        amount = np.exp(np.sin(1000 * places))[:, None] * rng.lognormal(0, 0.3, shape)
        passed = (rng.random(shape) < skill) & kept
        if self.missing:
            passed = np.where(rng.random(shape) < self.missing, np.nan, passed)
        return experiments(passed, duration_ms=1000 * amount, cost=amount / 100)

    def statuses(
        self, rng: np.random.Generator, policy: Any, trials: int, drop: float = 0
    ) -> np.ndarray:
        pairs = (self.run(rng, [0, drop]) for _ in range(trials))
        return np.array([ov.verify(*pair, policy).status for pair in pairs])


def means_alone(max_drop: float) -> dict[str, Any]:
    off = ("max_regressions", "latency_p90_max_increase", "cost_per_item_max_increase")
    return VALIDATED | dict.fromkeys(off) | {"max_drop": max_drop}


def bounds(rng: np.random.Generator, trials: int = 4000) -> Iterator[Row]:
    """The bounds alone, without `verify`, which allows far more suites and trials."""
    found = []
    for items, runs, rate, margin in product(
        (20, 50, 100, 200, 1000), (1, 3, 5), (0.5, 0.8, 0.95, 0.99), (0.03, 0.05, 0.1, 0.2)
    ):
        skill, passes = Suite(400, runs, rate).skill, np.arange(runs + 1)
        before, lost = binom.pmf(passes, runs, skill), margin / skill.mean()
        broken = before * (1 - lost) + lost * (passes == 0)
        shares = []
        for after in (before, binom.pmf(passes, runs, skill * (1 - lost)), broken):
            both = (before.T @ after).ravel()
            chances = np.bincount((passes - passes[:, None] + runs).ravel(), both / both.sum())
            changes = drawn_changes(rng, np.arange(-runs, runs + 1) / runs, chances, items, trials)
            low, high = changes.bounds(1)
            shares.append(
                np.mean((low < -margin) & (high < 0) if after is before else low >= -margin)
            )
        found.append(shares)
    yield "Error", f"Mean of {len(found)} cases", "Worst case"
    names = "Unchanged code is held", "The margin, in runs, ships", "The margin, in items, ships"
    for name, rates in zip(names, np.transpose(found), strict=True):
        yield name, f"{rates.mean():.1%}", f"{rates.max():.1%}"


def max_drop(rng: np.random.Generator, trials: int = 100) -> Iterator[Row]:
    yield "Suite", "`max_drop`", "Unchanged: held", "Unchanged: ships", "The whole margin ships"
    for suite, margin in (
        (Suite(20, 1, 0.99), 0.03),
        (Suite(20, 5, 0.5), 0.15),
        (Suite(50, 1, 0.5), 0.2),
        (Suite(100, 1, 0.99), 0.04),
        (Suite(100, 5, 0.95), 0.05),
        (Suite(200, 3, 0.8), 0.05),
        (Suite(1000, 1, 0.9), 0.02),
    ):
        policy = means_alone(margin)
        same = suite.statuses(rng, policy, trials)
        pairs = (suite.run(rng, [0, margin], whole=trial % 2 == 1) for trial in range(trials))
        ships = [ov.verify(*pair, policy).status == "ship" for pair in pairs]
        yield str(suite), f"{margin}", share(same == "hold"), share(same == "ship"), share(ships)


def missing(rng: np.random.Generator, trials: int = 100) -> Iterator[Row]:
    yield "Results missing on each side", "Unchanged: held", "Unchanged: ships"
    for lost in (0, 0.005, 0.01, 0.02, 0.05):
        policy = means_alone(0.05) | ANY_MISSING
        same = Suite(200, 3, 0.8, lost).statuses(rng, policy, trials)
        yield f"{lost:.1%}", share(same == "hold"), share(same == "ship")


def calibrated(suite: Suite, given: int, fits: int, fresh: int = 5) -> Row:
    """A row of `calibrate`. It is slow, so it has its own seed and can be run alone."""
    rng, stated, seen = np.random.default_rng(0), [], []
    for _ in range(fits):
        found = ov.calibrate(suite.run(rng, [0] * given), VALIDATED | ANY_MISSING)
        rates = found.rates.loc["proposed"]
        same, worse = (suite.statuses(rng, found.policy, fresh, drop) for drop in (0, 0.1))
        stated.append([rates["hold"][0], rates["ship"][0], rates["ship"][0.1]])
        seen.append(np.mean([same == "hold", same == "ship", worse == "ship"], axis=1))
    both = zip(np.mean(stated, axis=0), np.transpose(seen), strict=True)
    return str(suite), f"{given}", f"{fits}", *(f"{said:.1%}; {share(hits)}" for said, hits in both)


def calibrate(_: np.random.Generator) -> Iterator[Row]:
    yield (
        "Suite",
        "Fitted to",
        "Calibrations",
        "Unchanged: held",
        "Unchanged: ships",
        "10 points: ships",
    )
    yield calibrated(Suite(20, 1, 0.99), 4, 30)
    yield calibrated(Suite(20, 5, 0.5), 1, 12)
    yield calibrated(Suite(50, 1, 0.8), 2, 30)
    yield calibrated(Suite(100, 2, 0.99), 2, 12)
    yield calibrated(Suite(200, 3, 0.8), 1, 12)
    yield calibrated(Suite(200, 3, 0.8, 0.02), 2, 12)
    yield calibrated(Suite(1000, 1, 0.9), 2, 12)


def explain(rng: np.random.Generator, trials: int = 300, asked: int = 30) -> Iterator[Row]:
    yield "Suite", "Gate", "Unchanged: held", "Unchanged: ships"
    floor = {"max_regressions": 3, "pass_rate": 0.35}
    for suite, words, keys, reruns in (
        (Suite(100, 3, 0.8), "the defaults", {}, 0),
        (Suite(40, 3, 0.99), "the defaults", {}, 0),
        (Suite(50, 1, 0.5), "3 regressions, a floor of 35%, a rerun of each side", floor, 1),
    ):
        stated, seen = [], []
        for trial in range(trials):
            before, after, *again = suite.run(rng, [0] * (2 + 2 * reruns))
            verdict = ov.verify(before, after, VALIDATED | keys, again[:reruns], again[reruns:])
            seen.append([verdict.status == "hold", verdict.status == "ship"])
            if trial < asked:
                rates = verdict.explain().unchanged.iloc[0]
                stated.append([rates["hold_rate"], 1 - rates["stop_rate"]])
        both = zip(np.mean(stated, axis=0), np.transpose(seen), strict=True)
        yield str(suite), words, *(f"{said:.1%}; {share(hits)}" for said, hits in both)


def plan(rng: np.random.Generator, sizes: int = 10, fresh: int = 10) -> Iterator[Row]:
    yield "Suite", "Drop", "Runs planned", "Items planned", "The drop: held", "Unchanged: ships"
    for suite, drop, runs in ((Suite(100, 3, 0.8), 0.05, 1), (Suite(100, 2, 0.5), 0.1, 5)):
        stated, seen = [], []
        for _ in range(sizes):
            found = ov.verify(*suite.run(rng, [0, 0]), VALIDATED).plan(drop)
            row = found.set_index("runs_per_item").loc[runs]
            planned = Suite(int(row["items"]), runs, suite.rate)
            worse, same = (planned.statuses(rng, means_alone(drop), fresh, d) for d in (drop, 0))
            stated.append(row[["items", "power", "ships"]].tolist())
            seen.append(np.mean([worse == "hold", same == "ship"], axis=1))
        items, *said = np.mean(stated, axis=0)
        both = (f"{s:.1%}; {share(hits)}" for s, hits in zip(said, np.transpose(seen), strict=True))
        yield str(suite), f"{drop}", f"{runs}", f"{items:.0f}", *both


def scored_tables(rng: np.random.Generator, items: int, flaky: float) -> list[pd.DataFrame]:
    """Two runs of one code: 3 runs an item, three checks and five undeclared scores.

    A tenth of the items always fail one check, and each check is a coin toss on `flaky` of them.
    """
    chance = np.where(rng.random((3, items)) < flaky, rng.random((3, items)), 1)
    chance[0, : items // 10] = 0
    level, tables = rng.normal(0.7, 0.1, (5, items)), []
    for _ in range(2):
        passed = rng.random((3, 3 * items)) < chance.repeat(3, axis=1)
        values = level.repeat(3, axis=1) + rng.normal(0, 0.1, (5, 3 * items))
        values[3], values[4] = np.clip(np.rint(5 * values[3]), 1, 5), values[4] > 0.5
        columns = {"item_id": np.arange(items).repeat(3), "run": np.tile(range(3), items)}
        columns |= {"passed": passed[0], "score.c1": 1 * passed[1], "score.c2": 1 * passed[2]}
        tables.append(pd.DataFrame(columns | {f"score.s{n}": v for n, v in enumerate(values)}))
    return tables


def is_hidden_failure(verdict: ov.Verdict) -> bool | None:
    """Whether only the rules for hidden failures stop a pair; `None` if another does."""
    criteria = verdict.criteria.set_index("name")
    failed, seen = set(criteria.index[criteria["state"] == "failed"]), criteria["observed"]
    runs = seen["stability"]
    if runs["collapsed"] or runs["safety_slips"] or runs["runs_fell_p"] <= 0.01:
        return None
    return None if failed - {"checks", "scores", "validity", "stability"} else bool(failed)


def hidden_failures(rng: np.random.Generator, trials: int = 500) -> Iterator[Row]:
    yield "Items", "Flaky checks", "Pairs that the other rules ship", "Of those, stopped"
    for items, flaky in ((50, 0.02), (200, 0.02)):
        verdicts = (ov.verify(*scored_tables(rng, items, flaky), MARKED) for _ in range(trials))
        stopped = [found for found in map(is_hidden_failure, verdicts) if found is not None]
        yield f"{items}", f"{flaky:.0%}", f"{len(stopped)} of {trials}", share(stopped)


STUDIES = {
    s.__name__: s for s in (bounds, max_drop, missing, calibrate, explain, plan, hidden_failures)
}


def main(*names: str) -> None:
    for name in names or STUDIES:
        print(f"\n{name}\n")
        for number, row in enumerate(STUDIES[name](np.random.default_rng(0))):
            print(f"| {' | '.join(row)} |" + f"\n|{'---|' * len(row)}" * (not number), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
