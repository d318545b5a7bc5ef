"""A report cut to the size of one format, and free of control characters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.section import Cell, Section
from opik_verify_nb.views.theme import STATES, STATUSES, Look

_FOLDS = {"passed": "Also met", "not_applicable": "Not applicable"}
# Criteria that have no arithmetic to check unless they find something.
_GUARDS = ("attribution", "completeness", "checks", "scores")


@dataclass(frozen=True, kw_only=True)
class Line:
    """One criterion in words.

    Attributes:
        implies: The look of the status that it implies, if it is unmet.
        decides: Whether that is the verdict's status.
        minor: Whether it does not apply, or is a guard that found nothing.
    """

    name: str
    state: str
    look: Look
    finding: str
    limit: str
    note: str
    implies: Look | None
    decides: bool = False
    minor: bool = False

    @property
    def rule(self) -> str:
        """The limit, labelled so that it cannot be read as a finding."""
        return f"rule: {self.limit}" if self.limit and self.state != "reported" else self.limit

    @property
    def measured(self) -> str:
        return f"{self.finding} [{self.rule}]" if self.rule else self.finding


@dataclass(frozen=True)
class Fold:
    """Minor criteria in one state, which share a line."""

    title: str
    look: Look
    lines: list[Line]

    @property
    def words(self) -> str:
        named = ", ".join(f"{line.name} ({line.finding})" for line in self.lines)
        return f"{self.look.mark} {self.title}: {named}"


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """A verdict as plain text in parts. A format only lays them out and escapes them.

    Attributes:
        look: The status as a heading. A hypothetical verdict's word says so.
        facts: The experiments and the suite, by label.
        what_if: What a hypothetical verdict changed, as one section; else none.
        sections: All that follows the criteria, ending with the policy.
        digest: The evidence's; `None` if the experiments could not be read.
        colophon: What made the report, and from what.
    """

    look: Look
    reason: str
    next_step: str
    facts: tuple[tuple[str, Cell], ...]
    what_if: tuple[Section, ...]
    criteria: tuple[Line, ...]
    sections: tuple[Section, ...]
    compare_url: str | None
    digest: str | None
    colophon: str

    @property
    def reading_order(self) -> tuple[list[Line], list[Fold]]:
        return in_reading_order(self.criteria)

    @property
    def headline(self) -> str:
        return f"{self.look.word}: {self.reason}"


class Reportable(Protocol):
    """What the formats lay out: the report of one verdict, or of several."""

    def excerpt(self, rows: int = ..., width: int = ...) -> Excerpt: ...


def criterion_line(decision: Decision, name: str, width: int = 240) -> Line:
    criterion = decision.criteria[name]
    return Line(
        name=one_line(name, width),
        state=criterion.state,
        look=STATES[criterion.state],
        finding=one_line(criterion.finding, width),
        limit=one_line(criterion.limit, width),
        note=one_line(criterion.note, 4 * width),
        implies=STATUSES.get(decision.implied.get(name, "")),
        decides=name in decision.deciding,
        minor=_is_minor(name, criterion),
    )


def in_reading_order(lines: Iterable[Line]) -> tuple[list[Line], list[Fold]]:
    """The criteria that have a line each, those that weigh most first; and the others."""
    ranked = sorted(lines, key=lambda line: (not line.decides, not line.implies))
    folds = [
        Fold(title, STATES[state], [line for line in ranked if line.minor and line.state == state])
        for state, title in _FOLDS.items()
    ]
    return [line for line in ranked if not line.minor], [fold for fold in folds if fold.lines]


def _is_minor(name: str, criterion: Criterion) -> bool:
    # One that is turned off still has its figure, which must stay in sight.
    if criterion.state == "not_applicable":
        return criterion.observed is None
    return criterion.state == "passed" and name in _GUARDS and not criterion.observed
