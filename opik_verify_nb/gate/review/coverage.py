"""Which findings of one comparison the review file covers, and the criteria without them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.review.file import Entry, Finding
from opik_verify_nb.gate.review.subjects import (
    CHANGED,
    REGRESSION,
    Sides,
    item_findings,
    suite_finding,
)
from opik_verify_nb.gate.rule import REVIEW, Rule

ACCEPTED = ["item_id", "what", "why", "by", "at"]
LAPSED = [*ACCEPTED, "because"]
# The counts, rates and tests. Every other rule, such as a budget, sees each item as it ran.
WITHOUT_ACCEPTED = (
    "regressions",
    "pass_rate",
    "subgroups",
    "evidence_strength",
    "attribution",
    "stability",
    "checks",
    "scores",
)
# The criteria whose review items can be accepted, where they ask for no more than a review.
REVIEWABLE = ("subgroups", "attribution", "stability", "checks", "scores", "validity", CHANGED)


def _frame(columns: list[str], rows: Sequence[tuple[Any, ...]] = ()) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=columns, dtype=TEXT)


@dataclass(frozen=True, kw_only=True, eq=False)
class Reviewed:
    """What a review file did to a decision.

    Attributes:
        accepted: `ACCEPTED`, one row per entry that applies. A null id is the whole suite.
        findings: What each of those entries accepted.
        lapsed: `LAPSED`, one row per other entry, with the id that the file gives.
        left_out: A mask of `items`: the accepted regressions. `None` if there are none.
        before: Each criterion's finding without the review, where that differs.
    """

    accepted: pd.DataFrame = field(default_factory=lambda: _frame(ACCEPTED))
    findings: tuple[Finding, ...] = ()
    lapsed: pd.DataFrame = field(default_factory=lambda: _frame(LAPSED))
    left_out: pd.Series | None = None
    before: Mapping[str, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """How many findings are accepted. Two people may have accepted the same one."""
        return len({finding.subject for finding in self.findings})


class Coverage:
    """Looks findings up among a file's entries, and remembers which entries applied."""

    def __init__(self, comparison: Comparison, entries: Sequence[Entry], sides: Sides):
        self._comparison, self._entries, self._sides = comparison, entries, sides
        self._by_subject: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.finding.baseline == sides.baseline:
                self._by_subject[entry.finding.subject].append(entry)
        self._kinds = {subject[0] for subject in self._by_subject}
        self._applied: dict[Entry, str | None] = {}
        self._seen: dict[tuple[str, str], Finding] = {}
        covered = self._covered(REGRESSION, comparison.regressed)
        self.left_out = comparison.pair.ids.isin(covered) if covered else None

    def applied_to(self, rule: Rule) -> Rule:
        """The rule less its accepted review items. What it requires of the source still holds."""
        if rule.name not in self._kinds:
            return rule
        return replace(rule, evaluate=lambda *given: self._open_part(rule, rule.evaluate(*given)))

    def reviewed(self, before: Mapping[str, str]) -> Reviewed:
        used = [entry for entry in dict.fromkeys(self._entries) if entry in self._applied]
        accepted = [(self._applied[e], e.finding.what, e.why, e.by, e.at) for e in used]
        lapsed = [
            (e.finding.item or None, e.finding.what, e.why, e.by, e.at, self._why_not(e.finding))
            for e in self._entries
            if e not in self._applied
        ]
        return Reviewed(
            accepted=_frame(ACCEPTED, accepted),
            findings=tuple(entry.finding for entry in used),
            lapsed=_frame(LAPSED, lapsed),
            left_out=self.left_out,
            before=before,
        )

    def _covered(self, what: str, mask: pd.Series) -> list[str]:
        if what not in self._kinds or not mask.any():
            return []
        findings = item_findings(self._comparison, what, mask, self._sides)
        return [item_id for item_id, found in findings.items() if self._take(found, item_id)]

    def _take(self, finding: Finding, item_id: str | None) -> bool:
        self._seen[finding.what, finding.item] = finding
        entries = [
            e for e in self._by_subject.get(finding.subject, ()) if e.finding.covers(finding)
        ]
        self._applied |= dict.fromkeys(entries, item_id)
        return bool(entries)

    def _open_part(self, rule: Rule, criterion: Criterion) -> Criterion:
        if not asks_for_review(rule, criterion):
            return criterion
        named, of_suite = review_subjects(self._comparison, criterion)
        # Only an entry for the regression itself settles an item that regressed.
        covered = self._covered(rule.name, named & ~self._comparison.regressed)
        whole = suite_finding(rule.name, criterion, self._sides) if of_suite else None
        suite_covered = whole is not None and self._take(whole, None)
        if not (taken := len(covered) + suite_covered):
            return criterion
        left = (
            rows[~(rows["item_id"].isin(covered) | (rows["item_id"].isna() & suite_covered))]
            for rows in criterion.review
        )
        criterion = replace(criterion, review=tuple(left), partial=True)
        if taken == named.sum() + of_suite:
            return replace(criterion, state="passed", finding=f"accepted: {criterion.finding}")
        return replace(
            criterion,
            finding=f"{criterion.finding} ({taken:,} accepted)",
            items=criterion.items[~criterion.items.isin(covered)],
        )

    def _why_not(self, accepted: Finding) -> str:
        if accepted.baseline != self._sides.baseline:
            return "It was accepted against another baseline."
        if (now := self._seen.get((accepted.what, accepted.item))) is None:
            return "There is no such finding now, or it can no longer be accepted."
        if now.content != accepted.content:
            return "The item was edited."
        if now.candidate != accepted.candidate:
            return "It holds for one run of the candidate alone."
        if not set(now.checks) <= set(accepted.checks):
            return "The item now fails another check." if now.item else "It now finds more."
        return "The output was the baseline's then, and is not now."


def asks_for_review(rule: Rule, criterion: Criterion) -> bool:
    """Whether a criterion fails in a way that a person can settle."""
    status = criterion.implies or rule.on_failure
    if not criterion.acceptable:
        return False
    return rule.name in REVIEWABLE and criterion.state == "failed" and status == REVIEW


def review_subjects(comparison: Comparison, criterion: Criterion) -> tuple[pd.Series, bool]:
    """The items that a criterion wants reviewed, as a mask, and whether the whole suite too."""
    ids = [each for rows in criterion.review for each in rows["item_id"].tolist()]
    named = [each for each in ids if isinstance(each, str)]
    return comparison.pair.ids.isin(named), len(named) < len(ids) or not ids
