"""The criteria that call for a person: the judge, attribution and stability."""

import numpy as np

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.frames import run_tally
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.gate.criterion import WHOLE_SUITE, Criterion, to_review, verdict_of
from opik_verify_nb.gate.exact import fisher_fall, run_tails
from opik_verify_nb.gate.release.flips import unchanged_outputs
from opik_verify_nb.gate.release.keys import Keys
from opik_verify_nb.gate.release.losses import unless_lost, unless_tagged_unseen
from opik_verify_nb.gate.release.outcomes import counted_regressions
from opik_verify_nb.gate.wording import count, item_phrase, p_value

JUDGE_SAMPLE = 5
# The allowance keeps a p of exactly 0.01 on the right side after rounding.
UNSTABLE_P = 0.01 * (1 + 1e-9)


def judge(comparison: Comparison, policy: Keys) -> Criterion:
    return _judge(comparison, policy.judge_validated)


@memo
def _judge(comparison: Comparison, validated: bool) -> Criterion:
    models = [e.info.judge_model for e in comparison.pair.experiments if e.info.judge_model]
    model = f"Judge model: {models[0]}." if models else "The judge model is not recorded."
    if validated:
        return Criterion(
            state="passed",
            threshold=True,
            observed=True,
            limit="validated",
            finding="judge validated",
            note=f"The policy says that the judge was checked against people's labels. {model}",
        )
    failing = comparison.scored & (comparison.candidate.failed > 0)
    kinds = [comparison.regressed, comparison.fixed, failing, comparison.scored]
    items = np.concatenate([np.flatnonzero(kind)[: 2 * JUDGE_SAMPLE] for kind in kinds])
    items = np.array(list(dict.fromkeys(items))[:JUDGE_SAMPLE], np.int64)
    why = "Nobody has said that the judge agrees with people: `judge_validated` is false."
    return Criterion(
        state="failed",
        threshold=True,
        observed=False,
        limit="validated",
        finding="judge not validated",
        note=f"{count(len(items), 'decision')} of the judge to check, flips first. {model}",
        remedy="Check the judge's decisions against people's labels, starting with the review "
        "items, and set `judge_validated: true` if they agree.",
        items=items,
        review=(to_review(WHOLE_SUITE, why), to_review(items, "Check the judge's decision.")),
    )


def attribution(comparison: Comparison, policy: Keys) -> Criterion:
    return _attribution(comparison)


@memo
def _attribution(comparison: Comparison) -> Criterion:
    unchanged = unchanged_outputs(comparison)
    items = np.flatnonzero(unchanged.items)
    if not all(e.runs["output"].notna().any() for e in comparison.pair.experiments):
        note = "Outputs are not recorded on both sides, so none can be shown to be unchanged."
        return Criterion(state="not_applicable", threshold=0, finding="no outputs", note=note)
    why = "The same output passed on one side and failed on the other"
    named = item_phrase(comparison.pair, items)
    note = "No flip has the same output on both sides."
    if len(items):
        note = f"{why}: {named}."
    if doubted := int(unchanged.hesitant.sum()):
        note += f" The judge hesitated on {doubted:,}, left out of `regressions` and the sign test."
    return Criterion(
        state=verdict_of(not len(items)),
        threshold=0,
        observed=len(items),
        limit="none allowed",
        finding=f"{count(len(items), 'flip')} on an unchanged output",
        note=note,
        remedy=f"Read the judge's reasons on {named} and decide which result is right.",
        items=items,
        review=(
            to_review(np.flatnonzero(unchanged.items & ~unchanged.hesitant), f"{why}."),
            to_review(np.flatnonzero(unchanged.hesitant), f"{why}, and the judge hesitated."),
        ),
    )


def stability(comparison: Comparison, policy: Keys) -> Criterion:
    if not policy.review_unstable:
        note = "Turned off by `review_unstable: false`."
        return Criterion(
            state="not_applicable", limit="turned off", finding="not checked", note=note
        )
    # Only the keys that it reads, so that a change to another finds it done.
    read = Keys(safety_tags=policy.safety_tags, flaky_policy=policy.flaky_policy)
    criterion = unless_lost(_stability(comparison, read), comparison, "runs")
    if not policy.safety_tags:
        return criterion
    return unless_tagged_unseen(criterion, comparison, _newly_failing(comparison))


def _newly_failing(comparison: Comparison) -> Mask:
    return (comparison.baseline.failed == 0) & (comparison.candidate.failed > 0)


@memo
def _stability(comparison: Comparison, policy: Keys) -> Criterion:
    before, after = comparison.sides
    slipped = comparison.pair.tagged(policy.safety_tags) & _newly_failing(comparison)
    if not comparison.repeated and not slipped.any():
        note = "Each item ran once, so there are no repeats to weigh."
        return Criterion(state="not_applicable", threshold=0.01, finding="single runs", note=note)

    collapsed = np.zeros_like(slipped)
    fell = before.passed * after.scored > after.passed * before.scored
    at = np.flatnonzero(fell & ~counted_regressions(comparison, policy))
    counts = (before.passed[at], after.passed[at]), (before.scored[at], after.scored[at])
    collapsed[at] = fisher_fall(*counts) <= UNSTABLE_P
    p = run_tails(before, after)[0] if comparison.repeated else None

    findings, review = [], []
    for flagged, noun, event, why in (
        (collapsed, "item", "collapsed", "Its runs collapsed"),
        (slipped, "safety item", "newly failed a run", "This safety item failed no run before"),
    ):
        if len(items := np.flatnonzero(flagged)):
            tallies = [run_tally(s.passed[items], comparison.total[items]) for s in (before, after)]
            findings.append(f"{count(len(items), noun)} {event}")
            review.append(to_review(items, f"{why}: " + tallies[0] + " → " + tallies[1] + "."))
    overall = p is not None and p <= UNSTABLE_P
    note = "Each item ran once."
    if p is not None:
        note = f"Runs passed: {before.passed.sum():,} then {after.passed.sum():,}; "
        note += f"one-sided {p_value(p)} for a fall."
    if overall:
        findings.append("the runs fell as a whole")
        review.append(to_review(WHOLE_SUITE, f"The runs fell as a whole. {note}"))
    items = np.flatnonzero(collapsed | slipped | (fell & overall))
    return Criterion(
        state=verdict_of(not findings),
        threshold=0.01,
        observed={
            "collapsed": int(collapsed.sum()),
            "safety_slips": int(slipped.sum()),
            "runs_fell_p": p,
        },
        limit="no fall at p ≤ 0.01, no safety slip",
        finding=", ".join(findings) or "runs are stable",
        note=note,
        remedy=f"Read the failed runs of {item_phrase(comparison.pair, items)} "
        "and decide whether the candidate is less reliable.",
        items=items,
        review=tuple(review),
    )
