"""How often the release policy would hold code that did not change."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import binom, pdtrc

from opik_verify_nb.analysis.resampling import TRIALS, budget_sums, swapped
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.arrays import Ints, Mask
from opik_verify_nb.evidence.comparison import Comparison, Side, item_outcomes
from opik_verify_nb.evidence.pair import SIDES
from opik_verify_nb.evidence.results import FAIL, PASS
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import distinct_rows, hypergeometric
from opik_verify_nb.gate.release.budgets import BUDGETS, within
from opik_verify_nb.gate.release.keys import Keys
from opik_verify_nb.gate.release.outcomes import gated_groups

ANY = "any"
HOLD_RATES = ["name", "hold_rate"]
_MOST_DRAWS, _FEWEST_TRIALS = 2_000_000, 50


@dataclass(frozen=True, eq=False)
class Unchanged:
    """The share of trials in which each criterion held, and in which `ANY` did.

    Attributes:
        rates: `HOLD_RATES`; empty where there is no estimate.
        rerun_of: The side that was dealt with its rerun; `None` if the two sides were dealt.
        left_out: How many items went from all runs passing to none, or back, and were not dealt.
    """

    rates: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=HOLD_RATES))
    trials: int = 0
    rerun_of: str | None = None
    left_out: int = 0


def unchanged(decision: Decision) -> Unchanged:
    """Deal each item's runs to the two sides at random, apply the policy, and repeat.

    A side and its rerun are dealt where there is one, since they are known to be the same code.
    """
    comparison, policy = decision.applied
    if not (isinstance(policy, Keys) and shows_noise(comparison)):
        return Unchanged()
    sides, rerun_of = comparison.sides, None
    for name, side, reruns in zip(SIDES, comparison.sides, comparison.reruns, strict=True):
        if reruns and rerun_of is None:
            sides, rerun_of = (side, reruns[0]), name
    first, second = sides
    real = np.zeros(len(comparison.pair), bool) if rerun_of else _real_changes(comparison)
    # An item that really changed stands in with the baseline's runs on both sides.
    second = replace(
        second,
        passed=np.where(real, first.passed, second.passed),
        failed=np.where(real, first.failed, second.failed),
        scored=np.where(real, first.scored, second.scored),
    )
    held = _outcomes_held(comparison, policy, (first, second))
    trials = len(held["regressions"])
    for budget in BUDGETS:
        limit = getattr(policy, budget.key)
        if limit is not None and (sums := budget_sums(*sides, budget)):
            before, after = swapped(sums, trials)
            trial = zip(before.tolist(), after.tolist(), strict=True)
            held[budget.name] = np.array([b > a and not within(a, b, limit) for a, b in trial])
    held = {name: mask for name, mask in held.items() if decision.criteria[name].passed is not None}
    if not held:
        return Unchanged()
    held = {ANY: np.any([*held.values()], axis=0), **held}
    rates = pd.DataFrame([(name, mask.mean()) for name, mask in held.items()], columns=HOLD_RATES)
    return Unchanged(rates, trials, rerun_of, int(real.sum()))


def shows_noise(comparison: Comparison) -> bool:
    """Whether there is a rerun, or most items have repeats. A lone run's flip may be real."""
    repeated = np.maximum(comparison.baseline.scored, comparison.candidate.scored) > 1
    scored = comparison.scored
    return bool(scored.any() and (any(comparison.pair.reruns) or repeated[scored].mean() > 0.5))


def _real_changes(comparison: Comparison) -> Mask:
    """The items that went from every run passing to none, or back, if chance makes far fewer.

    Dealing their runs would pass a real regression off as the suite's own noise.
    """
    first, second = comparison.sides
    both = (first.scored > 0) & (second.scored > 0)
    turned = both & ~first.mixed & ~second.mixed & ((first.passed > 0) != (second.passed > 0))
    passes = first.passed + second.passed
    ways = both * ((passes == first.scored).astype(int) + (passes == second.scored))
    at = np.flatnonzero(ways)
    expected = (ways[at] / binom(first.scored[at] + second.scored[at], first.scored[at])).sum()
    by_chance = pdtrc(max(turned.sum() - 1, 0), expected) > ALPHA and comparison.flaky.any()
    return turned & (not by_chance)


def _outcomes_held(
    comparison: Comparison, policy: Keys, sides: tuple[Side, Side]
) -> dict[str, Mask]:
    """By criterion, the trials in which it fails.

    Items that the policy cannot tell apart form a stratum, and a trial draws only how many of a
    stratum's items end each way. So the cost follows the kinds of item, not their number.
    """
    first, second = sides
    passes = first.passed + second.passed
    noisy = (passes > 0) & (first.failed + second.failed > 0)
    guarded, groups = comparison.pair.tagged(policy.safety_tags), _memberships(comparison, policy)
    counts = first.scored, second.scored, passes, comparison.total, comparison.threshold
    # Items in the same groups have the same sum of the groups' random marks.
    marks = groups @ np.random.default_rng(0).integers(0, 2**40, groups.shape[1])
    stratum, _ = distinct_rows(*counts, guarded.astype(int), pd.factorize(marks * noisy)[0])
    _, example, sizes = np.unique(stratum, return_index=True, return_counts=True)

    runs_before, runs_after, passes, total, threshold = (c[example, None] for c in counts)
    passed_after, chances = _deals(runs_before[:, 0], runs_after[:, 0], passes[:, 0])
    ends, mixed = [], np.zeros(chances.shape, bool)
    for passed, runs in ((passes - passed_after, runs_before), (passed_after, runs_after)):
        ends.append(item_outcomes(passed, runs - passed, total, threshold))
        mixed |= (passed > 0) & (passed < runs)
    before, after = ends
    regressed, scored = (before == PASS) & (after == FAIL), (before >= FAIL) & (after >= FAIL)
    counted = regressed & ~mixed if policy.flaky_policy == "exclude" else regressed

    trials = int(np.clip(_MOST_DRAWS // chances.size, _FEWEST_TRIALS, TRIALS))
    drawn = np.random.default_rng(0).multinomial(sizes, chances, (trials, len(sizes)))

    def tally(weights: np.ndarray) -> Ints:
        return np.einsum("tsd,sd->ts", drawn, weights.astype(np.int64))

    net = tally(scored * (after - before))
    if isinstance(policy.pass_rate, str):
        too_few = net.sum(axis=1) < 0
    else:
        passing, items = tally(scored & (after == PASS)).sum(axis=1), tally(scored).sum(axis=1)
        too_few = passing / np.maximum(items, 1) < policy.pass_rate
    return {
        "regressions": tally(counted).sum(axis=1) > policy.max_regressions,
        "safety": tally(regressed)[:, guarded[example]].any(axis=1),
        "pass_rate": too_few,
        "subgroups": (net @ groups[example] < 0).any(axis=1),
    }


def _deals(before: Ints, after: Ints, passes: Ints) -> tuple[np.ndarray, np.ndarray]:
    """For each stratum, the passes that the candidate may be dealt, and the chance of each."""
    kind, kinds = distinct_rows(before, after, passes)
    least, log_pmfs = zip(*(hypergeometric(*row) for row in kinds), strict=True)
    width = max(map(len, log_pmfs))
    # Padded in front, since the last outcome takes whatever chance rounding leaves over.
    chances = np.array([np.pad(np.exp(row), (width - len(row), 0)) for row in log_pmfs])
    start = np.add(least, [len(row) - width for row in log_pmfs])
    return start[kind, None] + np.arange(width), (chances / chances.sum(1, keepdims=True))[kind]


def _memberships(comparison: Comparison, policy: Keys) -> sparse.csr_array:
    """Which items (rows) are in which of the groups that gate (columns)."""
    parts = [sparse.csr_array((len(comparison.pair), 0), dtype=np.int64)]
    for groups in gated_groups(comparison.pair, policy):
        gates = (groups.count(comparison.scored) >= policy.subgroup_min_items)[groups.group]
        shape = len(comparison.pair), len(groups.keys)
        parts.append(sparse.csr_array((gates.astype(np.int64), (groups.item, groups.group)), shape))
    return sparse.hstack(parts, format="csr")
