"""A verdict under the case policy as a ledger: what was reviewed, what blocks, what is unknown."""

from collections.abc import Iterator

import pandas as pd

from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.keyed import lookup
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.gate.decision import Decision, Outcome
from opik_verify_nb.gate.wording import count
from opik_verify_nb.guardian.audit import Audit, audit_of
from opik_verify_nb.guardian.finding_codes import Code
from opik_verify_nb.guardian.manifest import PRESERVE
from opik_verify_nb.guardian.receipt_out import LIMITS
from opik_verify_nb.guardian.worst import worst_scores
from opik_verify_nb.views.section import Section, trace

_UNKNOWN = "(not recorded)"
_MODES = {
    "all-required": "every case must pass every evaluator",
    PRESERVE: "what the baseline passed must still pass, as must every critical case, and each "
    "failure of the baseline needs a reviewed exception",
}


def ledger(decision: Outcome, rows: int = 200) -> tuple[Section, ...]:
    """The ledger, with at most `rows` rows in a list; nothing if no case policy was applied.

    Each id stands beside its place in the manifest, so that a hashed one can be looked up.
    """
    if not isinstance(decision, Decision) or (found := audit_of(decision)) is None:
        return ()
    return (
        _identities(found),
        _comparable(found, decision.withheld),
        *_failure_sections(found, rows),
        _unresolved(found, rows),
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
    critical = found.cases["critical"].sum()
    return Section(
        title="Reviewed identities and policy",
        sentences=(
            f"The mode is {policy.mode}: {_MODES[policy.mode]}.",
            f"The manifest lists {count(len(policy.cases), 'case')}, {critical:,} of "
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
            for before, after, new in found.totals.itertuples(index=False)
        ]
    return Section(
        title="Comparable" if found.comparable else "Not comparable",
        sentences=tuple(sentences),
        columns=("Evaluator", "Passes at", "Range", "Baseline", "Candidate", "New failures"),
        rows=tuple(
            (e.name, _pass_mark(e), f"{e.minimum} to {e.maximum}", *figures[number])
            for number, e in enumerate(found.manifest.evaluators)
        ),
    )


def _failure_sections(found: Audit, most: int) -> Iterator[Section]:
    scores, preserving = found.scores, found.manifest.mode == PRESERVE
    new, critical = scores["new_failure"], scores["critical_failure"]

    def section(title: str, mask: pd.Series, rule: str, empty: str = "None.") -> Section:
        if not mask.any():
            return Section(title=title, sentences=(empty,))
        return _failures(found, scores[mask], title, rule, most)

    known = "None." if found.comparable else "None is known."
    yield section("Critical blockers", critical, "No exception waives these.", known)
    if not found.comparable:
        return
    above = (new & critical).sum()
    aside = f", besides {above:,} among the critical blockers." if above else "."
    rule = f"Each one blocks. The baseline passed these{aside}"
    yield section("New failures", new & ~critical, rule, f"None{aside}")
    rule = "Each needs a reviewed exception." if preserving else "Each one blocks."
    old = scores["baseline_failed"] & (scores["candidate_failed"] | scores["unreviewed"])
    yield section("Failures that the baseline already had", old, rule)
    if preserving:
        used = scores["baseline_failed"] & scores["review_ref"].notna() & ~scores["blocking"]
        rule = "Each covers one failure of the baseline, on one evaluator."
        yield section("Exceptions used", used, rule)


def _failures(found: Audit, scores: pd.DataFrame, title: str, rule: str, most: int) -> Section:
    """A section whose rows are a case and an evaluator, with the worst score of each side."""
    # Those that decide the verdict lead, so that a cut never hides them.
    rows = scores.sort_values(["unreviewed", "critical_failure"], ascending=False)[:most]
    worst = [worst_scores(found, side, rows) for side in SIDES]
    marks = {evaluator.name: _pass_mark(evaluator) for evaluator in found.manifest.evaluators}
    review = rows["review_ref"].mask(rows["blocking"], rows["review_ref"] + " (does not waive it)")
    ids, entries = _cases(found, rows)
    columns = {
        "Case": ids,
        "Manifest entry": entries,
        "Evaluator": rows["evaluator"],
        "Passes at": [marks[name] for name in rows["evaluator"]],
        "Baseline": ["none" if score is None else str(score) for score in worst[0]["score"]],
        "Candidate": ["none" if score is None else str(score) for score in worst[1]["score"]],
        "Exception": review.mask(rows["unreviewed"], "none reviewed").fillna(""),
        "Trace": [trace(url) for url in worst[1]["trace_url"].fillna("")],
    }
    return Section(
        title=f"{title} ({len(scores):,})",
        sentences=(rule,),
        columns=tuple(columns),
        rows=tuple(zip(*columns.values(), strict=True)),
        left_out=len(scores) - len(rows),
        items=tuple(ids),
    )


def _unresolved(found: Audit, most: int) -> Section:
    gaps, title = found.gaps, "Unresolved evidence"
    if gaps.empty:
        lacking = int(found.scores["unreviewed"].sum())
        words = f"No reviewed exception covers {count(lacking, 'failure')} of the baseline"
        return Section(title=title, sentences=(f"{words}, listed above." if lacking else "None.",))
    rows = gaps.assign(whole_run=gaps["item_id"].isna())
    rows = rows.sort_values(["whole_run", "critical"], ascending=False)[:most]
    kinds = zip(rows["code"], rows["side"], strict=True)
    columns = (
        [Code(code).meaning.format(side=side) for code, side in kinds],
        *_cases(found, rows),
        rows["evaluator"].astype(TEXT).fillna(""),
        rows["code"],
    )
    return Section(
        title=f"{title} ({len(gaps):,})",
        columns=("Finding", "Case", "Manifest entry", "Evaluator", "Code"),
        rows=tuple(zip(*columns, strict=True)),
        left_out=len(gaps) - len(rows),
    )


def _cases(found: Audit, rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Each row's id, and its place in the manifest; empty where it has none."""
    places = zip(lookup(found.cases, "entry", rows, ["item_id"]), rows["critical"], strict=True)
    entries = [
        "" if pd.isna(entry) else f"{entry:,}" + (", critical" if critical else "")
        for entry, critical in places
    ]
    return found.shown_ids(rows).fillna("").tolist(), entries


def _pass_mark(evaluator: Evaluator) -> str:
    return f"{evaluator.threshold} or {'more' if evaluator.direction == 'higher' else 'less'}"
