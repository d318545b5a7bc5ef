"""The release policy's rules, in the order in which reports list them."""

from opik_verify_nb.gate.criteria import (
    attribution,
    budgets,
    completeness,
    evidence_strength,
    judge,
    min_items,
    pass_rate,
    regressions,
    safety,
    stability,
    subgroups,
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
)
