"""Repeated runs and reruns do not show a fall that no counted flip does."""

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.outcomes import run_tally, runs_scored
from opik_verify_nb.gate.criteria.regressions import counted
from opik_verify_nb.gate.criterion import (
    Criterion,
    not_applicable,
    passed_if,
    review_items,
    review_suite,
)
from opik_verify_nb.gate.exact import (
    can_vary,
    falls_tail,
    fisher_fall,
    passes_by_chance,
    run_counts,
    runs_lost,
    stratified_tails,
)
from opik_verify_nb.gate.findings import fails_safety
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.rule import REVIEW, Only, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import count, p_value, sentence

# The allowance keeps a p of exactly 0.01 on the right side after rounding.
UNSTABLE_P = 0.01 * (1 + 1e-9)


def stability(comparison: Comparison, policy: Keys) -> Criterion:
    items, runs = comparison.items, run_counts(comparison.items)
    fell, uncounted = _fell(runs), ~counted(items, policy)
    tested = policy.review_unstable and comparison.repeated
    collapsed, slipped, rerun = _flagged(items, runs, policy, tested)
    if not (tested or slipped.any() or rerun.any()):
        if not policy.review_unstable:
            note = "Turned off by `review_unstable: false`."
            return not_applicable("not checked", note, limit="turned off")
        note = "Each item ran once, so there are no repeats to weigh."
        return not_applicable("single runs", note, threshold=0.01)

    findings, review = [], []
    for flagged, noun, event, why in (
        (collapsed, "item", "collapsed", "Its runs collapsed"),
        (slipped, "safety item", "passed fewer runs", "This safety item passes fewer of its runs"),
        (rerun, "regression", "passed only on a rerun", "It regressed, and passed on a rerun"),
    ):
        if flagged.any():
            findings.append(f"{count(int(flagged.sum()), noun)} {event}")
            review.append(
                review_items(comparison.ids(flagged), f"{why}: " + _runs(comparison, flagged) + ".")
            )

    overall = falls = None
    note = "Repeats were not weighed." if comparison.repeated else "Each item ran once."
    if tested:
        overall, (lost, falls) = stratified_tails(runs)[0], falls_tail(runs[uncounted])
        note = f"Runs passed: {runs['baseline_passed'].sum():,} then "
        note += f"{runs['candidate_passed'].sum():,}; one-sided {p_value(overall)} for a fall."
        if lost:
            note += f" Items that fell and are not counted regressions lost {count(lost, 'run')}"
            note += f" ({p_value(falls)})."
    widely = []
    if overall is not None and overall <= UNSTABLE_P:
        widely = ["the runs fell as a whole"]
    elif falls is not None and falls <= UNSTABLE_P and not collapsed.any():
        widely = ["items lost more runs than chance gives"]
    review += [review_suite(f"{sentence(words)} {note}") for words in widely]
    return Criterion(
        state=passed_if(not (findings or widely)),
        threshold=0.01,
        observed={
            "collapsed": int(collapsed.sum()),
            "safety_slips": int(slipped.sum()),
            "passed_on_rerun": int(rerun.sum()),
            "runs_fell_p": overall,
            "items_fell_p": falls,
        },
        limit="no fall at p ≤ 0.01, no safety slip",
        finding=", ".join(findings + widely) or "runs are stable",
        note=note,
        remedy="Read the failed runs of {items} and decide whether the candidate is less reliable.",
        items=comparison.ids(collapsed | slipped | rerun | (fell & bool(widely))),
        review=tuple(review),
    )


def _flagged(
    items: pd.DataFrame, runs: pd.DataFrame, policy: Keys, tested: bool
) -> tuple[pd.Series, ...]:
    """The items that collapsed, the safety items that slipped, and those that a rerun excused."""
    fell, uncounted = _fell(runs), ~counted(items, policy)
    collapsed = fisher_fall(runs[fell & uncounted & tested]).reindex(items.index) <= UNSTABLE_P
    slipped = items["safety"] & fell & ~fails_safety(items)
    # Rerunning until an item passes must not ship it, whatever the policy turns off.
    return collapsed, slipped, items["passed_on_rerun"] & uncounted & ~items["judge_hesitated"]


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    items, runs = trials.items, run_counts(trials.items)
    tested = policy.review_unstable and bool((runs["candidate"] > 1).any())
    collapsed, slipped, rerun = _flagged(items, runs, policy, tested)
    unstable = trials.any(collapsed | slipped | rerun)
    if tested:
        passes, log_chances = passes_by_chance(runs)
        chances, seen = np.exp(log_chances), runs[["candidate_passed"]].to_numpy()
        unstable |= trials.beyond_chance(-seen[:, 0], -passes, chances, UNSTABLE_P)
        dealt = (can_vary(runs) & ~counted(items, policy)).to_numpy()[:, None]
        lost, possible = (runs_lost(runs, each) * dealt for each in (seen, passes))
        unstable |= trials.beyond_chance(lost[:, 0], possible, chances, UNSTABLE_P)
    return {REVIEW: unstable}


def _fell(runs: pd.DataFrame) -> pd.Series:
    """The items that pass a smaller share of their scored runs than before."""
    return runs["baseline_passed"] * runs["candidate"] > runs["candidate_passed"] * runs["baseline"]


def _runs(comparison: Comparison, mask: pd.Series) -> pd.Series:
    """Runs passed on each side, and in each rerun of the candidate."""

    def tally(items: pd.DataFrame, side: str) -> pd.Series:
        return run_tally(items[f"{side}_runs_passed"][mask], runs_scored(items, side)[mask])

    words = tally(comparison.items, "baseline") + " → " + tally(comparison.items, "candidate")
    for rerun in comparison.reruns[1]:
        ran = runs_scored(rerun.items, "candidate")[mask] > 0
        words += (", then " + tally(rerun.items, "candidate")).where(ran, "")
    return words


RULE = Rule(
    "stability",
    stability,
    REVIEW,
    simulate=_simulate,
    keys=("flaky_policy", "review_unstable", "safety_tags"),
    requires=(
        Only(Fact.RUNS, lambda _, policy: policy.review_unstable),
        Only(
            Fact.ITEM_TAGS, lambda c, policy: _fell(run_counts(c.items)) & bool(policy.safety_tags)
        ),
    ),
)
