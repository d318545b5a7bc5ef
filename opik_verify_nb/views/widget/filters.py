"""What narrows the item table, and the line of pandas that gives the same rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import pandas as pd

from opik_verify_nb.analysis import distributions
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.excerpt import criterion_line
from opik_verify_nb.views.names import guarded

_LONGEST_LINE = 4000


@dataclass(frozen=True, eq=False)
class Filter:
    """The items that one click chose.

    Attributes:
        group: Filters of one group are alternatives, so one replaces another. Others combine.
        key: Which of its group it is.
        mask: The items, as a mask of the decision's `items`.
        columns: Columns of `items` whose values may be what sets these items apart.
        note: A sentence on them.
    """

    group: str
    key: Any
    label: str
    mask: pd.Series
    columns: Sequence[str] = ()
    note: str = ""


class Filters:
    """The filters in force, by group.

    Attributes:
        suggested: Whether the explorer chose them, on opening. The user's first choice ends that.
        changes: How often they have changed.
    """

    def __init__(self) -> None:
        self.chosen: dict[str, Filter] = {}
        self.suggested, self.changes = False, 0

    def holds(self, group: str, key: Any) -> bool:
        return group in self.chosen and self.chosen[group].key == key

    def toggle(self, chosen: Filter) -> None:
        """Apply a filter, or lift it if it is in force."""
        lifts = self.holds(chosen.group, chosen.key)
        self.drop_suggestion()
        self.remove(chosen.group)
        if not lifts:
            self.chosen[chosen.group] = chosen
            self.changes += 1

    def remove(self, *groups: str) -> None:
        for group in groups:
            if self.chosen.pop(group, None):
                self.suggested, self.changes = False, self.changes + 1

    def drop_suggestion(self) -> None:
        if self.suggested:
            self.remove(*self.chosen)

    def within(self, mask: pd.Series) -> pd.Series:
        """The items of `mask` that every filter lets through."""
        return reduce(and_, (each.mask for each in self.chosen.values()), mask)

    def count(self, offered: Filter, mask: pd.Series) -> int:
        """How many items of `mask` would be listed with `offered` in force."""
        kept = {} if self.suggested else self.chosen
        masks = (each.mask for each in (kept | {offered.group: offered}).values())
        return int(reduce(and_, masks, mask).sum())


def chips(decision: Decision) -> dict[str, Filter]:
    """The filters that are always on offer, by label. Those with no item are left out."""
    items = decision.comparison.items
    found = [
        *(
            ("change", kind.capitalize(), items["change"] == kind)
            for kind in ("regressed", "fixed", "missing", "unscored")
        ),
        ("flaky", "Flaky", items["flaky"]),
        ("safety", guarded(decision).capitalize(), items["safety"]),
    ]
    return {
        label: Filter(column, label, label, mask, [column])
        for column, label, mask in found
        if mask.any()
    }


def criterion_filter(decision: Decision, name: str, *, hypothetical: bool = False) -> Filter:
    """The items behind a criterion, with its arithmetic."""
    mask, listed = _items_behind(decision, name)
    line = criterion_line(decision, name)
    notes = [line.note]
    if line.implies:
        notes += [
            f"Rule: {line.limit}." * bool(line.limit),
            f"Implies {line.implies.word.lower()}.",
        ]
    notes += [listed, "The rows below are not scored again." * hypothetical]
    return Filter(
        "hypothetical" if hypothetical else "criterion",
        name,
        "Hypothetical: " * hypothetical + line.finding,
        mask,
        ("change", "flaky", "safety"),
        " ".join(filter(None, notes)),
    )


def _items_behind(decision: Decision, name: str) -> tuple[pd.Series, str]:
    """A mask of `items`, and what it holds where the criterion's own words do not say."""
    comparison, found = decision.comparison, decision.criteria[name]
    for budget in budgets_of(decision.pair):
        if budget.name == name and found.state == "failed" and len(found.items):
            listed = f"Listed: items whose own mean {name} rose past the limit."
            return decision.pair.ids.isin(found.items), listed
        if budget.name == name:
            means = distributions.item_means(comparison, budget)
            return means["after"] > means["before"], f"Listed: items whose mean {name} rose."
    mask = decision.pair.ids.isin(found.items)
    for rows in found.review:
        mask |= decision.pair.ids.isin(rows["item_id"])
    if name == "regressions" and comparison.regressed.any():
        if not mask.any():
            return comparison.regressed, "Listed: those that were left out."
        if mask.sum() < comparison.regressed.sum():
            return mask, "Listed: those that count."
    return mask, ""


def pandas_line(items: pd.DataFrame, filters: Iterable[Filter], rows: pd.Index, ids: bool) -> str:
    """An expression for some rows of `v.items`; empty if it would be too long to paste.

    It tests columns where the filters' own give just these rows, and otherwise lists the rows.

    Args:
        ids: Whether `items` has the ids that `v.items` has.
    """
    tests = {name: value for each in filters for name, value in _tests(items, each).items()}
    if _matching(items, tests).sum() == len(rows):
        terms = [f"v.items[{name!r}] == {value!r}" for name, value in tests.items()]
        mask = " & ".join(f"({term})" if terms[1:] else term for term in terms)
        return f"v.items[{mask}]" if terms else "v.items"
    if len(rows) > _LONGEST_LINE / 4:
        return ""
    lines = [f"v.items.loc[{rows.tolist()!r}]"]
    if ids:
        lines.insert(0, f"v.items[v.items['item_id'].isin({items['item_id'][rows].tolist()!r})]")
    return next((line for line in lines if len(line) <= _LONGEST_LINE), "")


def _tests(items: pd.DataFrame, chosen: Filter) -> dict[str, Any]:
    """Values that all of a filter's items share, without those that set no other item apart."""
    shared = {
        name: items[name][chosen.mask].drop_duplicates().tolist()
        for name in chosen.columns
        if name in items and name != "tags"
    }
    tests = {
        name: values[0]
        for name, values in shared.items()
        if len(values) == 1 and isinstance(values[0], str | int)
    }
    matched = _matching(items, tests).sum()
    for name in reversed(list(tests)):
        others = {other: value for other, value in tests.items() if other != name}
        tests = others if _matching(items, others).sum() == matched else tests
    return tests


def _matching(items: pd.DataFrame, tests: dict[str, Any]) -> pd.Series:
    masks = ((items[name] == value).fillna(False) for name, value in tests.items())
    return reduce(and_, masks, pd.Series(True, items.index))
