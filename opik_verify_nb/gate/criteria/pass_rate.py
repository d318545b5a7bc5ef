"""The candidate's pass rate is not below the baseline's, or a floor."""

import math
from fractions import Fraction

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.outcomes import is_scored, passing, runs_scored
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    nothing_scored,
    passed_if,
)
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, in_items
from opik_verify_nb.gate.rule import HOLD, Rule
from opik_verify_nb.gate.trials import Trials
from opik_verify_nb.gate.wording import count, digits_apart, percent


def pass_rate(comparison: Comparison, policy: Keys) -> Criterion:
    items = comparison.items
    scored, (before, after) = int(comparison.scored.sum()), comparison.passes
    if not scored:
        return nothing_scored(policy.pass_rate)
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
    (before, after), scored = comparison.passes, int(comparison.scored.sum())
    return in_items(
        after - passes_needed(before, scored, policy),
        "short",
        value=criterion.observed,
        limit=before / scored if isinstance(policy.pass_rate, str) else policy.pass_rate,
        key="pass_rate",
        admits=after * 1000 // scored / 1000,
    )


def _simulate(trials: Trials, policy: Keys) -> Mask:
    before, after = (trials.sum(passing(trials.items, side)) for side in SIDES)
    scored = trials.sum(is_scored(trials.items))
    return after < [
        passes_needed(int(b), int(n), policy) for b, n in zip(before, scored, strict=True)
    ]


RULE = Rule(
    "pass_rate",
    pass_rate,
    HOLD,
    requires=(Fact.RUNS, Fact.THRESHOLDS),
    margin=_margin,
    simulate=_simulate,
)
