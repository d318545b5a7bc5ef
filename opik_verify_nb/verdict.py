"""The verdict that users hold. Views and analyses are imported when first asked for."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from opik_verify_nb.analysis import noise, what_if
from opik_verify_nb.evidence import frames
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path, writing
from opik_verify_nb.evidence.pair import MISMATCHES
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.case.audit import FINDINGS
from opik_verify_nb.gate.case.policy import audit_of
from opik_verify_nb.gate.criterion import AnyPolicy
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views import data

if TYPE_CHECKING:
    from opik_verify_nb.views.explanation import Explanation
    from opik_verify_nb.views.summary import Summary
    from opik_verify_nb.views.widget.explorer import Explorer


class Verdict:
    """One policy applied to a baseline and a candidate. Display it, or read its frames.

    A blocked verdict has the same frames, empty, and `mismatches` where items differ.
    """

    def __init__(self, decision: Decision, client: Any = None):
        self._decision = decision
        self._client = client

    @property
    def status(self) -> str:
        """`ship`, `hold`, `insufficient_evidence`, `needs_review` or `blocked`.

        Under a case policy: `pass`, `fail`, `inconclusive` or `blocked`.
        """
        return self._decision.status

    @property
    def reason(self) -> str:
        """Why, in a line."""
        return self._decision.reason

    @property
    def next_step(self) -> str:
        return self._decision.next_step

    @property
    def exit_code(self) -> int:
        """0 for a real `ship` or `pass`, 2 for `blocked`, else 1."""
        return self._decision.exit_code

    @property
    def hypothetical(self) -> bool:
        return self._decision.hypothetical

    @property
    def notes(self) -> tuple[str, ...]:
        return self._decision.notes

    @property
    def policy(self) -> AnyPolicy | None:
        return self._decision.policy

    @property
    def baseline(self) -> Experiment | None:
        return None if self._decision.pair is None else self._decision.pair.baseline.keyed

    @property
    def candidate(self) -> Experiment | None:
        return None if self._decision.pair is None else self._decision.pair.candidate.keyed

    @cached_property
    def evidence(self) -> dict[str, Any]:
        """The flips, their tests and the interval for the change in pass rate; null if withheld."""
        return noise.evidence(self._decision)

    @cached_property
    def criteria(self) -> pd.DataFrame:
        """One row per criterion. `state` tells the reasons for a null `passed` apart."""
        records = data.criteria_records(self._decision)
        return pd.DataFrame(records, columns=data.CRITERIA, dtype=object)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per item-run of both sides."""
        comparison = self._decision.comparison
        return frames.runs_frame(comparison) if comparison else _empty(frames.RUNS)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """One row per result of an assertion or score."""
        comparison = self._decision.comparison
        return frames.checks_frame(comparison) if comparison else _empty(frames.CHECKS)

    @cached_property
    def items(self) -> pd.DataFrame:
        """One row per item, with both sides and its data fields."""
        if comparison := self._decision.comparison:
            return frames.items_frame(comparison, self._decision.safety)
        return _empty(frames.ITEMS)

    @cached_property
    def regressions(self) -> pd.DataFrame:
        """The regressions that count, and every safety regression, safety first."""
        return self._findings("regressions", findings.REGRESSIONS)

    @cached_property
    def flaky(self) -> pd.DataFrame:
        """The items that both pass and fail under the same code."""
        return self._findings("flaky", findings.FLAKY)

    @cached_property
    def missing(self) -> pd.DataFrame:
        """The missing and unscored items, and why each has no result."""
        return self._findings("missing", findings.MISSING_ITEMS)

    @cached_property
    def review_items(self) -> pd.DataFrame:
        """What a person should look at. A null id concerns the whole suite."""
        return self._findings("review_items", findings.REVIEW_ITEMS)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """Under a case policy, one row per finding, with Guardian's code and in its order."""
        found = audit_of(self._decision)
        return found.named(found.findings) if found else _empty(FINDINGS)

    @cached_property
    def mismatches(self) -> pd.DataFrame:
        """One row per item and field that differ between the sides."""
        pair = self._decision.pair
        if pair is None:
            return _empty(MISMATCHES)
        return pair.mismatches.copy()

    def by(self, key: Any, *, bins: Any = None) -> pd.DataFrame:
        """One row per group: both rates, the change with its interval, flips, p90 and cost.

        Args:
            key: A field or dotted path, a list of them, `tags`, `check`, a Series, or a
                function of `items`.
            bins: For a numeric field, how many bins, or their edges.
        """
        from opik_verify_nb.analysis.breakdown import by
        from opik_verify_nb.views.noted import noted

        return noted(by(self._decision, key, bins=bins), self._decision)

    def find_slices(self) -> pd.DataFrame:
        """The slices of one or two fields that fell, worst first."""
        from opik_verify_nb.analysis.slices import find_slices
        from opik_verify_nb.views.noted import noted

        return noted(find_slices(self._decision), self._decision)

    def explain(self) -> "Explanation":
        """Whether it is noise, how close each gate is, and what would settle the question."""
        from opik_verify_nb.views.explanation import explanation

        return explanation(self._decision)

    def what_if(
        self,
        *,
        pass_threshold: int | None = None,
        without: Iterable[Any] | str | None = None,
        **policy_keys: Any,
    ) -> "Verdict":
        """A hypothetical verdict, under other policy values or without some items."""
        return Verdict(
            what_if.what_if(
                self._decision, pass_threshold=pass_threshold, without=without, **policy_keys
            )
        )

    @property
    def changes(self) -> pd.DataFrame:
        """The criteria in which a hypothetical verdict differs from the real one."""
        return what_if.changes(self._decision)

    @property
    def policy_diff(self) -> str:
        """A hypothetical verdict's policy against the real one, as a unified diff."""
        return what_if.policy_diff(self._decision)

    def summary(self) -> "Summary":
        """The static report and picture, which every notebook viewer can show."""
        from opik_verify_nb.views.summary import Summary

        return Summary(self._decision)

    def widget(self) -> "Explorer":
        """The live explorer, to place in a layout. Its `selection` is a DataFrame."""
        from opik_verify_nb.views.widget.explorer import Explorer

        return Explorer(self._decision)

    def figures(self) -> dict[str, Any]:
        """The explorer's plotly figures by name, to restyle or export."""
        from opik_verify_nb.views.figures import figures

        return figures(self._decision)

    def to_dict(self) -> dict[str, Any]:
        """The whole verdict as strict JSON values."""
        return data.to_dict(self._decision)

    def to_guardian(self) -> dict[str, Any]:
        """A case policy's verdict as the Guardian script's JSON, in which ids are hashes.

        Raises:
            VerifyError: The verdict is blocked, hypothetical or under the release policy.
        """
        from opik_verify_nb.views.receipt import guardian_answer

        return guardian_answer(self._decision)

    def to_text(self, encoding: str = "utf-8") -> str:
        """The report as plain text, in characters that `encoding` can hold."""
        from opik_verify_nb.views.text import to_text

        return to_text(self._decision, encoding)

    def to_markdown(self, path: str | Path | None = None) -> str:
        """A report that fits a pull-request comment, also written to `path` if given."""
        from opik_verify_nb.views.markdown import to_markdown

        return _written(to_markdown(self._decision), path)

    def to_junit(self, path: str | Path | None = None) -> str:
        """The criteria as JUnit XML, also written to `path` if given."""
        from opik_verify_nb.views.junit import to_junit

        return _written(to_junit(self._decision), path)

    def to_html(self, path: str | Path) -> Path:
        """Write one offline page, which is readable with scripts off."""
        from opik_verify_nb.views.page import to_html

        _written(to_html(self._decision), path)
        return user_path(path)

    def assert_ship(self) -> None:
        """Raise AssertionError with the report, unless this is a real `ship` or `pass`."""
        if self.exit_code:
            raise AssertionError(str(self))

    def record(self) -> None:
        """Add the verdict to the candidate's config in Opik, keeping every other key.

        Raises:
            VerifyError: The verdict is blocked or hypothetical, or the candidate is not in Opik.
        """
        from opik_verify_nb.sources.opik.record import record_verdict

        decision = self._decision
        if decision.hypothetical:
            message = "A hypothetical verdict cannot be recorded."
            raise VerifyError("not_recordable", message, "Record the result of `verify`.")
        if decision.error:
            message = "A blocked verdict cannot be recorded."
            raise VerifyError("not_recordable", message, decision.next_step)
        comparison, policy = decision.applied
        verdict = {
            "status": decision.status,
            "policy": dict(policy.values),
            "failed": [name for name, c in decision.criteria.items() if c.state == "failed"],
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "baseline": comparison.pair.baseline.experiment_id,
        }
        record_verdict(comparison.pair.candidate.info, verdict, client=self._client)
        self._decision = replace(decision, recorded=True)

    def __getstate__(self) -> dict[str, Any]:
        # The client holds locks, and a key. A copy records through the configured one.
        return {"_decision": self._decision, "_client": None}

    def __repr__(self) -> str:
        return self.to_text()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from opik_verify_nb.views.widget.explorer import show_explorer

        # Separate outputs: a viewer that cannot draw the widget still shows the summary.
        display(self.summary())
        show_explorer(self._decision)

    def _findings(self, name: str, columns: list[str]) -> pd.DataFrame:
        if self._decision.comparison is None:
            return _empty(columns)
        return getattr(self._decision, name).reset_index(drop=True)


def _empty(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(columns=columns)


def _written(text: str, path: str | Path | None) -> str:
    if path is not None:
        # Written in place, since the path may be a pipe or a CI's summary file.
        with writing(target := user_path(path)):
            target.write_text(text, encoding="utf-8")
    return text
