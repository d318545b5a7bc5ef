"""Two experiments, scored and paired. Criteria read these frames, and so do users."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from opik_verify_nb.evidence.grading import Evaluator, grade
from opik_verify_nb.evidence.keyed import count_by_item, key_of, of_items, per_row
from opik_verify_nb.evidence.outcomes import (
    is_scored,
    own_checks,
    passing,
    run_outcomes,
    runs_scored,
    tally_runs,
    with_outcomes,
)
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.safety import safety_marks
from opik_verify_nb.evidence.same_output import same_output_flags
from opik_verify_nb.evidence.schema import CHECK_KEYS, CHECKS, ITEMS, RUNS, SIDES, column_for


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What a policy says about passing.

    Attributes:
        evaluators: Pass marks for numeric scores.
        assertions: Whether assertions are checks, or only the evaluators are.
        pass_threshold: Passed runs that an item needs, up to all that it has; `all` takes its
            worst run. `None` uses the item's own threshold.
        safety_tags: What marks an item on which nothing may be excused.
        safety_ids: Such items by their ids.
    """

    evaluators: tuple[Evaluator, ...] = ()
    assertions: bool = True
    pass_threshold: int | Literal["all"] | None = None
    safety_tags: tuple[str, ...] = ()
    safety_ids: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """A pair, scored. A missing result is null, never false. Each mask is a column of `items`.

    Attributes:
        items: One row per `item_id`, sorted: `ITEMS`, then item data.
        runs: One row per `side`, `item_id` and `run`: `RUNS`, then run data.
        checks: One row per result of an assertion or score: `CHECKS`.
        common_checks: The checks that apply to every item.
        own_checks: One row per `item_id` and any other `check` that applies to it.
        reruns: For each side, that side (as the baseline) against each of its reruns.
    """

    pair: Pair
    scoring: Scoring
    items: pd.DataFrame
    runs: pd.DataFrame
    checks: pd.DataFrame
    common_checks: tuple[str, ...]
    own_checks: pd.DataFrame
    reruns: tuple[tuple["Comparison", ...], ...] = ((), ())

    def ids(self, mask: pd.Series) -> pd.Series:
        """The `item_id` of the items in a mask."""
        return self.items["item_id"][mask]

    @cached_property
    def scored(self) -> pd.Series:
        """The items that pass or fail on both sides. Rates and flips use these alone."""
        return is_scored(self.items)

    @cached_property
    def fixed(self) -> pd.Series:
        return self.items["change"] == "fixed"

    @cached_property
    def regressed(self) -> pd.Series:
        return self.items["change"] == "regressed"

    @cached_property
    def missing(self) -> pd.Series:
        return self.items["change"] == "missing"

    @cached_property
    def unscored(self) -> pd.Series:
        """The items with no check and no crash on either side."""
        return self.items["change"] == "unscored"

    @cached_property
    def passes(self) -> tuple[int, int]:
        """How many scored items pass on each side."""
        before, after = (int(passing(self.items, side).sum()) for side in SIDES)
        return before, after

    @property
    def rates(self) -> tuple[float, float] | tuple[None, None]:
        """Each side's pass rate over the scored items."""
        scored = int(self.scored.sum())
        return (self.passes[0] / scored, self.passes[1] / scored) if scored else (None, None)

    @cached_property
    def repeated(self) -> bool:
        """Whether any item has more than one scored run on a side."""
        return any((runs_scored(self.items, side) > 1).any() for side in SIDES)

    @property
    def flakiness_known(self) -> bool:
        return self.repeated or any(self.reruns)


def compare(pair: Pair, scoring: Scoring) -> Comparison:
    """Score both sides of a pair against the same checks, run counts and thresholds."""
    checks = grade(pair.checks, scoring.evaluators, scoring.assertions)[CHECKS]
    common = {evaluator.name for evaluator in scoring.evaluators}
    if scoring.assertions:
        common.update(*(experiment.info.declared_checks for experiment in pair.experiments))
    own = own_checks(pair, checks, common, declared=scoring.assertions)
    due = count_by_item(own) + len(common)

    runs = pair.runs.assign(passed=run_outcomes(pair.runs, checks, due))
    runs = runs[[*RUNS, *(n for n in runs if n not in RUNS and n != "trace_id")]]
    recorded = [count_by_item(runs.loc[runs["side"] == side, ["item_id"]]) for side in SIDES]
    total, needed = _execution(pair, scoring, recorded[0].clip(lower=recorded[1]))
    tallies = tally_runs(runs)

    unscored = due == 0
    if unscored.any():
        # An item that never ran on a side, or whose judge crashed, may have checks unseen.
        unscored &= count_by_item(checks[checks["gates"] & checks["passed"].isna()]) == 0
        for side, present in zip(SIDES, recorded, strict=True):
            unscored &= (present > 0) & (tallies[f"{side}_runs_failed"] == 0)
    columns = {name: pair.items[name] for name in ("item_id", "tags", "input", "expected")}
    columns |= tallies | {f"{side}_runs_total": total for side in SIDES} | {"runs_needed": needed}
    items = with_outcomes(pd.DataFrame(columns, copy=False), unscored)

    reruns = tuple(tuple(compare(rerun, scoring) for rerun in side) for side in pair.reruns)
    items = items.assign(
        flaky=items["flaky"] | _flips_in_reruns(items, reruns),
        safety=safety_marks(pair, scoring.safety_tags, scoring.safety_ids),
        **same_output_flags(items["change"].isin(["fixed", "regressed"]), runs, checks),
    )
    data = pair.data.rename(columns=lambda name: column_for(name, ITEMS))
    return Comparison(
        pair=pair,
        scoring=scoring,
        items=pd.concat([items[ITEMS], data], axis=1),
        runs=runs,
        checks=checks,
        common_checks=tuple(sorted(common)),
        own_checks=own,
        reruns=reruns,
    )


def check_outcomes(comparison: Comparison, mask: pd.Series) -> pd.DataFrame:
    """One row per `item_id` in `mask` and `check` with a result, scored as an item would be.

    It has each side's `_runs_passed`, `_runs_failed` and `_passed`, and `change` and `flaky`.
    """
    checks = of_items(comparison.checks[[*CHECK_KEYS, "passed", "gates"]], mask)
    checks = checks[checks["gates"]]
    results = pd.DataFrame(
        {"passed": checks["passed"].fillna(False), "failed": ~checks["passed"].fillna(True)}
    ).astype(bool)
    if (twice := (key := key_of(checks, CHECK_KEYS)).duplicated()).any():
        # Of two results on one run, a failure wins, and then a missing one.
        results = results.groupby(key).transform("sum").assign(size=key.map(key.value_counts()))
        results = results.assign(passed=results["passed"] == results.pop("size")).gt(0)
        checks, results = checks[~twice], results[~twice]
    counts = pd.DataFrame(
        {
            f"{side}_runs_{kind}": flags & (checks["side"] == side)
            for side in SIDES
            for kind, flags in results.items()
        }
    )
    cell = key_of(checks, ["item_id", "check"])
    first = ~cell.duplicated()
    cells = checks.loc[first, ["item_id", "check"]].set_axis(cell[first])
    cells = counts.groupby(cell).sum().join(cells).reset_index(drop=True)
    limits = ("baseline_runs_total", "candidate_runs_total", "runs_needed")
    return with_outcomes(cells.assign(**{n: per_row(comparison.items[n], cells) for n in limits}))


def _execution(pair: Pair, scoring: Scoring, recorded: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The runs that each item should have, and how many of them must pass."""
    declared, threshold = (
        pair.items[name].fillna(1).astype(int) for name in ("runs_per_item", "pass_threshold")
    )
    # A threshold of 3 implies 3 runs: with fewer, the rest are missing and not failed.
    total = recorded.clip(lower=declared).clip(lower=threshold)
    if scoring.pass_threshold == "all":
        return total, total
    if scoring.pass_threshold is not None:
        return total, total.clip(upper=scoring.pass_threshold)
    return total, threshold


def _flips_in_reruns(items: pd.DataFrame, reruns: tuple[tuple[Comparison, ...], ...]) -> pd.Series:
    """The items that both pass and fail among a side and its reruns."""
    flips = pd.Series(False, items.index)
    for side, comparisons in zip(SIDES, reruns, strict=True):
        outcomes = [items[f"{side}_passed"]]
        for rerun in (comparison.items for comparison in comparisons):
            # A rerun with a further check undoes the side's passes. Its failures are no flakes.
            alike = rerun["baseline_runs_passed"] == items[f"{side}_runs_passed"]
            outcomes.append(rerun["candidate_passed"].where(alike))
            flips |= (
                alike & (rerun["candidate_runs_passed"] > 0) & (rerun["candidate_runs_failed"] > 0)
            )
        if comparisons:
            seen = pd.concat(outcomes, axis=1)
            flips |= seen.fillna(False).astype(bool).any(axis=1) & ~seen.fillna(True).astype(
                bool
            ).all(axis=1)
    return flips
