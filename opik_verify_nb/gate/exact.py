"""The exact tests that criteria use. The item is the unit, and runs are nested in items."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtr, gammaln, logsumexp

from opik_verify_nb.evidence.arrays import Floats, Ints
from opik_verify_nb.evidence.comparison import Side
from opik_verify_nb.evidence.memo import memo


def sign_test(fixes: ArrayLike, regressions: ArrayLike) -> Floats:
    """The exact two-sided p of so uneven a split of the flips; 1 where there are none."""
    flips = np.add(fixes, regressions)
    p = 2 * bdtr(np.minimum(fixes, regressions), flips, 0.5)
    # The evenest splits give exactly 1, which rounding would miss.
    return np.where(np.abs(np.subtract(fixes, regressions, dtype=float)) <= 1, 1.0, p)


def fisher_fall(passed: tuple[Ints, Ints], runs: tuple[Ints, Ints]) -> Floats:
    """By item, the one-sided Fisher p of the candidate passing so few of its runs.

    Each argument holds the baseline's counts, then the candidate's.
    """
    table, tables = distinct_rows(*runs, passed[0] + passed[1], passed[1])
    p = []
    for before, after, passes, observed in tables:
        least, log_pmf = hypergeometric(before, after, passes)
        p.append(np.exp(log_pmf[: observed - least + 1]).sum())
    return np.minimum(1.0, np.array(p, float))[table]


@memo
def run_tails(first: Side, second: Side) -> tuple[float, float]:
    """`stratified_tails` of two sides' runs. The gate, the evidence and `explain` all ask."""
    return stratified_tails((first.passed, second.passed), (first.scored, second.scored))


def stratified_tails(passed: tuple[Ints, Ints], runs: tuple[Ints, Ints]) -> tuple[float, float]:
    """The exact chance of so few, and of so many, candidate passes over all items.

    Given an item's total passes, the candidate's share is hypergeometric. Their sum is found by
    FFT, whose rounding would swamp a far tail; so the distribution is first tilted until it
    centres on the observed sum, and the tilt is undone on that tail alone.
    """
    passes = passed[0] + passed[1]
    free = (passes > 0) & (passes < runs[0] + runs[1]) & (runs[0] > 0) & (runs[1] > 0)
    if not free.any():
        return 1.0, 1.0
    stratum, strata = distinct_rows(runs[0][free], runs[1][free], passes[free])
    sizes = np.bincount(stratum)
    least, log_pmfs = zip(*(hypergeometric(*row) for row in strata), strict=True)
    observed = int(passed[1][free].sum() - sizes @ np.array(least))
    steps = np.arange(max(map(len, log_pmfs)))
    log_pmf = np.array(
        [np.pad(row, (0, len(steps) - len(row)), constant_values=-np.inf) for row in log_pmfs]
    )

    def tilted(slope: float) -> Floats:
        weights = log_pmf + slope * steps
        weights = np.exp(weights - weights.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    # Any slope gives the exact tail; a rough one is enough to keep its digits.
    low, high = -40.0, 40.0
    for _ in range(24):
        slope = (low + high) / 2
        low, high = (slope, high) if sizes @ (tilted(slope) @ steps) < observed else (low, slope)
    pmf = tilted(slope)
    spread = np.sqrt(abs(sizes @ (pmf @ steps**2 - (pmf @ steps) ** 2)))
    # The FFT wraps around, which is harmless this many standard deviations out.
    width = 2 ** int(np.ceil(np.log2(40 * spread + 2 * len(steps) + 128)))
    sums = np.fft.irfft(np.prod(np.fft.rfft(pmf, width) ** sizes[:, None], axis=0), width)
    outward = np.arange(width // 2) * (1 if slope > 0 else -1)
    scale = np.exp(sizes @ logsumexp(log_pmf + slope * steps, axis=1) - slope * observed)
    terms = scale * sums[(observed + outward) % width] * np.exp(-slope * outward)
    far, near = (float(np.clip(p, 0, 1)) for p in (terms.sum(), 1 - terms[1:].sum()))
    return (near, far) if slope > 0 else (far, near)


def hypergeometric(before: int, after: int, passes: int) -> tuple[int, Floats]:
    """The fewest passes that the candidate can hold, and the log chance of each count from it."""
    held = np.arange(max(0, passes - before), min(after, passes) + 1)
    ways = _log_choose(after, held) + _log_choose(before, passes - held)
    return int(held[0]), ways - _log_choose(before + after, passes)


def _log_choose(n: int, k: ArrayLike) -> Floats:
    return gammaln(n + 1) - gammaln(np.add(k, 1)) - gammaln(np.subtract(n + 1, k))


def distinct_rows(*columns: Ints) -> tuple[Ints, Iterator[tuple[int, ...]]]:
    """Each row's code, and the rows that the codes stand for. Items share a few dozen at most."""
    code = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        code = pd.factorize(code * (column.max(initial=0) + 1) + column, sort=True)[0]
    example = np.zeros(code.max(initial=-1) + 1, np.int64)
    example[code] = np.arange(len(code))
    return code, zip(*(column[example].tolist() for column in columns), strict=True)
