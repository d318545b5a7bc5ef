"""How often each item passes a run, and what fresh runs of the suite could therefore show.

An item's few runs say little of its own chance, so the suite's spread of chances is estimated
first, and each item's is that spread given its runs (empirical Bayes).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import binom

from opik_verify_nb.evidence.arrays import Floats, Ints
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.outcomes import with_outcomes
from opik_verify_nb.evidence.reruns import flips_in_reruns
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.exact import kinds_of

# The chances to pass a run that an item may have: closer together near never and always.
CHANCES = np.sin(np.linspace(0, np.pi / 2, 21)) ** 2
_BETWEEN = (CHANCES > 0) & (CHANCES < 1)
_STEPS = 150
# What the rules can tell items apart by, other than their results.
_ROLE = ["total", "needed", "safety", "unscored", "groups"]


@dataclass(frozen=True, kw_only=True, eq=False)
class PassModel:
    """Items with the same role and the same results are one kind.

    Attributes:
        kinds: One row per kind: `_ROLE`, how many `items` it has, and an `example` of them.
        beliefs: For each kind (row), how likely each of `CHANCES` is (column).
        groups: Which items (rows) are in which subgroups (columns).
        reruns: How many times each side is run again.
    """

    kinds: pd.DataFrame
    beliefs: Floats
    groups: sparse.csr_array
    reruns: tuple[int, int]

    @property
    def spread(self) -> Floats:
        """How many of the items that have checks have each of `CHANCES`."""
        return (self.kinds["items"] * ~self.kinds["unscored"]).to_numpy() @ self.beliefs

    @property
    def pass_rate(self) -> float:
        return float(self.spread @ CHANCES / max(self.spread.sum(), 1))

    @property
    def is_steady(self) -> bool:
        """Whether no item was seen both to pass and to fail."""
        return not self.spread[_BETWEEN].any()

    @property
    def size(self) -> int:
        """How many numbers one trial draws."""
        return int(((self.kinds["total"] + 1) ** 2).sum() * 2 ** sum(map(bool, self.reruns)))

    def after(self, drop: float) -> Floats:
        """`CHANCES` once the pass rate is lower by `drop`: each pass is as likely to be lost."""
        return CHANCES * max(1 - drop / self.pass_rate, 0) if drop else CHANCES

    def draw(
        self, rng: np.random.Generator, drops: Sequence[float], count: int
    ) -> tuple[pd.DataFrame, Ints]:
        """The ways in which items can end, and how many do in `count` trials of each drop."""
        ways, draws = zip(*self._by_execution(rng, drops, count), strict=True)
        return pd.concat(ways, ignore_index=True), np.hstack(draws)

    def share_changes(self, runs: int, drop: float) -> tuple[Floats, Floats]:
        """The changes in its share of `runs` passed that an item can have, and their chances."""
        before, after = (_binomial(runs, chances) for chances in (CHANCES, self.after(drop)))
        both, passes = (before.T * self.spread) @ after, np.arange(runs + 1)
        chances = np.bincount((passes - passes[:, None] + runs).ravel(), both.ravel())
        return np.arange(-runs, runs + 1) / runs, chances / chances.sum()

    def _by_execution(
        self, rng: np.random.Generator, drops: Sequence[float], count: int
    ) -> Iterator[tuple[pd.DataFrame, Ints]]:
        for (total, needed), kinds in self.kinds.groupby(["total", "needed"]):
            before, after = (
                _Side(side, total, needed, n) for side, n in zip(SIDES, self.reruns, strict=True)
            )
            role, roles = kinds_of(kinds[_ROLE])
            order = np.argsort(role, kind="stable")
            firsts = np.flatnonzero(np.diff(role[order], prepend=-1))
            kinds, drawn = kinds.take(order), []
            weights = self.beliefs[kinds.index][:, None, :] * before.chances(CHANCES).T
            for drop in drops:
                chances = (weights @ after.chances(self.after(drop))).reshape(len(kinds), -1)
                # The last way takes whatever chance rounding leaves, so it must be a possible one.
                rank = np.argsort(chances, axis=1)
                ranked = np.take_along_axis(chances, rank, 1) / chances.sum(1, keepdims=True)
                each = rng.multinomial(kinds["items"].to_numpy(), ranked, (count, len(kinds)))
                each = np.take_along_axis(each, np.argsort(rank, axis=1)[None], 2)
                drawn.append(np.add.reduceat(each, firsts, axis=1).reshape(count, -1))
            draws = np.vstack(drawn)
            seen = np.flatnonzero(draws.any(axis=0))
            at, first, second = np.unravel_index(seen, (len(roles), len(before), len(after)))
            ways = kinds.take(firsts[at]).reset_index(drop=True)
            yield _outcomes(ways, before.states(first) | after.states(second)), draws[:, seen]


class _Side:
    """How one side of an item can end: its passed runs, and whether a rerun showed it flaky."""

    def __init__(self, side: str, total: int, needed: int, reruns: int):
        self._side, self._total, self._reruns = side, total, reruns
        if reruns:
            own, again = np.indices((total + 1, total + 1)).reshape(2, -1)
            items, rerun = (_tallies(total, needed, own, other) for other in (own, again))
            self._calm = ~flips_in_reruns(items, side, [rerun]).to_numpy().reshape(total + 1, -1)

    def __len__(self) -> int:
        return (self._total + 1) * (2 if self._reruns else 1)

    def chances(self, to_pass: Floats) -> Floats:
        """For each chance to pass a run (row), the chance of each state (column)."""
        passes = _binomial(self._total, to_pass)
        if not self._reruns:
            return passes
        calm = np.minimum(passes @ self._calm.T, 1) ** self._reruns
        return np.hstack([passes * calm, passes * (1 - calm)])

    def states(self, numbers: Ints) -> dict[str, np.ndarray]:
        flipped, passed = np.divmod(numbers, self._total + 1)
        return {self._side: passed, f"{self._side}_flipped": flipped > 0}


def fit_passes(
    comparison: Comparison,
    counts: pd.DataFrame,
    groups: sparse.csr_array,
    reruns: tuple[int, int],
) -> PassModel:
    """The model of a comparison's items, from each one's `passed` of some `runs` of one code."""
    items, rng = comparison.items, np.random.default_rng(0)
    described = counts.assign(
        # An item's parts are one run between them.
        total=items["baseline_runs_total"].mask(items["parts"], 1),
        needed=items["runs_needed"].mask(items["parts"], 1),
        safety=items["safety"],
        unscored=comparison.unscored,
        # Items in the same groups have the same sum of the groups' random numbers.
        groups=groups @ rng.integers(0, 2**40, groups.shape[1]),
    )
    kind, kinds = kinds_of(described)
    _, kinds["example"], kinds["items"] = np.unique(kind, return_index=True, return_counts=True)
    result, results = kinds_of(kinds[["passed", "runs"]])
    beliefs = _beliefs(results, np.bincount(result, kinds["items"]).astype(float))
    return PassModel(kinds=kinds, beliefs=beliefs[result], groups=groups, reruns=reruns)


def with_more_noise(counts: pd.DataFrame, safety: pd.Series) -> pd.DataFrame:
    """`counts` with a standard error more of items that both pass and fail.

    Limits that are fitted to these still hold where the runs happened to be quiet.
    """
    mixed = (counts["passed"] > 0) & (counts["passed"] < counts["runs"])
    steady = counts[~mixed & ~safety & (counts["runs"] > 0)]
    more = steady.sample(min(int(np.ceil(np.sqrt(mixed.sum()))), len(steady)), random_state=0)
    like = counts[mixed].sample(len(more), random_state=0).set_axis(more.index)
    return pd.concat([counts.drop(more.index), like]).sort_index()


def _beliefs(results: pd.DataFrame, sizes: Floats) -> Floats:
    """For each result, how likely each of `CHANCES` is. The spread is fitted by EM."""
    passed, runs = (results[[name]].to_numpy() for name in ("passed", "runs"))
    likelihood = np.maximum(CHANCES**passed * (1 - CHANCES) ** (runs - passed), 1e-300 * _BETWEEN)
    mixed = sizes @ ((passed > 0) & (passed < runs))[:, 0]
    sizes = sizes * (runs[:, 0] > 0)
    even = _BETWEEN * np.sqrt(CHANCES * (1 - CHANCES))
    even /= even.sum()
    # The items that a chance would leave both passing and failing.
    mixing = sizes @ np.maximum(1 - CHANCES**runs - (1 - CHANCES) ** runs, 0)
    spread = np.where(_BETWEEN, even, 0.5)
    for _ in range(_STEPS):
        # One item's worth of weight keeps a few flaky items from fixing the shape.
        spread = spread * ((sizes / (likelihood @ spread)) @ likelihood) + even + 1e-9
        spread /= spread.sum()
        # The shape is smoothed, but the amount of noise is exactly what was seen.
        spread[_BETWEEN] *= mixed / max(mixing @ spread, 1e-12)
    beliefs = likelihood * spread
    return beliefs / beliefs.sum(axis=1, keepdims=True)


def _binomial(runs: int, chances: Floats) -> Floats:
    passes, chances = np.arange(runs + 1), chances[:, None]
    return binom(runs, passes) * chances**passes * (1 - chances) ** (runs - passes)


def _tallies(
    total: Ints | int, needed: Ints | int, *passed: Ints, unscored: pd.Series | bool = False
) -> pd.DataFrame:
    columns = {"runs_needed": needed, "parts": False}
    for side, passes in zip(SIDES, passed, strict=True):
        runs = {"passed": passes, "failed": total - passes, "total": total, "crashed": 0}
        columns |= {f"{side}_runs_{name}": values for name, values in runs.items()}
    for name in (f"{side}_runs_{kind}" for side in SIDES for kind in ("passed", "failed")):
        columns[name] = np.where(unscored, 0, columns[name])
    return with_outcomes(pd.DataFrame(columns), unscored)


def _outcomes(ways: pd.DataFrame, states: dict[str, np.ndarray]) -> pd.DataFrame:
    limits = (ways[name].to_numpy() for name in ("total", "needed"))
    items = _tallies(*limits, *(states[side] for side in SIDES), unscored=ways["unscored"])
    flaky, after = items["flaky"] | states["baseline_flipped"], states["candidate_flipped"]
    return items.assign(
        flaky=flaky | after,
        passed_on_rerun=(items["change"] == "regressed") & after & ~flaky,
        safety=ways["safety"],
        example=ways["example"],
    )
