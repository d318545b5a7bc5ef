"""A verdict under the case policy as a ledger: what was reviewed, what blocks, what is unknown."""

from collections.abc import Iterator

import numpy as np

from opik_verify_nb.evidence.arrays import Ints, Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.gate.case.audit import NONE, Audit
from opik_verify_nb.gate.case.codes import CODES
from opik_verify_nb.gate.case.criteria import meaning
from opik_verify_nb.gate.case.manifest import PRESERVE
from opik_verify_nb.gate.case.policy import audit_of
from opik_verify_nb.gate.case.worst import score_values, worst_results
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import count
from opik_verify_nb.views.receipt import LIMITS
from opik_verify_nb.views.section import Cell, Section, trace

_UNKNOWN = "(not recorded)"
_CASE = ("Case", "Manifest entry")
_MODES = {
    "all-required": "every case must pass every evaluator",
    PRESERVE: "what the baseline passed must still pass, as must every critical case, and each "
    "failure of the baseline needs a reviewed exception",
}


def ledger(decision: Decision, most: int = 200) -> tuple[Section, ...]:
    """The ledger, with at most `most` rows in a list; nothing if no case policy was applied.

    Under `redact` an id that is content shows as a hash, beside its place in the manifest.
    """
    if (found := audit_of(decision)) is None:
        return ()
    return (
        _identities(found),
        _comparable(found, decision.withheld),
        *_Failures(found, decision.applied[0], most).sections(),
        _unresolved(found, most),
        Section(title="Smallest next check", sentences=(decision.next_step,)),
        Section(title="What a pass does not establish", sentences=LIMITS),
    )


def _identities(found: Audit) -> Section:
    policy, infos = found.manifest, [experiment.info for experiment in found.pair.experiments]
    facts = {
        "Project": (policy.project_id, *(info.project_id for info in infos)),
        "Dataset": (policy.dataset_id, *(info.suite_id for info in infos)),
        "Dataset version": (policy.dataset_version, *(info.suite_version for info in infos)),
        "Run": (policy.baseline_run_id, *(info.experiment_id for info in infos)),
        "Application": ("any", *(info.application_ref for info in infos)),
    }
    for e in policy.evaluators:
        versions = (info.evaluator_versions.get(e.name) for info in infos)
        facts[f"Version of {e.name}"] = (e.version, *versions)
    return Section(
        title="Reviewed identities and policy",
        sentences=(
            f"The mode is {policy.mode}: {_MODES[policy.mode]}.",
            f"The manifest lists {count(len(policy.cases), 'case')}, {found.critical.sum():,} of "
            f"them critical. The baseline's review is {policy.baseline_review_ref}.",
        ),
        columns=("Fact", "Policy", "Baseline", "Candidate"),
        rows=tuple((fact, *(v or _UNKNOWN for v in values)) for fact, values in facts.items()),
    )


def _comparable(found: Audit, withheld: bool) -> Section:
    sentences = [
        "Both runs hold every case of the manifest, as reviewed and fully scored."
        if found.comparable
        else "The evidence has gaps, listed below, so the runs' scores are not compared."
    ]
    cases = len(found.manifest.cases)
    figures = [("", "", "")] * len(found.manifest.evaluators)
    if withheld:
        sentences.append("Totals and rates are withheld while the decision is inconclusive.")
    else:
        figures = [
            (f"{before:,} of {cases:,}", f"{after:,} of {cases:,}", f"{new:,}")
            for before, after, new in found.tallies.itertuples(index=False)
        ]
    return Section(
        title="Comparable" if found.comparable else "Not comparable",
        sentences=tuple(sentences),
        columns=("Evaluator", "Passes at", "Range", "Baseline", "Candidate", "New failures"),
        rows=tuple(
            (e.name, _mark(found, number), f"{e.minimum} to {e.maximum}", *figures[number])
            for number, e in enumerate(found.manifest.evaluators)
        ),
    )


class _Failures:
    """The sections whose rows are a case and an evaluator, with the worst score of each side."""

    def __init__(self, found: Audit, comparison: Comparison, most: int):
        self.found, self.comparison, self.most = found, comparison, most

    def sections(self) -> Iterator[Section]:
        found, preserving = self.found, self.found.manifest.mode == PRESERVE
        known = "None is known." if not found.comparable else "None."
        yield self._section(
            "Critical blockers", found.critical_failures, "No exception waives these.", known
        )
        if not found.comparable:
            return
        above = int((found.new_failures & found.critical_failures).sum())
        aside = f", besides {above:,} among the critical blockers." if above else "."
        yield self._section(
            "New failures",
            found.new_failures & ~found.critical_failures,
            f"Each one blocks. The baseline passed these{aside}",
            f"None{aside}",
        )
        rule = "Each needs a reviewed exception." if preserving else "Each one blocks."
        old = found.failed[0] & (found.failed[1] | found.unreviewed)
        yield self._section("Failures that the baseline already had", old, rule)
        if preserving:
            used = found.failed[0] & (found.exception != NONE) & ~found.blocking
            rule = "Each covers one failure of the baseline, on one evaluator."
            yield self._section("Exceptions used", used, rule)

    def _section(self, title: str, grid: Mask, rule: str, empty: str = "None.") -> Section:
        found, (case, evaluator) = self.found, np.nonzero(grid)
        total = len(case)
        if not total:
            return Section(title=title, sentences=(empty,))
        # Those that decide the verdict lead, so that a cut never hides them.
        weight = 2 * found.unreviewed[case, evaluator] + found.critical_failures[case, evaluator]
        first = np.argsort(-weight, kind="stable")[: self.most]
        case, evaluator = case[first], evaluator[first]
        items, scores = found.items[case], []
        for side in self.comparison.sides:
            rows = worst_results(self.comparison, side, items, evaluator)
            scores.append(["none" if v is None else str(v) for v in score_values(side, rows)])
        # The rows of the candidate are the last that were looked up.
        links = side.experiment.runs["trace_url"].array.take(side.result_run[rows]).fillna("")
        columns: tuple[list[str] | list[Cell], ...] = (
            *_cases(found, items),
            [found.manifest.evaluators[number].name for number in evaluator],
            [_mark(found, number) for number in evaluator.tolist()],
            *scores,
            [self._review(*cell) for cell in zip(case.tolist(), evaluator.tolist(), strict=True)],
            [trace(link) for link in links],
        )
        return Section(
            title=f"{title} ({total:,})",
            sentences=(rule,),
            columns=(
                *_CASE,
                "Evaluator",
                "Passes at",
                "Baseline",
                "Candidate",
                "Exception",
                "Trace",
            ),
            rows=tuple(zip(*columns, strict=True)),
            left_out=total - len(case),
            items=tuple(items.tolist()),
        )

    def _review(self, case: int, evaluator: int) -> str:
        found = self.found
        if (exception := found.exception[case, evaluator]) == NONE:
            return "none reviewed" if found.unreviewed[case, evaluator] else ""
        review = found.manifest.exceptions["review_ref"].iloc[exception]
        return f"{review} (does not waive it)" if found.blocking[case, evaluator] else review


def _unresolved(found: Audit, most: int) -> Section:
    gaps, title = found.gaps, "Unresolved evidence"
    if gaps.empty:
        lacking = count(int(found.unreviewed.sum()), "failure")
        words = f"No reviewed exception covers {lacking} of the baseline, listed above."
        return Section(title=title, sentences=(words if found.unreviewed.any() else "None.",))
    # Whole runs first, then critical cases.
    urgent = np.append(found.critical, 2)[gaps["item"]]
    codes, sides, items, evaluators = gaps.to_numpy()[np.argsort(-urgent, kind="stable")[:most]].T
    names = [*(evaluator.name for evaluator in found.manifest.evaluators), ""]
    columns = (
        [meaning(code, side) for code, side in zip(codes, sides, strict=True)],
        *_cases(found, items),
        [names[number] for number in evaluators],
        [CODES[code] for code in codes],
    )
    return Section(
        title=f"{title} ({len(gaps):,})",
        columns=("Finding", *_CASE, "Evaluator", "Code"),
        rows=tuple(zip(*columns, strict=True)),
        left_out=len(gaps) - len(codes),
    )


def _cases(found: Audit, items: Ints) -> tuple[list[str], list[str]]:
    """Each item's id as it may be shown, and its place in the manifest, counted from 1."""
    labels = iter(found.pair.labels(items[items != NONE]))
    entries = [
        "" if case == NONE else f"{case + 1:,}" + (", critical" if found.critical[item] else "")
        for item, case in zip(items, np.append(found.case, NONE)[items], strict=True)
    ]
    return ["" if item == NONE else next(labels) for item in items], entries


def _mark(found: Audit, number: int) -> str:
    evaluator = found.manifest.evaluators[number]
    return f"{evaluator.threshold} or {'more' if evaluator.direction == 'higher' else 'less'}"
