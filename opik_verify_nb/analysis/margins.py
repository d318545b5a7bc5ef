"""How far each gate is from its limit."""

from typing import Any

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Decision, Outcome
from opik_verify_nb.gate.margin import Margin
from opik_verify_nb.gate.requirements import evaluate, open_gaps
from opik_verify_nb.gate.rule import Rule

MARGINS = ["name", "state", "margin", "value", "limit", "key", "passes_at", "items"]


def margins(outcome: Outcome, measured: dict[str, Margin] | None = None) -> pd.DataFrame:
    """One row per gate, in the policy's order; none if blocked.

    `margin` is in words. `value` and `limit` are on the gate's own scale: a count, a pass rate,
    the worst group's change in pass rate, or a fractional increase. A failed gate would pass
    with the policy's `key` at `passes_at`, which is missing if no value would do. `items` lists
    the ids that account for a failure.
    """
    rows = []
    if isinstance(outcome, Decision):
        measured = measured or measure(outcome)
        rows = [_row(outcome, r, measured[r.name]) for r in outcome.policy.rules if r.on_failure]
    return pd.DataFrame(rows, columns=MARGINS, dtype=object).astype(
        {"value": float, "limit": float}
    )


def measure(decision: Decision) -> dict[str, Margin]:
    """Each gate's margin, as its rule gives it."""

    def margin(rule: Rule) -> Margin:
        criterion = decision.results[rule.name]
        if criterion.passed is None or criterion.partial:
            return Margin(words=criterion.finding, room=None)
        return rule.margin(criterion, decision.seen_by(rule.name), decision.policy)

    return {rule.name: margin(rule) for rule in decision.policy.rules if rule.on_failure}


def _row(decision: Decision, rule: Rule, margin: Margin) -> tuple[Any, ...]:
    criterion = decision.results[rule.name]
    failed = criterion.state == "failed"
    passes_at = margin.admits if failed and _would_pass(decision, rule, margin) else None
    items = as_text_column(criterion.items).tolist() if failed else []
    figures = margin.words, margin.value, margin.limit, margin.key, passes_at
    return rule.name, criterion.state, *figures, items


def _would_pass(decision: Decision, rule: Rule, margin: Margin) -> bool:
    """Ask the gate itself: it may fail for a second reason, or the value be out of range."""
    if margin.key is None:
        return False
    try:
        policy = decision.policy.changed(**{margin.key: margin.admits})
    except VerifyError:
        return False
    seen = decision.seen_by(rule.name)
    return bool(evaluate(rule, seen, policy, open_gaps(decision.comparison)).passed)
