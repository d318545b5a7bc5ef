"""Columns of a table that were read as data, and that moved between the sides as scores do."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from opik_verify_nb.evidence.flag_words import FALSE, TRUE
from opik_verify_nb.evidence.keyed import means_by_side
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import DATA, RUNS, SIDES, TEXT, column_for
from opik_verify_nb.gate.paired import LARGEST, holm, paired_means

# Stricter than for scores: nobody has called these scores, and stated chances leave them out.
MOVED_P = 0.001


def moved_columns(pair: Pair, settled: set[str]) -> pd.DataFrame:
    """One row per `name` whose mean moved by more than noise, with `paired_means`' columns.

    Args:
        settled: Names that the policy only shows.
    """
    possible = {name.casefold() for e in pair.experiments for name in e.info.possible_scores}
    # Run data under one of our own names has a prefix.
    fields = {field.removeprefix(DATA): field for field in pair.fields if field not in pair.data}
    values = {
        name: _numbers(pair.runs[column_for(field, RUNS)])
        for name, field in fields.items()
        if name.casefold() in possible and name not in settled
    }
    means = {
        name: pd.concat(means_by_side(pair.runs, each), axis=1, keys=SIDES)
        for name, each in values.items()
        if not _is_setting(each, pair.runs["side"])
    }
    if not means:
        return pd.DataFrame()
    rows = pd.concat(means, names=["name"]).reset_index("name").reset_index(drop=True)
    table = paired_means(rows, rows["name"]).reset_index().assign(label=None)
    return table[holm(table["p"].to_numpy()) <= MOVED_P]


def _numbers(values: pd.Series) -> pd.Series:
    """`85 %` is 85. Words are 1 and 0 only among flags: beside grades, `Failed` is no result."""
    if not is_numeric_dtype(values):
        text = values.astype(TEXT).str.lower().str.replace(r"[\s%$€£]", "", regex=True)
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
        if values.dropna().isin([0, 1]).all():
            values = values.mask(text.isin(TRUE), 1).mask(text.isin(FALSE), 0)
    numbers = values.astype(float)
    return numbers.where(numbers.abs() <= LARGEST)


def _is_setting(values: pd.Series, side: pd.Series) -> bool:
    """One value on each side, such as a chunk size. A flag that fell on every item is none."""
    sides = values.groupby(side)
    least, most = sides.min(), sides.max()
    return not (least < most).any() and not most.dropna().isin([0, 1]).all()
