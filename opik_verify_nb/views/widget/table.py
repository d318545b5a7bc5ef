"""The item table: searched, sorted and paged in the kernel, one page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from string import digits
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from opik_verify_nb.analysis import distributions
from opik_verify_nb.analysis.group_keys import gated_fields
from opik_verify_nb.evidence.arrays import arrow, as_text_column
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import number
from opik_verify_nb.views.charts.style import shortened, with_sign
from opik_verify_nb.views.item_detail import item_marks, side_look
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.theme import CHANGES

_CELL, _ID = 160, 72
# How many columns of fields, budgets and scores are shown unasked.
_FURTHER = 3
_URGENCY = ("regressed", "missing", "fixed", "still_failing", "unscored", "still_passing")


@dataclass(frozen=True)
class Column:
    """A column's heading, the `kind` of its cells, and what it sorts by, for each item.

    Attributes:
        cell: A row's cell, from its label, for a column that only some tables have.
    """

    title: str
    kind: str
    values: Callable[[], pd.Series]
    cell: Callable[[int], Any] | None = None
    worst_is_largest: bool = False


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
        """Every column that can be shown, by its key."""
        items, comparison = self._items, self._comparison
        columns = {
            "item": Column("Item", "item", lambda: self._id_ranks),
            "change": Column("Change", "change", self._urgency),
        }
        for side in SIDES:
            share = items[f"{side}_runs_passed"] / items[f"{side}_runs_total"]
            columns[side] = Column(side.capitalize(), "side", share.copy)
        if items["input"].notna().any():
            columns["about"] = Column("Input", "about", lambda: items["input"])
        else:
            columns["about"] = Column("Why it fails", "about", lambda: self._failed(items.index))
        for name in self._fields:
            columns[f"data.{name}"] = _field_column(name, self._decision.pair.field(name))
        for budget in distributions.measured(comparison):
            means = partial(distributions.item_means, comparison, budget)
            columns[budget.name.value] = _change_column(
                budget.name.capitalize(), means, budget.write
            )
        lower = [e.name for e in comparison.scoring.evaluators if e.direction == "lower"]
        for name, label in distributions.item_score_names(self._decision).items():
            means = partial(distributions.score_means, comparison, name, label)
            title = name if label is None else f"{name}={label}"
            worse = name in lower or label is not None
            columns[f"score.{name}"] = _change_column(title, means, number, worse)
        return columns

    @cached_property
    def deciding(self) -> list[str]:
        """The keys of the further columns that the verdict is about."""
        about = {
            "subgroups": [f"data.{name}" for name in gated_fields(self._decision)],
            "scores": [key for key in self.columns if key.startswith("score.")][:1],
        }
        return [key for name in self._decision.deciding for key in about.get(name, [name])]

    def on_show(self, wanted: Sequence[str]) -> dict[str, bool]:
        """The keys of the columns to show, each with whether a narrow table can spare it."""
        own = [key for key, column in self.columns.items() if column.cell is None]
        further = [key for key in self.columns if key not in own]
        needed = [key for key in dict.fromkeys(wanted) if key in further]
        usual = [f"data.{name}" for name in self._fields[:1]]
        usual += [key for key in further if not key.startswith("data.")]
        shown = list(dict.fromkeys([*needed, *usual]))[: max(_FURTHER, len(needed))]
        return dict.fromkeys(own, False) | {k: k not in needed for k in further if k in shown}

    def holding(self, text: str) -> pd.Series:
        """A mask of the items that hold some text."""
        if text != self._found[0]:
            self._found = text, self._search(text) if text else self._everything
        return self._found[1]

    def arrange(self, mask: pd.Series, sort: str, descending: bool) -> pd.Index:
        """The rows in `mask`, in order."""
        if (sort, descending) not in self._orders:
            values = self.columns[sort].values().loc[self._id_ranks.index]
            ordered = values.sort_values(ascending=not descending, kind="stable")
            self._orders[sort, descending] = ordered.index
        order = self._orders[sort, descending]
        return order[mask.loc[order].to_numpy()]

    def rows(self, labels: Sequence[int], keys: Sequence[str]) -> list[dict[str, Any]]:
        """One page's rows. Each has a value for each column in `keys`."""
        page = self._items.loc[list(labels)]
        failed = self._failed(page.index)
        cells = {key: cell for key in keys if (cell := self.columns[key].cell)}
        rows = []
        for label, item in page.to_dict("index").items():
            row = {key: cell(label) for key, cell in cells.items()}
            row |= {"label": label, "item": shortened(item["item_id"], _ID)}
            row["change"] = CHANGES[item["change"]], item_marks(self._decision, item)
            row["about"] = _cell(item["input"]), _cell(failed[label])
            for side in SIDES:
                look, passed = side_look(item, side), item[f"{side}_runs_passed"]
                total = item[f"{side}_runs_total"]
                # Without any result, "0/3" would read as three failures.
                tallied = total > 1 and passed + item[f"{side}_runs_failed"]
                row[side] = look, f"{passed}/{total}" if tallied else look.word
            rows.append(row)
        return rows

    @cached_property
    def _id_ranks(self) -> pd.Series:
        """Each item's place by id, in order. A final number counts as such: 9 before 14."""
        ids = as_text_column(self._items["item_id"])
        keys = pd.DataFrame({"stem": ids.str.rstrip(digits), "length": ids.str.len()})
        return pd.Series(range(len(ids)), keys.sort_values(["stem", "length"]).index)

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


def _field_column(name: str, values: pd.Series) -> Column:
    return Column(one_line(name, 40), "field", values.copy, lambda label: _cell(values[label]))


def _change_column(
    title: str,
    find_means: Callable[[], pd.DataFrame],
    write: Callable[[float, int], str],
    worst_is_largest: bool = True,
) -> Column:
    """The change in each item's mean, over both means. It sorts by the change."""
    means = cache(find_means)

    def cell(label: int) -> tuple[str, str]:
        before, after = means().loc[label]
        both = " → ".join("none" if np.isnan(mean) else write(mean, 0) for mean in (before, after))
        if np.isnan(change := after - before):
            return "", "" if np.isnan(before) and np.isnan(after) else both
        return with_sign(write, change), both

    def changes() -> pd.Series:
        return means()["after"] - means()["before"]

    return Column(one_line(title, 40), "number", changes, cell, worst_is_largest)
