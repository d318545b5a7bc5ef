"""The case policy's criteria. Each answers for some of the audit's findings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import Criterion, not_applicable, review_items, review_suite
from opik_verify_nb.gate.wording import count, listing, sentence
from opik_verify_nb.guardian.audit import Audit, steps_to_complete
from opik_verify_nb.guardian.finding_codes import IDENTITY_CODES, Code
from opik_verify_nb.guardian.manifest import PRESERVE

_NOT_COMPARABLE = Criterion(
    state="not_evaluated",
    threshold=0,
    limit="none allowed",
    finding="withheld",
    note="Scores are not compared until the evidence is complete.",
)


@dataclass(frozen=True)
class Evidence:
    """A criterion that is met when the audit has none of `codes`."""

    codes: tuple[Code, ...]
    limit: str

    def __call__(self, audit: Audit) -> Criterion:
        if audit.comparable or (gaps := audit.gaps[audit.gaps["code"].isin(self.codes)]).empty:
            return _met(self.limit, "met")
        meanings, notes, reviews = [], [], []
        mentions: dict[str, pd.Series] = {}
        for (code, side), rows in gaps.groupby(["code", "side"], sort=False, dropna=False):
            meanings.append(words := Code(code).meaning.format(side=side))
            subjects, named = _subjects(rows, f"{side} {code}")
            notes.append(sentence(words + subjects))
            mentions |= named
            if named:
                reviews.append(review_items(_items(audit, rows), sentence(words)))
            else:
                reviews.append(review_suite(notes[-1]))
        finding, note = ", and ".join(meanings), " ".join(notes)
        criterion = _failed(audit, gaps, self.limit, finding, note, mentions)
        return replace(criterion, review=tuple(reviews))


BASELINE = Evidence((Code.BASELINE,), "the run that the policy names")
DISTINCT = Evidence((Code.SAME_RUN,), "two different runs")
DATASET = Evidence(tuple(IDENTITY_CODES), "the policy's project, dataset and version")
EXPORT = Evidence((Code.EXPORT,), "complete results on both sides")
APPLICATION = Evidence((Code.APPLICATION,), "a revision for both sides")
VERSIONS = Evidence((Code.VERSION,), "the policy's version of each evaluator")
CASES = Evidence((Code.NO_CASE, Code.UNEXPECTED), "the manifest's cases and no others")
CONTENT = Evidence((Code.CONTENT,), "the reviewed content in each case that ran")
TASKS = Evidence((Code.TASK,), "a successful task in each case that ran")
SCORES = Evidence((Code.NO_SCORE,), "every evaluator's score for each case that ran")


def baseline_failures(audit: Audit) -> Criterion:
    if audit.manifest.mode != PRESERVE:
        note = "Under all-required, the baseline's scores excuse nothing and decide nothing."
        return not_applicable("not used in this mode", note)
    if not audit.comparable:
        return _NOT_COMPARABLE
    rows = audit.failures("unreviewed")
    criterion = _none_of(audit, rows, "baseline failure", "without a reviewed exception")
    why = "The baseline fails this case, and no reviewed exception covers that."
    return replace(criterion, review=(review_items(criterion.items, why),))


def critical_cases(audit: Audit) -> Criterion:
    """No exception waives it, and a failure is named even where other evidence is lacking."""
    if not audit.cases["critical"].any():
        return not_applicable("no critical case", "The manifest marks no case as critical.")
    rows = audit.failures("critical_failure")
    if rows.empty and not audit.comparable:
        return _NOT_COMPARABLE
    return _none_of(audit, rows, "failure", "on critical cases")


def required_cases(audit: Audit) -> Criterion:
    if not audit.comparable:
        return _NOT_COMPARABLE
    rows = audit.failures("blocking")
    noun = "new failure" if audit.manifest.mode == PRESERVE else "failure"
    return _none_of(audit, rows[~rows["critical"]], noun, "on cases not marked critical")


def _none_of(audit: Audit, rows: pd.DataFrame, noun: str, where: str) -> Criterion:
    finding = f"{count(len(rows), noun)} {where}"
    if rows.empty:
        return _met("none allowed", finding)
    subjects, mentions = _subjects(rows, "cases")
    return _failed(audit, rows, "none allowed", finding, f"{finding}{subjects}.", mentions)


def _met(limit: str, finding: str) -> Criterion:
    return Criterion(state="passed", threshold=0, observed=0, limit=limit, finding=finding, note="")


def _failed(
    audit: Audit,
    rows: pd.DataFrame,
    limit: str,
    finding: str,
    note: str,
    mentions: Mapping[str, pd.Series],
) -> Criterion:
    """The criterion for some findings. Its remedy is that of the first, a critical one if any."""
    first = rows.loc[[rows["critical"].idxmax()]]
    return Criterion(
        state="failed",
        threshold=0,
        observed=len(rows),
        limit=limit,
        finding=finding,
        note=note,
        remedy=_remedy(audit, *(first[key].iloc[0] for key in ("code", "side", "evaluator"))),
        items=_items(audit, rows),
        mentions={**mentions, "case": first["item_id"].dropna()},
    )


def _items(audit: Audit, rows: pd.DataFrame) -> pd.Series:
    return audit.ids(count_by_item(rows) > 0)


def _remedy(audit: Audit, code: str, side: str, evaluator: str) -> str:
    if code == Code.EXPORT and (
        steps := steps_to_complete(audit.pair.experiments[SIDES.index(side)].info)
    ):
        return steps[0]
    name = "" if pd.isna(evaluator) else listing([evaluator])
    return Code(code).remedy.format(side=side, case="case {case}", evaluator=name)


def _subjects(rows: pd.DataFrame, placeholder: str) -> tuple[str, dict[str, pd.Series]]:
    """The evaluators and cases that findings of one kind concern, and the mention of the cases."""
    evaluators, ids = (rows[key].dropna().drop_duplicates() for key in ("evaluator", "item_id"))
    words = f" ({listing(evaluators.tolist())})" if len(evaluators) else ""
    return (f"{words}: {{{placeholder}}}", {placeholder: ids}) if len(ids) else (words, {})
