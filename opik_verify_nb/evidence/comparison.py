"""From runs to items, and from items to what changed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.results import FAIL, MISSING, PASS, Evaluator, Outcomes
from opik_verify_nb.evidence.runs import Runs, score_runs

CHANGES = ("fixed", "regressed", "still_passing", "still_failing", "missing", "unscored")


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
class Side(Runs):
    """One experiment's outcomes. Each is `PASS`, `FAIL` or `MISSING`.

    Attributes:
        items: The outcome of each item.
    """

    items: Outcomes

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
        return tuple(tuple(each.candidate for each in side) for side in self._with_reruns)

    @cached_property
    def _with_reruns(self) -> list[list["Comparison"]]:
        return [[compare(rerun, self.scoring) for rerun in side] for side in self.pair.reruns]

    @cached_property
    def flaky(self) -> Mask:
        """The items that both pass and fail under the same code."""
        flaky = self.baseline.mixed | self.candidate.mixed
        for side, reruns in zip(self.sides, self._with_reruns, strict=True):
            passes, fails = side.items == PASS, side.items == FAIL
            for own, rerun in (each.sides for each in reruns):
                # A rerun with a further check undoes the side's passes. Its failures are no flakes.
                alike = own.passed == side.passed
                passes |= alike & (rerun.items == PASS)
                fails |= alike & (rerun.items == FAIL)
                flaky |= alike & rerun.mixed
            flaky |= passes & fails
        return flaky


def item_outcomes(passed: Ints, failed: Ints, total: Ints, threshold: Ints) -> Outcomes:
    """An item fails only if it could not pass even had every missing run passed."""
    outcomes = np.full(np.shape(passed), MISSING, np.int8)
    outcomes[total - failed < threshold] = FAIL
    outcomes[passed >= threshold] = PASS
    return outcomes


def compare(pair: Pair, scoring: Scoring) -> Comparison:
    """Score both sides of a pair against the same checks, run counts and thresholds."""
    scored = score_runs(pair, scoring.evaluators, scoring.assertions)
    total, threshold = _execution(pair, scoring, np.maximum(*(s.present for s in scored.sides)))
    baseline, candidate = (
        Side(**vars(runs), items=item_outcomes(runs.passed, runs.failed, total, threshold))
        for runs in scored.sides
    )
    return Comparison(
        pair=pair,
        scoring=scoring,
        baseline=baseline,
        candidate=candidate,
        checks=scored.checks,
        common_checks=scored.common_checks,
        item_checks=scored.item_checks,
        total=total,
        threshold=threshold,
        unscored=scored.unscored,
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
