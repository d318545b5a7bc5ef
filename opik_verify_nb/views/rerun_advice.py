"""Which items to run again, the lines that do it, and what the reruns so far have shown."""

from collections.abc import Iterator

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.max_drop import price, usual_runs
from opik_verify_nb.gate.next_step import sides_to_rerun, unsettled
from opik_verify_nb.gate.wording import count, item_listing
from opik_verify_nb.views.names import has_case_policy

_MOST_IDS = 12


def advice(decision: Decision) -> Iterator[str]:
    """What is known of each regression, and what is still to be run."""
    if has_case_policy(decision):
        # One failed run fails a case, so more runs settle nothing.
        yield decision.next_step
        return
    comparison = decision.gated
    items, regressed, again = comparison.items, comparison.regressed, unsettled(comparison)
    reproduced = items["reproduced"].fillna(False).astype(bool) & regressed
    undone = ~items["reproduced"].fillna(True).astype(bool) & regressed
    rest = regressed & ~(again | reproduced | undone)
    judged, flaky = rest & items["same_output"], rest & ~items["same_output"] & items["flaky"]
    rerun = sides_to_rerun(comparison, again)
    sides = " and the ".join(rerun)
    size = price(comparison, len(rerun) * int(again.sum()) * usual_runs(comparison))
    for mask, words in (
        (comparison.missing, "No result on {}. A rerun fills no gap: run that experiment anew"),
        (again, f"The lines below rerun the {sides} ({size}) on {{}} that chance could explain"),
        (reproduced, "Reruns reproduced {}"),
        (undone, "Reruns did not reproduce {}, and change no pass or fail"),
        (judged, "The output is the same on both sides of {}, so read the judge's reasons"),
        (flaky, "The repeats already show both passes and failures on {}"),
        (rest & ~judged & ~flaky, "The runs at hand are enough to read the traces of {}"),
    ):
        if mask.any():
            noun = "item" if mask is comparison.missing else "regressed item"
            ids = comparison.ids(mask)
            yield f"{words.format(count(len(ids), noun))}: {item_listing(ids)}."
    if not decision.passing and not again.any():
        yield f"Next step: {decision.next_step}"


def rerun_lines(decision: Decision) -> str:
    """Python that reruns the unsettled regressions and verifies again; empty if there are none."""
    comparison = decision.gated
    if has_case_policy(decision) or not (mask := unsettled(comparison)).any():
        return ""
    sides, info = sides_to_rerun(comparison, mask), comparison.pair.candidate.info
    name = repr(info.suite_name) if info.suite_name else "DATASET_NAME"
    from_opik = info.source.startswith("opik")
    if from_opik and (info.declared_checks or len(comparison.pair.candidate.declared)):
        lines = [
            "# `run_tests` cannot choose items, so it reruns the whole suite.",
            f"suite = opik.Opik().get_test_suite({name})",
            *(f"{side}_rerun = opik.run_tests(suite, {side}_task).experiment_id" for side in sides),
        ]
    else:
        trials = int(comparison.items["candidate_runs_total"][mask].max())
        lines = [f"ids = {_ids(comparison, mask)}"]
        if not from_opik or info.private_ids:
            lines.append("# Any results for these ids will do. If they are an Opik dataset's:")
        lines += [
            f"dataset = opik.Opik().get_dataset({name})",
            f"only = dict(dataset_item_ids=ids, trial_count={trials}, scoring_metrics=metrics)",
            *(
                f"{side}_rerun = opik.evaluate(dataset, {side}_task, **only).experiment_id"
                for side in sides
            ),
        ]
    if comparison.pair.choice.unapproved or comparison.pair.choice.by_date:
        lines.append("# Two arguments vouch for the baseline. Is it the released run?")
    lines += ["v = ov.verify(", "    v.baseline, v.candidate, v.policy,"]
    for side, earlier in zip(SIDES, comparison.reruns, strict=True):
        given = [f"*v.{side}_reruns"] * bool(earlier) + [f"{side}_rerun"] * (side in sides)
        lines += [f"    {side}_reruns=[{', '.join(given)}],"] * bool(given)
    return "\n".join([*lines, ")  # with any other arguments that you gave before"])


def _ids(comparison: Comparison, mask: pd.Series) -> str:
    """The ids as Python: spelled out if they are few and are no content."""
    ids = as_text_column(comparison.ids(mask))
    private = redacted_ids(comparison.pair, comparison.ids(mask)).str.startswith("#").any()
    if private or len(ids) > _MOST_IDS:
        return "v.rerun_ids"
    return repr(ids.tolist())
