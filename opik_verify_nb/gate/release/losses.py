"""What a lossy form of the results cannot show. A loss never reads as a pass."""

from dataclasses import replace

import numpy as np

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.gate.criterion import Criterion, to_review
from opik_verify_nb.gate.wording import item_phrase

_LOST = {
    "tags": "the items' tags",
    "runs": "every run of a repeated item",
    "thresholds": "the pass thresholds",
    "items": "that every item is there",
    "checks": "every check's result",
    "version": "that both sides ran the same version of the suite",
    "latency": "the latency that was measured",
    "cost": "the cost that was measured",
}


def unless_lost(criterion: Criterion, comparison: Comparison, *needs: str) -> Criterion:
    """The criterion, not evaluated if a fact that it needs was lost. A failure still stands."""
    losses = _losses(comparison)
    lost = next((need for need in needs if need in losses), None)
    if lost is None or criterion.state == "failed":
        return criterion
    return _not_shown(criterion, _LOST[lost], losses[lost])


def unless_tagged_unseen(criterion: Criterion, comparison: Comparison, items: Mask) -> Criterion:
    """The criterion, not evaluated if a tag that only Opik shows on `items` could fail it."""
    pair = comparison.pair
    steps = [(gap := e.info.gap("item_tags")) and gap.next_step for e in pair.experiments]
    step = steps[1] or steps[0]
    seen = any(_has_tags(e) and not s for e, s in zip(pair.experiments, steps, strict=True))
    if not step or seen or not items.any() or criterion.state in ("failed", "not_evaluated"):
        return criterion
    doubted = np.flatnonzero(items)
    return replace(
        _not_shown(criterion, f"Opik's own tags on {item_phrase(pair, doubted)}", step),
        finding="the source does not show Opik's own item tags",
        items=doubted,
        review=(*criterion.review, to_review(doubted, "A tag in Opik could stop the release.")),
    )


def _not_shown(criterion: Criterion, what: str, step: str) -> Criterion:
    return replace(
        criterion,
        state="not_evaluated",
        finding=f"the source does not show {what}",
        note=f"The source does not show {what}. {step}",
        remedy=step,
    )


def _has_tags(experiment: Experiment) -> bool:
    info = experiment.info
    # A table without tags does not say that its items have none.
    would_show = info.data_is_content or info.source.startswith("opik")
    return "tags" not in info.losses and (would_show or len(experiment.tags) > 0)


@memo
def _losses(comparison: Comparison) -> dict[str, str]:
    pair = comparison.pair
    losses = {**pair.baseline.info.losses, **pair.candidate.info.losses}
    if not all(e.info.export_complete for e in pair.experiments):
        losses.setdefault("items", "Load a complete export of both experiments.")
    # Tags and thresholds belong to the suite, so one side that has them is enough.
    if any(map(_has_tags, pair.experiments)):
        losses.pop("tags", None)
    depends = pair.known("pass_threshold").isna().to_numpy() & (comparison.total > 1)
    clear = [
        (s.passed == comparison.total) | (s.failed == comparison.total) for s in comparison.sides
    ]
    if comparison.scoring.pass_threshold or not (depends & ~(clear[0] & clear[1])).any():
        losses.pop("thresholds", None)
    return losses
