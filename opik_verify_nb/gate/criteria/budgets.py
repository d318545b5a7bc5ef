"""The criteria on latency and cost. Both come from the runs, since a server's aggregates lag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from opik_verify_nb.evidence.arrays import Floats, Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    passed_if,
)
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, at_limit
from opik_verify_nb.gate.rule import HOLD, Only, Rule
from opik_verify_nb.gate.trials import Trials
from opik_verify_nb.gate.wording import (
    digits_apart,
    duration,
    increase,
    money,
    percent,
)

# Far below any real difference, and above the rounding that makes 0.36 * 1.25 < 0.45.
_ROUNDING = 1e-13
_SHARE_GAP = Fraction(1, 10)
_MEASURED = {"trace": "the whole trace, judge included", "task": "the task alone"}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A figure of the runs that may rise only so far.

    Attributes:
        name: The criterion, and the fact that it requires.
        column: The column of `runs`.
        key: The policy key that holds the limit.
        label: The figure in words.
        summarise: The figure, from the values of the runs that carry one.
        write: A value with its unit.
    """

    name: Fact
    column: str
    key: str
    label: str
    summarise: Callable[[Floats], float]
    write: Callable[[float, int], str]

    def evaluate(self, comparison: Comparison, policy: Keys) -> Criterion:
        limit = getattr(policy, self.key)
        criterion = _evaluate(self, comparison, limit)
        if limit is None:
            note = f"Turned off by `{self.key}: null`. {criterion.note}"
            return replace(criterion, state="not_applicable", limit="turned off", note=note)
        return replace(criterion, threshold=limit, limit=f"at most {increase(limit, 9)}")

    def margin(self, criterion: Criterion, *_: Any) -> Margin:
        before, after, rise = (criterion.observed[key] for key in (*SIDES, "increase"))
        allowed, admits = before * (1 + criterion.threshold), round(rise, 3)
        admits = admits if within(before, after, admits) else round(admits + 0.001, 3)
        figures = {"value": rise, "limit": criterion.threshold, "key": self.key, "admits": admits}
        if criterion.passed and within(after, allowed, 0):
            return at_limit(**figures)
        side = "to spare" if criterion.passed else "over"
        return Margin(words=f"{self.write(abs(allowed - after), 0)} {side}", **figures)

    def simulate(self, trials: Trials, policy: Keys) -> Mask | None:
        if self.name not in trials.figures:
            return None
        before, after = trials.figures[self.name]
        return (after > before) & ~within(before, after, getattr(policy, self.key))

    def rule(self) -> Rule:
        return Rule(
            self.name.value,
            self.evaluate,
            HOLD,
            requires=(self.name, Only(Fact.RUNS, lambda c, _: bool(c.runs[self.column].count()))),
            enabled=lambda policy: getattr(policy, self.key) is not None,
            margin=self.margin,
            simulate=self.simulate,
        )


def _p90(values: Floats) -> float:
    return float(np.quantile(values, 0.9))


def _mean(values: Floats) -> float:
    # Summed in order of size, so that the order of the rows cannot move the last digit.
    return float(np.sort(values).mean())


LATENCY = Budget(
    name=Fact.LATENCY,
    column="duration_ms",
    key="latency_p90_max_increase",
    label="p90 latency",
    summarise=_p90,
    write=duration,
)
COST = Budget(
    name=Fact.COST,
    column="cost",
    key="cost_per_item_max_increase",
    label="mean cost",
    summarise=_mean,
    write=money,
)
BUDGETS = (LATENCY, COST)
LATENCY_RULE, COST_RULE = LATENCY.rule(), COST.rule()


def within(before: Any, after: Any, limit: float) -> Any:
    """Whether a rise is allowed. A value exactly at its limit is."""
    return after <= before * (1 + limit) * (1 + _ROUNDING)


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
    step = next((gap.next_step for e in experiments if (gap := e.info.gap(budget.name))), None)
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
    runs = comparison.runs
    heavier = runs.loc[(runs["side"] == "candidate") & (runs[budget.column] > allowed), ["item_id"]]
    criterion = Criterion(
        state=passed_if(met),
        observed={"baseline": before, "candidate": after, "increase": rise},
        finding=f"{budget.label} {increase(rise, extra)}",
        note=note,
        remedy=f"Bring the candidate's {budget.label} down to "
        f"{budget.write(allowed, digits)} and verify again.",
        items=comparison.ids(count_by_item(heavier) > 0),
    )
    if met and abs(shares[0] - shares[1]) > _SHARE_GAP:
        note += " The shares differ by more than 10 points, so it cannot pass."
        finding = f"{budget.name} covers unlike shares of the two sides' runs"
        return replace(criterion, state="not_evaluated", finding=finding, note=note, remedy=remedy)
    return criterion
