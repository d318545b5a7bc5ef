"""Where the user is in the explorer, and how each action moves them."""

from functools import lru_cache, partial
from typing import Any, cast

import pandas as pd
from markupsafe import Markup

from opik_verify_nb.analysis.charts import Chart
from opik_verify_nb.analysis.group_keys import offered_fields
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.item_detail import item_detail
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.widget.filters import (
    Filter,
    Filters,
    chips,
    criterion_filter,
    pandas_line,
)
from opik_verify_nb.views.widget.policy_tab import PolicyTab
from opik_verify_nb.views.widget.table import ItemTable
from opik_verify_nb.views.widget.tabs import TABS

_PAGE, _SHORT_PAGE = 20, 8
# Past this many runs, a slow analysis waits for a click instead of holding up other clicks.
_QUICK_RUNS = 60_000
_DETAIL_ROOM = 8000


class State:
    """The explorer of a decision that is not blocked. Each `on_` method is one action."""

    def __init__(self, report: Report):
        self.tab, self.notice = "overview", ""
        self.replace_verdict(report)
        for name in self.decision.deciding[:1]:
            self.tab = next((t.name for t in self.tabs.values() if name in t.criteria), self.tab)
            self.on_criterion(name)
            self.filters.suggested = True
            if not len(self.items):
                self.filters.drop_suggestion()

    def replace_verdict(self, report: Report) -> None:
        """Show a real verdict in place of the last. Every tab starts afresh."""
        decision = report.outcome
        assert isinstance(decision, Decision)
        self.report, self.decision = report, decision
        self.fields = offered_fields(decision)
        self.table = ItemTable(decision, self.fields)
        self.filters, self.chips = Filters(), chips(decision)
        self.search, self.sort, self.descending = "", "change", False
        self.first_row, self.opened, self.shows_code = 0, -1, False
        self.tabs = {tab.name: tab(self) for tab in TABS if tab.offered(decision)}
        self.tab = self.tab if self.tab in self.tabs else "overview"
        self._detail = lru_cache(1)(
            partial(item_detail, decision, room=_DETAIL_ROOM, redacted=report.redacted)
        )
        self._rows = lru_cache(1)(self.table.rows)

    def act(self, action: str, key: str, value: Any) -> None:
        """Run `on_ACTION`, or a tab's for `TAB.ACTION`."""
        self.notice, changes = "", self.filters.changes
        tab, _, action = action.rpartition(".")
        try:
            if tab:
                self.tabs[tab].act(action, key, value)
            else:
                getattr(self, f"on_{action}")(key, value)
        except VerifyError as error:
            self.notice = f"{error.message} {error.next_step}"
        if changes != self.filters.changes:
            items = self.items
            self.first_row, self.opened = (
                0,
                items[0] if action == "pick" and len(items) == 1 else -1,
            )

    @property
    def policy(self) -> PolicyTab | None:
        return cast(PolicyTab | None, self.tabs.get(PolicyTab.name))

    @property
    def items(self) -> pd.Index:
        """The rows of `items` that the table lists, on all of its pages."""
        mask = self.filters.within(self.table.holding(self.search))
        return self.table.arrange(mask, self.sort, self.descending)

    @property
    def selected(self) -> str:
        """The filters and the search in words."""
        labels = " and ".join(each.label for each in self.filters.chosen.values())
        return (labels or "All items") + (f", holding {self.search!r}" if self.search else "")

    def count(self, offered: Filter) -> int:
        """How many items the table would list with this filter too."""
        return self.filters.count(offered, self.table.holding(self.search))

    def on_tab(self, name: str, _: Any = None) -> None:
        if name in self.tabs:
            self.tab = name

    def on_criterion(self, name: str, _: Any = None) -> None:
        self.filters.toggle(criterion_filter(self.decision, name))
        if name in self.table.columns and self.filters.holds("criterion", name):
            self.sort, self.descending = name, True

    def on_kind(self, name: str, _: Any = None) -> None:
        if name == "All":
            self.filters.remove(*self.filters.chosen)
        else:
            self.filters.toggle(self.chips[name])

    def on_remove(self, group: str, _: Any = None) -> None:
        self.filters.remove(group)

    def on_pick(self, plot: str, row: int) -> None:
        # A click may arrive just after its plot was replaced.
        chart = self.tabs[self.tab].content.plots.get(plot, (None,))[0]
        if chart and row < len(chart.table):
            label = chart.table["label"].iloc[row]
            group = _group(plot, chart)
            self.filters.toggle(
                Filter(group, (row, label), label, chart.members(row), chart.columns)
            )

    def on_search(self, _: str, text: str) -> None:
        self.filters.drop_suggestion()
        self.search, self.first_row = text.strip(), 0

    def on_sort(self, column: str, _: Any = None) -> None:
        first = self.table.columns[column].worst_is_largest
        self.descending = not self.descending if column == self.sort else first
        self.sort, self.first_row = column, 0

    def on_page(self, _: str, page: str) -> None:
        self.first_row = int(page) * self._page_size

    def on_open(self, item: str, _: Any = None) -> None:
        self.opened = -1 if int(item) == self.opened else int(item)

    def on_code(self, *_: Any) -> None:
        self.shows_code = not self.shows_code

    def view(self) -> dict[str, Any]:
        """The canvas's traits."""
        tab, items, size = self.tabs[self.tab], self.items, self._page_size
        page = min(self.first_row, max(len(items) - 1, 0)) // size
        shown = items[page * size : (page + 1) * size]
        detail = self._detail(self.decision.pair.ids[self.opened]) if self.opened in shown else ""
        plots = {name: spec for name, (_, spec) in tab.content.plots.items()}
        columns = self.table.on_show([*tab.columns, self.sort])
        html = render(
            f"widget/{self.tab}.html",
            state=self,
            tab=tab,
            plots=plots,
            quick=len(self.decision.comparison.runs) <= _QUICK_RUNS,
            listed={"total": len(items), "page": page, "size": size},
            columns=columns,
            rows=self._rows(tuple(shown), tuple(columns)),
            detail=Markup(detail),
            pandas_line=self._pandas_line(items) if self.shows_code else None,
            one_line=one_line,
            **tab.content.values,
        )
        return {"html": html, "plots": plots, "picked": self._picked()}

    @property
    def _page_size(self) -> int:
        return _PAGE if self.tab == "items" else _SHORT_PAGE

    def _pandas_line(self, rows: pd.Index) -> str:
        items, chosen = self.decision.comparison.items, self.filters.chosen.values()
        return pandas_line(items, chosen, rows, ids=not self.report.redacted)

    def _picked(self) -> dict[str, int]:
        """The row that is in force in each plot on show."""
        return {
            plot: row
            for plot, (chart, _) in self.tabs[self.tab].content.plots.items()
            for row, label in enumerate(chart.table["label"])
            if self.filters.holds(_group(plot, chart), (row, label))
        }


def _group(plot: str, chart: Chart) -> str:
    """The marks of one plot are alternatives, unless it has since been grouped by other fields."""
    return ":".join([plot, *chart.facts.get("fields", ())])
