"""From results to runs, from runs to items, and from items to what changed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask, distinct
from opik_verify_nb.evidence.experiment import TEXT, Experiment
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.results import FAIL, MISSING, PASS, SHOWN, Evaluator, Outcomes, grade

CHANGES = ("fixed", "regressed", "still_passing", "still_failing", "missing", "unscored")

# The Opik SDK files a judge's crash under this name. It is no check of the item's other runs.
_JUDGE_CRASH = "llm_judge"


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What a policy says about passing.

    Attributes:
        evaluators: Pass marks for numeric scores.
        assertions: Whether assertions are checks, or only the evaluators are.
        pass_threshold: Passed runs that an item needs, up to all that it has; `all` takes its
            worst run. `None` uses the item's own threshold.
    """

    evaluators: tuple[Evaluator, ...] = ()
    assertions: bool = True
    pass_threshold: int | Literal["all"] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Side:
    """One experiment's outcomes. Each is `PASS`, `FAIL` or `MISSING`.

    Attributes:
        results: The outcome of each row of `experiment.checks`, which may also be `SHOWN`.
        result_check: The position in `Comparison.checks` of each such row's check.
        runs: The outcome of each row of `experiment.runs`.
        run_item: The pair's `item` of each run.
        crashed: Whether each run's task crashed.
        present: By item, the runs that the experiment holds.
        passed: By item, the runs that passed.
        failed: By item, the runs that failed.
        items: The outcome of each item.
    """

    experiment: Experiment
    results: Outcomes
    result_check: Ints
    runs: Outcomes
    run_item: Ints
    crashed: Mask
    present: Ints
    passed: Ints
    failed: Ints
    items: Outcomes

    @cached_property
    def scored(self) -> Ints:
        """By item, the runs that passed or failed."""
        return self.passed + self.failed

    @cached_property
    def result_run(self) -> Ints:
        return self.experiment.checks["row"].to_numpy()

    @cached_property
    def result_item(self) -> Ints:
        return self.run_item[self.result_run]

    @property
    def mixed(self) -> Mask:
        """The items with both a passed and a failed run."""
        return (self.passed > 0) & (self.failed > 0)


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """A pair, scored. Arrays and masks are by `item`.

    Attributes:
        checks: The names of all checks and scores, sorted.
        common_checks: The positions in `checks` of those that every item has.
        item_checks: The items' other checks, each as `item * len(checks) + check`.
        total: The runs that each item should have on a side.
        threshold: The passed runs that it needs.
        unscored: The items with no check and no crash on either side.
    """

    pair: Pair
    scoring: Scoring
    baseline: Side
    candidate: Side
    checks: pd.Index
    common_checks: Ints
    item_checks: Ints
    total: Ints
    threshold: Ints
    unscored: Mask

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.baseline, self.candidate

    @cached_property
    def scored(self) -> Mask:
        """The items that pass or fail on both sides. Rates and flips use these alone."""
        return (self.baseline.items >= FAIL) & (self.candidate.items >= FAIL)

    @cached_property
    def fixed(self) -> Mask:
        return (self.baseline.items == FAIL) & (self.candidate.items == PASS)

    @cached_property
    def regressed(self) -> Mask:
        return (self.baseline.items == PASS) & (self.candidate.items == FAIL)

    @cached_property
    def missing(self) -> Mask:
        return ~self.scored & ~self.unscored

    @cached_property
    def change(self) -> pd.Categorical:
        passing = self.scored & (self.baseline.items == PASS)
        kinds = [self.fixed, self.regressed, passing, self.scored, self.missing, self.unscored]
        return pd.Categorical.from_codes(np.select(kinds, list(range(len(CHANGES)))), CHANGES)

    @cached_property
    def passes(self) -> tuple[int, int]:
        """How many scored items pass on each side."""
        before, after = (int((self.scored & (side.items == PASS)).sum()) for side in self.sides)
        return before, after

    @cached_property
    def rates(self) -> tuple[float, float] | tuple[None, None]:
        """Each side's pass rate over the scored items."""
        scored = int(self.scored.sum())
        return (self.passes[0] / scored, self.passes[1] / scored) if scored else (None, None)

    @cached_property
    def repeated(self) -> bool:
        """Whether any item has more than one scored run on a side."""
        return any((side.scored > 1).any() for side in self.sides)

    @property
    def flakiness_known(self) -> bool:
        return self.repeated or any(self.pair.reruns)

    @cached_property
    def reruns(self) -> tuple[tuple[Side, ...], ...]:
        """For each side, the outcomes of its reruns."""
        return tuple(
            tuple(compare(rerun, self.scoring).candidate for rerun in reruns)
            for reruns in self.pair.reruns
        )

    @cached_property
    def flaky(self) -> Mask:
        """The items that both pass and fail under the same code."""
        flaky = self.baseline.mixed | self.candidate.mixed
        for side, reruns in zip(self.sides, self.reruns, strict=True):
            outcomes = np.array([side.items, *(rerun.items for rerun in reruns)])
            flaky |= (outcomes == PASS).any(axis=0) & (outcomes == FAIL).any(axis=0)
            for rerun in reruns:
                flaky |= rerun.mixed
        return flaky


def item_outcomes(passed: Ints, failed: Ints, total: Ints, threshold: Ints) -> Outcomes:
    """An item fails only if it could not pass even had every missing run passed."""
    outcomes = np.full(np.shape(passed), MISSING, np.int8)
    outcomes[total - failed < threshold] = FAIL
    outcomes[passed >= threshold] = PASS
    return outcomes


def compare(pair: Pair, scoring: Scoring) -> Comparison:
    """Score both sides of a pair against the same checks, run counts and thresholds."""
    size = len(pair)
    named = {evaluator.name for evaluator in scoring.evaluators}
    names = [*(e.checks["check"].cat.categories.to_series() for e in pair.experiments)]
    names += [*(e.declared["check"] for e in pair.experiments), pd.Series(list(named), dtype=TEXT)]
    checks = pd.Index(pd.concat([n.astype(TEXT) for n in names]).drop_duplicates().sort_values())
    results = [grade(e.checks, scoring.evaluators, scoring.assertions) for e in pair.experiments]
    run_items = [
        place[e.runs["item"].to_numpy()]
        for e, place in zip(pair.experiments, pair.places, strict=True)
    ]
    result_checks = [
        checks.get_indexer(e.checks["check"].cat.categories)[e.checks["check"].cat.codes]
        for e in pair.experiments
    ]

    common = np.array(checks.isin(named))
    own = []
    for experiment, place in zip(pair.experiments, pair.places, strict=True):
        declared = experiment.declared if scoring.assertions else experiment.declared[:0]
        item, check = declared["item"].to_numpy(), checks.get_indexer(declared["check"])
        common[check[item < 0]] = True
        own.append(place[item[item >= 0]] * len(checks) + check[item >= 0])
    judged = np.zeros(size, bool)
    crash = checks.get_indexer([_JUDGE_CRASH])[0]
    for experiment, result, check, run_item in zip(
        pair.experiments, results, result_checks, run_items, strict=True
    ):
        rows = np.flatnonzero((result != SHOWN) & ~common[check])
        item = run_item[experiment.checks["row"].to_numpy()[rows]]
        judged[item] = True
        real = (check[rows] != crash) | (result[rows] != MISSING)
        own.append(distinct(item[real] * len(checks) + check[rows][real]))
    item_checks = distinct(np.concatenate(own))
    item_checks = item_checks[~common[item_checks % max(len(checks), 1)]]
    needed = common.sum() + np.bincount(item_checks // max(len(checks), 1), minlength=size)

    present = [np.bincount(run_item, minlength=size) for run_item in run_items]
    total, threshold = _execution(pair, scoring, np.maximum(*present))
    unscored = (needed == 0) & ~judged
    sides = []
    for experiment, result, check, run_item, count in zip(
        pair.experiments, results, result_checks, run_items, present, strict=True
    ):
        crashed = experiment.runs["error"].notna().to_numpy()
        runs = _run_outcomes(experiment, result, check, needed[run_item], crashed)
        # An item that never ran on a side may have checks that nobody saw.
        unscored &= count > 0
        unscored[run_item[crashed]] = False
        tally = np.bincount(run_item * 3 + (runs + 1), minlength=size * 3).reshape(size, 3)
        passed, failed = tally[:, PASS + 1].copy(), tally[:, FAIL + 1].copy()
        sides.append(
            Side(
                experiment=experiment,
                results=result,
                result_check=check,
                runs=runs,
                run_item=run_item,
                crashed=crashed,
                present=count,
                passed=passed,
                failed=failed,
                items=item_outcomes(passed, failed, total, threshold),
            )
        )
    return Comparison(
        pair=pair,
        scoring=scoring,
        baseline=sides[0],
        candidate=sides[1],
        checks=checks,
        common_checks=np.flatnonzero(common),
        item_checks=item_checks,
        total=total,
        threshold=threshold,
        unscored=unscored,
    )


def _execution(pair: Pair, scoring: Scoring, present: Ints) -> tuple[Ints, Ints]:
    """The runs that each item should have, and how many of them must pass."""
    declared = pair.known("runs_per_item").to_numpy(np.int64, na_value=1)
    threshold = pair.known("pass_threshold").to_numpy(np.int64, na_value=1)
    # A threshold of 3 implies 3 runs: with fewer, the rest are missing and not failed.
    total = np.maximum(np.maximum(declared, present), threshold)
    if scoring.pass_threshold == "all":
        return total, total
    if scoring.pass_threshold is not None:
        return total, np.minimum(scoring.pass_threshold, total)
    return total, threshold


def _run_outcomes(
    experiment: Experiment, results: Outcomes, check: Ints, needed: Ints, crashed: Mask
) -> Outcomes:
    run = experiment.checks["row"].to_numpy()
    rows = np.flatnonzero(results == PASS)
    passing, names = run[rows], check[rows]
    # Rows are sorted by run and check, so a check with two results on one run counts once.
    first = np.ones(len(rows), bool)
    first[1:] = (passing[1:] != passing[:-1]) | (names[1:] != names[:-1])
    passes = np.bincount(passing[first], minlength=len(needed))
    outcomes = np.where((passes == needed) & (needed > 0), np.int8(PASS), np.int8(MISSING))
    outcomes[run[results == MISSING]] = MISSING
    outcomes[run[results == FAIL]] = FAIL
    outcomes[crashed] = FAIL
    return outcomes
