"""How often the release policy would hold code that did not change."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import binom, pdtrc

from opik_verify_nb.analysis.group_keys import membership_matrix
from opik_verify_nb.analysis.resampling import TRIALS, budget_sums, swapped
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.outcomes import with_outcomes
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.criteria.subgroups import gated_groups
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import can_vary, kinds_of, passes_by_chance, run_counts
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.rule import HOLD
from opik_verify_nb.gate.trials import Trials

ANY = "any"
HOLD_RATES = ["name", "hold_rate"]
_MOST_DRAWS, _FEWEST_TRIALS = 2_000_000, 50


@dataclass(frozen=True, eq=False)
class FalseHolds:
    """The share of trials in which each criterion held, and in which `ANY` did.

    Attributes:
        rates: `HOLD_RATES`; empty where there is no estimate.
        rerun_of: The side that was permuted with its rerun; `None` if the two sides were.
        left_out: How many items went from all runs passing to none, or back, and were kept still.
    """

    rates: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=HOLD_RATES))
    trials: int = 0
    rerun_of: str | None = None
    left_out: int = 0


def false_holds(decision: Decision) -> FalseHolds:
    """Permute each item's runs between the two sides, ask each rule that can hold, and repeat.

    A side and its rerun are permuted where there is one, since they are known to be the same code.
    """
    comparison, policy = decision.comparison, decision.policy
    rules = [
        r
        for r in policy.rules
        if r.on_failure == HOLD and decision.results[r.name].passed is not None
    ]
    if not (isinstance(policy, Keys) and rules and shows_noise(comparison)):
        return FalseHolds()
    reruns = {
        side: each[0] for side, each in zip(SIDES, comparison.whole_reruns, strict=True) if each
    }
    rerun_of, same = next(iter(reruns.items()), (None, comparison))
    runs = run_counts(same.items)
    real = pd.Series(False, runs.index) if rerun_of else _real_changes(comparison, runs)
    # An item that really changed stands in with the baseline's runs on both sides.
    for column in ("", "_passed"):
        runs[f"candidate{column}"] = runs[f"candidate{column}"].mask(
            real, runs[f"baseline{column}"]
        )
    trials = _permutations(comparison, same, runs, policy)
    held = {
        r.name: m for r in rules if r.simulate and (m := r.simulate(trials, policy)) is not None
    }
    if not held:
        return FalseHolds()
    held = {ANY: np.any([*held.values()], axis=0), **held}
    rates = pd.DataFrame([(name, mask.mean()) for name, mask in held.items()], columns=HOLD_RATES)
    return FalseHolds(rates, len(trials.draws), rerun_of, int(real.sum()))


def shows_noise(comparison: Comparison) -> bool:
    """Whether there is a rerun, or most items have repeats. A lone run's flip may be real."""
    repeated = (run_counts(comparison.items)[list(SIDES)] > 1).any(axis=1)[comparison.scored]
    return bool(len(repeated) and (any(comparison.whole_reruns) or repeated.mean() > 0.5))


def _real_changes(comparison: Comparison, runs: pd.DataFrame) -> pd.Series:
    """The items that went from every run passing to none, or back, if chance makes far fewer.

    Permuting their runs would pass a real regression off as the suite's own noise.
    """
    passes = runs["baseline_passed"] + runs["candidate_passed"]
    ways = can_vary(runs) * sum(1 * (passes == runs[side]) for side in SIDES)
    turned = (ways > 0) & (runs["baseline_passed"] * runs["candidate_passed"] == 0)
    turned &= sum(runs[f"{side}_passed"] == runs[side] for side in SIDES) > 0
    expected = (ways / binom(runs["baseline"] + runs["candidate"], runs["baseline"])).sum()
    by_chance = (
        pdtrc(max(turned.sum() - 1, 0), expected) > ALPHA and comparison.items["flaky"].any()
    )
    return turned & (not by_chance)


def _permutations(
    comparison: Comparison, same: Comparison, runs: pd.DataFrame, policy: Keys
) -> Trials:
    """Trials that draw only how many items of each kind end each way."""
    rng, groups = np.random.default_rng(0), _memberships(comparison, policy)
    limits = ["baseline_runs_total", "candidate_runs_total", "runs_needed", "safety"]
    own = comparison.items[limits]
    own = own.assign(**{name: own[name].mask(comparison.items["parts"], 1) for name in limits[:3]})
    described = runs.join(own).assign(
        baseline_passed=runs["baseline_passed"] + runs["candidate_passed"],
        candidate_passed=0,
        # Items in the same groups have the same sum of the groups' random numbers.
        groups=(groups @ rng.integers(0, 2**40, groups.shape[1])) * can_vary(runs),
    )
    kind, kinds = kinds_of(described)
    _, example, sizes = np.unique(kind, return_index=True, return_counts=True)
    passes, log_pmf = passes_by_chance(kinds)
    # Reversed, since the last outcome takes whatever chance rounding leaves over.
    passes, chances = passes[:, ::-1], np.exp(log_pmf[:, ::-1])
    count = int(np.clip(_MOST_DRAWS // chances.size, _FEWEST_TRIALS, TRIALS))
    draws = rng.multinomial(sizes, chances / chances.sum(1, keepdims=True), (count, len(sizes)))

    row, way = np.nonzero(chances)
    ends = kinds.take(row).reset_index(drop=True)
    ends["candidate_runs_passed"] = passes[row, way]
    ends["baseline_runs_passed"] = ends["baseline_passed"] - ends["candidate_runs_passed"]
    for side in SIDES:
        ends[f"{side}_runs_failed"] = ends[side] - ends[f"{side}_runs_passed"]
    sums = {budget.name: budget_sums(same, budget) for budget in budgets_of(same.pair)}
    return Trials(
        items=with_outcomes(ends).assign(judge_hesitated=False, new_failure=False),
        draws=draws[:, row, way].astype(float),
        groups=groups[example[row]],
        figures={name: swapped(each, count) for name, each in sums.items() if each},
    )


def _memberships(comparison: Comparison, policy: Keys) -> sparse.csr_array:
    """Which items (rows) are in which of the groups that gate (columns)."""
    parts = [sparse.csr_array((len(comparison.items), 0), dtype=np.int64)]
    for groups in gated_groups(comparison.pair, policy):
        sizes = groups.sums(comparison.items, scored=comparison.scored)["scored"]
        parts.append(
            membership_matrix(groups)[:, np.flatnonzero(sizes >= policy.subgroup_min_items)]
        )
    return sparse.hstack(parts, format="csr").astype(np.int64)
