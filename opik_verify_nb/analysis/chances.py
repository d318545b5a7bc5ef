"""The chance of each verdict, for unchanged code and for a real drop. Each rule judges itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.same_code import of_verdict, shows_noise, without_noise
from opik_verify_nb.analysis.score_model import ScoreModel
from opik_verify_nb.analysis.simulation import Suite, fit_suite
from opik_verify_nb.evidence.arrays import Ints
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.gate.rule import HOLD, SHIP, Rule
from opik_verify_nb.gate.trials import Trials

ANY = "any"
UNCHANGED = ["name", "hold_rate", "stop_rate"]
# The drop by which a policy's price is stated, as a share of the measure's range.
USUAL_DROP = 0.1
# A large suite always stops that, so a part of it is simulated too.
_SMALL_DROP = 0.3
# A verdict's chances are shown while someone waits. This many give ± 2.2 points at worst.
_VERDICT_TRIALS = 500
# A status is its place in the policy's precedence, so that the least of several is the verdict.
HELD, SHIPPED = Policy.precedence.index(HOLD), Policy.precedence.index(SHIP)


@dataclass(frozen=True, kw_only=True, eq=False)
class Chances:
    """What a policy would decide on fresh runs of a suite.

    Attributes:
        rates: For each true `drop` (index), the share of each status.
        unchanged: `UNCHANGED`: how often `ANY` rule, and each, holds unchanged code, and how
            often it keeps it from shipping in any way.
        assumed: The rules that are not simulated, and are taken as met.
    """

    suite: Suite
    rates: pd.DataFrame
    unchanged: pd.DataFrame
    assumed: tuple[str, ...]


def usual_drop(suite: Suite, score: ScoreModel | None = None) -> float:
    """`USUAL_DROP` of a score's range or of the suite's measure, or as much as it has to lose."""
    score = score or suite.measure
    drop = USUAL_DROP * score.span if score else min(USUAL_DROP, suite.largest_drop)
    return float(f"{drop:.2g}")


def suite_of(decision: Decision) -> Suite | None:
    """The noise behind a release verdict, if its runs show any."""
    comparison = decision.comparison
    if not isinstance(decision.policy, Policy) or not shows_noise(comparison):
        return None
    before, after = map(len, comparison.whole_reruns)
    return fit_suite(
        comparison, decision.policy, of_verdict(comparison), (before, after), _VERDICT_TRIALS
    )


def chances_of(decision: Decision, *, or_steady: bool = False) -> Chances | None:
    """The chances of the very gate that gave a verdict, at no drop and at the usual one.

    `or_steady` is for showing what a limit lets through. It adds a small drop, and takes a suite
    whose runs show no noise to have none, which says nothing of unchanged code.
    """
    comparison, suite = decision.comparison, suite_of(decision)
    if not isinstance(decision.policy, Policy):
        return None
    if suite is None and or_steady and comparison.scored.any():
        suite = fit_suite(comparison, decision.policy, without_noise(comparison))
    if suite is None:
        return None
    drops = sorted({0, usual_drop(suite) * _SMALL_DROP * or_steady, usual_drop(suite)})
    return chances(suite, suite.trials(drops), drops, decision.policy, decision.results)


def chances(
    suite: Suite,
    trials: Trials,
    drops: Sequence[float],
    policy: Policy,
    results: Mapping[str, Criterion],
) -> Chances:
    """A policy on the trials of `drops`, the first being 0. `results` are those of real runs."""
    found = statuses(trials, policy, simulated(policy, results))
    verdicts = np.min([*found.values()], axis=0).reshape(len(drops), -1)
    rates = pd.DataFrame(
        {status: (verdicts == n).mean(axis=1) for n, status in enumerate(policy.precedence)},
        pd.Index(drops, float, name="drop"),
    )
    each = {ANY: verdicts[0]} | {name: own[: suite.count] for name, own in found.items()}
    rows = [(name, (own == HELD).mean(), (own != SHIPPED).mean()) for name, own in each.items()]
    assumed = [
        rule.name
        for rule in policy.rules
        if rule.on_failure
        and rule.name not in found
        and not (rule.steady and results[rule.name].state in ("passed", "not_applicable"))
    ]
    return Chances(
        suite=suite,
        rates=rates,
        unchanged=pd.DataFrame(rows, columns=UNCHANGED),
        assumed=tuple(assumed),
    )


def simulated(policy: Policy, results: Mapping[str, Criterion]) -> list[Rule]:
    """The gates, less those that the source cannot show."""
    return [r for r in policy.rules if r.on_failure and results[r.name].state != "not_evaluated"]


def statuses(trials: Trials, policy: Policy, rules: Iterable[Rule]) -> dict[str, Ints]:
    """For each of the rules that can judge the trials, the status that it implies in each."""
    found = {}
    for rule in rules:
        if rule.simulate and (implied := rule.simulate(trials, policy)) is not None:
            own = found[rule.name] = np.full(len(trials.draws), SHIPPED)
            for status, mask in implied.items():
                own[mask] = np.minimum(own[mask], policy.precedence.index(status))
    return found
