"""Enough items are scored on both sides."""

from typing import Any

from opik_verify_nb.evidence.changed_items import is_changed
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.outcomes import is_scored
from opik_verify_nb.gate.criterion import Criterion, passed_if
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, in_items
from opik_verify_nb.gate.max_drop import price, usual_runs
from opik_verify_nb.gate.rule import INSUFFICIENT, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import count


def min_items(comparison: Comparison, policy: Keys) -> Criterion:
    judged = comparison.has_scores if comparison.scores_only else comparison.scored
    scored = int(judged.sum())
    note = f"{scored:,} of {count(len(comparison.items), 'item')} scored on both sides"
    changed = is_changed(comparison.pair)
    others = {"missing": comparison.missing, "unscored": comparison.unscored & ~changed}
    for kind, mask in (others | {"changed": changed}).items():
        note += f", {left:,} {kind}" if (left := (mask & ~judged).sum()) else ""
    more = policy.min_items - scored
    runs = price(comparison, 2 * more * usual_runs(comparison)) if more > 0 else ""
    return Criterion(
        state=passed_if(scored >= policy.min_items),
        threshold=policy.min_items,
        observed=scored,
        limit=f"at least {policy.min_items:,}",
        finding=f"{count(scored, 'item')} scored",
        note=note + ".",
        remedy=f"Score {count(more, 'more item')} on both sides ({runs}) and verify again.",
        items=comparison.ids(~judged),
    )


def _margin(criterion: Criterion, *_: Any) -> Margin:
    found, limit = criterion.observed, criterion.threshold
    return in_items(found - limit, "short", value=found, limit=limit, key="min_items", admits=found)


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    judged = trials.items["change"] != "missing" if trials.scores_only else is_scored(trials.items)
    return {INSUFFICIENT: trials.sum(judged) < policy.min_items}


RULE = Rule("min_items", min_items, INSUFFICIENT, margin=_margin, simulate=_simulate)
