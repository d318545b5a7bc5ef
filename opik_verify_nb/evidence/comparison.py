"""Two experiments, scored and paired. Criteria read these frames, and so do users."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import falsity
from opik_verify_nb.evidence.cache_hits import cache_hits
from opik_verify_nb.evidence.changed_items import is_changed
from opik_verify_nb.evidence.check_outcomes import check_outcomes, new_failures
from opik_verify_nb.evidence.grading import Evaluator, grade
from opik_verify_nb.evidence.keyed import count_by_item, of_items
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
from opik_verify_nb.evidence.reruns import flips_in_reruns, rerun_results
from opik_verify_nb.evidence.safety import safety_marks
from opik_verify_nb.evidence.same_output import same_output_flags
from opik_verify_nb.evidence.schema import CHECKS, ITEMS, RUNS, SIDES, column_for
from opik_verify_nb.evidence.scores import item_scores


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What a policy says about passing.

    Attributes:
        evaluators: The scores that it names, some with pass marks.
        assertions: Whether assertions are checks. If not, the evaluators are every item's checks.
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

    @property
    def marks(self) -> tuple[Evaluator, ...]:
        """The evaluators that have a pass mark."""
        return tuple(e for e in self.evaluators if e.threshold is not None)


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """A pair, scored. A missing result is null, never false. Each mask is a column of `items`.

    Attributes:
        items: One row per `item_id`, sorted: `ITEMS`, then item data.
        runs: One row per `side`, `item_id` and `run`: `RUNS`, then run data.
        checks: One row per result of an assertion or score: `CHECKS`.
        common_checks: The checks that apply to every item.
        own_checks: One row per `item_id` and any other `check` that applies to it.
        safety_sources: How many items each place marks as safety items.
        reruns: For each side, that side (as the baseline) against each of its reruns.
    """

    pair: Pair
    scoring: Scoring
    items: pd.DataFrame
    runs: pd.DataFrame
    checks: pd.DataFrame
    common_checks: tuple[str, ...]
    own_checks: pd.DataFrame
    safety_sources: Mapping[str, int] = field(default_factory=dict)
    reruns: tuple[tuple[Comparison, ...], ...] = ((), ())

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
        return any(((runs_scored(self.items, s) > 1) & ~self.items["parts"]).any() for s in SIDES)

    @cached_property
    def item_scores(self) -> pd.DataFrame:
        """Each item's mean of each score on both sides."""
        return item_scores(self.checks, self.scoring.evaluators)

    @cached_property
    def scores_only(self) -> bool:
        """Whether there are scores and no checks, so that no item passes or fails."""
        gates = self.common_checks or self.checks["gates"].any() or len(self.own_checks)
        return not gates and len(self.checks) > 0

    @cached_property
    def has_scores(self) -> pd.Series:
        """The items that have some score on both sides."""
        return count_by_item(self.item_scores.dropna(subset=list(SIDES))) > 0

    @property
    def whole_reruns(self) -> tuple[tuple[Comparison, ...], ...]:
        """`reruns` less the partial ones, whose items were chosen for their results."""
        return tuple(tuple(r for r in side if not r.pair.partial) for side in self.reruns)

    @property
    def flakiness_known(self) -> bool:
        return self.repeated or any(self.reruns)

    def leaving_out(self, mask: pd.Series) -> Self:
        """The comparison as if some items had no runs and no checks, and were no safety items."""
        items = self.items.copy()
        for name in ITEMS:
            if name.endswith(("_passed", "_failed", "_crashed", "_total")):
                items[name] = items[name].mask(mask, 0 if "_runs_" in name else pd.NA)
            elif items[name].dtype == bool:
                items[name] &= ~mask
        return replace(
            self,
            items=items.assign(change=items["change"].mask(mask, "unscored")),
            runs=of_items(self.runs, ~mask),
            checks=of_items(self.checks, ~mask),
            own_checks=of_items(self.own_checks, ~mask),
        )


def compare(pair: Pair, scoring: Scoring, earlier: Comparison | None = None) -> Comparison:
    """Score both sides of a pair against the same checks, run counts and thresholds.

    An `earlier` comparison is used again if it fits, and so are its runs under another threshold.
    """
    if earlier is None or earlier.pair is not pair:
        return _with_findings(_scored(pair, scoring))
    if earlier.scoring == scoring:
        return earlier
    graded_alike = replace(earlier.scoring, pass_threshold=scoring.pass_threshold) == scoring
    # A policy leaves changed items out, so the earlier comparison would lack their runs.
    if graded_alike and not is_changed(pair).any():
        return _with_findings(_with_items(replace(earlier, scoring=scoring)))
    return _with_findings(_scored(pair, scoring))


def _with_findings(comparison: Comparison) -> Comparison:
    """The comparison with its reruns, and with all the columns of `items`."""
    pair, scoring = comparison.pair, comparison.scoring
    items, runs, checks = comparison.items, comparison.runs, comparison.checks
    items = _with_certain_changes(items, checks, pair.items["runs_per_item"].notna())

    reruns = tuple(tuple(_scored(rerun, scoring) for rerun in side) for side in pair.reruns)
    before, after = (
        flips_in_reruns(items, side, [rerun.items for rerun in each])
        for side, each in zip(SIDES, reruns, strict=True)
    )
    change, flaky = items["change"], items["flaky"] | before
    anew = new_failures(items, checks, change == "still_failing")
    certain = count_by_item(anew, anew["certain"]) > 0
    marks = safety_marks(pair, scoring.safety_tags)
    safety = pair.ids.isin(scoring.safety_ids) if scoring.safety_ids else False
    columns = dict(
        items.items(),
        flaky=flaky | after,
        passed_on_rerun=(change == "regressed") & after & ~flaky,
        new_failure=certain,
        check_unknown=(count_by_item(anew) > 0) & ~certain,
        safety=safety | (sum(marks.values()) > 0),
        **rerun_results(items, [[rerun.items for rerun in side] for side in reruns]),
        **same_output_flags((change == "fixed") | (change == "regressed"), runs, checks),
    )
    data = pair.data.rename(columns=lambda name: column_for(name, ITEMS))
    return replace(
        comparison,
        items=pd.concat([pd.DataFrame({n: columns[n] for n in ITEMS}, copy=False), data], axis=1),
        safety_sources={place: int(mask.sum()) for place, mask in marks.items()},
        reruns=reruns,
    )


def with_changed_items(comparison: Comparison) -> Comparison:
    """The comparison with the runs of the changed items too, which a policy leaves out."""
    pair = comparison.pair
    return compare(pair, comparison.scoring) if is_changed(pair).any() else comparison


def _scored(pair: Pair, scoring: Scoring) -> Comparison:
    """Results to runs, and runs to items."""
    checks = grade(pair.checks, scoring.evaluators, scoring.assertions)[CHECKS]
    common = {name for experiment in pair.experiments for name in experiment.info.declared_checks}
    if not scoring.assertions:
        common = {evaluator.name for evaluator in scoring.evaluators}
    own = own_checks(pair, checks, common, declared=scoring.assertions)
    due = count_by_item(own) + len(common)

    runs = pair.runs.assign(
        passed=run_outcomes(pair.runs, checks, due), cached=cache_hits(pair.runs)
    )
    runs = runs[[*RUNS, *(n for n in runs if n not in RUNS and n != "trace_id")]]
    graded = Comparison(
        pair=pair,
        scoring=scoring,
        items=pair.items,
        runs=runs,
        checks=checks,
        common_checks=tuple(sorted(common)),
        own_checks=own,
    )
    return _with_items(graded)


def _with_items(graded: Comparison) -> Comparison:
    """The comparison with `items` tallied from its runs."""
    pair, checks = graded.pair, graded.checks
    tallies, recorded = tally_runs(graded.runs), pair.run_counts
    unscored = count_by_item(graded.own_checks) + len(graded.common_checks) == 0
    if unscored.any():
        # An item that never ran on a side, or whose judge crashed, may have checks unseen.
        unscored &= count_by_item(checks, checks["gates"] & checks["passed"].isna()) == 0
        for side in SIDES:
            unscored &= (recorded[side] > 0) & (tallies[f"{side}_runs_failed"] == 0)
    columns = {name: pair.items[name] for name in ("item_id", "tags", "input", "expected")}
    columns |= (
        tallies | _execution(pair, graded.scoring) | {f"{s}_runs": recorded[s] for s in SIDES}
    )
    return replace(graded, items=with_outcomes(pd.DataFrame(columns, copy=False), unscored))


def _execution(pair: Pair, scoring: Scoring) -> dict[str, pd.Series]:
    """The runs that each item should have, how many must pass, and whether they are parts."""
    declared, threshold = (pair.items[name] for name in ("runs_per_item", "pass_threshold"))
    recorded = np.maximum(pair.run_counts["baseline"], pair.run_counts["candidate"])
    given = declared.notna() | threshold.notna() | (scoring.pass_threshold is not None)
    parts = ~pair.items["repeats"].fillna(given).astype(bool) & (recorded > 1)
    # A threshold of 3 implies 3 runs: with fewer, the rest are missing and not failed.
    needed = threshold.fillna(1).astype(int)
    total = np.maximum(np.maximum(recorded, declared.fillna(1).astype(int)), needed)
    if scoring.pass_threshold is not None:
        needed = (
            total if scoring.pass_threshold == "all" else total.clip(upper=scoring.pass_threshold)
        )
    totals = {f"{side}_runs_total": total for side in SIDES}
    return totals | {"runs_needed": needed.mask(parts, total), "parts": parts}


def _with_certain_changes(
    items: pd.DataFrame, checks: pd.DataFrame, declared: pd.Series
) -> pd.DataFrame:
    """Items where evidence is uneven: missing, unless they have certainly regressed."""
    before, after = items["baseline_runs"], items["candidate_runs"]
    # More tries on one side, such as appended retries, are more chances to pass.
    uneven = (before != after) & ~declared & is_scored(items) & (items["change"] != "regressed")
    if uneven.any():
        items = items.assign(
            change=items["change"].mask(uneven, "missing"),
            baseline_passed=items["baseline_passed"].mask(uneven & (before < after)),
            candidate_passed=items["candidate_passed"].mask(uneven & (after < before)),
        )
    # A check that the baseline lacks does not excuse another, which it passed.
    unknown = items["baseline_passed"].isna() & falsity(items["candidate_passed"]) & ~uneven
    if not unknown.any():
        return items
    cells = check_outcomes(items, checks, unknown)
    regressed = count_by_item(cells, cells["change"] == "regressed") > 0
    return items.assign(change=items["change"].mask(regressed, "regressed"))
