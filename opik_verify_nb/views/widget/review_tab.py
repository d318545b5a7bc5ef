"""The Review tab: the open findings one by one, each to accept with a reason or to pass over."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
from markupsafe import Markup

from opik_verify_nb.evidence.comparison import with_changed_items
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.review.accepting import MAX_REASON, accept, findings_named, reviewer
from opik_verify_nb.gate.review.open_findings import open_findings
from opik_verify_nb.views.item_detail import item_detail
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.review_lists import review_lists
from opik_verify_nb.views.section import fitted
from opik_verify_nb.views.widget.tab import Content, Tab

if TYPE_CHECKING:
    from opik_verify_nb.views.widget.state import State

_ROWS, _WIDTH, _ROOM = 20, 400, 8000


class ReviewTab(Tab):
    """`position` is the finding on show, and `by` the name that was last typed."""

    name, title = "review", "Review"

    def __init__(self, state: State):
        super().__init__(state)
        self.position, self.by = 0, ""

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        if decision.context.hypothetical or decision.context.review is None:
            return False
        return bool(decision.review.count or len(open_findings(decision)))

    def build(self) -> Content:
        review = self.decision.context.review
        assert review is not None
        self.by = self.by or reviewer(review.path)
        sections = [fitted(each, _ROWS, _WIDTH) for each in review_lists(self.decision, _ROWS)]
        return Content(
            {
                "total": len(self._names),
                "finding": self._finding() if self._names else None,
                "sections": sections,
                "file": review.path.name,
                "longest": MAX_REASON,
            }
        )

    def on_go(self, _: str, position: str) -> None:
        self.position = int(position) % max(len(self._names), 1)

    def on_accept(self, key: str, form: dict[str, str]) -> None:
        # A second click may arrive when the next finding, which nobody has read, is on show.
        if not self._names or key != self._key:
            return
        name, report = self._names[self.position], self.state.report
        try:
            outcome = accept(report.whole, [name], form.get("why"), form.get("by"))
        except VerifyError as error:
            raise VerifyError(error.code, self._message(error), error.next_step) from None
        self.state.replace_verdict(Report(outcome, redact=report.redacted))
        if isinstance(tab := self.state.tabs.get(self.name), ReviewTab):
            tab.by = form.get("by", "")
            tab.on_go("", str(self.position))
        self.state.notice = (
            f"Accepted {one_line(name, 80)}. The verdict is {self.state.report.look.word}."
        )

    @cached_property
    def _open(self) -> pd.DataFrame:
        return open_findings(self.decision)

    @cached_property
    def _names(self) -> list[str]:
        return self._open["name"].drop_duplicates().tolist()

    @cached_property
    def _with_all_runs(self) -> Decision:
        return replace(self.decision, comparison=with_changed_items(self.decision.comparison))

    @property
    def _key(self) -> str:
        return f"{self.decision.review.count}-{self.position}"

    def _finding(self) -> dict[str, Any]:
        name, report = self._names[self.position], self.state.report
        rows = self._open[self._open["name"] == name]
        assert isinstance(report.whole, Decision)
        checks, refusal = [], ""
        try:
            checks = [c for found in findings_named(report.whole, [name]) for c in found.checks]
        except VerifyError as error:
            refusal = f"{self._message(error)} {error.next_step}"
        detail = ""
        if rows["item_id"].count():
            detail = item_detail(self._with_all_runs, name, _ROOM, redacted=report.redacted)
        return {
            "key": self._key,
            "name": one_line(name, 120),
            "reasons": [(row.what, one_line(row.why, _WIDTH)) for row in rows.itertuples()],
            "checks": one_line(", ".join(dict.fromkeys(checks)), _WIDTH),
            "refusal": one_line(refusal, _WIDTH),
            "detail": Markup(detail),
        }

    def _message(self, error: VerifyError) -> str:
        return error.redacted if self.state.report.redacted else error.message
