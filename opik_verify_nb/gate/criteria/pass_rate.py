"""The candidate's pass rate is not below the baseline's, a floor, or its `max_drop`."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.outcomes import is_scored, passing, runs_scored
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    no_pass_marks,
    nothing_scored,
    passed_if,
)
from opik_verify_nb.gate.exact import run_counts
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, in_items
from opik_verify_nb.gate.max_drop import (
    against_max_drop,
    at_worst,
    lacks_results,
    status_of,
    to_complete,
    to_settle,
    unknown_runs,
)
from opik_verify_nb.gate.paired import Changes
from opik_verify_nb.gate.rule import HOLD, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import count, digits_apart, percent, points


def pass_rate(comparison: Comparison, policy: Keys) -> Criterion:
    if comparison.scores_only:
        return no_pass_marks()
    if not comparison.scored.any():
        return nothing_scored(policy.pass_rate)
    of_items = _of_items(comparison, policy)
    if policy.max_drop is None or (_has_floor(policy) and not of_items.passed):
        return of_items
    found = _of_runs(comparison, policy.max_drop)
    floor = f", and {of_items.limit} of items" if _has_floor(policy) else ""
    return replace(found, limit=found.limit + floor, note=f"{found.note} {of_items.note}")


def share_changes(items: pd.DataFrame) -> pd.Series:
    """The change in each scored item's share of runs passed; missing for other items."""
    runs = run_counts(items)
    before, after = (runs[f"{s}_passed"] / runs[s].where(runs[s] > 0) for s in SIDES)
    # A baseline that lacks a check has certainly passed the one on which the item regressed.
    before = before.mask((items["change"] == "regressed") & (runs["baseline_passed"] == 0), 1)
    return (after - before).where(is_scored(items))


def _lowest(items: pd.DataFrame, total: Callable[[pd.Series], Any] = pd.Series.sum) -> Any:
    """The lower bound with every missing result at its worst; infinite if none is missing."""
    if not lacks_results(items):
        return np.inf
    return Changes.of(share_changes(at_worst(items)), total).bounds(1)[0]


def _has_floor(policy: Keys) -> bool:
    return not isinstance(policy.pass_rate, str)


def _of_runs(comparison: Comparison, max_drop: float) -> Criterion:
    change = share_changes(comparison.items)
    found = Changes.of(change)
    if not found.items:
        return nothing_scored(max_drop)
    # One item alone has no bounds, and a change cannot leave this range.
    known, high = (float(end) for end in found.bounds(1))
    known, high = (known if known > -1 else -1), (high if high < 1 else 1)
    low = max(min(known, float(_lowest(comparison.items))), -1)
    status, mean = status_of(against_max_drop(known, high, max_drop, low)), float(found.mean)
    proven = status_of(against_max_drop(known, high, max_drop)) is None
    extra = digits_apart(points, low, -max_drop)
    finding = f"runs passed {points(mean)}, at worst {points(low, extra)}"
    if low < known:
        finding += " with the runs that lack a result"
    remedy = "Find out why {items} passed fewer runs, fix the candidate and verify again."
    if status and status != HOLD:
        finding += f", too uncertain for `max_drop: {max_drop:g}`"
        remedy = (
            to_complete(comparison, "a result", unknown_runs(comparison.items))
            if proven
            else to_settle(comparison, found, 1, max_drop)
        )
    return Criterion(
        state=passed_if(status is None),
        implies=status,
        threshold=max_drop,
        observed={"change": mean, "low": low, "high": high},
        limit=f"at worst {points(-max_drop, 9)}",
        finding=finding,
        note=f"Each item's share of runs passed changed by {points(mean)} on average; the "
        f"one-sided 95% bounds are {points(low, extra)} and {points(high)}.",
        remedy=remedy,
        items=comparison.items["item_id"].loc[change[change < 0].sort_values(kind="stable").index],
    )


def _of_items(comparison: Comparison, policy: Keys) -> Criterion:
    items = comparison.items
    scored, (before, after) = int(comparison.scored.sum()), comparison.passes
    relative = isinstance(policy.pass_rate, str)
    floor = before / scored if isinstance(policy.pass_rate, str) else policy.pass_rate
    extra = digits_apart(percent, after / scored, floor)
    limit = f"{percent(floor, extra)}{', the baseline' if relative else ''}"
    note = f"{before:,} then {after:,} of {count(scored, 'item')} passed."
    if items["baseline_runs_total"].max() > 1:
        shares = (items[f"{s}_runs_passed"].sum() / runs_scored(items, s).sum() for s in SIDES)
        note += f" Runs passed: {' → '.join(map(percent, shares))}; {pass_rule(comparison)}."
    failing = comparison.scored & ~passing(items, "candidate")
    return Criterion(
        state=passed_if(after >= passes_needed(before, scored, policy)),
        threshold=policy.pass_rate,
        observed=after / scored,
        limit=f"at least {limit}",
        finding=f"pass rate {percent(before / scored, extra)} → {percent(after / scored, extra)}",
        note=note,
        remedy=f"Fix failing items until the pass rate reaches {limit}, and verify again.",
        items=comparison.ids(comparison.regressed if relative else failing),
    )


def passes_needed(baseline_passes: int, scored: int, policy: Keys) -> int:
    """The fewest items that the candidate must pass. A floor is read as an exact decimal."""
    if isinstance(policy.pass_rate, str):
        return baseline_passes
    return math.ceil(Fraction(str(policy.pass_rate)) * scored)


def pass_rule(comparison: Comparison) -> str:
    """When an item passes, in words."""

    def span(column: str) -> str:
        values = comparison.items[column][comparison.items[column] > 0]
        low, high = values.min(), values.max()
        return f"{low}" if low == high else f"{low} to {high}"

    if comparison.items["parts"].all():
        return "an item passes if all its parts do"
    return f"an item passes on {span('runs_needed')} of {span('baseline_runs_total')} runs"


def _margin(criterion: Criterion, comparison: Comparison, policy: Keys) -> Margin:
    if isinstance(criterion.observed, dict):
        low, limit = criterion.observed["low"], -criterion.threshold
        words = (
            f"{points(abs(low - limit)).lstrip('+')} {'to spare' if criterion.passed else 'short'}"
        )
        admits = math.ceil(-low * 1000) / 1000
        return Margin(words=words, value=low, limit=limit, key="max_drop", admits=admits)
    (before, after), scored = comparison.passes, int(comparison.scored.sum())
    return in_items(
        after - passes_needed(before, scored, policy),
        "short",
        value=criterion.observed,
        limit=before / scored if isinstance(policy.pass_rate, str) else policy.pass_rate,
        key="pass_rate",
        admits=after * 1000 // scored / 1000,
    )


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    if trials.scores_only:
        return {}
    short = np.zeros(len(trials.draws), bool)
    if policy.max_drop is None or _has_floor(policy):
        before, after = (trials.sum(passing(trials.items, side)) for side in SIDES)
        sizes, which = np.unique(trials.sum(is_scored(trials.items)), return_inverse=True)
        floors = np.array([passes_needed(0, int(size), policy) for size in sizes])
        short = after < (floors[which] if _has_floor(policy) else before)
    if policy.max_drop is None:
        return {HOLD: short}
    changes = Changes.of(share_changes(trials.items), trials.sum)
    statuses = against_max_drop(
        *changes.bounds(1), policy.max_drop, _lowest(trials.items, trials.sum)
    )
    return statuses | {HOLD: statuses[HOLD] | short}


RULE = Rule(
    "pass_rate",
    pass_rate,
    HOLD,
    requires=(Fact.RUNS, Fact.THRESHOLDS),
    margin=_margin,
    simulate=_simulate,
)
