"""What a source does not show never reads as a pass."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import Criterion, review_items
from opik_verify_nb.gate.rule import INSUFFICIENT, Only, Rule

_IN_WORDS = {
    Fact.TAGS: "the items' tags",
    Fact.ITEM_TAGS: "Opik's own item tags",
    Fact.RUNS: "every run of a repeated item",
    Fact.THRESHOLDS: "the pass thresholds",
    Fact.ITEMS: "that every item is there",
    Fact.CHECKS: "every check's result",
    Fact.VERSION: "that both sides ran the same version of the suite",
    Fact.LATENCY: "the latency that was measured",
    Fact.COST: "the cost that was measured",
}


def open_gaps(comparison: Comparison) -> dict[Fact, Gap]:
    """The gaps of either side that the other does not close."""
    experiments = comparison.pair.experiments
    listed = (gap for e in experiments for gap in e.info.gaps)
    gaps = {gap.fact: gap for gap in listed if gap.lost or gap.fact is Fact.ITEM_TAGS}
    if not all(e.info.export_complete for e in experiments):
        gaps.setdefault(Fact.ITEMS, Gap(Fact.ITEMS, Remedy.EXPORT_COMPLETE))
    # Tags and thresholds belong to the suite, so one side that has them is enough.
    tagged = [e for e in experiments if gaps and _shows_tags(e)]
    if tagged:
        gaps.pop(Fact.TAGS, None)
    if any(not e.info.gap(Fact.ITEM_TAGS) for e in tagged):
        gaps.pop(Fact.ITEM_TAGS, None)
    if Fact.THRESHOLDS in gaps and not _threshold_matters(comparison):
        del gaps[Fact.THRESHOLDS]
    return gaps


def evaluate(
    rule: Rule, comparison: Comparison, policy: Any, gaps: Mapping[Fact, Gap]
) -> Criterion:
    """A rule's criterion, not evaluated if a fact that it requires is unseen. A failure stands."""
    criterion = rule.evaluate(comparison, policy)
    if not rule.enabled(policy):
        return criterion
    if criterion.state == "failed":
        return _on_some_runs(criterion, rule, gaps[Fact.RUNS]) if Fact.RUNS in gaps else criterion
    for required in rule.requires:
        fact = required.fact if isinstance(required, Only) else required
        if fact not in gaps:
            continue
        where = required.where(comparison, policy) if isinstance(required, Only) else True
        if not isinstance(where, pd.Series):
            if where:
                return _not_shown(criterion, gaps[fact], "")
        elif where.any() and criterion.state != "not_evaluated":
            ids = comparison.ids(where)
            review = review_items(ids, "A tag in Opik could stop the release.")
            criterion = replace(criterion, items=ids, review=(*criterion.review, review))
            return _not_shown(criterion, gaps[fact], " on {items}")
    return criterion


def _on_some_runs(criterion: Criterion, rule: Rule, gap: Gap) -> Criterion:
    """A failure that rests on part of the runs stands, but the next step is to get the rest."""
    facts = {each.fact if isinstance(each, Only) else each for each in rule.requires}
    if Fact.RUNS not in facts and rule.on_failure != INSUFFICIENT:
        return criterion
    note = f"{criterion.note} The source may not show every run of an item, so this may be noise."
    return replace(criterion, note=note, remedy=gap.next_step)


def _not_shown(criterion: Criterion, gap: Gap, where: str) -> Criterion:
    what = _IN_WORDS[gap.fact]
    return replace(
        criterion,
        state="not_evaluated",
        finding=f"the source does not show {what}",
        note=f"The source does not show {what}{where}. {gap.next_step}",
        remedy=gap.next_step,
    )


def _shows_tags(experiment: Experiment) -> bool:
    info = experiment.info
    # A table without tags does not say that its items have none.
    would_show = info.data_is_content or info.source.startswith("opik")
    return not info.gap(Fact.TAGS) and (would_show or len(experiment.tags) > 0)


def _threshold_matters(comparison: Comparison) -> bool:
    """Whether an item with no known threshold has runs that neither all pass nor all fail."""
    items, unknown = comparison.items, comparison.pair.items["pass_threshold"].isna()
    total = items["baseline_runs_total"]
    before, after = (
        (items[f"{side}_runs_passed"] == total) | (items[f"{side}_runs_failed"] == total)
        for side in SIDES
    )
    return (
        not comparison.scoring.pass_threshold and (unknown & (total > 1) & ~(before & after)).any()
    )
