"""The Labels tab: one output at a time, with nothing that tells its side or the judge's result."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.judge import sample
from opik_verify_nb.analysis.judge.check import check, judge_alone
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.labels import LabelStore
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.review.accepting import reviewer
from opik_verify_nb.views.judge_check import judge_check
from opik_verify_nb.views.plain import clip
from opik_verify_nb.views.widget.tab import Content, Tab

ANSWERS = {"pass": "Pass", "fail": "Fail", "unsure": "Cannot tell"}
_ROOM, _CHECKS = 50_000, 20


class Labels(Tab):
    """Offers the first output that nobody has labelled. The file is read anew for each."""

    name, title = "labels", "Labels"
    # The figures tell what the judge said, so they are never on show beside an output.
    shows_results = False
    returned_to: str | None = None
    last: str | None = None

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        # A redacted decision has no outputs.
        runs = decision.comparison.runs
        judged = "judge" in decision.results and decision.results["judge"].passed is not None
        readable = runs["output"].notna() & runs["passed"].notna()
        return judged and decision.context.labels is not None and bool(readable.any())

    def build(self) -> Content:
        values: dict[str, Any] = {"file": self._store.path.name, "output": None, "sections": ()}
        try:
            return Content(values | {"fault": ""} | self._values())
        except VerifyError as error:
            return Content(values | {"fault": str(error)})

    def on_answer(self, output_id: str, answer: str) -> None:
        rows = self._outputs[self._outputs["output_id"] == output_id]
        if rows.empty or answer not in ANSWERS:
            return
        shown = redacted_ids(self.decision.pair, rows["item_id"].head(1)).iloc[0]
        self._store.add(
            {
                # A spreadsheet would run such an id as a formula.
                "item_id": "'" * shown.startswith(tuple("=+-")) + shown,
                "side": rows["side"].iloc[0],
                "passed": answer,
                "output_id": output_id,
                "by": self._by,
                "at": datetime.now(UTC).isoformat(timespec="seconds"),
            }
        )
        self.last, self.returned_to = output_id, None

    def on_back(self, *_: Any) -> None:
        self.returned_to, self.last = self.last, None

    def on_results(self, *_: Any) -> None:
        self.shows_results, self.last, self.returned_to = not self.shows_results, None, None

    def _values(self) -> dict[str, Any]:
        labels = self._store.read()
        outputs = self._outputs.drop_duplicates("output_id")
        done = outputs["output_id"].isin(labels["output_id"])
        upcoming = outputs[outputs["output_id"] == self.returned_to if self.returned_to else ~done]
        finished = done.groupby(outputs["item_id"]).transform("all")
        # An item's other output often has the opposite result, so only whole items are told of.
        told = labels[labels["output_id"].isin(outputs["output_id"][finished])]
        due = outputs["round"] == outputs["round"][~done].min()
        values = {
            "done": int(done.sum()),
            "wanted": int((done | due).sum()),
            "round": int(upcoming["round"].iloc[0]) + 1 if len(upcoming) else 0,
            "has_results": bool(told["passed"].count()),
        }
        if values["has_results"] and (self.shows_results or upcoming.empty):
            found = check(self._comparison, told)
            return values | {"sections": judge_check(found, self.state.report).sections}
        return values | {"output": self._shown(upcoming.iloc[0]) if len(upcoming) else None}

    def _shown(self, row: pd.Series) -> dict[str, Any]:
        comparison = self._comparison
        own = comparison.own_checks
        checks = {*comparison.common_checks, *own["check"][own["item_id"] == row["item_id"]]}
        texts = row[["input", "expected", "output"]].astype(TEXT).fillna("")
        return {name: clip(text, _ROOM) for name, text in texts.items()} | {
            "id": row["output_id"],
            # A table's own column says nothing of what to look for.
            "checks": [clip(name, 1000) for name in sorted(checks - {"passed"})[:_CHECKS]],
            "answers": ANSWERS,
        }

    @property
    def _store(self) -> LabelStore:
        assert self.decision.context.labels
        return self.decision.context.labels

    @cached_property
    def _by(self) -> str:
        return reviewer(self._store.path)

    @cached_property
    def _comparison(self) -> Comparison:
        return judge_alone(self.decision.comparison)

    @cached_property
    def _outputs(self) -> pd.DataFrame:
        return sample.outputs(self._comparison)
