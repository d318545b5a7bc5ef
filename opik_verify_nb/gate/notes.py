"""What a reviewer should know about a pair's evidence, whatever the policy."""

from collections.abc import Iterator

from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES


def pair_notes(pair: Pair) -> Iterator[str]:
    """What the sources said, and each fact that only one side records."""
    reruns = [rerun.candidate for side in pair.reruns for rerun in side]
    for experiment in (*pair.experiments, *reruns):
        yield from experiment.info.notes
    for name, side in zip(SIDES, pair.reruns, strict=True):
        if side:
            names = ", ".join(rerun.candidate.name for rerun in side)
            yield f"Reruns of the {name}, used only to mark flaky items: {names}."
    recorded = [
        {
            "suite": bool(e.info.suite_id or e.info.suite_name),
            "suite version": bool(e.info.suite_version),
            "judge model": bool(e.info.judge_model),
            "inputs": e.items["input"].notna().any(),
            "expected outputs": e.items["expected"].notna().any(),
            "runs per item": e.items["runs_per_item"].notna().any(),
            "pass threshold": e.items["pass_threshold"].notna().any(),
        }
        for e in pair.experiments
    ]
    for name, own, other in zip(SIDES, recorded, recorded[::-1], strict=True):
        if alone := [fact for fact in own if own[fact] and not other[fact]]:
            yield f"Only the {name} records these, so they may differ unseen: {', '.join(alone)}."
