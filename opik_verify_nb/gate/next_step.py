"""The next step of a verdict that does not pass: what can be done now, and what else holds."""

from typing import TYPE_CHECKING

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.evidence_strength import tested_flips
from opik_verify_nb.gate.exact import fisher_fall, run_counts, sign_test
from opik_verify_nb.gate.key_values import RELATIVE
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.requirements import open_gaps
from opik_verify_nb.gate.review.coverage import asks_for_review, review_subjects
from opik_verify_nb.gate.review.subjects import REGRESSION, acceptable
from opik_verify_nb.gate.rule import HOLD
from opik_verify_nb.gate.wording import item_phrase

if TYPE_CHECKING:
    from opik_verify_nb.gate.decision import Decision

CHANCE = 0.05
_BY_ID = '`v.accept(ids, why="...")`'


def next_step(decision: Decision) -> str:
    """The step for the criterion that comes first, and the names of the other gates that hold."""
    first = "safety" if "safety" in decision.deciding else decision.deciding[0]
    step = decision.criteria[first].remedy
    if not isinstance(decision.policy, Keys):
        return step
    rule = next(rule for rule in decision.policy.rules if rule.name == first)
    if _rests_on_regressions(decision, first):
        step = _for_regressions(decision, decision.pair.ids.isin(decision.results[first].items))
    elif asks_for_review(rule, criterion := decision.results[first]):
        named, _ = review_subjects(decision.comparison, criterion)
        if new_run := _needs_a_run(decision.comparison, first, named):
            step += f" {new_run}"
        else:
            call = _BY_ID if named.any() else f'`v.accept("{first}", why="...")`'
            step += f" If it need not stop the release, record that with {call}."
    if decision.status == HOLD and (others := [n for n in decision.deciding if n != first]):
        verb = "holds" if len(others) == 1 else "hold"
        step += f" {', '.join(f'`{name}`' for name in others)} {verb} the release too."
    return step


def unsettled(comparison: Comparison) -> pd.Series:
    """The regressions that could be chance, and that no rerun has reproduced or undone."""
    items = comparison.items
    p = fisher_fall(run_counts(items)[comparison.regressed]).reindex(items.index)
    known = items["flaky"] | items["same_output"] | _was_rerun(items, "candidate")
    # 3/3 to 0/3 is exactly 0.05, which rounding must not push over.
    return (p.round(9) > CHANCE) & ~known


def sides_to_rerun(comparison: Comparison, mask: pd.Series) -> list[str]:
    """The sides that have not been rerun on all the items in `mask`."""
    return [side for side in SIDES if not _was_rerun(comparison.items, side)[mask].all()]


def _needs_a_run(comparison: Comparison, what: str, mask: pd.Series) -> str:
    """A sentence on the items in `mask` that nobody can accept; empty if there are none."""
    if not (unseen := mask & ~acceptable(comparison, what, mask)).any():
        return ""
    ids = item_phrase(comparison.ids(unseen))
    return f"Only a new run with every result on {ids} can settle it."


def _was_rerun(items: pd.DataFrame, side: str) -> pd.Series:
    return items[f"{side}_rerun_runs_passed"] + items[f"{side}_rerun_runs_failed"] > 0


def _rests_on_regressions(decision: Decision, name: str) -> bool:
    """Whether the gate holds for items that flipped, and made no test of its own against noise."""
    policy = decision.policy
    if decision.implied[name] != HOLD or Fact.RUNS in open_gaps(decision.comparison):
        return False
    strict = policy.values.get("max_drop") is None
    relative = name == "subgroups" or (
        name == "pass_rate" and policy.values["pass_rate"] == RELATIVE
    )
    return (name == "regressions" or (strict and relative)) and decision.open_regressions.any()


def _for_regressions(decision: Decision, mask: pd.Series) -> str:
    comparison = decision.gated
    items, named = comparison.items, item_phrase(comparison.ids(mask))
    fixes, regressions = (int(flips.sum()) for flips in tested_flips(comparison))
    accept = f"If one is no fault of the candidate's, record that with {_BY_ID}."
    accept = _needs_a_run(comparison, REGRESSION, mask) or accept
    if regressions > fixes and sign_test(fixes, regressions) <= CHANCE:
        return f"Find out why {named} regressed, fix the candidate and verify again. {accept}"
    if (again := mask & unsettled(comparison)).any():
        sides = " and the ".join(sides_to_rerun(comparison, again))
        return (
            f"Rerun the {sides} on {item_phrase(comparison.ids(again))}, to tell a fault from "
            f"noise: `v.explain()` has the lines. Or read the outputs. {accept}"
        )
    if items["reproduced"][mask].fillna(False).all():
        return f"Reruns reproduced {named}. Read the outputs, and fix what is wrong. {accept}"
    step = f"Read the outputs of {named}, and fix what is wrong. {accept}"
    if not decision.counted[mask].any():
        step = f"Only regressions that may be noise hold this: read {named}. {accept}"
        step += " `ov.calibrate` proposes limits that fit this suite's noise."
    return step
