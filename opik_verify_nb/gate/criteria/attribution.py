"""No item flips on an output that did not change."""

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import Criterion, not_applicable, passed_if, review_items
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import at_most
from opik_verify_nb.gate.rule import REVIEW, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import count


def attribution(comparison: Comparison, policy: Keys) -> Criterion:
    recorded = [(e.runs["output"] != "").any() for e in comparison.pair.experiments]
    if any(recorded) and not all(recorded) and (comparison.fixed | comparison.regressed).any():
        side = SIDES[int(recorded[0])]
        return Criterion(
            state="not_evaluated",
            threshold=0,
            finding=f"the {side} has no outputs",
            note=f"Without the {side}'s outputs, no flip can be traced to the judge.",
            remedy=f"Load the {side} with its outputs, and verify again.",
        )
    if not all(recorded):
        note = "Outputs are not recorded on both sides, so none can be shown to be unchanged."
        return not_applicable("no outputs", note, threshold=0)
    same, hesitated = comparison.items["same_output"], comparison.items["judge_hesitated"]
    why = "The same output passed on one side and failed on the other"
    note = why + ": {items}." if same.any() else "No flip has the same output on both sides."
    if hesitated.any():
        note += f" The judge hesitated on {hesitated.sum():,}, "
        note += "left out of `regressions` and the sign test."
    return Criterion(
        state=passed_if(not same.any()),
        threshold=0,
        observed=int(same.sum()),
        limit="none allowed",
        finding=f"{count(int(same.sum()), 'flip')} on an unchanged output",
        note=note,
        remedy="Read the judge's reasons on {items} and decide which result is right.",
        items=comparison.ids(same),
        review=(
            review_items(comparison.ids(same & ~hesitated), f"{why}."),
            review_items(comparison.ids(hesitated), f"{why}, and the judge hesitated."),
        ),
    )


def _simulate(trials: Trials, _: Keys) -> Statuses:
    if "same_output" in trials.unknown:
        return None
    return {REVIEW: trials.any(trials.items["same_output"])}


RULE = Rule("attribution", attribution, REVIEW, margin=at_most(), simulate=_simulate, keys=())
