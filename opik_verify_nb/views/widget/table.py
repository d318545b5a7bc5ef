"""The item table: searched, sorted and paged in the kernel, one page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from opik_verify_nb.analysis import distributions
from opik_verify_nb.evidence.arrays import arrow, as_text_column
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.criteria.budgets import Budget
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import increase
from opik_verify_nb.views.charts.style import shortened
from opik_verify_nb.views.item_detail import item_marks, side_look
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.theme import CHANGES

_CELL, _ID = 160, 72
_URGENCY = ("regressed", "missing", "fixed", "still_failing", "unscored", "still_passing")


@dataclass(frozen=True)
class Column:
    """A column's heading, the `kind` of its cells, and what it sorts by, for each item."""

    title: str
    kind: str
    values: Callable[[], pd.Series]


class ItemTable:
    """The items of a decision. A row is known by its label in the index of `items`."""

    def __init__(self, decision: Decision, fields: Sequence[str]):
        self._decision = decision
        self._comparison = decision.comparison
        self._items = decision.comparison.items
        self._fields = [name for name in fields if name in decision.pair.fields]
        self._orders: dict[tuple[str, bool], pd.Index] = {}
        self._everything = pd.Series(True, self._items.index)
        self._found = "", self._everything

    @cached_property
    def columns(self) -> dict[str, Column]:
        items = self._items
        columns = {
            "item": Column("Item", "item", lambda: items["item_id"].astype(TEXT)),
            "change": Column("Change", "change", self._urgency),
        }
        for side in SIDES:
            share = items[f"{side}_runs_passed"] / items[f"{side}_runs_total"]
            columns[side] = Column(side.capitalize(), "side", share.copy)
        if items["input"].notna().any():
            columns["about"] = Column("Input", "about", lambda: items["input"])
        else:
            columns["about"] = Column("Why it fails", "about", lambda: self._failed(items.index))
        for name in self._fields[:1]:
            values = self._decision.pair.field(name)
            columns[f"data.{name}"] = Column(one_line(name, 40), "field", values.copy)
        for budget, means in self._means.items():
            rise = means["after"] - means["before"]
            columns[budget.name.value] = Column(budget.name.capitalize(), "number", rise.copy)
        return columns

    def arrange(self, mask: pd.Series | None, search: str, sort: str, descending: bool) -> pd.Index:
        """The rows in `mask`, or all rows, that hold the text `search`, in order."""
        if search != self._found[0]:
            self._found = search, self._search(search) if search else self._everything
        wanted = self._found[1] if mask is None else self._found[1] & mask
        if (sort, descending) not in self._orders:
            values = self.columns[sort].values()
            ordered = values.sort_values(ascending=not descending, kind="stable")
            self._orders[sort, descending] = ordered.index
        order = self._orders[sort, descending]
        return order[wanted.loc[order].to_numpy()]

    def rows(self, labels: Sequence[int]) -> list[dict[str, Any]]:
        """One page's rows. Each has a value for every column, by the column's key."""
        page = self._items.loc[list(labels)]
        failed = self._failed(page.index)
        fields = {k: c.values() for k, c in self.columns.items() if c.kind == "field"}
        rows = []
        for label, item in page.to_dict("index").items():
            row: dict[str, Any] = {key: _cell(values[label]) for key, values in fields.items()}
            row |= {"label": label, "item": shortened(item["item_id"], _ID)}
            row["change"] = CHANGES[item["change"]], item_marks(self._decision, item)
            row["about"] = _cell(item["input"]), _cell(failed[label])
            for side in SIDES:
                look, passed = side_look(item, side), item[f"{side}_runs_passed"]
                total = item[f"{side}_runs_total"]
                # Without any result, "0/3" would read as three failures.
                tallied = total > 1 and passed + item[f"{side}_runs_failed"]
                row[side] = look, f"{passed}/{total}" if tallied else look.word
            for budget, means in self._means.items():
                row[budget.name] = _measure(budget, means["before"][label], means["after"][label])
            rows.append(row)
        return rows

    @cached_property
    def _means(self) -> dict[Budget, pd.DataFrame]:
        budgets = distributions.measured(self._comparison)
        return {budget: distributions.item_means(self._comparison, budget) for budget in budgets}

    def _urgency(self) -> pd.Series:
        """Regressions first: on safety items, then those that count."""
        kind = self._items["change"].cat.reorder_categories(_URGENCY).cat.codes.astype(int)
        return 4 * kind - 2 * (self._items["safety"] & (kind < 2)) - self._decision.counted

    def _failed(self, labels: pd.Index) -> pd.Series:
        """Why each of some items fails in the candidate: a check, and its reason."""
        items = self._items
        failing = ~items["candidate_passed"].fillna(True).astype(bool) & items.index.isin(labels)
        found = findings.failures(self._comparison, failing).set_index("item_id")
        # The name of a suite's only check, often just "passed", says nothing.
        check = found["assertion"].where(self._many_checks | (found["assertion"] == findings.CRASH))
        reason = found["reason"].replace("", None)
        why = (check + ": " + reason).fillna(check).fillna(reason).fillna(found["score"])
        return why.reindex(as_text_column(items["item_id"][labels])).set_axis(labels)

    @cached_property
    def _many_checks(self) -> bool:
        checks = self._comparison.checks
        return checks.loc[checks["gates"], "check"].nunique() > 1

    def _search(self, text: str) -> pd.Series:
        def holds(values: pd.Series) -> pd.Series:
            hits = pc.match_substring(arrow(values.astype(TEXT)), text, ignore_case=True)
            return pd.Series(hits.fill_null(False).to_numpy(), values.index)

        comparison, pair = self._comparison, self._decision.pair
        found = ~self._everything
        for _, values in (
            *self._items[["item_id", "input", "expected"]].items(),
            *pair.data.items(),
        ):
            found |= holds(values)
        for rows, column in (
            (pair.tags, "tag"),
            (comparison.runs, "output"),
            (comparison.runs, "error"),
            (comparison.checks, "reason"),
        ):
            found |= count_by_item(rows.loc[holds(rows[column]), ["item_id"]]) > 0
        return found


def _cell(value: Any) -> str:
    return "" if pd.isna(value) is True else one_line(str(value), _CELL)


def _measure(budget: Budget, before: float, after: float) -> tuple[str, str]:
    """The candidate's mean, and how far it is from the baseline's."""
    if np.isnan(after):
        return "", ""
    return budget.write(after, 0), increase(round(after / before - 1, 2)) if before > 0 else ""
