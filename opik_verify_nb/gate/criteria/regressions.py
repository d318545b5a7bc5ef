"""No more items go from pass to fail than the policy allows."""

import math

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.gate.criterion import Criterion, no_pass_marks, not_applicable, passed_if
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import at_most
from opik_verify_nb.gate.rule import HOLD, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import count


def counted(items: pd.DataFrame, policy: Keys) -> pd.Series:
    """The regressions that count."""
    firm = (items["change"] == "regressed") & ~items["judge_hesitated"]
    return firm & ~items["flaky"] if policy.flaky_policy == "exclude" else firm


def allowed(policy: Keys) -> float:
    return math.inf if policy.max_regressions is None else policy.max_regressions


def regressions(comparison: Comparison, policy: Keys) -> Criterion:
    if comparison.scores_only:
        return no_pass_marks()
    ids = comparison.ids(counted(comparison.items, policy))
    flipped = int(comparison.regressed.sum())
    hesitant = int((comparison.regressed & comparison.items["judge_hesitated"]).sum())
    notes = [f"{count(flipped, 'item')} went from pass to fail."]
    if hesitant:
        notes.append(f"Left out: {hesitant:,} where a hesitant judge flipped on the same output.")
    if flaky := flipped - hesitant - len(ids):
        notes.append(f"Left out: {flaky:,} flaky.")
    if not comparison.flakiness_known:
        excluded = ", so `exclude` excluded nothing" if policy.flaky_policy == "exclude" else ""
        notes.append(
            f"With single runs flakiness was not evaluated{excluded}; "
            "3 runs of each item would show it."
        )
    if policy.max_regressions is None:
        note = " ".join(["Turned off by `max_regressions: null`.", *notes])
        finding = f"{count(len(ids), 'regression')}, not limited"
        return not_applicable(finding, note, observed=len(ids), limit="turned off", items=ids)
    return Criterion(
        state=passed_if(len(ids) <= policy.max_regressions),
        threshold=policy.max_regressions,
        observed=len(ids),
        limit=f"at most {policy.max_regressions:,}",
        finding=count(len(ids), "regression"),
        note=" ".join(notes),
        remedy="Find out why {items} regressed, fix the candidate and verify again.",
        items=ids,
    )


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    return {HOLD: trials.sum(counted(trials.items, policy)) > allowed(policy)}


RULE = Rule(
    "regressions",
    regressions,
    HOLD,
    requires=(Fact.RUNS, Fact.THRESHOLDS),
    enabled=lambda policy: policy.max_regressions is not None,
    margin=at_most("max_regressions"),
    simulate=_simulate,
)
