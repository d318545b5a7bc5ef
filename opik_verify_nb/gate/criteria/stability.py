"""Repeated runs do not show a fall that no flip does."""

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.outcomes import run_tally
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.regressions import counted
from opik_verify_nb.gate.criterion import (
    Criterion,
    not_applicable,
    passed_if,
    review_items,
    review_suite,
)
from opik_verify_nb.gate.exact import fisher_fall, run_counts, stratified_tails
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.rule import REVIEW, Only, Rule
from opik_verify_nb.gate.wording import count, p_value

# The allowance keeps a p of exactly 0.01 on the right side after rounding.
UNSTABLE_P = 0.01 * (1 + 1e-9)


def stability(comparison: Comparison, policy: Keys) -> Criterion:
    if not policy.review_unstable:
        note = "Turned off by `review_unstable: false`."
        return not_applicable("not checked", note, limit="turned off")
    items = comparison.items
    slipped = items["safety"] & _newly_failing(items)
    if not comparison.repeated and not slipped.any():
        note = "Each item ran once, so there are no repeats to weigh."
        return not_applicable("single runs", note, threshold=0.01)

    runs = run_counts(items)
    fell = runs["baseline_passed"] * runs["candidate"] > runs["candidate_passed"] * runs["baseline"]
    collapsed = fisher_fall(runs[fell & ~counted(items, policy)]).reindex(items.index) <= UNSTABLE_P
    p = stratified_tails(runs)[0] if comparison.repeated else None

    findings, review = [], []
    for flagged, noun, event, why in (
        (collapsed, "item", "collapsed", "Its runs collapsed"),
        (slipped, "safety item", "newly failed a run", "This safety item failed no run before"),
    ):
        if flagged.any():
            rows = items[flagged]
            before, after = (
                run_tally(rows[f"{s}_runs_passed"], rows[f"{s}_runs_total"]) for s in SIDES
            )
            findings.append(f"{count(len(rows), noun)} {event}")
            review.append(review_items(rows["item_id"], f"{why}: " + before + " → " + after + "."))
    overall = p is not None and p <= UNSTABLE_P
    note = "Each item ran once."
    if p is not None:
        note = f"Runs passed: {runs['baseline_passed'].sum():,} then "
        note += f"{runs['candidate_passed'].sum():,}; one-sided {p_value(p)} for a fall."
    if overall:
        findings.append("the runs fell as a whole")
        review.append(review_suite(f"The runs fell as a whole. {note}"))
    return Criterion(
        state=passed_if(not findings),
        threshold=0.01,
        observed={
            "collapsed": int(collapsed.sum()),
            "safety_slips": int(slipped.sum()),
            "runs_fell_p": p,
        },
        limit="no fall at p ≤ 0.01, no safety slip",
        finding=", ".join(findings) or "runs are stable",
        note=note,
        remedy="Read the failed runs of {items} and decide whether the candidate is less reliable.",
        items=comparison.ids(collapsed | slipped | (fell & overall)),
        review=tuple(review),
    )


def _newly_failing(items: pd.DataFrame) -> pd.Series:
    return (items["baseline_runs_failed"] == 0) & (items["candidate_runs_failed"] > 0)


RULE = Rule(
    "stability",
    stability,
    REVIEW,
    requires=(
        Fact.RUNS,
        Only(Fact.ITEM_TAGS, lambda c, policy: _newly_failing(c.items) & bool(policy.safety_tags)),
    ),
    enabled=lambda policy: policy.review_unstable,
)
