"""The one function that decides, for every policy."""

from dataclasses import replace

from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate.decision import Blocked, Context, Decision
from opik_verify_nb.gate.requirements import evaluate, open_gaps
from opik_verify_nb.gate.rule import AnyPolicy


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
    return Decision(comparison=comparison, policy=policy, results=results, context=context)
