import itertools
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from opik_verify_nb.gate.exact import fisher_fall, sign_test, stratified_tails


def counts(items):
    """Rows of (baseline passed, baseline runs, candidate passed, candidate runs) as a frame."""
    columns = ["baseline_passed", "baseline", "candidate_passed", "candidate"]
    return pd.DataFrame(items, columns=columns, dtype=int)


def close(expected, rel=1e-8):
    return pytest.approx(expected, rel=rel, abs=0)


def side(most):
    return st.integers(0, most).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))


def suites(runs, items):
    return st.lists(st.tuples(side(runs), side(runs)).map(lambda s: s[0] + s[1]), max_size=items)


@pytest.mark.parametrize(
    "flips",
    [
        (3, 0),
        (5, 5),
        (70, 59),
        (30, 60),
        (1067, 1012),
        (0, 900),
        (50_400, 49_600),
        (10**6, 990_000),
    ],
)
def test_the_sign_test_is_scipys_binomial_test(flips):
    assert sign_test(*flips) == close(stats.binomtest(flips[0], sum(flips)).pvalue, 1e-6)


def test_no_flip_gives_a_p_of_one():
    assert sign_test([0, 3], [0, 0]).tolist() == close([1, 0.25])


def test_fisher_is_scipys_on_every_small_table_and_some_large():
    sides = [(passed, runs) for runs in range(5) for passed in range(runs + 1)]
    items = [before + after for before, after in itertools.product(sides, sides)]
    items += [(9, 10, 0, 10), (400, 400, 0, 400), (900, 1000, 850, 1000)]
    expected = [
        stats.fisher_exact([[a, m - a], [c, n - c]], "greater").pvalue for a, m, c, n in items
    ]
    assert fisher_fall(counts(items)).tolist() == close(expected)


@given(suites(runs=3, items=3))
def test_the_stratified_tails_count_every_way_to_permute_the_runs(items):
    ways = [
        [sum(way) for way in itertools.combinations([1] * (a + c) + [0] * (m + n - a - c), n)]
        for a, m, c, n in items
    ]
    sums = np.array([sum(way) for way in itertools.product(*ways)])
    observed = sum(item[2] for item in items)
    expected = (sums <= observed).mean(), (sums >= observed).mean()
    assert stratified_tails(counts(items)) == close(expected)


def tails_in_whole_numbers(items):
    ways = np.array([1], object)
    for a, m, c, n in items:
        each = [math.comb(n, k) * math.comb(m, a + c - k) for k in range(min(n, a + c) + 1)]
        ways = np.convolve(ways, np.array(each, object))
    observed = sum(item[2] for item in items)
    return tuple(
        float(Fraction(sum(w), sum(ways))) for w in (ways[: observed + 1], ways[observed:])
    )


@given(suites(runs=12, items=25))
def test_the_stratified_tails_match_whole_number_arithmetic(items):
    assert stratified_tails(counts(items)) == close(tails_in_whole_numbers(items))


@pytest.mark.parametrize(
    "items",
    [
        [(3, 3, 1, 3)] * 100,
        [(5, 5, 0, 5)] * 100,
        [(0, 5, 5, 5)] * 60 + [(2, 3, 1, 4)] * 40,
        [(300, 300, 0, 300)],
        [(200, 200, 199, 200), (1, 1, 0, 500)],
    ],
)
def test_a_far_tail_keeps_its_digits(items):
    assert stratified_tails(counts(items)) == close(tails_in_whole_numbers(items))


@pytest.mark.parametrize("fixes", [100_000, 99_400, 93_000, 104_000])
def test_single_runs_of_200_000_items_give_the_binomial_tails(fixes):
    items = [(0, 1, 1, 1)] * fixes + [(1, 1, 0, 1)] * (200_000 - fixes)
    flips = stats.binom(200_000, 0.5)
    assert stratified_tails(counts(items)) == close((flips.cdf(fixes), flips.sf(fixes - 1)), 1e-6)


def test_two_kinds_of_item_among_150_000_give_the_sum_of_two_binomials():
    items = [(0, 1, 1, 1)] * 49_000 + [(1, 1, 0, 1)] * 51_000
    items += [(0, 3, 1, 1)] * 12_000 + [(1, 3, 0, 1)] * 38_000
    second = np.arange(50_001)
    expected = stats.binom.pmf(second, 50_000, 0.25) @ stats.binom.cdf(
        61_000 - second, 100_000, 0.5
    )
    assert stratified_tails(counts(items))[0] == close(expected, 1e-6)
