"""The quick joins on keys, against the plain pandas that they stand for."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from opik_verify_nb.evidence import keyed
from opik_verify_nb.evidence.arrays import find
from opik_verify_nb.evidence.schema import SIDES, TEXT


@pytest.fixture(params=[(0, 3), (200, 3), (200, 5_000)], ids=["empty", "dense", "sparse"])
def rows(request):
    size, labels = request.param
    rng = np.random.default_rng(0)

    def key(categories):
        return pd.Categorical.from_codes(rng.integers(len(categories), size=size), categories)

    return pd.DataFrame(
        {
            "side": key(SIDES),
            "item_id": key([f"i{n:02}" for n in range(40)]),
            "run": key(range(labels)),
            "flag": rng.random(size) < 0.5,
            "value": np.where(rng.random(size) < 0.2, np.nan, rng.random(size)),
            "text": pd.array(rng.choice(["a", "bc", None], size), TEXT),
        }
    )


def test_sums_and_counts_are_those_of_a_groupby(rows):
    keys, flags = ["side", "item_id", "run"], rows["flag"].to_numpy()
    expected = rows.groupby(keys, as_index=False)["flag"].sum()
    assert_frame_equal(keyed.sum_by(rows, keys, flag=flags), expected)
    backwards = expected[::-1]
    [counts] = keyed.count_by(backwards, rows, keys, flags)
    assert_series_equal(counts, backwards["flag"], check_names=False)


def test_means_by_side_are_those_of_a_groupby(rows):
    for side, means in zip(SIDES, keyed.means_by_side(rows, rows["value"]), strict=True):
        expected = rows[rows["side"] == side].groupby("item_id", observed=False)["value"].mean()
        np.testing.assert_array_equal(means, expected)


def test_rows_where_is_loc(rows):
    columns = ["text", "item_id", "value"]
    assert_frame_equal(
        keyed.rows_where(rows, rows["flag"], columns), rows.loc[rows["flag"], columns]
    )


@pytest.mark.parametrize("other", [3, -1, 10**12])
def test_an_absent_key_is_not_found(other):
    assert find(np.array([0, other, 2, 0]), np.array([2, 0])).tolist() == [1, -1, 0, 1]


@pytest.mark.parametrize("known", [None, ["a", "b", "é"], ["é", "a", "b"], ["a", "b", "c", "é"]])
def test_a_key_has_its_own_ids_sorted_as_categories(known):
    ids = pd.Series(["é", "a", "b"], dtype=TEXT)
    key = keyed.as_key(ids.astype(pd.CategoricalDtype(pd.Index(known, TEXT))) if known else ids)
    assert (list(key), list(key.categories)) == (["é", "a", "b"], ["a", "b", "é"])
