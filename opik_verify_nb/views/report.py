"""The one set of records behind every format: capped, redacted and free of control characters."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opik_verify_nb.analysis import what_if
from opik_verify_nb.evidence.digest import digest
from opik_verify_nb.evidence.version import __version__
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import LISTED, count, item_listing, listing
from opik_verify_nb.views import lists
from opik_verify_nb.views.theme import STATES, STATUSES, Look, status_look
from opik_verify_nb.views.names import has_case_policy, side_names
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.section import Cell, Link, Section, fitted, fitted_cell
from opik_verify_nb.views.templating import safe_url


@dataclass(frozen=True, kw_only=True)
class Line:
    """One criterion in words.

    Attributes:
        implies: The look of the status that it implies, if it is unmet.
    """

    name: str
    state: str
    look: Look
    finding: str
    limit: str
    note: str
    implies: Look | None

    @property
    def rule(self) -> str:
        """The limit, labelled so that it cannot be read as a finding."""
        return f"rule: {self.limit}" if self.limit and self.state != "reported" else self.limit

    @property
    def measured(self) -> str:
        return f"{self.finding} [{self.rule}]" if self.rule else self.finding


@dataclass(frozen=True, kw_only=True)
class Report:
    """A verdict as plain text in parts. A format only lays them out and escapes them.

    Attributes:
        look: The status as a heading. A hypothetical verdict's word says so.
        facts: The experiments and the suite, by label.
        supposed: What a hypothetical verdict changed, as one section; else none.
        sections: All that follows the criteria, ending with the policy.
        digest: The evidence's; `None` if the experiments could not be read.
        input_sha256: The receipt's, if the verdict is on one.
    """

    status: str
    look: Look
    reason: str
    next_step: str
    facts: tuple[tuple[str, Cell], ...]
    supposed: tuple[Section, ...]
    criteria: tuple[Line, ...]
    sections: tuple[Section, ...]
    compare_url: str | None
    digest: str | None
    input_sha256: str | None
    redacted: bool
    recorded: bool
    version: str = __version__

    @property
    def headline(self) -> str:
        return f"{self.look.word}: {self.reason}"

    @property
    def colophon(self) -> str:
        """What made the report, and from what."""
        parts = [
            f"opik_verify_nb {self.version}",
            self.digest and f"evidence {self.digest[:16]}",
            self.input_sha256 and f"receipt {self.input_sha256}",
            self.redacted and "content redacted",
            self.recorded and "recorded in Opik",
        ]
        return " · ".join(part for part in parts if isinstance(part, str))


def report(decision: Decision, rows: int = 10, width: int = 240) -> Report:
    """The report on a decision.

    Args:
        decision: Under any policy, blocked or not.
        rows: The most rows in a list.
        width: The most characters in a cell. A sentence may have four times as many.
    """
    return Report(
        status=decision.status,
        look=status_look(decision.status, decision.hypothetical),
        reason=one_line(decision.reason, 4 * width),
        next_step=one_line(decision.next_step, 4 * width),
        facts=tuple((label, fitted_cell(cell, width)) for label, cell in _facts(decision)),
        supposed=tuple(fitted(section, rows, width) for section in _supposed(decision)),
        criteria=tuple(criterion_line(decision, name, width) for name in decision.criteria),
        sections=tuple(fitted(section, rows, width) for section in _sections(decision, rows)),
        compare_url=safe_url(decision.compare_url),
        digest=None if decision.pair is None else digest(decision.pair),
        input_sha256=decision.input_sha256,
        redacted=decision.redact,
        recorded=decision.recorded,
    )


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
    )


def supposition(decision: Decision) -> tuple[str, ...]:
    """What a hypothetical verdict supposes and what the real one is; nothing for a real one."""
    if (real := decision.real) is None:
        return ()
    changed = [
        f"without {_left_out(real, value)}"
        if key == "without"
        else f"{key}: {_value(key, value, decision)}"
        for key, value in decision.supposed.items()
    ]
    return (
        f"Supposing {'; '.join(changed) or 'no change'}.",
        f"The real verdict is {status_look(real.status).word}: {real.reason}",
    )


def _facts(decision: Decision) -> Iterator[tuple[str, Cell]]:
    if decision.pair is None:
        return
    before, after = (experiment.info for experiment in decision.pair.experiments)
    names = side_names(decision.pair)
    yield "Baseline", Link(names[0], before.url)
    yield "Candidate", Link(names[1], after.url)
    if suite := after.suite_name or before.suite_name:
        version = after.suite_version
        yield "Suite", f"{suite}, version {version}" if version else suite
    yield "Items", f"{len(decision.pair):,}"


def _sections(decision: Decision, rows: int) -> Iterator[Section]:
    policy = decision.policy
    if decision.comparison is None or policy is None:
        yield from lists.mismatches(decision, rows)
    elif has_case_policy(decision):
        from opik_verify_nb.views.ledger import ledger

        yield from ledger(decision, rows)
    else:
        yield from lists.release_lists(decision, rows)
    if decision.notes:
        yield Section(title="Notes", sentences=decision.notes)
    yield from lists.configs(decision, rows)
    if policy is not None:
        yield _policy(decision, policy)


def _policy(decision: Decision, policy: AnyPolicy) -> Section:
    # The name alone: a full path would differ from one machine to the next.
    path = policy.path
    file = path and (f".opik/{path.name}" if path.parent.name == ".opik" else path.name)
    offer = "`v.policy.save()` writes these values to a file that can be reviewed and committed."
    if policy.source == "file":
        source, offer = file or "a file", ""
    elif policy.source == "defaults":
        source = "the defaults, as there is no policy file"
    else:
        source = f"changed from {file}" if file else "given inline"
    values = (f"{key}: {_value(key, value, decision)}" for key, value in policy.values.items())
    offered = offer and not decision.hypothetical and not has_case_policy(decision)
    return Section(
        title=f"Policy: {source}",
        sentences=(*([offer] if offered else []), "; ".join(values)),
        folded=policy.source != "defaults",
    )


def _value(key: str, value: Any, decision: Decision) -> str:
    if isinstance(value, str):
        return one_line(value, 80)
    if isinstance(value, list | tuple | dict) and value:
        # A case policy's manifest and exceptions are long, and name cases.
        names_cases = key not in ("evaluators", "safety_tags", "subgroup_key")
        if len(value) > LISTED or (names_cases and decision.redact):
            return count(len(value), "entry", "entries")
    return one_line(json.dumps(value, ensure_ascii=False, default=str).replace('"', ""), 320)


def _supposed(decision: Decision) -> Iterator[Section]:
    if not decision.hypothetical:
        return
    rows = [
        (
            row.name,
            f"{STATES[row.real].word}: {row.real_finding}" if row.real in STATES else "",
            f"{STATES[row.hypothetical].word}: {row.hypothetical_finding}",
        )
        for row in what_if.changes(decision).itertuples()
    ]
    yield Section(
        title="What if",
        sentences=supposition(decision),
        columns=("Criterion", "Real", "Hypothetical"),
        rows=tuple(rows),
        code=what_if.policy_diff(decision),
    )


def _left_out(real: Decision, ids: list[str]) -> str:
    if real.pair is None or not real.redact:
        return listing(ids) or "no item"
    return item_listing(real.pair, np.flatnonzero(real.pair.ids.isin(ids))) or count(
        len(ids), "item"
    )
