"""How often each item passes a run, and what fresh runs of the suite could therefore show.

An item's few runs say little of its own chance, so the suite's spread of chances is estimated
first, and each item's is that spread given its runs (empirical Bayes). How much of the suite is
flaky is itself an estimate, so the trials take it at each of `LEVELS` likely amounts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import binom, gammaincinv

from opik_verify_nb.analysis.same_code import SameCode
from opik_verify_nb.evidence.arrays import Floats, Ints, Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.outcomes import runs_scored, with_outcomes
from opik_verify_nb.evidence.reruns import flips_in_reruns
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.exact import kinds_of
from opik_verify_nb.gate.max_drop import lacks_results

# The chances to pass a run that an item may have: closer together near never and always.
CHANCES = np.sin(np.linspace(0, np.pi / 2, 21)) ** 2
_BETWEEN = (CHANCES > 0) & (CHANCES < 1)
_STEPS = 150
LEVELS = 20
# A way in which fewer items than this would end is not drawn.
_NEVER = 1e-7
# What the rules can tell items apart by, other than their results.
_ROLE = ["total", "needed", "safety", "unscored", "groups"]


@dataclass(frozen=True, kw_only=True, eq=False)
class PassModel:
    """Items with the same role and much the same results are one kind.

    Attributes:
        kinds: One row per kind: `_ROLE`, how many `items` it has, and an `example` of them.
        beliefs: For each kind (row), how likely each of `CHANCES` is (column).
        levels: The same at each of `LEVELS` (first axis), from little noise to much.
        losses: For each `total` of runs, the `share` of items that lack so many results on each
            side.
        groups: Which items (rows) are in which subgroups (columns).
        reruns: How many times each side is run again.
    """

    kinds: pd.DataFrame
    beliefs: Floats
    levels: Floats
    losses: pd.DataFrame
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
        ways = (self.kinds["total"] + 1) ** 2 * 2 ** sum(map(bool, self.reruns))
        # Few items lack results, and a draw ends once every item has its way.
        return int(ways.sum() * (2 if len(self.losses) else 1))

    def as_seen(self) -> PassModel:
        """The model with exactly the noise that was seen, and no allowance for more or less."""
        return replace(self, levels=np.broadcast_to(self.beliefs, self.levels.shape))

    def after(self, drop: float) -> Floats:
        """`CHANCES` once the pass rate is lower by `drop`: each pass is as likely to be lost."""
        return CHANCES * max(1 - drop / self.pass_rate, 0) if drop else CHANCES

    def draw(
        self, rng: np.random.Generator, drops: Sequence[float], count: int
    ) -> tuple[pd.DataFrame, Ints]:
        """The ways in which items can end, and how many do in `count` trials of each drop.

        `count` is a multiple of `LEVELS`.
        """
        alike = self.kinds.groupby(["total", "needed"])
        ways, draws = zip(
            *(self._draw_alike(rng, kinds, drops, count) for _, kinds in alike), strict=True
        )
        return pd.concat(ways, ignore_index=True), np.hstack(draws)

    def share_changes(self, runs: int, drop: float) -> tuple[Floats, Floats]:
        """The changes in its share of `runs` passed that an item can have, and their chances."""
        passes = np.arange(runs + 1)
        before, after = (_binomial(runs, passes, each) for each in (CHANCES, self.after(drop)))
        both = (before.T * self.spread) @ after
        chances = np.bincount((passes - passes[:, None] + runs).ravel(), both.ravel())
        return np.arange(-runs, runs + 1) / runs, chances / chances.sum()

    def _draw_alike(
        self, rng: np.random.Generator, kinds: pd.DataFrame, drops: Sequence[float], count: int
    ) -> tuple[pd.DataFrame, Ints]:
        """`draw`, for kinds that have as many runs and need as many passes."""
        sizes, levels = kinds["items"].to_numpy(), self.levels[:, kinds.index]
        before, after, shares = self._ways(*kinds[["total", "needed"]].iloc[0])
        given = before.chances(CHANCES) * shares
        each_drop = [given * after.chances(self.after(drop)) for drop in drops]
        # The likeliest ways first, since a draw ends once every item has its way.
        expected = sizes @ levels.mean(axis=0) @ sum(each_drop)
        order = np.argsort(-expected, kind="stable")[: np.count_nonzero(expected > _NEVER)]
        # Kinds are sorted by role.
        firsts, drawn = np.flatnonzero(np.diff(kinds["role"], prepend=-1)), []
        for chances in (levels @ each[:, order] for each in each_drop):
            chances /= chances.sum(axis=2, keepdims=True)
            by_kind = rng.multinomial(sizes, chances, (count // LEVELS, LEVELS, len(kinds)))
            drawn.append(np.add.reduceat(by_kind, firsts, axis=2).reshape(count, -1))
        draws = np.vstack(drawn)
        seen = np.flatnonzero(draws.any(axis=0))
        role, way = np.divmod(seen, len(order))
        ways = kinds.take(firsts[role]).reset_index(drop=True)
        sides = (side.take(order[way]) for side in (before, after))
        return _outcomes(ways, *sides), draws.take(seen, axis=1)

    def _ways(self, total: int, needed: int) -> tuple[_Side, _Side, Floats]:
        """Each side's state in each way that an item can end, and the share of its `losses`."""
        lost = self.losses[self.losses["total"] == total]
        shares = np.zeros((total + 1, total + 1))
        shares[lost["baseline"], lost["candidate"]] = lost["share"]
        shares[0, 0] += lost.empty
        before, after = (
            _side(side, total, needed, reruns, shares.any(axis=0))
            for side, reruns in zip(SIDES, self.reruns, strict=True)
        )
        shares = shares[before.lost[:, None], after.lost]
        first, second = np.nonzero(shares)
        return before.take(first), after.take(second), shares[first, second]


@dataclass(frozen=True, eq=False)
class _Side:
    """The states in which one side of an item can end.

    Attributes:
        passed: In each state, its runs that passed; `lost` have no result.
        flipped: Whether a rerun showed it flaky.
        calm: For each number of passes (row), whether a rerun with each (column) shows no flip.
    """

    total: int
    reruns: int
    passed: Ints
    lost: Ints
    flipped: Mask
    calm: Mask

    def take(self, states: Ints) -> _Side:
        each = {name: getattr(self, name)[states] for name in ("passed", "lost", "flipped")}
        return replace(self, **each)

    def chances(self, to_pass: Floats) -> Floats:
        """For each chance to pass a run (row), the chance of each state, given what it `lost`."""
        again = _binomial(self.total, np.arange(self.total + 1), to_pass)
        calm = (np.minimum(again @ self.calm.T, 1) ** self.reruns)[:, self.passed]
        passes = _binomial(self.total - self.lost, self.passed, to_pass)
        return passes * np.where(self.flipped, 1 - calm, calm)


def _side(side: str, total: int, needed: int, reruns: int, can_lose: Mask) -> _Side:
    calm = np.ones((total + 1, total + 1), bool)
    if reruns:
        own, again = np.indices(calm.shape).reshape(2, -1)
        items, rerun = (_tallies(total, needed, (own, other)) for other in (own, again))
        calm = ~flips_in_reruns(items, side, [rerun]).to_numpy().reshape(calm.shape)
    states = np.indices((*calm.shape, 2 if reruns else 1)).reshape(3, -1)
    passed, lost, flipped = states[:, (states[0] + states[1] <= total) & can_lose[states[1]]]
    return _Side(total, reruns, passed, lost, flipped > 0, calm)


def fit_passes(
    comparison: Comparison, same: SameCode, groups: sparse.csr_array, reruns: tuple[int, int]
) -> PassModel:
    """The model of a comparison's items, from some runs of one code."""
    items, counts, rng = comparison.items, same.counts, np.random.default_rng(0)
    result, results = kinds_of(counts[["passed", "runs"]])
    beliefs = _beliefs(results, np.bincount(result).astype(float), is_sample=bool(same.pairs))
    share = counts["passed"] / counts["runs"].clip(lower=1)
    described = pd.DataFrame(
        {
            # An item's parts are one run between them.
            "total": items["baseline_runs_total"].mask(items["parts"], 1),
            "needed": items["runs_needed"].mask(items["parts"], 1),
            "safety": items["safety"],
            "unscored": comparison.unscored,
            # Items in the same groups have the same sum of the groups' random numbers.
            "groups": groups @ rng.integers(0, 2**40, groups.shape[1]),
            # Never, seldom, mostly and always passing: finer kinds would cost more than they tell.
            "band": 1 * (share > 0) + (share >= 0.5) + (share == 1),
        }
    )
    kind, kinds = kinds_of(described)
    _, kinds["example"], kinds["items"] = np.unique(kind, return_index=True, return_counts=True)
    kinds["role"] = np.cumsum(~kinds.duplicated(_ROLE))
    mix = np.bincount(kind * len(results) + result, minlength=len(kinds) * len(results))
    fitted, *levels = mix.reshape(len(kinds), -1) / kinds[["items"]].to_numpy() @ beliefs
    return PassModel(
        kinds=kinds,
        beliefs=fitted,
        levels=np.array(levels),
        losses=_losses(same),
        groups=groups,
        reruns=reruns,
    )


def _losses(same: SameCode) -> pd.DataFrame:
    """`PassModel.losses`. Either side is as likely to lose what one was seen to."""
    if not any(lacks_results(pair.items) for pair in same.pairs):
        return pd.DataFrame({name: np.zeros(0, int) for name in ("total", *SIDES, "share")})
    rows = pd.concat([_lost(pair.items) for pair in same.pairs], ignore_index=True)
    # Each size of loss multiplies the ways, so those short of all runs keep only their mean.
    for side in SIDES:
        some = rows[side].where(rows[side].between(1, rows["total"] - 1))
        mean = some.groupby(rows["total"]).transform("mean") + np.random.default_rng(0).random(
            len(rows)
        )
        rows[side] = rows[side].mask(some.notna(), mean // 1).astype(int)
    if same.halved:
        # One experiment stands on both sides, so it cannot show that they lose the same runs.
        rows["candidate"] = rows.groupby("total")["candidate"].transform(np.roll, 1)
    rows = pd.concat([rows, rows.rename(columns=dict(zip(SIDES, SIDES[::-1], strict=True)))])
    return rows.groupby("total")[list(SIDES)].value_counts(normalize=True).reset_index(name="share")


def _lost(items: pd.DataFrame) -> pd.DataFrame:
    total, parts = items["baseline_runs_total"], items["parts"]
    lost = {
        side: (total - runs_scored(items, side)).mask(parts, 1 * items[f"{side}_passed"].isna())
        for side in SIDES
    }
    return pd.DataFrame({"total": total.mask(parts, 1), **lost})[items["change"] != "unscored"]


def with_more_noise(counts: pd.DataFrame, safety: pd.Series) -> pd.DataFrame:
    """`counts` with a standard error more of items that both pass and fail.

    Limits that are fitted to these still hold where the runs happened to be quiet.
    """
    mixed = (counts["passed"] > 0) & (counts["passed"] < counts["runs"])
    steady = counts[~mixed & ~safety & (counts["runs"] > 0)]
    more = steady.sample(min(int(np.ceil(np.sqrt(mixed.sum()))), len(steady)), random_state=0)
    like = counts[mixed].sample(len(more), random_state=0).set_axis(more.index)
    return pd.concat([counts.drop(more.index), like]).sort_index()


def _beliefs(results: pd.DataFrame, sizes: Floats, is_sample: bool) -> Floats:
    """For each result (row), how likely each of `CHANCES` is: as fitted, then at each level.

    The spread is fitted by EM. If the runs are a sample, the number of items that both pass and
    fail is a Poisson count, and the levels are quantiles of its mean under Jeffreys' prior.
    """
    passed, runs = (results[[name]].to_numpy() for name in ("passed", "runs"))
    likelihood = np.maximum(CHANCES**passed * (1 - CHANCES) ** (runs - passed), 1e-300 * _BETWEEN)
    mixed = sizes @ ((passed > 0) & (passed < runs))[:, 0]
    sizes = sizes * (runs[:, 0] > 0)
    # Before their runs are seen, flaky items lean towards passing as much as the suite does.
    rate = sizes @ passed[:, 0] / max(sizes @ runs[:, 0], 1)
    prior = _BETWEEN * CHANCES**rate * (1 - CHANCES) ** (1 - rate)
    prior /= prior.sum()
    # The items that a chance would leave both passing and failing.
    mixing = sizes @ np.maximum(1 - CHANCES**runs - (1 - CHANCES) ** runs, 0)
    spread = np.where(_BETWEEN, prior, 0.5)
    for _ in range(_STEPS):
        # A quarter of an item's weight keeps a few flaky items from fixing the shape.
        spread = spread * ((sizes / (likelihood @ spread)) @ likelihood) + prior / 4 + 1e-9
        spread /= spread.sum()
        # The shape is smoothed, but the amount of noise is exactly what was seen.
        spread[_BETWEEN] *= mixed / max(mixing @ spread, 1e-12)
    amounts = np.full(LEVELS + 1, mixed)
    if is_sample and mixing @ prior > 1e-9:
        amounts[1:] = gammaincinv(mixed + 0.5, (np.arange(LEVELS) + 0.5) / LEVELS)
    shape = spread * _BETWEEN if mixed else prior
    spreads = spread * ~_BETWEEN + np.outer(amounts, shape) / max(mixing @ shape, 1e-12)
    beliefs = likelihood * spreads[:, None]
    return beliefs / beliefs.sum(axis=2, keepdims=True)


def _binomial(runs: Ints | int, passes: Ints, chances: Floats) -> Floats:
    """For each of `chances` (row), the chance of each of `passes` (column)."""
    chances = chances[:, None]
    return binom(runs, passes) * chances**passes * (1 - chances) ** (runs - passes)


def _tallies(
    total: Ints | int,
    needed: Ints | int,
    passed: Sequence[Ints],
    lost: Sequence[Ints | int] = (0, 0),
    unscored: pd.Series | bool = False,
) -> pd.DataFrame:
    columns = {"runs_needed": needed, "parts": False}
    for side, passes, lacking in zip(SIDES, passed, lost, strict=True):
        runs = {"passed": passes, "failed": total - passes - lacking, "total": total, "crashed": 0}
        columns |= {f"{side}_runs_{name}": values for name, values in runs.items()}
    for name in (f"{side}_runs_{kind}" for side in SIDES for kind in ("passed", "failed")):
        columns[name] = np.where(unscored, 0, columns[name])
    return with_outcomes(pd.DataFrame(columns), unscored)


def _outcomes(ways: pd.DataFrame, before: _Side, after: _Side) -> pd.DataFrame:
    total, needed = (ways[name].to_numpy() for name in ("total", "needed"))
    passed, lost = (before.passed, after.passed), (before.lost, after.lost)
    items = _tallies(total, needed, passed, lost, ways["unscored"])
    flaky = items["flaky"] | before.flipped
    return items.assign(
        flaky=flaky | after.flipped,
        passed_on_rerun=(items["change"] == "regressed") & after.flipped & ~flaky,
        safety=ways["safety"],
        example=ways["example"],
    )
