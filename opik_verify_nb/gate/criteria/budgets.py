"""Latency and cost rise only so far. Both come from the runs, since a server's aggregates lag."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Floats
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import count_by_item, key_of, means_by_side, per_row
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    not_applicable,
    passed_if,
)
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, at_limit
from opik_verify_nb.gate.rule import HOLD, Only, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import (
    count,
    digits_apart,
    duration,
    increase,
    money,
    number,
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
        summarise: The figure, from the values of the runs that measured it.
        write: A value with its unit.
        least: The smallest figure that can be measured.
    """

    name: Fact
    column: str
    key: str
    label: str
    summarise: Callable[[Floats], float]
    write: Callable[[float, int], str]
    least: float = 0

    def values(self, runs: pd.DataFrame) -> pd.Series:
        """The column of `runs`, missing where a run did not really measure it."""
        values, unreal = runs[self.column], runs["cached"]
        if self.name is Fact.COST:
            unreal = unreal | runs["unpriced"]
            if (free := values == 0).any():
                # An item that is paid for in one run is not free in another.
                paid = values.groupby(key_of(runs, ["item_id"])).transform("max") > 0
                unreal |= free & paid & runs["error"].isna()
        return values.mask(unreal) if unreal.any() else values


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
    least=1,
)
COST = Budget(
    name=Fact.COST,
    column="cost",
    key="cost_per_item_max_increase",
    label="mean cost",
    summarise=_mean,
    write=money,
)
_UNITLESS = replace(LATENCY, column="duration", write=number, least=0)


def budgets_of(pair: Pair) -> tuple[Budget, Budget]:
    """Latency and cost. A duration with no unit is compared only under one header on both sides."""
    before, after = ((e.info.duration_header or "").casefold() for e in pair.experiments)
    return _UNITLESS if before and before == after else LATENCY, COST


def within(before: Any, after: Any, limit: float) -> Any:
    """Whether a rise is allowed. A value exactly at its limit is."""
    return after <= before * (1 + limit) * (1 + _ROUNDING)


def _rule(place: int, fact: Fact, key: str) -> Rule:
    def evaluate(comparison: Comparison, policy: Keys) -> Criterion:
        limit = getattr(policy, key)
        criterion = _evaluate(budgets_of(comparison.pair)[place], comparison, limit)
        if limit is None:
            note = f"Turned off by `{key}: null`. {criterion.note}"
            return replace(criterion, state="not_applicable", limit="turned off", note=note)
        return replace(criterion, threshold=limit, limit=f"at most {increase(limit, 9)}")

    def simulate(trials: Trials, policy: Keys) -> Statuses:
        if fact.value not in trials.figures or (limit := getattr(policy, key)) is None:
            return {}
        return {HOLD: ~within(1, trials.figures[fact.value], limit)}

    def carried(comparison: Comparison, _: Keys) -> bool:
        return bool(comparison.runs[budgets_of(comparison.pair)[place].column].count())

    return Rule(
        fact.value,
        evaluate,
        HOLD,
        requires=(fact, Only(Fact.RUNS, carried)),
        enabled=lambda policy: getattr(policy, key) is not None,
        margin=lambda criterion, c, _: _margin(budgets_of(c.pair)[place], criterion),
        simulate=simulate,
        keys=(key,),
    )


def _margin(budget: Budget, criterion: Criterion) -> Margin:
    before, after, rise = (criterion.observed[key] for key in (*SIDES, "increase"))
    allowed, admits = before * (1 + criterion.threshold), round(rise, 3)
    admits = admits if within(before, after, admits) else round(admits + 0.001, 3)
    figures = {"value": rise, "limit": criterion.threshold, "key": budget.key, "admits": admits}
    if criterion.passed and within(after, allowed, 0):
        return at_limit(**figures)
    side = "to spare" if criterion.passed else "over"
    return Margin(words=f"{budget.write(abs(allowed - after), 0)} {side}", **figures)


def _figures(budget: Budget, runs: pd.DataFrame, values: pd.Series) -> list[float]:
    """Each side's figure; 0 where it has no value."""
    sides = (values.to_numpy()[(runs["side"] == side) & values.notna()] for side in SIDES)
    return [budget.summarise(side) if len(side) else 0 for side in sides]


def _evaluate(budget: Budget, comparison: Comparison, limit: float | None) -> Criterion:
    runs, infos = comparison.runs, [e.info for e in comparison.pair.experiments]
    values, sides = budget.values(runs), [runs["side"] == side for side in SIDES]
    before, after = _figures(budget, runs, values)
    known = [side & values.notna() for side in sides]
    shares = [
        Fraction(int(some.sum()), max(int(side.sum()), 1))
        for some, side in zip(known, sides, strict=True)
    ]
    carried = f"Runs with a value: {percent(float(shares[0]))} and {percent(float(shares[1]))}."
    if unreal := int(runs[budget.column].count() - values.count()):
        carried += f" Left out: {count(unreal, 'run')} that came from a cache or had no price."
    if not before or not after or (budget is LATENCY and any(i.duration_header for i in infos)):
        return _without_figures(budget, infos, (before, after), carried, any(shares), unreal)
    if max(before, after) < budget.least:
        note = f"Both are below {budget.write(budget.least, 0)}, too short to time."
        return not_applicable("too short to time", note)
    measured = [_MEASURED[info.measured] for info in infos if info.measured]
    if len(set(measured)) > 1:
        return _unlike(
            budget, f"The baseline measures {measured[0]}; the candidate, {measured[1]}. {carried}"
        )

    if limit is not None and within(before, after, limit) and min(shares) < 1:
        # Losing the values of the heaviest items must not hide a rise on the others.
        first, second = (count_by_item(runs, side) > 0 for side in known)
        paired = _figures(budget, runs, values.where(per_row(first & second, runs)))
        if all(paired) and not within(paired[0], paired[1], limit):
            (before, after), carried = paired, f"On the items that both sides measured. {carried}"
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
        state=passed_if(met),
        observed={"baseline": before, "candidate": after, "increase": rise},
        finding=f"{budget.label} {increase(rise, extra)}",
        note=note,
        remedy=f"Bring the candidate's {budget.label} down to "
        f"{budget.write(allowed, digits)} and verify again.",
        items=comparison.items["item_id"].take(_risen(runs, values, limit or 0)),
    )
    if met and abs(shares[0] - shares[1]) > _SHARE_GAP:
        return replace(
            criterion,
            state="not_evaluated",
            finding=f"{budget.name} covers unlike shares of the two sides' runs",
            note=f"{note} The shares differ by more than 10 points, so it cannot pass.",
            remedy=_measure_alike(budget, unreal),
        )
    return criterion


def _risen(runs: pd.DataFrame, values: pd.Series, limit: float) -> pd.Index:
    """The items whose own mean rose past the limit, the largest rise first."""
    before, after = means_by_side(runs, values)
    before = before.fillna(0)
    rise = (after - before)[after.notna() & ~within(before, after, limit)]
    return rise.sort_values(ascending=False, kind="stable").index


def _measure_alike(budget: Budget, unreal: int) -> str:
    how = ", with no cache and a price for every model" if unreal else ""
    return (
        f"Measure {budget.name} in the same way on every run of both sides{how}, and verify again."
    )


def _unlike(budget: Budget, note: str, remedy: str = "") -> Criterion:
    return Criterion(
        state="not_evaluated",
        finding=f"{budget.name} was measured differently on the two sides",
        note=note,
        remedy=remedy or "Read both sides in one form, with the same `task_only`.",
    )


def _without_figures(
    budget: Budget,
    infos: list[Info],
    figures: tuple[float, float],
    carried: str,
    any_value: bool,
    unreal: int,
) -> Criterion:
    if budget is LATENCY and any(info.duration_header for info in infos):
        note = "A duration with no unit is compared only under one header on both sides."
        return _unlike(
            budget, note, "Name its unit on both sides, as in `duration_ms` or `duration_s`."
        )
    step = next((gap.next_step for info in infos if (gap := info.gap(budget.name))), None)
    if not any(figures) and not unreal:
        note = f"There is no {budget.name} data on either side."
        if any_value:
            note = f"The {budget.label} is absent or zero on both sides."
        if step:
            note = f"This form of the results does not hold {budget.name}, so it was not checked."
            note += f" {step}"
        return not_applicable(f"no {budget.name} data", note)
    side, remedy = SIDES[bool(figures[0])], _measure_alike(budget, unreal)
    note = f"The {side}'s {budget.label} is absent or zero. {carried}"
    if step:
        note += f" Its form of the results does not hold {budget.name}."
    if step or unreal:
        remedy = f"{step or remedy} To release without this check, set `{budget.key}: null`."
    finding = f"the {side} has no {budget.name} data" + " from a real, priced run" * bool(unreal)
    return Criterion(state="not_evaluated", finding=finding, note=note, remedy=remedy)


LATENCY_RULE, COST_RULE = (_rule(n, b.name, b.key) for n, b in enumerate((LATENCY, COST)))
