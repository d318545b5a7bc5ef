"""The one report behind every format and the explorer. It is redacted once, here."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from opik_verify_nb.analysis import what_if
from opik_verify_nb.analysis.configs import config_differences
from opik_verify_nb.evidence.digest import digest
from opik_verify_nb.evidence.version import __version__
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.keys import KEYS, Keys
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.gate.wording import LISTED, count, listing
from opik_verify_nb.views import links, lists
from opik_verify_nb.views.excerpt import Excerpt, criterion_line
from opik_verify_nb.views.names import has_case_policy, side_names
from opik_verify_nb.views.plain import one_line, visible
from opik_verify_nb.views.redaction import redacted, redacted_configs
from opik_verify_nb.views.review_lists import review_lists
from opik_verify_nb.views.section import Cell, Link, Section, fitted, fitted_cell
from opik_verify_nb.views.templating import safe_url
from opik_verify_nb.views.theme import STATES, Look, status_look

MOST_ROWS = 50


class Report:
    """What is shown of one verdict. Each part is worked out when it is first asked for.

    Attributes:
        whole: The outcome with its content, for frames in memory. Views show `outcome`.
        redacted: Whether `outcome` is a copy without content.
        recorded: Whether the verdict has been recorded in Opik.
    """

    def __init__(self, outcome: Outcome, *, redact: bool = False, origin: Report | None = None):
        self.whole = outcome
        self.redacted = redact
        self.recorded = False
        self._origin = origin

    @cached_property
    def outcome(self) -> Outcome:
        if not self.redacted:
            return self.whole
        origin = self._origin.outcome if self._origin else None
        return redacted(self.whole, origin and (origin.context.real or origin))

    def what_if(self, **changes: Any) -> Report:
        """The report on a hypothetical outcome. It shares this one's copy of the real outcome."""
        return Report(what_if.what_if(self.whole, **changes), redact=self.redacted, origin=self)

    @property
    def look(self) -> Look:
        return status_look(self.whole.status, self.whole.context.hypothetical)

    @property
    def reason(self) -> str:
        return visible(self.outcome.reason)

    @property
    def next_step(self) -> str:
        return visible(self.outcome.next_step)

    @property
    def criteria(self) -> dict[str, Criterion]:
        return self.outcome.criteria if isinstance(self.outcome, Decision) else {}

    @cached_property
    def digest(self) -> str | None:
        return None if self.whole.pair is None else digest(self.whole.pair)

    @cached_property
    def compare_url(self) -> str | None:
        """The source's own page that compares the two sides, if both are on one server."""
        return None if self.whole.pair is None else links.compare_url(self.whole.pair)

    @cached_property
    def configs(self) -> list[tuple[str, str, str]]:
        """Each setting that differs: its dotted key, and both sides' values as text."""
        found = [] if self.whole.pair is None else config_differences(self.whole.pair)
        rows = (
            (".".join(path), _setting(before), _setting(after))
            for path, before, after in (redacted_configs(found) if self.redacted else found)
        )
        return list(dict.fromkeys(rows))

    @cached_property
    def hypothesis(self) -> tuple[str, ...]:
        """What a hypothetical verdict changed and what the real one is; nothing for a real one."""
        context = self.outcome.context
        if (real := context.real) is None:
            return ()
        changed = [
            f"without {listing(value) or 'no item'}"
            if key == "without"
            else f"{key}: {_value(value)}"
            for key, value in context.changes.items()
        ]
        return (
            f"Changed for this what-if: {'; '.join(changed) or 'nothing'}.",
            f"The real verdict is {status_look(real.status).word}: {real.reason}",
        )

    @cached_property
    def sections(self) -> list[Section]:
        """All that follows the criteria, with at most `MOST_ROWS` rows in a list."""
        outcome = self.outcome
        if isinstance(outcome, Blocked):
            sections = lists.mismatches(outcome, MOST_ROWS)
        elif has_case_policy(outcome):
            from opik_verify_nb.views.ledger import ledger

            sections = [*ledger(outcome, MOST_ROWS)]
        else:
            sections = lists.release_lists(outcome, MOST_ROWS) + review_lists(outcome, MOST_ROWS)
        if outcome.notes:
            sections.append(Section(title="Notes", sentences=outcome.notes))
        sections += lists.configs(self.configs, MOST_ROWS)
        # A policy that met no experiment explains nothing.
        if outcome.policy and outcome.pair is not None:
            sections.append(_policy(outcome, outcome.policy))
        return sections

    def excerpt(self, rows: int = 10, width: int = 240) -> Excerpt:
        """The report at one size.

        Args:
            rows: The most rows in a list.
            width: The most characters in a cell. A sentence may have four times as many.
        """
        outcome = self.outcome
        return Excerpt(
            look=self.look,
            reason=one_line(outcome.reason, 4 * width),
            next_step=one_line(outcome.next_step, 4 * width),
            facts=tuple((label, fitted_cell(cell, width)) for label, cell in _facts(outcome)),
            what_if=tuple(fitted(section, rows, width) for section in self._changes),
            criteria=()
            if isinstance(outcome, Blocked)
            else tuple(criterion_line(outcome, name, width) for name in outcome.criteria),
            sections=tuple(fitted(section, rows, width) for section in self.sections),
            compare_url=safe_url(self.compare_url),
            digest=self.digest,
            colophon=self._colophon,
        )

    @cached_property
    def _changes(self) -> list[Section]:
        if not self.hypothesis:
            return []
        rows = [
            (
                row.name,
                f"{STATES[row.real].word}: {row.real_finding}" if row.real in STATES else "",
                f"{STATES[row.hypothetical].word}: {row.hypothetical_finding}",
            )
            for row in what_if.changes(self.outcome).itertuples()
        ]
        section = Section(
            title="What if",
            sentences=self.hypothesis,
            columns=("Criterion", "Real", "Hypothetical"),
            rows=tuple(rows),
            code=what_if.policy_diff(self.outcome),
        )
        return [section]

    @property
    def _colophon(self) -> str:
        receipt = self.whole.context.input_sha256
        parts = [
            f"opik_verify_nb {__version__}",
            self.digest and f"evidence {self.digest[:16]}",
            receipt and f"receipt {receipt}",
            self.redacted and "content redacted",
            self.recorded and "recorded in Opik",
        ]
        return " · ".join(part for part in parts if isinstance(part, str))


def _facts(outcome: Outcome) -> Iterator[tuple[str, Cell]]:
    if outcome.pair is None:
        return
    before, after = (experiment.info for experiment in outcome.pair.experiments)
    names = side_names(outcome.pair)
    yield "Baseline", Link(names[0], before.url)
    yield "Candidate", Link(names[1], after.url)
    if outcome.pair.choice.by_date:
        yield "Order", "by date, the older as the baseline"
    elif outcome.pair.choice.newer:
        yield "Order", "as given, though the candidate is the older"
    if suite := after.suite_name or before.suite_name:
        version = after.suite_version
        yield "Suite", f"{suite}, version {version}" if version else suite
    yield "Items", f"{len(outcome.pair):,}"


def _policy(outcome: Outcome, policy: AnyPolicy) -> Section:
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
    # As in a saved file, the keys that Opik lacks stand only where they were set.
    unset = {} if has_case_policy(outcome) else Keys().values
    values = (
        f"{key}: {_value(value)}"
        for key, value in policy.values.items()
        if key not in unset or KEYS[key].in_opik or value != unset[key]
    )
    offered = offer and not outcome.context.hypothetical and not has_case_policy(outcome)
    return Section(
        title=f"Policy: {source}",
        sentences=(*([offer] if offered else []), "; ".join(values)),
        folded=policy.source != "defaults",
    )


def _value(value: Any) -> str:
    if isinstance(value, str):
        return one_line(value, 80)
    if isinstance(value, list | tuple | dict) and len(value) > LISTED:
        return count(len(value), "entry", "entries")
    return one_line(json.dumps(value, ensure_ascii=False, default=str).replace('"', ""), 320)


def _setting(value: Any) -> str:
    if value is None:
        return "(not set)"
    return json.dumps(value) if isinstance(value, bool | int | float) else str(value)
