"""What a reviewer should know about a pair's evidence, whatever the policy."""

from collections.abc import Iterator

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.wording import count


def pair_notes(pair: Pair) -> Iterator[str]:
    """What the sources said, and each fact that only one side records."""
    reruns = [rerun.candidate for side in pair.reruns for rerun in side]
    for experiment in (*pair.experiments, *reruns):
        yield from experiment.info.notes
    for name, side in zip(SIDES, pair.reruns, strict=True):
        if side:
            names = ", ".join(map(_rerun_name, side))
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


def _rerun_name(rerun: Pair) -> str:
    before, after = (int((rerun.run_counts[side] > 0).sum()) for side in SIDES)
    return rerun.candidate.name + (f" ({after:,} of {before:,} items)" if after < before else "")


def comparison_notes(comparison: Comparison) -> Iterator[str]:
    """Crashes, rows that were taken as parts, and a subset that stands for the suite."""
    items, pair = comparison.items, comparison.pair
    before, after = (int(items[f"{side}_runs_crashed"].sum()) for side in SIDES)
    if before or after:
        yield f"Crashed runs: {before:,} in the baseline, {after:,} in the candidate."
    if parts := int(items["parts"].sum()):
        note = f"On {count(parts, 'item')}, the rows that share an id are parts, such as turns, "
        note += "and all must pass."
        if pair.items["repeats"][items["parts"]].isna().any():
            note += " If they are repeats, add a `run` column or give `pass_threshold=`."
        else:
            note += " Rows are repeats only where their inputs are equal."
        yield note
    if all(experiment.info.subset for experiment in pair.experiments):
        total = max(experiment.info.items_total or 0 for experiment in pair.experiments)
        of = f" of {total:,}" if total > len(items) else ""
        yield f"Both experiments were run on a chosen subset, {len(items):,}{of} items."
