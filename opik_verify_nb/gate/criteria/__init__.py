"""The release policy's rules, in the order in which reports list them."""

from opik_verify_nb.gate.criteria import (
    attribution,
    budgets,
    checks,
    completeness,
    evidence_strength,
    judge,
    min_items,
    pass_rate,
    regressions,
    safety,
    scores,
    stability,
    subgroups,
    validity,
)

RULES = (
    min_items.RULE,
    regressions.RULE,
    safety.RULE,
    pass_rate.RULE,
    subgroups.RULE,
    budgets.LATENCY_RULE,
    budgets.COST_RULE,
    evidence_strength.RULE,
    judge.RULE,
    attribution.RULE,
    completeness.RULE,
    stability.RULE,
    checks.RULE,
    scores.RULE,
    validity.RULE,
)
