"""The verdict that users hold. Views and analyses are imported when first asked for."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from opik_verify_nb.analysis import noise, what_if
from opik_verify_nb.evidence import schema
from opik_verify_nb.evidence.changed_items import CHANGED_ITEMS
from opik_verify_nb.evidence.differences import MISMATCHES
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path, write_whole
from opik_verify_nb.evidence.keyed import in_key_order, with_plain_lists
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.decision import Blocked, Outcome, with_figures
from opik_verify_nb.gate.next_step import unsettled
from opik_verify_nb.gate.review.coverage import ACCEPTED
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.gate.score_table import SCORES
from opik_verify_nb.guardian import audit
from opik_verify_nb.views import frames
from opik_verify_nb.views.captioned import captioned, printable
from opik_verify_nb.views.formats import data
from opik_verify_nb.views.report import Report

if TYPE_CHECKING:
    from opik_verify_nb.views.explanation import Explanation
    from opik_verify_nb.views.formats.summary import Summary
    from opik_verify_nb.views.judge_check import JudgeCheck
    from opik_verify_nb.views.widget.explorer import Explorer


class Verdict:
    """One policy applied to a baseline and a candidate. Display it, or read its frames.

    A blocked verdict has the same frames, empty, and `mismatches` where items differ.
    """

    def __init__(self, outcome: Outcome, *, redact: bool = False, client: Any = None):
        self._outcome = outcome
        self._report = Report(outcome, redact=redact)
        self._client = client

    @property
    def status(self) -> str:
        """`ship`, `hold`, `insufficient_evidence`, `needs_review` or `blocked`.

        Under a case policy: `pass`, `fail`, `inconclusive` or `blocked`.
        """
        return self._outcome.status

    @property
    def reason(self) -> str:
        """Why, in a line."""
        return self._report.reason

    @property
    def next_step(self) -> str:
        return self._report.next_step

    @property
    def exit_code(self) -> int:
        """0 for a real `ship` or `pass`, 2 for `blocked`, else 1."""
        return self._outcome.exit_code

    @property
    def hypothetical(self) -> bool:
        return self._outcome.context.hypothetical

    @property
    def notes(self) -> tuple[str, ...]:
        return self._outcome.notes

    @property
    def policy(self) -> AnyPolicy | None:
        return self._outcome.policy

    @property
    def baseline(self) -> Experiment | None:
        return None if self._outcome.pair is None else self._outcome.pair.baseline

    @property
    def candidate(self) -> Experiment | None:
        return None if self._outcome.pair is None else self._outcome.pair.candidate

    @property
    def baseline_reruns(self) -> list[Experiment]:
        pair = self._outcome.pair
        return [] if pair is None else [rerun.candidate for rerun in pair.reruns[0]]

    @property
    def candidate_reruns(self) -> list[Experiment]:
        pair = self._outcome.pair
        return [] if pair is None else [rerun.candidate for rerun in pair.reruns[1]]

    @property
    def rerun_ids(self) -> list[str]:
        """The regressions that could be chance, and that no rerun has tried yet."""
        if isinstance(self._outcome, Blocked):
            return []
        return self._outcome.gated.ids(unsettled(self._outcome.gated)).tolist()

    @cached_property
    def evidence(self) -> dict[str, Any]:
        """The flips, their tests and the interval for the change in pass rate; null if withheld."""
        return noise.evidence(self._outcome)

    @cached_property
    def criteria(self) -> pd.DataFrame:
        """One row per criterion. `state` tells the reasons for a null `passed` apart."""
        return frames.criteria_frame(self._report)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per item-run of both sides."""
        return self._sorted("runs", schema.RUNS, schema.RUN_KEYS)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """One row per result of an assertion or score."""
        return self._sorted("checks", schema.CHECKS, schema.CHECK_KEYS)

    @cached_property
    def items(self) -> pd.DataFrame:
        """One row per item, with both sides and its data fields."""
        if isinstance(self._outcome, Blocked):
            return _empty(schema.ITEMS)
        return printable(with_plain_lists(self._outcome.comparison.items))

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per score: both means, and the change with its 95% interval and adjusted p."""
        decision = with_figures(self._outcome)
        return printable(decision.scores.copy()) if decision else pd.DataFrame(columns=SCORES)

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
    def accepted(self) -> pd.DataFrame:
        """One row per entry of the review file that applies. A null id concerns the whole suite."""
        if isinstance(self._outcome, Blocked):
            return _empty(ACCEPTED)
        return printable(self._outcome.review.accepted.copy())

    @cached_property
    def changed_items(self) -> pd.DataFrame:
        """Under `changed_items: review`, the items that were added, removed or edited."""
        return self._findings("changed_items", CHANGED_ITEMS)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """Under a case policy, one row per finding, with Guardian's code and in its order."""
        return audit.findings(self._outcome)

    @cached_property
    def mismatches(self) -> pd.DataFrame:
        """One row per item and field that differ between the sides."""
        pair = self._outcome.pair
        if pair is None:
            return _empty(MISMATCHES)
        return printable(pair.mismatches.copy())

    def by(self, key: Any, *, bins: Any = None, score: str | None = None) -> pd.DataFrame:
        """One row per group: both rates, the change with its interval, flips, p90 and cost.

        Args:
            key: A field or dotted path, a list of them, `tags`, `check`, a Series, or a
                function of `items`.
            bins: For a numeric field, how many bins, or their edges.
            score: Give that score's two means and their change, in place of the rates.
        """
        return frames.groups_frame(self._report, key, bins, score)

    def find_slices(self) -> pd.DataFrame:
        """The slices of one or two fields that fell, worst first."""
        return frames.slices_frame(self._report)

    def explain(self) -> Explanation:
        """Whether it is noise, how close each gate is, and what would settle the question."""
        from opik_verify_nb.views.explanation import explanation

        return explanation(self._report.outcome)

    def accept(self, items: Iterable[Any] | str, why: str, by: str | None = None) -> Verdict:
        """Record in the review file that some findings need not stop the release.

        Args:
            items: Ids of regressions or review items; or the name of a criterion, for its
                findings on the whole suite.
            why: The reason, which every report shows.
            by: Who decided. By default git's user name.

        Returns:
            The real verdict with those findings accepted. This one stays as it is.

        Raises:
            VerifyError: One of them cannot be accepted, and nothing was written.
        """
        from opik_verify_nb.gate.review.accepting import accept

        outcome = accept(self._outcome, items, why, by)
        return Verdict(outcome, redact=self._report.redacted, client=self._client)

    def check_judge(self, labels: Any = None, *, threshold: float | None = None) -> JudgeCheck:
        """How well the judge agrees with people's labels. It never sets `judge_validated`.

        Args:
            labels: A DataFrame or file of `item_id`, `side` and `passed` (and `run`, for labels
                on single runs), or the name of a field or score that holds them. By default the
                explorer's labels file, else the one score that people left.
            threshold: For a field or score of ratings, the least that passes.

        Raises:
            VerifyError: The labels cannot be read, or none is on a decision of the judge.
        """
        from opik_verify_nb.judging import check_judge
        from opik_verify_nb.views.judge_check import judge_check

        try:
            return judge_check(check_judge(self._outcome, labels, threshold), self._report)
        except VerifyError as error:
            if not self._report.redacted:
                raise
            hidden = VerifyError(error.code, error.redacted, error.next_step)
        raise hidden

    def plan(self, drop: float | None = None, *, score: str | None = None) -> pd.DataFrame:
        """The cheapest numbers of runs and items that would see a drop 4 times in 5.

        Args:
            drop: A fall in the share of runs passed, such as 0.03. By default the policy's
                `max_drop`, else 0.1.
            score: Measure the drop in this score's mean, and in its units.

        Raises:
            VerifyError: The verdict is blocked or under a case policy, or no such drop is possible.
        """
        from opik_verify_nb.analysis.plan import plan

        return captioned(plan(self._outcome, drop, score), self._outcome)

    def what_if(
        self,
        *,
        pass_threshold: int | None = None,
        without: Iterable[Any] | str | None = None,
        **policy_keys: Any,
    ) -> Verdict:
        """A hypothetical verdict, under other policy values or without some items."""
        outcome = what_if.what_if(
            self._outcome, pass_threshold=pass_threshold, without=without, **policy_keys
        )
        return Verdict(outcome, redact=self._report.redacted)

    @property
    def changes(self) -> pd.DataFrame:
        """The criteria in which a hypothetical verdict differs from the real one."""
        return what_if.changes(self._report.outcome)

    @property
    def policy_diff(self) -> str:
        """A hypothetical verdict's policy against the real one, as a unified diff."""
        return what_if.policy_diff(self._outcome)

    def summary(self) -> Summary:
        """The static report and picture, which every notebook viewer can show."""
        from opik_verify_nb.views.formats.summary import Summary

        return Summary(self._report)

    def widget(self) -> Explorer:
        """The live explorer, to place in a layout. Its `selection` is a DataFrame."""
        from opik_verify_nb.views.widget.explorer import Explorer

        return Explorer(self._report)

    def figures(self) -> dict[str, Any]:
        """The explorer's plotly figures by name, to restyle or export."""
        from opik_verify_nb.views.charts.figures import figures

        return figures(self._report.outcome)

    def to_dict(self) -> dict[str, Any]:
        """The whole verdict as strict JSON values."""
        return data.to_dict(self._report)

    def to_guardian(self) -> dict[str, Any]:
        """A case policy's verdict as the Guardian script's JSON, in which ids are hashes.

        Raises:
            VerifyError: The verdict is blocked, hypothetical or under the release policy.
        """
        from opik_verify_nb.guardian.receipt_out import guardian_answer

        return guardian_answer(self._outcome)

    def to_text(self, encoding: str = "utf-8") -> str:
        """The report as plain text, in characters that `encoding` can hold."""
        from opik_verify_nb.views.formats.text import to_text

        return to_text(self._report, encoding)

    def to_markdown(self, path: str | Path | None = None) -> str:
        """A report that fits a pull-request comment, also written to `path` if given."""
        from opik_verify_nb.views.formats.markdown import to_markdown

        return written(to_markdown(self._report), path)

    def to_junit(self, path: str | Path | None = None) -> str:
        """The criteria as JUnit XML, also written to `path` if given."""
        from opik_verify_nb.views.formats.junit import to_junit

        return written(to_junit(self._report), path)

    def to_html(self, path: str | Path) -> Path:
        """Write one offline page, which is readable with scripts off."""
        from opik_verify_nb.views.formats.page import to_html

        written(to_html(self._report), path)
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

        decision = self._outcome
        if self.hypothetical:
            message = "A hypothetical verdict cannot be recorded."
            raise VerifyError("not_recordable", message, "Record the result of `verify`.")
        if isinstance(decision, Blocked):
            message = "A blocked verdict cannot be recorded."
            raise VerifyError("not_recordable", message, decision.next_step)
        verdict = {
            "status": decision.status,
            "policy": dict(decision.policy.values),
            "failed": [name for name, c in decision.results.items() if c.state == "failed"],
            "at": datetime.now(UTC).isoformat(timespec="seconds"),
            "baseline": decision.pair.baseline.experiment_id,
        }
        if decision.review.count:
            verdict["accepted"] = data.review_records(self._report.outcome)["accepted"]
        record_verdict(decision.pair.candidate.info, verdict, client=self._client)
        self._report.recorded = True

    def __getstate__(self) -> dict[str, Any]:
        # The client holds locks, and a key. A copy records through the configured one.
        return {"_outcome": self._outcome, "_report": self._report, "_client": None}

    def __repr__(self) -> str:
        return self.to_text()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from opik_verify_nb.views.widget.explorer import show_explorer

        # Separate outputs: a viewer that cannot draw the widget still shows the summary.
        display(self.summary())
        show_explorer(self._report)

    def _sorted(self, name: str, columns: list[str], keys: list[str]) -> pd.DataFrame:
        if isinstance(self._outcome, Blocked):
            return _empty(columns)
        return printable(in_key_order(getattr(self._outcome.comparison, name), keys).copy())

    def _findings(self, name: str, columns: list[str]) -> pd.DataFrame:
        if isinstance(self._outcome, Blocked):
            return _empty(columns)
        return printable(getattr(self._outcome, name).copy())


def _empty(columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(columns=columns)


def written(text: str, path: str | Path | None) -> str:
    if path is not None:
        write_whole(user_path(path), text)
    return text
