"""The criteria on latency and cost. Both come from the runs, since a server's aggregates lag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np

from opik_verify_nb.evidence.arrays import Floats, Ints
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import SIDES, Pair
from opik_verify_nb.gate.criterion import Criterion, verdict_of
from opik_verify_nb.gate.release.keys import Keys
from opik_verify_nb.gate.release.losses import unless_lost
from opik_verify_nb.gate.wording import digits_apart, duration, increase, money, percent

# Far below any real difference, and above the rounding that makes 0.36 * 1.25 < 0.45.
_ROUNDING = 1e-13
_SHARE_GAP = Fraction(1, 10)
_MEASURED = {"trace": "the whole trace, judge included", "task": "the task alone"}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A figure of the runs that may rise only so far.

    Attributes:
        name: The criterion.
        column: The column of `runs`.
        key: The policy key that holds the limit.
        label: The figure in words.
        summarise: The figure, from the values of the runs that carry one.
        write: A value with its unit.
    """

    name: Literal["latency", "cost"]
    column: str
    key: str
    label: str
    summarise: Callable[[Floats], float]
    write: Callable[[float, int], str]

    def __call__(self, comparison: Comparison, policy: Keys) -> Criterion:
        limit = getattr(policy, self.key)
        criterion = _evaluate(self, comparison, limit)
        if limit is None:
            note = f"Turned off by `{self.key}: null`. {criterion.note}"
            return replace(criterion, state="not_applicable", limit="turned off", note=note)
        criterion = replace(criterion, threshold=limit, limit=f"at most {increase(limit, 9)}")
        criterion = unless_lost(criterion, comparison, self.name)
        return unless_lost(criterion, comparison, "runs") if criterion.passed else criterion


def _p90(values: Floats) -> float:
    return float(np.quantile(values, 0.9))


def _mean(values: Floats) -> float:
    # Summed in order of size, so that the order of the rows cannot move the last digit.
    return float(np.sort(values).mean())


LATENCY = Budget(
    name="latency",
    column="duration_ms",
    key="latency_p90_max_increase",
    label="p90 latency",
    summarise=_p90,
    write=duration,
)
COST = Budget(
    name="cost",
    column="cost",
    key="cost_per_item_max_increase",
    label="mean cost",
    summarise=_mean,
    write=money,
)
BUDGETS = (LATENCY, COST)


def within(before: float, after: float, limit: float) -> bool:
    """Whether a rise is allowed. A value exactly at its limit is."""
    return after <= before * (1 + limit) * (1 + _ROUNDING)


@memo
def _measure(pair: Pair, budget: Budget) -> tuple[list[float | None], list[Fraction]]:
    """Each side's figure, and the share of its runs that carry a value."""
    figures, shares = [], []
    for experiment in pair.experiments:
        values = experiment.runs[budget.column].dropna().to_numpy()
        figures.append(budget.summarise(values) if len(values) else None)
        shares.append(Fraction(len(values), max(len(experiment.runs), 1)))
    return figures, shares


def _evaluate(budget: Budget, comparison: Comparison, limit: float | None) -> Criterion:
    experiments = comparison.pair.experiments
    (before, after), shares = _measure(comparison.pair, budget)
    step = next(
        (g.next_step for e in experiments for g in e.info.gaps if g.fact == budget.name), None
    )
    if not before and not after:
        note = f"There is no {budget.name} data on either side."
        if any(shares):
            note = f"The {budget.label} is absent or zero on both sides."
        if step:
            note = f"This form of the results does not hold {budget.name}, so it was not checked."
            note += f" {step}"
        return Criterion(state="not_applicable", finding=f"no {budget.name} data", note=note)
    carried = f"Runs with a value: {percent(float(shares[0]))} and {percent(float(shares[1]))}."
    remedy = f"Measure {budget.name} in the same way on every run of both sides, and verify again."
    if not before or not after:
        finding = f"the {SIDES[bool(before)]} has no {budget.name} data"
        note = f"The {SIDES[bool(before)]}'s {budget.label} is absent or zero. {carried}"
        if step:
            note += f" Its form of the results does not hold {budget.name}."
            remedy = f"{step} To release without this check, set `{budget.key}: null`."
        return Criterion(state="not_evaluated", finding=finding, note=note, remedy=remedy)
    measured = [_MEASURED[e.info.measured] for e in experiments if e.info.measured]
    if len(set(measured)) > 1:
        note = f"The baseline measures {measured[0]}; the candidate, {measured[1]}. {carried}"
        finding = f"{budget.name} was measured differently on the two sides"
        remedy = "Read both sides in one form, or an Opik server or export with `task_only=True`."
        return Criterion(state="not_evaluated", finding=finding, note=note, remedy=remedy)

    rise, allowed = (after - before) / before, before * (1 + (limit or 0))
    met = limit is None or within(before, after, limit)
    extra = digits = 0
    if not met and limit is not None:
        extra = digits_apart(increase, rise, limit)
        digits = digits_apart(budget.write, after, allowed)
    trend = "worse" if rise > 0 else "better" if rise < 0 else "unchanged"
    note = f"{budget.write(before, digits)} → {budget.write(after, digits)}, {trend}. {carried}"
    if measured:
        whose = "" if len(measured) == 2 else " on the one side that says"
        note += f" Measured{whose}: {measured[0]}."
    criterion = Criterion(
        state=verdict_of(met),
        observed={"baseline": before, "candidate": after, "increase": rise},
        finding=f"{budget.label} {increase(rise, extra)}",
        note=note,
        remedy=f"Bring the candidate's {budget.label} down to "
        f"{budget.write(allowed, digits)} and verify again.",
        items=_heavier(comparison, budget, allowed),
    )
    if met and abs(shares[0] - shares[1]) > _SHARE_GAP:
        note += " The shares differ by more than 10 points, so it cannot pass."
        finding = f"{budget.name} covers unlike shares of the two sides' runs"
        return replace(criterion, state="not_evaluated", finding=finding, note=note, remedy=remedy)
    return criterion


@memo
def _heavier(comparison: Comparison, budget: Budget, allowed: float) -> Ints:
    """The items with a candidate run above the allowed figure."""
    side = comparison.candidate
    above = side.experiment.runs[budget.column].to_numpy() > allowed
    return np.flatnonzero(np.bincount(side.run_item[above], minlength=len(comparison.pair)))
