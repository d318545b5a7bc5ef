"""The explorer as an ipywidgets widget."""

from typing import Any

import IPython.display
import ipywidgets
import pandas as pd
import traitlets

from opik_verify_nb.evidence.keyed import with_plain_lists
from opik_verify_nb.evidence.schema import ITEMS
from opik_verify_nb.gate.decision import Blocked, Decision
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.gate.wording import count
from opik_verify_nb.views import lists
from opik_verify_nb.views.charts.style import shortened
from opik_verify_nb.views.names import has_case_policy, side_names
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.section import fitted
from opik_verify_nb.views.templating import render
from opik_verify_nb.views.widget.canvas import Canvas
from opik_verify_nb.views.widget.state import State

_MISMATCHES, _WIDTH = 25, 240
_MARKS = 'evaluators=[{"name": …, "threshold": …, "direction": "higher"}]'
# By the code of a blocked verdict: arguments of `what_if` that get past it.
_WHAT_IFS = {
    "no_pass_mark": _MARKS,
    "unknown_score": _MARKS,
    "unknown_field": "subgroup_key=None",
    "unknown_safety_tag": "safety_tags=[]",
    "different_items": "without=v.mismatches",
    "different_content": "without=v.mismatches",
}


class Explorer(ipywidgets.VBox):
    """A verdict to explore. A click on a criterion, bar, cell or point filters the item table.

    Attributes:
        selected: The table's filters and search in words. Observe it to follow `selection`.
    """

    selected = traitlets.Unicode(read_only=True)

    def __init__(self, report: Report):
        self._report = report
        self._state = State(report) if isinstance(report.outcome, Decision) else None
        self._canvas = Canvas(self._act, **self._view())
        self._header = ipywidgets.HTML(_header(report), layout={"margin": "0"})
        super().__init__([self._header, self._canvas], layout={"width": "100%", "min_width": "0"})
        self._announce()
        _close_earlier_runs(self)

    @property
    def selection(self) -> pd.DataFrame:
        """The rows of `items` that the table lists, on all its pages and in its order.

        Like `items`, it is whole under `redact`.
        """
        whole = self._report.whole
        if self._state is None or isinstance(whole, Blocked):
            return pd.DataFrame(columns=ITEMS)
        return with_plain_lists(whole.comparison.items.loc[self._state.items])

    @property
    def supposed(self) -> dict[str, Any]:
        """The Policy tab's changes: `v.what_if(**explorer.supposed)` is its verdict."""
        return dict(tab.overrides) if (tab := self._state and self._state.policy) else {}

    @property
    def policy(self) -> AnyPolicy | None:
        """The policy as the Policy tab has it."""
        tab = self._state and self._state.policy
        return (tab.report if tab else self._report).whole.policy

    def close(self) -> None:
        """Close its parts too, so that none stays in the kernel or in saved widget state."""
        for part in (*self.children, self) if self.comm else ():
            for name in ("layout", "style"):
                if inner := getattr(part, name, None):
                    inner.close()
            if part is not self:
                part.close()
        super().close()

    def __repr__(self) -> str:
        word = self._report.look.word
        return f"Explorer of a {word} verdict. Run this cell to explore its items."

    def _act(self, action: str, key: str, value: Any) -> None:
        assert self._state
        self._state.act(action, key, value)
        if self._state.report is not self._report:
            self._report = self._state.report
            self._header.value = _header(self._report, replaced=True)
        view = self._view()
        with self._canvas.hold_sync():
            for name, content in view.items():
                setattr(self._canvas, name, content)
        self._announce()

    def _announce(self) -> None:
        if self._state:
            self.set_trait("selected", self._state.selected)

    def _view(self) -> dict[str, Any]:
        if self._state:
            return self._state.view()
        blocked = self._report.outcome
        assert isinstance(blocked, Blocked)
        found = lists.mismatches(blocked, _MISMATCHES)
        sections = [fitted(section, _MISMATCHES, _WIDTH) for section in found]
        attempt = "" if has_case_policy(blocked) else _WHAT_IFS.get(blocked.error.code, "")
        return {"html": render("widget/blocked.html", sections=sections, attempt=attempt)}


# By notebook cell: the run of it that last made explorers, and those explorers.
_made: dict[str, tuple[str, list[Explorer]]] = {}


def _close_earlier_runs(explorer: Explorer) -> None:
    """Close the explorers that an earlier run of the current cell made.

    They would stay in memory, and what they show would be saved with the notebook's widget state.
    """
    request = getattr(IPython.get_ipython(), "parent_header", None) or {}
    if cell := request.get("metadata", {}).get("cellId"):
        run, explorers = _made.get(cell, ("", []))
        while explorers and run != request["header"]["msg_id"]:
            explorers.pop().close()
        _made[cell] = request["header"]["msg_id"], [*explorers, explorer]


def show_explorer(report: Report) -> None:
    IPython.display.display(Explorer(report))


def _header(report: Report, replaced: bool = False) -> str:
    outcome = report.outcome
    infos = [] if outcome.pair is None else [e.info for e in outcome.pair.experiments]
    names = side_names(outcome.pair) if outcome.pair is not None else []
    suite = next((info.suite_name for info in infos if info.suite_name), "")
    return render(
        "widget/header.html",
        look=report.look,
        replaced=replaced,
        reason=one_line(outcome.reason, 4 * _WIDTH),
        next_step=one_line(outcome.next_step, 4 * _WIDTH),
        hypothesis=[one_line(text, 4 * _WIDTH) for text in report.hypothesis],
        sides=[(shortened(name, 60), info.url) for name, info in zip(names, infos, strict=True)],
        about=[one_line(suite, 60) or count(len(outcome.pair or ()), "item")]
        + ["redacted"] * report.redacted,
        compare_url=report.compare_url,
    )
