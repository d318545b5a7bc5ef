"""Missing results are within the limit, and no safety item lacks one."""

from dataclasses import replace

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.outcomes import runs_scored
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    passed_if,
)
from opik_verify_nb.gate.findings import checks_without_result, short_of_runs
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import at_most
from opik_verify_nb.gate.max_drop import price, usual_runs
from opik_verify_nb.gate.rule import INSUFFICIENT, Only, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import count, listing, sentence

# The share of its runs that a side may lack.
MOST_LACKING = 0.1


def completeness(comparison: Comparison, policy: Keys) -> Criterion:
    items, pair = comparison.items, comparison.pair
    unsafe = items["safety"] & short_of_runs(items)
    if comparison.scores_only:
        # Such an item has its result if both sides scored it; `scores` sees to each score.
        unsafe &= ~(comparison.unscored & comparison.has_scores)
    unrun = max(0, *((e.info.items_total or 0) - len(e.items) for e in pair.experiments))
    if all(e.info.subset for e in pair.experiments):
        unrun = 0
    missing = int(comparison.missing.sum()) + unrun
    due = items["baseline_runs_total"].mask(comparison.unscored, 0)
    short = {side: due - runs_scored(items, side) for side in SIDES}
    if comparison.scores_only:
        # No run passes or fails here: a side is short of those that crashed or never ran.
        due = items["baseline_runs_total"]
        answered = {side: pair.run_counts[side] - items[f"{side}_runs_crashed"] for side in SIDES}
        short = {side: (due - answered[side]).mask(comparison.unscored, 0) for side in SIDES}
    thin = [side for side in SIDES if short[side].sum() > MOST_LACKING * due.sum() * (1 + 1e-9)]
    lacking = comparison.missing | unsafe | (sum(short[side] for side in thin) > 0)
    finding, notes = f"{count(missing, 'item')} missing", []
    for side in thin:
        words = f"the {side} lacks {short[side].sum():,} of its {count(int(due.sum()), 'run')}"
        notes.append(sentence(f"{words}, over a tenth"))
        if missing <= policy.max_missing:
            finding = f"{finding}, {words}" if missing or side != thin[0] else words
    if comparison.missing.any():
        notes.append("Missing: {missing}.")
    if unsafe.any():
        finding += f", {count(int(unsafe.sum()), 'safety item')} incomplete"
        notes.append("Safety items short of a result: {unsafe}.")
    if lacking.any() and len(lost := checks_without_result(comparison, lacking)):
        often = lost.groupby("check").size().sort_values(ascending=False, kind="stable")
        notes.append(f"Checks without a result: {listing(often.index.tolist())}.")
    if runs := sum(int(side[comparison.scored].sum()) for side in short.values()):
        notes.append(f"{count(runs, 'run')} missing on items that were decided by their others.")
    if unrun:
        notes.append(f"{count(unrun, 'item')} of the suite ran on neither side.")
    which = "{items}" if lacking.any() else "the whole suite"
    # To keep the results and replace only some would be to choose among them.
    again = [side for side in SIDES if unrun or short[side][lacking].any()]
    sides, size = " and the ".join(again), ""
    if again:
        size = f" ({price(comparison, len(again) * (len(items) + unrun) * usual_runs(comparison))})"
    criterion = Criterion(
        state=passed_if(missing <= policy.max_missing and not unsafe.any() and not thin),
        threshold=policy.max_missing,
        observed=missing,
        limit=f"at most {policy.max_missing:,}, no safety item",
        finding=finding,
        note=" ".join(notes) or "Every item that has checks has a result on both sides.",
        remedy=f"Run the {sides or 'experiments'} again{size}, so that every check has a result "
        f"on {which}, and verify the new run. A rerun fills no gap.",
        items=comparison.ids(lacking),
        mentions={"missing": comparison.ids(comparison.missing), "unsafe": comparison.ids(unsafe)},
    )
    if unrun and criterion.passed and policy.safety_tags:
        note = f"{criterion.note} Their tags were not read, so they may be safety items."
        return replace(criterion, state="not_evaluated", note=note)
    return criterion


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    missing, unscored = (trials.items["change"] == kind for kind in ("missing", "unscored"))
    unsafe = trials.any(short_of_runs(trials.items) & trials.items["safety"] & ~unscored)
    return {INSUFFICIENT: (trials.sum(missing) > policy.max_missing) | unsafe}


RULE = Rule(
    "completeness",
    completeness,
    INSUFFICIENT,
    requires=(
        Fact.ITEMS,
        Fact.CHECKS,
        Fact.VERSION,
        Only(Fact.ITEM_TAGS, lambda c, policy: short_of_runs(c.items) & bool(policy.safety_tags)),
    ),
    margin=at_most("max_missing"),
    simulate=_simulate,
    keys=("max_missing", "safety_tags"),
)
