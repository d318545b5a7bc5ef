"""The case policy's criteria. Each answers for some of the audit's findings."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Mask, distinct
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.pair import SIDES
from opik_verify_nb.gate.case.audit import NONE, Audit, audit, losses
from opik_verify_nb.gate.case.codes import BY_NUMBER, IDENTITY_CODES, Code
from opik_verify_nb.gate.case.manifest import PRESERVE, Manifest
from opik_verify_nb.gate.criterion import WHOLE_SUITE, Criterion, to_review
from opik_verify_nb.gate.wording import count, item_listing, listing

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

    def __call__(self, comparison: Comparison, manifest: Manifest) -> Criterion:
        found = audit(comparison, manifest)
        gaps = found.gaps[np.isin(found.gaps["code"], self.codes)]
        if gaps.empty:
            return _met(self.limit, "met")
        kinds = gaps.groupby(["code", "side"], sort=False)
        meanings = [meaning(code, side) for (code, side), _ in kinds]
        notes, reviews = [], []
        for words, (_, rows) in zip(meanings, kinds, strict=True):
            sentence = words[0].upper() + words[1:]
            notes.append(f"{sentence}{_subjects(found, rows)}.")
            if rows["item"].iloc[0] == NONE:
                reviews.append(to_review(WHOLE_SUITE, notes[-1]))
            else:
                reviews.append(to_review(distinct(rows["item"].to_numpy()), f"{sentence}."))
        return replace(
            _failed(found, gaps, self.limit, ", and ".join(meanings), " ".join(notes)),
            review=tuple(reviews),
        )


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


def baseline_failures(comparison: Comparison, manifest: Manifest) -> Criterion:
    found = audit(comparison, manifest)
    if manifest.mode != PRESERVE:
        note = "Under all-required, the baseline's scores excuse nothing and decide nothing."
        return Criterion(state="not_applicable", finding="not used in this mode", note=note)
    if not found.comparable:
        return _NOT_COMPARABLE
    kind = "baseline failure", "without a reviewed exception"
    criterion = _failures(found, found.unreviewed, Code.UNREVIEWED_FAILURE, *kind)
    why = "The baseline fails this case, and no reviewed exception covers that."
    return replace(criterion, review=(to_review(criterion.items, why),))


def critical_cases(comparison: Comparison, manifest: Manifest) -> Criterion:
    """No exception waives it, and a failure is named even where other evidence is lacking."""
    found = audit(comparison, manifest)
    if not found.critical.any():
        note = "The manifest marks no case as critical."
        return Criterion(state="not_applicable", finding="no critical case", note=note)
    if not found.comparable and not found.critical_failures.any():
        return _NOT_COMPARABLE
    kind = "failure", "on critical cases"
    return _failures(found, found.critical_failures, Code.FAILED, *kind)


def required_cases(comparison: Comparison, manifest: Manifest) -> Criterion:
    found = audit(comparison, manifest)
    if not found.comparable:
        return _NOT_COMPARABLE
    kind = "new failure" if manifest.mode == PRESERVE else "failure", "on cases not marked critical"
    grid = found.blocking & ~found.critical_failures
    return _failures(found, grid, Code.FAILED, *kind)


def meaning(code: int, side: int) -> str:
    """A finding in words, without its case and evaluator."""
    return BY_NUMBER[code].meaning.format(side=SIDES[side])


def _failures(found: Audit, grid: Mask, code: Code, noun: str, where: str) -> Criterion:
    case, evaluator = np.nonzero(grid)
    finding = f"{count(len(case), noun)} {where}"
    if not len(case):
        return _met("none allowed", finding)
    side = int(code == Code.FAILED)
    rows = pd.DataFrame(
        {"code": int(code), "side": side, "item": found.items[case], "evaluator": evaluator}
    )
    return _failed(found, rows, "none allowed", finding, f"{finding}{_subjects(found, rows)}.")


def _met(limit: str, finding: str) -> Criterion:
    return Criterion(state="passed", threshold=0, observed=0, limit=limit, finding=finding, note="")


def _failed(found: Audit, rows: pd.DataFrame, limit: str, finding: str, note: str) -> Criterion:
    items = rows["item"].to_numpy()
    first = np.append(found.critical, False)[items].argmax()
    return Criterion(
        state="failed",
        threshold=0,
        observed=len(rows),
        limit=limit,
        finding=finding,
        note=note,
        remedy=_remedy(found, *rows.iloc[first]),
        items=distinct(items[items != NONE]),
    )


def _remedy(found: Audit, code: int, side: int, item: int, evaluator: int) -> str:
    if code == Code.EXPORT and (steps := losses(found.pair.experiments[side].info)):
        return steps[0]
    case = "" if item == NONE else "case " + item_listing(found.pair, np.array([item]))
    name = listing([found.manifest.evaluators[evaluator].name])
    return BY_NUMBER[code].remedy.format(side=SIDES[side], case=case, evaluator=name)


def _subjects(found: Audit, rows: pd.DataFrame) -> str:
    """The cases and evaluators that some findings of one kind concern."""
    items, evaluators = (pd.unique(rows[key].to_numpy()) for key in ("item", "evaluator"))
    words = ""
    if evaluators[0] != NONE:
        words += f" ({listing([found.manifest.evaluators[at].name for at in evaluators])})"
    if items[0] != NONE:
        words += f": {item_listing(found.pair, items)}"
    return words
