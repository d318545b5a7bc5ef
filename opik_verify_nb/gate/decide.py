"""The one function that decides, for every policy."""

from dataclasses import replace

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.decision import Blocked, Context, Decision
from opik_verify_nb.gate.requirements import evaluate, open_gaps
from opik_verify_nb.gate.rule import INSUFFICIENT, AnyPolicy, Rule
from opik_verify_nb.gate.wording import IN_ORDER, count


def decide(
    pair: Pair, policy: AnyPolicy, context: Context, earlier: Comparison | None = None
) -> Decision | Blocked:
    """Apply a policy to a pair. An `earlier` comparison is used again if it fits."""
    pair = policy.prepare(pair)
    try:
        policy.check(pair)
    except VerifyError as error:
        return Blocked(error=error, policy=policy, pair=pair, context=context)
    scoring = policy.scoring
    if threshold := context.changes.get("pass_threshold"):
        scoring = replace(scoring, pass_threshold=threshold)
    comparison = earlier
    if comparison is None or comparison.pair is not pair or comparison.scoring != scoring:
        comparison = compare(pair, scoring)
    comparison = policy.examine(comparison)
    gaps = open_gaps(comparison)
    results = {rule.name: evaluate(rule, comparison, policy, gaps) for rule in policy.rules}
    crashed = comparison.items["baseline_runs_crashed"] > 0
    if policy.discounts_crashes and crashed.any():
        # A crash says nothing of how the baseline would have answered, so it must not help.
        others = comparison.leaving_out(crashed)
        heading = f"Without the {count(int(crashed.sum()), 'item')} on which the baseline crashed:"
        for rule in policy.rules:
            if rule.on_failure and results[rule.name].state != "failed":
                again = evaluate(rule, others, policy, gaps)
                if again.state == "failed":
                    results[rule.name] = _discounted(again, heading, rule, comparison.ids(crashed))
    return Decision(comparison=comparison, policy=policy, results=results, context=context)


def _discounted(criterion: Criterion, heading: str, rule: Rule, crashed: pd.Series) -> Criterion:
    again = f"Run the baseline again, since it crashed on {{crashed}}. {IN_ORDER}"
    return replace(
        criterion,
        finding=f"{criterion.finding} where the baseline did not crash",
        note=f"{heading} {criterion.note} It crashed on {{crashed}}.",
        remedy=again if rule.on_failure == INSUFFICIENT else criterion.remedy,
        mentions={**criterion.mentions, "crashed": crashed},
        partial=True,
    )
