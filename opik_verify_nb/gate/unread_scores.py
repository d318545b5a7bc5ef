"""Columns of a table that were read as data, and that moved between the sides as scores do."""

import pandas as pd
from pandas.api.types import is_string_dtype

from opik_verify_nb.evidence.keyed import key_of
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import RUNS, SIDES, column_for
from opik_verify_nb.gate.paired import LARGEST, holm, paired_means

# Stricter than for scores: nobody has called these scores, and stated chances leave them out.
MOVED_P = 0.001


def moved_columns(pair: Pair, settled: set[str]) -> pd.DataFrame:
    """One row per `name` whose mean moved by more than noise, with `paired_means`' columns.

    Args:
        settled: Names that the policy only shows.
    """
    possible = {name.casefold() for e in pair.experiments for name in e.info.possible_scores}
    varying = [name for name in pair.fields if name not in pair.data and name not in settled]
    names = [name for name in varying if name.casefold() in possible]
    means = {name: _item_means(pair.runs, column_for(name, RUNS)) for name in names}
    means = {name: each for name, each in means.items() if not _is_setting(each)}
    if not means:
        return pd.DataFrame()
    rows = pd.concat(means, names=["name"]).reset_index("name").reset_index(drop=True)
    table = paired_means(rows, rows["name"]).reset_index().assign(label=None)
    return table[holm(table["p"].to_numpy()) <= MOVED_P]


def _item_means(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    values = _numbers(runs[column])
    sides = pd.DataFrame({side: values.where(runs["side"] == side) for side in SIDES})
    return sides.groupby(key_of(runs, ["item_id"])).mean()


def _numbers(values: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    if is_string_dtype(values) and not numbers.count():
        # Of yes and no, true and false, or pass and fail, the later in the alphabet is 1.
        words = values.str.lower()
        return (words == words.max()).astype("Float64").astype(float)
    return numbers.where(numbers.abs() <= LARGEST)


def _is_setting(means: pd.DataFrame) -> bool:
    """One value on each side, such as a chunk size. A flag that fell on every item is none."""
    return bool((means.nunique() <= 1).all() and not means.stack().dropna().isin([0, 1]).all())
