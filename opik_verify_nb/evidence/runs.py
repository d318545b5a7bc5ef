"""From results to runs: the checks that each item has, and which runs passed them all."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask, distinct
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.results import FAIL, MISSING, PASS, SHOWN, Evaluator, Outcomes, grade
from opik_verify_nb.evidence.schema import TEXT

# The Opik SDK files a judge's crash under this name. It is no check of the item's other runs.
_JUDGE_CRASH = "llm_judge"
# Fails a run that a source calls failed without showing why. No other run needs a result for it.
UNSEEN_FAILURE = "(an assertion that the source does not show)"


@dataclass(frozen=True, kw_only=True, eq=False)
class Results:
    """One experiment's results, placed in a pair.

    Attributes:
        results: The outcome of each row of `experiment.checks`, which may be `SHOWN`.
        result_check: The position of each such row's check among the pair's checks.
        result_run: Each such row's position in `experiment.runs`.
        result_item: Each such row's `item` in the pair.
        run_item: Each run's `item` in the pair.
    """

    experiment: Experiment
    results: Outcomes
    result_check: Ints
    result_run: Ints
    result_item: Ints
    run_item: Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Runs(Results):
    """One experiment's runs, scored.

    Attributes:
        runs: The outcome of each row of `experiment.runs`.
        crashed: Whether each run's task crashed.
        present: By item, the runs that the experiment holds.
        passed: By item, the runs that passed.
        failed: By item, the runs that failed.
        scored: By item, the runs that passed or failed.
    """

    runs: Outcomes
    crashed: Mask
    present: Ints
    passed: Ints
    failed: Ints
    scored: Ints


class ScoredRuns(NamedTuple):
    """Both sides' runs, and what they were scored against. `Comparison` explains the fields."""

    sides: tuple[Runs, ...]
    checks: pd.Index
    common_checks: Ints
    item_checks: Ints
    unscored: Mask


@memo
def score_runs(pair: Pair, evaluators: tuple[Evaluator, ...], assertions: bool) -> ScoredRuns:
    """Score every run against the checks that its item has on either side."""
    named = [evaluator.name for evaluator in evaluators]
    declared = [e.declared if assertions else e.declared[:0] for e in pair.experiments]
    checks = _check_names(pair, named)
    common = np.array(checks.isin(named))
    for frame in declared:
        common[checks.get_indexer(frame["check"][frame["item"] < 0])] = True

    placed = [
        _place(e, place, checks, grade(e.checks, evaluators, assertions))
        for e, place in zip(pair.experiments, pair.places, strict=True)
    ]
    keys = [_seen(side, checks, common) for side in placed]
    for frame, place in zip(declared, pair.places, strict=True):
        item, check = frame["item"].to_numpy(), checks.get_indexer(frame["check"])
        own = ~common[check]
        keys.append(place[item[own]] * len(checks) + check[own])
    item_checks = distinct(np.concatenate(keys))
    needed = common.sum() + np.bincount(item_checks // max(len(checks), 1), minlength=len(pair))

    sides = tuple(_score(side, needed) for side in placed)
    unscored = needed == 0
    for side in sides:
        # An item that never ran on a side, or whose judge crashed, may have checks unseen.
        unscored &= (side.present > 0) & (side.failed == 0)
        unscored[side.result_item[side.results == MISSING]] = False
    return ScoredRuns(sides, checks, np.flatnonzero(common), item_checks, unscored)


def _check_names(pair: Pair, named: list[str]) -> pd.Index:
    names = set(named)
    for experiment in pair.experiments:
        names.update(experiment.checks["check"].cat.categories.tolist())
        names.update(experiment.declared["check"].unique().tolist())
    return pd.Index(sorted(names), dtype=TEXT)


def _place(experiment: Experiment, place: Ints, checks: pd.Index, results: Outcomes) -> Results:
    names, run = experiment.checks["check"].array, experiment.checks["row"].to_numpy()
    run_item = place[experiment.runs["item"].to_numpy()]
    return Results(
        experiment=experiment,
        results=results,
        result_check=checks.get_indexer(names.categories)[names.codes],
        result_run=run,
        result_item=run_item[run],
        run_item=run_item,
    )


def _seen(side: Results, checks: pd.Index, common: Mask) -> Ints:
    """The checks that a side reports, other than `common`, as `item * len(checks) + check`."""
    own = (side.results != SHOWN) & ~common[side.result_check]
    if _JUDGE_CRASH in checks:
        own &= (side.result_check != checks.get_loc(_JUDGE_CRASH)) | (side.results != MISSING)
    if UNSEEN_FAILURE in checks:
        own &= (side.result_check != checks.get_loc(UNSEEN_FAILURE)) | (side.results != FAIL)
    return distinct((side.result_item * len(checks) + side.result_check)[own])


def _score(side: Results, needed: Ints) -> Runs:
    """A run passes with a pass on each of the `needed` checks of its item."""
    run, check, due = side.result_run, side.result_check, needed[side.run_item]
    passing = side.results == PASS
    run_of, check_of = run[passing], check[passing]
    # Rows are sorted by run and check, so a check with two passes on one run counts once.
    again = (run_of[1:] == run_of[:-1]) & (check_of[1:] == check_of[:-1])
    passes = np.bincount(np.append(run_of[:1], run_of[1:][~again]), minlength=len(due))
    complete = (passes == due) & (due > 0)
    runs = np.where(complete, np.int8(PASS), np.int8(MISSING))
    runs[run[side.results == MISSING]] = MISSING
    runs[run[side.results == FAIL]] = FAIL
    crashed = side.experiment.runs["error"].notna().to_numpy()
    runs[crashed] = FAIL

    tally = np.bincount(side.run_item * 3 + (runs - MISSING), minlength=len(needed) * 3)
    missing, failed, passed = tally.reshape(-1, 3).T.copy()
    return Runs(
        **vars(side),
        runs=runs,
        crashed=crashed,
        present=missing + failed + passed,
        passed=passed,
        failed=failed,
        scored=passed + failed,
    )
