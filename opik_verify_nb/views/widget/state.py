"""Where the user is in the explorer, and how each action moves them."""

from functools import cached_property, lru_cache, partial
from typing import Any, cast

import pandas as pd
from markupsafe import Markup

from opik_verify_nb.analysis.group_keys import offered_fields
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.excerpt import criterion_line
from opik_verify_nb.views.item_detail import item_detail
from opik_verify_nb.views.names import guarded
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.widget.filters import Filter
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
        self._open(report)
        for name in self.decision.deciding[:1]:
            self.tab = next((t.name for t in self.tabs.values() if name in t.criteria), self.tab)
            self.on_criterion(name)
            if not len(self.items):
                self.filter = Filter()
            if name in self.table.columns:
                self.on_sort(name)

    def replace_verdict(self, report: Report) -> None:
        """Show another real verdict on the same items. Every tab starts afresh."""
        self._open(report)
        if self.tab not in self.tabs:
            self.tab = "overview"

    def act(self, action: str, key: str, value: Any) -> None:
        """Run `on_ACTION`, or a tab's for `TAB.ACTION`."""
        self.notice = ""
        tab, _, action = action.rpartition(".")
        try:
            if tab:
                self.tabs[tab].act(action, key, value)
            else:
                getattr(self, f"on_{action}")(key, value)
        except VerifyError as error:
            self.notice = f"{error.message} {error.next_step}"

    def _open(self, report: Report) -> None:
        decision = report.outcome
        assert isinstance(decision, Decision)
        self.report, self.decision = report, decision
        self.fields = offered_fields(decision)
        self.table = ItemTable(decision, self.fields)
        self.tabs = {tab.name: tab(self) for tab in TABS if tab.offered(decision)}
        self.filter = Filter()
        self.search, self.sort, self.descending = "", "change", False
        self.first_row, self.opened = 0, -1
        self.__dict__.pop("_kinds", None)
        self._detail = lru_cache(1)(
            partial(item_detail, decision, room=_DETAIL_ROOM, redacted=report.redacted)
        )
        self._rows = lru_cache(1)(self.table.rows)

    @property
    def policy(self) -> PolicyTab | None:
        return cast(PolicyTab | None, self.tabs.get(PolicyTab.name))

    @property
    def items(self) -> pd.Index:
        """The rows of `items` that the table lists, on all of its pages."""
        return self.table.arrange(self.filter.mask, self.search, self.sort, self.descending)

    def on_tab(self, name: str, _: Any = None) -> None:
        if name in self.tabs:
            self.tab = name

    def on_criterion(self, name: str, hypothetical: Any = None) -> None:
        decision = self.policy.report.outcome if hypothetical and self.policy else self.decision
        if not isinstance(decision, Decision):
            return
        found, ids = decision.criteria[name], self.decision.pair.ids
        mask = ids.isin(found.items)
        for rows in found.review:
            mask |= ids.isin(rows["item_id"])
        label = "Hypothetical: " * bool(hypothetical) + found.finding
        line = criterion_line(decision, name)
        note = line.note
        if line.implies:
            note += f" Rule: {line.limit}." * bool(line.limit)
            note += f" Implies {line.implies.word.lower()}."
        if hypothetical:
            note += " The rows below are not scored again."
        source = ("hypothetical" if hypothetical else "criterion", name)
        self.choose(Filter(label, mask, source, note))

    def on_kind(self, name: str, _: Any = None) -> None:
        chosen = Filter(name, self._kinds[name], ("kind", name))
        self.choose(Filter() if name == "All" else chosen)

    def on_pick(self, plot: str, row: int) -> None:
        # A click may arrive just after its plot was replaced.
        chart = self.tabs[self.tab].content.plots.get(plot, (None,))[0]
        if chart and row < len(chart.table):
            mask = chart.members(row)
            self.choose(Filter(chart.table["label"].iloc[row], mask, ("pick", plot, row)))
            if mask.sum() == 1 and self.filter.mask is not None:
                self.opened = int(mask.idxmax())

    def on_search(self, _: str, text: str) -> None:
        self.search, self.first_row = text.strip(), 0

    def on_sort(self, column: str, _: Any = None) -> None:
        largest_first = self.table.columns[column].kind == "number"
        self.descending = not self.descending if column == self.sort else largest_first
        self.sort, self.first_row = column, 0

    def on_page(self, _: str, page: str) -> None:
        self.first_row = int(page) * self._page_size

    def on_open(self, item: str, _: Any = None) -> None:
        self.opened = -1 if int(item) == self.opened else int(item)

    def view(self) -> dict[str, Any]:
        """The canvas's traits."""
        tab, items, size = self.tabs[self.tab].content, self.items, self._page_size
        page = min(self.first_row, max(len(items) - 1, 0)) // size
        shown = items[page * size : (page + 1) * size]
        detail = self._detail(self.decision.pair.ids[self.opened]) if self.opened in shown else ""
        plots = {name: spec for name, (_, spec) in tab.plots.items()}
        runs = len(self.decision.comparison.runs)
        html = render(
            f"widget/{self.tab}.html",
            state=self,
            plots=plots,
            quick=runs <= _QUICK_RUNS,
            kinds={name: int(mask.sum()) for name, mask in self._kinds.items()},
            listed={"total": len(items), "page": page, "size": size},
            rows=self._rows(tuple(shown)),
            detail=Markup(detail),
            tab=self.tabs[self.tab],
            one_line=one_line,
            **tab.values,
        )
        picked = self.filter.source[1:] if self.filter.source[0] == "pick" else ()
        return {"html": html, "plots": plots, "picked": list(picked)}

    @property
    def _page_size(self) -> int:
        return _PAGE if self.tab == "items" else _SHORT_PAGE

    @cached_property
    def _kinds(self) -> dict[str, pd.Series]:
        comparison = self.decision.comparison
        items = comparison.items
        kinds = {"All": pd.Series(True, items.index)}
        kinds |= {"Regressed": comparison.regressed, "Fixed": comparison.fixed}
        kinds |= {"Flaky": items["flaky"], guarded(self.decision).capitalize(): items["safety"]}
        kinds |= {"Missing": comparison.missing, "Unscored": comparison.unscored}
        return {name: mask for name, mask in kinds.items() if mask.any() or name == "All"}

    def choose(self, chosen: Filter) -> None:
        """Apply a filter, or lift it if it is the one in force."""
        self.filter = Filter() if chosen.source == self.filter.source else chosen
        self.first_row, self.opened = 0, -1

    def unpick(self) -> None:
        """The rows of a plot are about to mean other things."""
        if self.filter.source[0] == "pick":
            self.filter = Filter()

    def drop_hypothetical_filter(self) -> None:
        if self.filter.source[0] == "hypothetical":
            self.filter = Filter()
