"""The item table: searched, sorted and paged in the kernel, one page at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from opik_verify_nb.analysis import distributions
from opik_verify_nb.analysis.checks import gating_checks
from opik_verify_nb.analysis.group_keys import offered_fields
from opik_verify_nb.evidence.arrays import Floats, Ints, Mask, arrow
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.evidence.results import FAIL
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.criteria.budgets import Budget
from opik_verify_nb.gate.wording import increase
from opik_verify_nb.views.charts.style import shortened
from opik_verify_nb.views.item_detail import side_look
from opik_verify_nb.views.theme import CHANGES
from opik_verify_nb.views.names import guarded
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.redaction import shown

_CELL, _ID = 160, 72
_URGENCY = ("regressed", "missing", "fixed", "still_failing", "unscored", "still_passing")


@dataclass(frozen=True)
class Column:
    """A column's heading, the `kind` of its cells, and what it sorts by, for each item."""

    title: str
    kind: str
    values: Callable[[], Any]


class ItemTable:
    """The items of a decision that is not blocked. Under `redact` it never reads hidden text."""

    def __init__(self, decision: Decision):
        self._decision = decision
        self._comparison = decision.applied[0]
        self._pair = self._comparison.pair
        self._orders: dict[tuple[str, bool], Ints] = {}
        self._found: tuple[str, Mask] = ("", np.ones(len(self._pair), bool))

    @cached_property
    def columns(self) -> dict[str, Column]:
        pair, comparison = self._pair, self._comparison
        columns = {
            "item": Column("Item", "item", lambda: self._labels),
            "change": Column("Change", "change", self._urgency),
        }
        for name, side in zip(SIDES, comparison.sides, strict=True):
            share = side.passed / comparison.total
            columns[name] = Column(name.capitalize(), "side", share.copy)
        has_input = not self._decision.redact and pair.known("input").notna().any()
        columns["about"] = Column(
            "Input" if has_input else "Why it fails",
            "about",
            lambda: pair.known("input") if has_input else self._failed(np.arange(len(pair))),
        )
        for name in self._fields[:1]:
            columns[f"data.{name}"] = Column(one_line(name, 40), "field", pair.field(name).copy)
        for budget, (before, after) in self._means.items():
            columns[budget.name] = Column(budget.name.capitalize(), "number", (after - before).copy)
        return columns

    def arrange(self, items: Ints | None, search: str, sort: str, descending: bool) -> Ints:
        """Those of `items`, or of all items, that hold the text `search`, in order."""
        if search != self._found[0]:
            self._found = search, self._search(search)
        wanted = self._found[1]
        if items is not None:
            wanted = wanted & (np.bincount(items, minlength=len(wanted)) > 0)
        if (sort, descending) not in self._orders:
            values = pd.Series(self.columns[sort].values()).reset_index(drop=True)
            ordered = values.sort_values(ascending=not descending, kind="stable")
            self._orders[sort, descending] = ordered.index.to_numpy()
        order = self._orders[sort, descending]
        return order[wanted[order]]

    def rows(self, items: Ints) -> list[dict[str, Any]]:
        """One page's rows. Each has a value for every column, by the column's key."""
        comparison, decision = self._comparison, self._decision
        failed = self._failed(items)
        texts = {
            key: [_cell(value) for value in column.values().iloc[items]]
            for key, column in self.columns.items()
            if column.kind == "field" or column.title == "Input"
        }
        rows = []
        for n, (item, label) in enumerate(zip(items, self._pair.labels(items), strict=True)):
            marks = {guarded(decision): decision.safety[item], "flaky": comparison.flaky[item]}
            row: dict[str, Any] = {key: cells[n] for key, cells in texts.items()}
            row |= {"position": int(item), "item": shortened(label, _ID)}
            row["change"] = CHANGES[comparison.change[item]], [m for m in marks if marks[m]]
            row["about"] = row.get("about", ""), _cell(failed.iloc[n])
            for name, side in zip(SIDES, comparison.sides, strict=True):
                look, total = side_look(comparison, side, item), comparison.total[item]
                # Without any result, "0/3" would read as three failures.
                tallied = total > 1 and side.scored[item]
                row[name] = look, f"{side.passed[item]}/{total}" if tallied else look.word
            for budget, (before, after) in self._means.items():
                row[budget.name] = _measure(budget, before[item], after[item])
            rows.append(row)
        return rows

    @cached_property
    def _fields(self) -> list[str]:
        return [name for name in offered_fields(self._decision) if name in self._pair.fields]

    @cached_property
    def _labels(self) -> pd.Series:
        if not self._decision.redact:
            return self._pair.ids
        return pd.Series(self._pair.labels(np.arange(len(self._pair))), dtype=TEXT)

    @cached_property
    def _means(self) -> dict[Budget, tuple[Floats, Floats]]:
        decision = self._decision
        return {b: distributions.item_means(decision, b) for b in distributions.measured(decision)}

    def _urgency(self) -> Ints:
        """Regressions first: on safety items, then those that count."""
        comparison, decision = self._comparison, self._decision
        kind = comparison.change.reorder_categories(_URGENCY).codes.astype(np.int64)
        return 4 * kind - 2 * (decision.safety & (kind < 2)) - decision.counted

    def _failed(self, items: Ints) -> pd.Series:
        """Why each item fails in the candidate: a check, and its reason if that may be shown."""
        comparison = self._comparison
        wanted = np.bincount(items, minlength=len(self._pair)) > 0
        found = findings.failures(comparison, wanted & (comparison.candidate.items == FAIL))
        # The name of a suite's only check, often just "passed", says nothing.
        check = found["assertion"].where(self._many_checks | (found["assertion"] == findings.CRASH))
        reason = shown(self._decision, found)["reason"]
        why = (check + ": " + reason).fillna(check).fillna(reason).fillna(found["score"])
        return why.reindex(items)

    @cached_property
    def _many_checks(self) -> bool:
        return gating_checks(self._comparison) > 1

    def _search(self, text: str) -> Mask:
        found = np.full(len(self._pair), not text)
        for values, owners in self._searched() if text else ():
            hits = pc.match_substring(arrow(values), text, ignore_case=True).fill_null(False)
            rows = np.flatnonzero(hits.to_numpy())
            found[rows if owners is None else owners[rows]] = True
        return found

    def _searched(self) -> Iterator[tuple[pd.Series, Ints | None]]:
        """Each text that may be shown, with the item of each row where rows are not items."""
        pair, redact = self._pair, self._decision.redact
        yield self._labels, None
        yield pair.tags["tag"], pair.tags["item"].to_numpy()
        for name in self._fields if redact else pair.data:
            yield pair.field(name), None
        if redact:
            # A hit would give away what the hidden text holds.
            return
        yield pair.known("input"), None
        yield pair.known("expected"), None
        for side in self._comparison.sides:
            yield side.experiment.runs["output"], side.run_item
            yield side.experiment.runs["error"], side.run_item
            yield side.experiment.checks["reason"], side.result_item


def _cell(value: Any) -> str:
    return "" if pd.isna(value) is True else one_line(str(value), _CELL)


def _measure(budget: Budget, before: float, after: float) -> tuple[str, str]:
    """The candidate's mean, and how far it is from the baseline's."""
    if np.isnan(after):
        return "", ""
    return budget.write(after, 0), increase(round(after / before - 1, 2)) if before > 0 else ""
