"""What the reports of several candidates and of a history share."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.version import __version__
from opik_verify_nb.gate.wording import listing, percent
from opik_verify_nb.views.excerpt import Excerpt
from opik_verify_nb.views.plain import Words, one_line, visible
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.section import Cell, Section, fitted, fitted_cell
from opik_verify_nb.views.several.panels import Panel
from opik_verify_nb.views.theme import STATUSES, Look

# Tables of verdicts are what was asked for, so a format with short lists still shows this many.
_LEAST_ROWS = 12
# An id may be a whole prompt.
ID_WIDTH = 90

# The heading's look, what was found (the most telling first) and the next step.
Finding = tuple[Look, list[str], str]
_MOST_REASONS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class SeveralReport(ABC):
    """What is shown of several verdicts. Their words come from each one's own `Report`.

    Attributes:
        error: The fault that left no rows at all.
        notes: Sentences on how the experiments were chosen.
    """

    redacted: bool
    error: VerifyError | None = None
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def verdicts(self) -> dict[str, Report]:
        """Every verdict by a name of its own, in the order in which to offer them."""

    @property
    def panels(self) -> dict[str, Panel]:
        return {} if self.error else self._panels()

    @property
    def reason(self) -> str:
        return visible(" ".join(self._heading[1]))

    @property
    def title(self) -> str:
        """The first finding alone, short enough to stand whole over a picture."""
        look, found, _ = self._heading
        return one_line(f"{look.word}: {found[0].rstrip('.;')}", 105)

    @property
    def next_step(self) -> str:
        return visible(self._heading[2])

    def excerpt(self, rows: int = 10, width: int = 240) -> Excerpt:
        """The report at one size, as `Report.excerpt` gives it."""
        sections = [] if self.error else self._sections
        sizes = [max(rows, _LEAST_ROWS) if rows and part.items else rows for part in sections]
        colophon = [f"opik_verify_nb {__version__}", *["content redacted"] * self.redacted]
        return Excerpt(
            look=self._heading[0],
            reason=one_line(self.reason, 4 * width),
            next_step=one_line(self.next_step, 4 * width),
            facts=tuple((label, fitted_cell(cell, width)) for label, cell in self._facts()),
            what_if=(),
            criteria=(),
            sections=tuple(map(fitted, sections, sizes, [width] * len(sections), strict=True)),
            compare_url=None,
            digest=None,
            colophon=" · ".join(colophon),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "reason": self.reason,
            "next_step": self.next_step,
            "error": self.error and self.error.code,
            **self._data(),
            "notes": list(self.notes),
            "redacted": self.redacted,
        }

    def shown_ids(self, ids: Iterable[str]) -> list[str]:
        """Ids as this report shows them: hashed if any verdict would hash them."""
        whole = shown = pd.Series(list(ids), dtype=TEXT)
        for pair in self._pairs() if self.redacted and len(whole) else ():
            shown = shown.where(shown != whole, redacted_ids(pair, whole))
        return shown.tolist()

    def _pairs(self) -> list[Pair]:
        pairs = (report.whole.pair for report in self.verdicts.values())
        return [pair for pair in pairs if pair is not None]

    def _reasons(self, title: str, keys: Mapping[str, str]) -> Iterator[Section]:
        """Why some rows do not pass. `keys` has each row's name, and its key in `verdicts`."""
        # A run that could not be read must not be crowded out, and needs its next step.
        names = sorted(keys, key=lambda name: -self.verdicts[keys[name]].whole.exit_code)
        shared = defaultdict(list)
        for name in names[:_MOST_REASONS]:
            report = self.verdicts[keys[name]]
            step = f" {report.next_step}" * (report.whole.status == "blocked")
            shared[report.reason + step].append(name)
        if shared:
            yield Section(
                title=title,
                columns=("Name", "Reason"),
                rows=tuple((listing(own), Words(reason)) for reason, own in shared.items()),
                left_out=len(names[_MOST_REASONS:]),
                items=tuple(keys[own[0]] for own in shared.values()),
            )

    def _own_notes(self) -> list[Section]:
        """How the runs were chosen, then the policy as a verdict shows it."""
        notes = [Section(title="Notes", sentences=self.notes)] if self.notes else []
        first = next((r for r in self.verdicts.values() if r.whole.pair is not None), None)
        return notes + ([_without_offer(first.sections[-1])] if first else [])

    @cached_property
    def _heading(self) -> Finding:
        if error := self.error:
            message = error.redacted if self.redacted else error.message
            return STATUSES["blocked"], [message], error.next_step
        return self._finding()

    @cached_property
    def _sections(self) -> list[Section]:
        return [*self._lists(), *self._own_notes()]

    @abstractmethod
    def _finding(self) -> Finding: ...

    @abstractmethod
    def _facts(self) -> Iterable[tuple[str, Cell]]: ...

    @abstractmethod
    def _lists(self) -> Iterable[Section]: ...

    @abstractmethod
    def _panels(self) -> dict[str, Panel]: ...

    @abstractmethod
    def _data(self) -> dict[str, Any]: ...


def _without_offer(policy: Section) -> Section:
    """The last sentence has the values. Any before it speaks of a single verdict, as `v`."""
    return replace(policy, sentences=policy.sentences[-1:], folded=True)


def status_words(status: Any) -> str:
    look = STATUSES.get(status) if isinstance(status, str) else None
    return f"{look.mark} {look.word.lower()}" if look else written(status, str)


def written(value: Any, write: Callable[[Any], str] = percent) -> str:
    """A value in words; nothing where it is missing."""
    return "" if pd.isna(value) else write(value)


def with_interval(values: Sequence[Any], write: Callable[[float], str]) -> str:
    """`+1.5 (-2 to +5)`, from a value and its bounds."""
    value, low, high = (written(each, write) for each in values)
    return f"{value} ({low} to {high})" if value and low else value


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))
