"""Where the user is in the explorer, and how each action moves them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import pandas as pd
from markupsafe import Markup

from opik_verify_nb.analysis.group_keys import gated_fields, offered_fields
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.excerpt import criterion_line
from opik_verify_nb.views.item_detail import item_detail
from opik_verify_nb.views.names import guarded, has_case_policy
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.widget import tabs
from opik_verify_nb.views.widget.policy_tab import PolicyTab
from opik_verify_nb.views.widget.table import ItemTable

TABS = {
    "overview": "Overview",
    "items": "Items",
    "slices": "Slices",
    "flakiness": "Flakiness",
    "budgets": "Latency and cost",
    "scores": "Scores",
    "policy": "Policy",
}
_TAB_OF = {"subgroups": "slices", "stability": "flakiness", "latency": "budgets", "cost": "budgets"}
_PAGE, _SHORT_PAGE = 20, 8
# Past this many runs, a slow analysis waits for a click instead of holding up other clicks.
_QUICK_RUNS = 60_000
_DETAIL_ROOM = 8000


@dataclass(frozen=True, eq=False)
class Filter:
    """The items that the last click chose; `None` is all of them.

    Attributes:
        mask: The items, as a mask of the decision's `items`.
        source: What was clicked, as its action and key, so that it can be shown as pressed.
        note: A sentence on them.
    """

    label: str = "All items"
    mask: pd.Series | None = None
    source: tuple[Any, ...] = ("kind", "All")
    note: str = ""


class State:
    """The explorer of a decision that is not blocked. Each `on_` method is one action."""

    def __init__(self, report: Report, decision: Decision):
        self.report, self.decision = report, decision
        self.offered = offered_fields(decision)
        self.table = ItemTable(decision, self.offered)
        self.policy = PolicyTab(report, decision)
        self.tabs = dict(TABS)
        if has_case_policy(decision):
            del self.tabs["policy"]
        if decision.withheld:
            self.tabs = {name: TABS[name] for name in ("overview", "items")}
        self.tab, self.filter = "overview", Filter()
        self.search, self.sort, self.descending = "", "change", False
        self.first_row, self.opened = 0, -1
        self.fields = (*self.offered[:1], "", "")[:2]
        if len(gated := gated_fields(decision)) == 2:
            self.fields = tuple(gated)
        self.pages = {"groups": 0, "scores": 0}
        self.loaded: dict[str, Any] = {}
        self._built: dict[str, tuple[Any, tabs.Tab]] = {}
        self._detail = lru_cache(1)(
            partial(item_detail, decision, room=_DETAIL_ROOM, redacted=report.redacted)
        )
        self._rows = lru_cache(1)(self.table.rows)
        for name in decision.deciding[:1]:
            self.on_tab(_TAB_OF.get(name, "overview"))
            self.on_criterion(name)
            if not len(self.items):
                self.filter = Filter()
            if name in self.table.columns:
                self.on_sort(name)

    @property
    def items(self) -> pd.Index:
        """The rows of `items` that the table lists, on all of its pages."""
        return self.table.arrange(self.filter.mask, self.search, self.sort, self.descending)

    def on_tab(self, name: str, _: Any = None) -> None:
        if name in self.tabs:
            self.tab = name

    def on_criterion(self, name: str, hypothetical: Any = None) -> None:
        decision = self.policy.report.outcome if hypothetical else self.decision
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
        self._choose(Filter(label, mask, source, note))

    def on_kind(self, name: str, _: Any = None) -> None:
        chosen = Filter(name, self._kinds[name], ("kind", name))
        self._choose(Filter() if name == "All" else chosen)

    def on_pick(self, plot: str, row: int) -> None:
        # A click may arrive just after its plot was replaced.
        chart = self._tab().plots.get(plot, (None,))[0]
        if chart and row < len(chart.table):
            mask = chart.members(row)
            self._choose(Filter(chart.table["label"].iloc[row], mask, ("pick", plot, row)))
            if mask.sum() == 1 and self.filter.mask is not None:
                self.opened = int(mask.idxmax())

    def on_slice(self, position: str, _: Any = None) -> None:
        found = self.loaded["slices"]
        label = found["rows"][int(position)]["slice"]
        self._choose(Filter(label, found["masks"][label], ("slice", int(position))))

    def on_search(self, _: str, text: str) -> None:
        self.search, self.first_row = text.strip(), 0

    def on_sort(self, column: str, _: Any = None) -> None:
        largest_first = self.table.columns[column].kind == "number"
        self.descending = not self.descending if column == self.sort else largest_first
        self.sort, self.first_row = column, 0

    def on_page(self, name: str, page: str) -> None:
        if name == "items":
            self.first_row = int(page) * self._page_size
        else:
            self.pages[name] = int(page)
            self._unpick()

    def on_open(self, item: str, _: Any = None) -> None:
        self.opened = -1 if int(item) == self.opened else int(item)

    def on_field(self, which: str, position: str) -> None:
        name = self.offered[int(position)] if position else ""
        self.fields = (name, self.fields[1]) if which == "0" else (self.fields[0], name)
        self.on_page("groups", "0")

    def on_load(self, part: str, _: Any = None) -> None:
        work = {"explanation": tabs.explanation, "slices": tabs.found_slices}[part]
        if part not in self.loaded:
            self.loaded[part] = work(self.decision)

    def on_set(self, control: str, value: Any) -> None:
        self.policy.set(control, value)
        self._drop_hypothetical_filter()

    def on_policy(self, step: str, _: Any = None) -> None:
        policy = self.policy
        steps = {"offer": policy.offer, "save": policy.save, "cancel": policy.cancel}
        steps.get(step, policy.reset)()
        if step not in steps:
            self._drop_hypothetical_filter()

    def view(self) -> dict[str, Any]:
        """The canvas's traits."""
        tab, items, size = self._tab(), self.items, self._page_size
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
            groups_per_page=tabs.GROUPS,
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

    def _choose(self, chosen: Filter) -> None:
        """Apply a filter, or lift it if it is the one in force."""
        self.filter = Filter() if chosen.source == self.filter.source else chosen
        self.first_row, self.opened = 0, -1

    def _unpick(self) -> None:
        """The rows of a plot are about to mean other things."""
        if self.filter.source[0] == "pick":
            self.filter = Filter()

    def _drop_hypothetical_filter(self) -> None:
        if self.filter.source[0] == "hypothetical":
            self.filter = Filter()

    def _tab(self) -> tabs.Tab:
        """The open tab, built when it is first shown and again only when its choices change."""
        if self.tab in ("items", "policy"):
            return tabs.Tab(self.policy.context() if self.tab == "policy" else {})
        fields = tuple(dict.fromkeys(name for name in self.fields if name))
        builders: dict[str, tuple[Callable[..., tabs.Tab], tuple[Any, ...]]] = {
            "overview": (tabs.overview, (self.report.configs,)),
            "slices": (tabs.slices, (fields, self.pages["groups"])),
            "flakiness": (tabs.flakiness, ()),
            "budgets": (tabs.budgets, ()),
            "scores": (tabs.scores, (2 * self.pages["scores"],)),
        }
        build, choices = builders[self.tab]
        if self._built.get(self.tab, (None,))[0] != choices:
            self._built[self.tab] = choices, build(self.decision, *choices)
        return self._built[self.tab][1]
