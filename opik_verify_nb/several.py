"""What `compare` and `history` share: a verdict for each row, and the ways to show them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opik_verify_nb import api
from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.gate.decision import Blocked
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.sources.selection import Lineup, Selection
from opik_verify_nb.verdict import Verdict, written
from opik_verify_nb.views.several.report import SeveralReport

if TYPE_CHECKING:
    from opik_verify_nb.views.formats.summary import Summary
    from opik_verify_nb.views.several.picker import Picker

# How many of a suite's experiments are read unless the caller says otherwise.
LAST = 100


@dataclass(frozen=True, kw_only=True)
class Verifier:
    """`verify` with the arguments that every row shares, for experiments that have been read."""

    policy: AnyPolicy
    redact: bool | None
    review: str | PathLike[str] | None
    client: Any

    def verify(self, lineup: Lineup, candidate: Entry) -> Verdict:
        before, after = lineup.baseline.experiment, candidate.experiment
        if before is None or after is None:
            return self.blocked(_fault(lineup.baseline, candidate))
        sides: tuple[Any, Any] = before, after
        if lineup.by_date or lineup.unapproved:
            how: dict[str, Any] = {"unapproved": lineup.unapproved, "by_date": lineup.by_date}
            sides = Selection(baseline=before, candidate=after, notes=lineup.notes, **how), None
        return api.verify(
            *sides, self.policy, redact=self.redact, client=self.client, review=self.review
        )

    def blocked(self, error: VerifyError) -> Verdict:
        outcome = Blocked(error=error, policy=self.policy)
        return Verdict(outcome, redact=redacts(self.policy, self.redact))


def redacts(policy: AnyPolicy | None, redact: bool | None) -> bool:
    return bool(policy and policy.redacts) if redact is None else redact


def _fault(baseline: Entry, candidate: Entry) -> VerifyError:
    """Why one of the two could not be read. The baseline's comes first, as it stops every row."""
    if (error := baseline.error) is None:
        assert candidate.error
        return candidate.error
    whole, hidden = (f"The baseline cannot be read. {m}" for m in (error.message, error.redacted))
    return VerifyError(error.code, whole, error.next_step, hidden)


def check_last(last: Any) -> None:
    if last is not None and (not isinstance(last, int) or last < 1):
        raise VerifyError("bad_option", "`last` is not a count of runs.", "Give 1 or more.")


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with ` (2)`, ` (3)` and so on after each that was already taken."""
    names = list(names)
    given, seen, found = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in given:
            seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return found


class Several:
    """Several verdicts as one report.

    Attributes:
        verdicts: An ordinary `Verdict` for each row, by its name.
    """

    def __init__(self, report: SeveralReport, verdicts: dict[str, Verdict]):
        self._report = report
        self.verdicts = verdicts

    @property
    def reason(self) -> str:
        """What was found, in a line."""
        return self._report.reason

    @property
    def next_step(self) -> str:
        return self._report.next_step

    @property
    def notes(self) -> tuple[str, ...]:
        return self._report.notes

    def summary(self) -> Summary:
        """The static report and picture, which every notebook viewer can show."""
        from opik_verify_nb.views.formats.summary import Summary

        return Summary(self._report)

    def widget(self) -> Picker:
        """The table and a list of the verdicts, over the explorer of the one that is chosen."""
        from opik_verify_nb.views.several.picker import Picker

        return Picker(self._report)

    def figures(self) -> dict[str, Any]:
        """The plotly figures by name, to restyle or export."""
        from opik_verify_nb.views.several.figures import figures

        return figures(self._report.panels)

    def to_dict(self) -> dict[str, Any]:
        """The findings and tables as strict JSON values."""
        return self._report.to_dict()

    def to_text(self, encoding: str = "utf-8") -> str:
        """The report as plain text, in characters that `encoding` can hold."""
        from opik_verify_nb.views.formats.text import to_text

        return to_text(self._report, encoding)

    def to_markdown(self, path: str | Path | None = None) -> str:
        """A report that fits a pull-request comment, also written to `path` if given."""
        from opik_verify_nb.views.formats.markdown import to_markdown

        return written(to_markdown(self._report), path)

    def to_html(self, path: str | Path) -> Path:
        """Write one offline page, with the plots and the report of each verdict."""
        from opik_verify_nb.views.several.page import to_html

        written(to_html(self._report), path)
        return user_path(path)

    def __repr__(self) -> str:
        return self.to_text()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.summary())
        if self._report.verdicts:
            display(self.widget())
