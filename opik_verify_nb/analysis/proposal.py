"""The strictest limits that a suite's noise allows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

from opik_verify_nb.analysis.chances import HELD, SHIPPED, simulated, statuses
from opik_verify_nb.analysis.pass_model import fit_passes, with_more_noise
from opik_verify_nb.analysis.simulation import Suite
from opik_verify_nb.evidence.arrays import Floats, Ints
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.key_values import MAX_INCREASE, RELATIVE
from opik_verify_nb.gate.max_drop import fewest
from opik_verify_nb.gate.policy import Policy

MOST_STOPS = 0.2
# A count or a budget gets this part of the allowance. The rest goes to the means, where it buys
# the most: they see a drop that is spread thin.
_SMALL_PART = 0.1
# Limits are fitted to noise that is itself an estimate, so some of the allowance is kept back.
_SPENT = 0.9


@dataclass(frozen=True)
class _Limit:
    """A value of the policy that can be loosened.

    Attributes:
        rules: The rules that read it.
        ladder: Its values, the strictest first.
        applied: A policy with one of them.
    """

    rules: tuple[str, ...]
    ladder: Sequence[Any]
    applied: Callable[[Policy, Any], Policy]
    is_mean: bool = False


def propose(
    suite: Suite, policy: Policy, results: Mapping[str, Criterion], false_hold: float
) -> Policy:
    """Loosen every limit, then tighten each in turn as far as its part of the allowance goes.

    What no limit cures, such as a flaky safety item, is not made up for by loosening the others.
    """
    trials, rules = _cautious(suite).trials(seed=1), simulated(policy, results)
    limits = list(_limits(suite, policy))
    for limit in limits:
        policy = limit.applied(policy, limit.ladder[-1])
    found = statuses(trials, policy, rules)
    wanted, spent = np.array([false_hold, MOST_STOPS]) * _SPENT, _rates(found)
    ceiling = np.maximum(wanted, spent + wanted / 2)
    for number, limit in enumerate(limits):
        own = [rule for rule in rules if rule.name in limit.rules]
        part = 1 / (len(limits) - number) if limit.is_mean else _SMALL_PART
        allowed = spent + part * (ceiling - spent) + 1e-9

        def fits(step: int) -> bool:
            tried = limit.applied(policy, limit.ladder[step])  # noqa: B023
            return bool((_rates(found | statuses(trials, tried, own)) <= allowed).all())  # noqa: B023

        # The first step may be another rule altogether, so it is tried on its own.
        step = 0 if fits(0) else fewest(fits, 1, len(limit.ladder) - 1)
        policy = limit.applied(policy, limit.ladder[-1 if step is None else step])
        found |= statuses(trials, policy, own)
        spent = _rates(found)
    return policy


def _rates(found: Mapping[str, Ints]) -> Floats:
    verdicts = np.min([*found.values()], axis=0)
    return np.array([(verdicts == HELD).mean(), (verdicts != SHIPPED).mean()])


def _cautious(suite: Suite) -> Suite:
    """The suite with about a standard error more of noise."""
    comparison, passes = suite.comparison, suite.passes
    counts = with_more_noise(suite.same.counts, comparison.items["safety"])
    wider = 1 + 1 / np.sqrt(len(comparison.items))
    return replace(
        suite,
        passes=fit_passes(
            comparison, replace(suite.same, counts=counts), passes.groups, passes.reruns
        ).as_seen(),
        scores=tuple(replace(score, moves=score.moves * wider) for score in suite.scores),
        figures={name: ratios ** (2 * wider - 1) for name, ratios in suite.figures.items()},
    )


def _limits(suite: Suite, policy: Policy) -> Iterator[_Limit]:
    has_passes = not suite.comparison.scores_only
    if has_passes:
        counts = range(len(suite.comparison.items) + 1)
        yield _Limit(("regressions", "checks"), counts, _key("max_regressions"))
    for budget in (LATENCY, COST):
        # A budget says what a team will pay, so a quiet suite is no reason to tighten it.
        if (own := getattr(policy, budget.key)) is not None and budget.name in suite.figures:
            looser = [step / 20 for step in range(20 * MAX_INCREASE) if step / 20 > own]
            yield _Limit((budget.name.value,), [own, *looser], _key(budget.key))
    for score in suite.scores:
        if score.sign and any(
            e.name == score.name and e.max_drop is not None for e in policy.evaluators
        ):
            steps = sorted({Decimal(f"{x:.2g}") for x in score.span * np.geomspace(1e-3, 2, 400)})
            yield _Limit(("scores",), steps, _of_score(score.name), is_mean=True)
    if has_passes:
        shares = sorted({float(f"{share:.2g}") for share in np.geomspace(0.001, 0.99, 1000)})
        strict = [None] if policy.pass_rate == RELATIVE else []
        yield _Limit(("pass_rate", "subgroups"), strict + shares, _key("max_drop"), is_mean=True)


def _key(name: str) -> Callable[[Policy, Any], Policy]:
    return lambda policy, value: policy.changed(**{name: value})


def _of_score(name: str) -> Callable[[Policy, Any], Policy]:
    return lambda policy, value: policy.changed(
        evaluators=[replace(e, max_drop=value) if e.name == name else e for e in policy.evaluators]
    )
