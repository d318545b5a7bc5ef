"""What a lossy form of the results cannot show. A loss never reads as a pass."""

from dataclasses import replace

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.experiment import Loss
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.gate.criterion import Criterion

_LOST = {
    "tags": "the items' tags",
    "runs": "every run of a repeated item",
    "thresholds": "the pass thresholds",
    "items": "that every item is there",
    "checks": "every check's result",
}


def unless_lost(criterion: Criterion, comparison: Comparison, *needs: Loss) -> Criterion:
    """The criterion, not evaluated if a fact that it needs was lost. A failure still stands."""
    losses = _losses(comparison)
    lost = next((need for need in needs if need in losses), None)
    if lost is None or criterion.state == "failed":
        return criterion
    return replace(
        criterion,
        state="not_evaluated",
        finding=f"the source does not show {_LOST[lost]}",
        note=f"The source does not show {_LOST[lost]}. {losses[lost]}",
        remedy=losses[lost],
    )


@memo
def _losses(comparison: Comparison) -> dict[Loss, str]:
    pair = comparison.pair
    losses = {**pair.baseline.info.losses, **pair.candidate.info.losses}
    if not all(e.info.export_complete for e in pair.experiments):
        losses.setdefault("items", "Load a complete export of both experiments.")
    # Tags and thresholds belong to the suite, so one side that has them is enough.
    if any(
        "tags" not in e.info.losses and (len(e.tags) or e.info.data_is_content)
        for e in pair.experiments
    ):
        losses.pop("tags", None)
    depends = pair.known("pass_threshold").isna().to_numpy() & (comparison.total > 1)
    clear = [
        (s.passed == comparison.total) | (s.failed == comparison.total) for s in comparison.sides
    ]
    if comparison.scoring.pass_threshold or not (depends & ~(clear[0] & clear[1])).any():
        losses.pop("thresholds", None)
    return losses
