"""The one function that decides, for every policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.gaps import Fact, Gap
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.decision import Blocked, Context, Decision
from opik_verify_nb.gate.requirements import evaluate, open_gaps
from opik_verify_nb.gate.review.coverage import REVIEWABLE, WITHOUT_ACCEPTED, Coverage
from opik_verify_nb.gate.review.subjects import Sides
from opik_verify_nb.gate.rule import INSUFFICIENT, AnyPolicy, Rule
from opik_verify_nb.gate.wording import IN_ORDER, count


def decide(
    pair: Pair, policy: AnyPolicy, context: Context, earlier: Decision | None = None
) -> Decision | Blocked:
    """Apply a policy to a pair. What an `earlier` decision found is used again where it fits."""
    pair = policy.prepare(pair)
    try:
        policy.check(pair)
    except VerifyError as error:
        return Blocked(error=error, policy=policy, pair=pair, context=context)
    scoring = policy.scoring
    if threshold := context.changes.get("pass_threshold"):
        scoring = replace(scoring, pass_threshold=threshold)
    comparison = policy.examine(compare(pair, scoring, earlier.comparison if earlier else None))
    gaps = open_gaps(comparison)
    kept = _still_valid(earlier, comparison, policy) if earlier else {}
    others = [rule for rule in policy.rules if rule.name not in kept]
    found = kept | _results(others, comparison, policy, gaps)
    results = {rule.name: found[rule.name] for rule in policy.rules}
    decision = Decision(comparison=comparison, policy=policy, results=results, context=context)
    return _reviewed(decision, gaps) if context.review and context.review.entries else decision


def _still_valid(
    earlier: Decision, comparison: Comparison, policy: AnyPolicy
) -> dict[str, Criterion]:
    """The earlier criteria whose comparison and keys are the same, if no review changed them."""
    review = earlier.context.review
    if earlier.comparison is not comparison or (review and review.entries):
        return {}
    before, after = earlier.policy.values, policy.values
    return {
        rule.name: earlier.results[rule.name]
        for rule in earlier.policy.rules
        if rule.keys is not None and all(before[key] == after[key] for key in rule.keys)
    }


def _reviewed(decision: Decision, gaps: Mapping[Fact, Gap]) -> Decision:
    """The decision with the findings that its review file covers taken out."""
    comparison, policy, context = decision.comparison, decision.policy, decision.context
    assert context.review is not None
    # A what-if that leaves items out is still about the experiments that were reviewed.
    sides = Sides((context.real and context.real.pair) or comparison.pair)
    coverage = Coverage(comparison, context.review.entries, sides)
    results, fewer = dict(decision.results), []
    if coverage.left_out is not None:
        fewer = [coverage.applied_to(r) for r in policy.rules if r.name in WITHOUT_ACCEPTED]
        results |= _results(fewer, comparison.leaving_out(coverage.left_out), policy, gaps)
    for rule in fewer:
        if rule.name == "subgroups" and policy.values["subgroup_min_items"] > 1:
            # A group that an acceptance makes too small to gate would hide its other falls.
            whole = _results([rule], _as_unchanged(comparison, coverage.left_out), policy, gaps)
            own, other = results[rule.name], whole[rule.name]
            if own.state == "not_evaluated" or (own.state != other.state == "failed"):
                results[rule.name] = replace(other, partial=True)
    done = {rule.name for rule in fewer}
    rest = [coverage.applied_to(r) for r in policy.rules if r.name in {*REVIEWABLE} - done]
    results |= _results(rest, comparison, policy, gaps)
    before = {
        name: criterion.finding
        for name, criterion in decision.results.items()
        if criterion.finding != results[name].finding
    }
    return replace(decision, results=results, review=coverage.reviewed(before))


def _as_unchanged(comparison: Comparison, mask: pd.Series) -> Comparison:
    """The comparison whose `items` have some regressions ending as they did on the baseline."""
    items = comparison.items
    columns = {
        f"candidate_{name}": items[f"candidate_{name}"].mask(mask, items[f"baseline_{name}"])
        for name in ("passed", "runs_passed", "runs_failed")
    }
    change = items["change"].mask(mask, "still_passing")
    return replace(comparison, items=items.assign(change=change, **columns))


def _results(
    rules: Sequence[Rule], comparison: Comparison, policy: AnyPolicy, gaps: Mapping[Fact, Gap]
) -> dict[str, Criterion]:
    results = {rule.name: evaluate(rule, comparison, policy, gaps) for rule in rules}
    crashed = comparison.items["baseline_runs_crashed"] > 0
    if policy.discounts_crashes and crashed.any():
        # A crash says nothing of how the baseline would have answered, so it must not help.
        others = comparison.leaving_out(crashed)
        heading = f"Without the {count(int(crashed.sum()), 'item')} on which the baseline crashed:"
        for rule in rules:
            if rule.on_failure and results[rule.name].state != "failed":
                again = evaluate(rule, others, policy, gaps)
                if again.state == "failed":
                    results[rule.name] = _discounted(again, heading, rule, comparison.ids(crashed))
    return results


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
