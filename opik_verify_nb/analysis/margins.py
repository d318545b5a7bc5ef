"""How far each gate is from its limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from numbers import Real
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.gate.criterion import Criterion, Rule
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.release.budgets import COST, LATENCY, Budget, within
from opik_verify_nb.gate.release.keys import Keys
from opik_verify_nb.gate.release.outcomes import gated_groups, group_table
from opik_verify_nb.gate.wording import count, listing

MARGINS = ["name", "state", "margin", "value", "limit", "key", "passes_at", "items"]
AT_LIMIT, NONE_FOUND = "at the limit", "none found, none allowed"


@dataclass(frozen=True)
class _Margin:
    """A gate's distance from its limit, and the value of the policy's `key` that would admit it."""

    words: str
    value: float | None = None
    limit: float | None = None
    key: str | None = None
    admits: Any = None


def margins(decision: Decision) -> pd.DataFrame:
    """One row per gate, in the policy's order; none if blocked.

    `margin` is in words. `value` and `limit` are on the gate's own scale: a count, a pass rate,
    the worst group's change in pass rate, or a fractional increase. A failed gate would pass
    with the policy's `key` at `passes_at`, which is missing if no value would do. `items` lists
    the ids that account for a failure.
    """
    return _margins(decision).copy()


def passes_needed(comparison: Comparison, floor: float) -> int:
    """The fewest passing items that reach a floor on the pass rate."""
    return math.ceil(Fraction(str(floor)) * int(comparison.scored.sum()))


@memo
def _margins(decision: Decision) -> pd.DataFrame:
    rules = decision.applied[1].rules if decision.comparison else ()
    rows = [_row(decision, rule) for rule in rules if rule.on_failure]
    frame = pd.DataFrame(rows, columns=MARGINS, dtype=object)
    return frame.astype({"value": float, "limit": float})


def _row(decision: Decision, rule: Rule) -> tuple[Any, ...]:
    comparison, policy = decision.applied
    criterion = decision.criteria[rule.name]
    if criterion.passed is None:
        margin = _Margin(criterion.finding)
    elif isinstance(policy, Keys) and rule.name in _MEASURES:
        margin = _MEASURES[rule.name](criterion, comparison, policy)
    else:
        found, limit = _number(criterion.observed), _number(criterion.threshold)
        margin = _Margin(criterion.finding, found, None if found is None else limit)
    failed = criterion.state == "failed"
    passes_at = margin.admits if failed and _would_pass(decision, rule, margin) else None
    items = comparison.pair.ids.iloc[criterion.items].tolist() if failed else []
    figures = margin.words, margin.value, margin.limit, margin.key, passes_at
    return rule.name, criterion.state, *figures, items


def _would_pass(decision: Decision, rule: Rule, margin: _Margin) -> bool:
    """Ask the gate itself: it may fail for a second reason, or the value be out of range."""
    comparison, policy = decision.applied
    if margin.key is None:
        return False
    try:
        return bool(rule.evaluate(comparison, policy.changed(**{margin.key: margin.admits})).passed)
    except VerifyError:
        return False


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None


def _items(spare: int, beyond: str) -> str:
    if spare == 0:
        return AT_LIMIT
    return f"{count(abs(spare), 'item')} {'to spare' if spare > 0 else beyond}"


def _at_most(key: str | None, criterion: Criterion, *_: Any) -> _Margin:
    found, limit = criterion.observed, criterion.threshold
    # `completeness` also fails within its limit, on a safety item.
    other_cause = not criterion.passed and found <= limit
    words = criterion.finding if other_cause else _items(limit - found, "over")
    words = NONE_FOUND if criterion.passed and not limit else words
    return _Margin(words, found, limit, key, found)


def _min_items(criterion: Criterion, *_: Any) -> _Margin:
    found, limit = criterion.observed, criterion.threshold
    return _Margin(_items(found - limit, "short"), found, limit, "min_items", found)


def _pass_rate(criterion: Criterion, comparison: Comparison, policy: Keys) -> _Margin:
    (before, after), scored = comparison.passes, int(comparison.scored.sum())
    if isinstance(policy.pass_rate, str):
        needed, limit = before, before / scored
    else:
        needed, limit = passes_needed(comparison, policy.pass_rate), policy.pass_rate
    floor = after * 1000 // scored / 1000
    return _Margin(_items(after - needed, "short"), criterion.observed, limit, "pass_rate", floor)


def _subgroups(criterion: Criterion, comparison: Comparison, policy: Keys) -> _Margin:
    table, _ = group_table(comparison, *gated_groups(comparison.pair, policy))
    table = table[table["items"] >= max(policy.subgroup_min_items, 1)]
    net = table["fixes"] - table["regressions"]
    worst = table.iloc[0]
    words = f"{_items(int(net.min()), 'short')} in {listing([worst['label']])}"
    largest = int(table["items"][net < 0].to_numpy().max(initial=0))
    # Raising the minimum excuses small groups; past that, it would only turn the gate off.
    small = 2 * table["items"][table["items"] <= largest].sum() < table["items"].sum()
    key = "subgroup_min_items" if small else None
    return _Margin(words, net.min() / worst["items"], 0, key, largest + 1)


def _budget(budget: Budget, criterion: Criterion, *_: Any) -> _Margin:
    before, after, rise = (criterion.observed[k] for k in ("baseline", "candidate", "increase"))
    allowed = before * (1 + criterion.threshold)
    words = f"{budget.write(abs(allowed - after), 0)} {'to spare' if criterion.passed else 'over'}"
    if criterion.passed and within(after, allowed, 0):
        words = AT_LIMIT
    admits = round(rise, 3)
    admits = admits if within(before, after, admits) else round(admits + 0.001, 3)
    return _Margin(words, rise, criterion.threshold, budget.key, admits)


_MEASURES: dict[str, Callable[[Criterion, Comparison, Keys], _Margin]] = {
    "min_items": _min_items,
    "regressions": partial(_at_most, "max_regressions"),
    "safety": partial(_at_most, None),
    "pass_rate": _pass_rate,
    "subgroups": _subgroups,
    "latency": partial(_budget, LATENCY),
    "cost": partial(_budget, COST),
    "attribution": partial(_at_most, None),
    "completeness": partial(_at_most, "max_missing"),
}
