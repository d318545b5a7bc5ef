"""Small steps between pandas, Arrow and numpy that every layer needs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from opik_verify_nb.evidence.schema import TEXT

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# Up to this many slots for each key, a table by key beats hashing or sorting them.
_SLOTS = 8


def arrow(text: pd.Series) -> pa.ChunkedArray:
    """A text column as Arrow, without a copy where it is Arrow already."""
    if isinstance(text.dtype, pd.CategoricalDtype):
        known = text.cat.categories.astype(TEXT).array
        text = pd.Series(known.take(text.array.codes, allow_fill=True))
    return text.astype(TEXT).array.__arrow_array__().cast(pa.large_string())


def text_column(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Arrow text as a pandas column."""
    return pd.Series(pd.arrays.ArrowStringArray(values.cast(pa.large_string())), dtype=TEXT)


def positions(values: pd.Series, among: pd.Series) -> Ints:
    """Where each text value stands in `among`; -1 where it is absent."""
    if values.empty:
        return np.zeros(0, np.int64)  # and `among` need not be hashed
    if isinstance(values.dtype, pd.CategoricalDtype):
        found = positions(pd.Series(values.cat.categories), among)
        return np.append(found, -1)[values.array.codes]
    found = pc.index_in(arrow(values), value_set=arrow(among).combine_chunks())
    return found.fill_null(-1).to_numpy().astype(np.int64)


def truth(flags: pd.Series) -> Mask:
    """A nullable flag as a mask in which missing is false."""
    return flags.to_numpy(dtype=bool, na_value=False)


def falsity(flags: pd.Series) -> Mask:
    """Where a nullable flag is known to be false."""
    return ~flags.to_numpy(dtype=bool, na_value=True)


def take(column: pd.Series, rows: Ints) -> pd.Series:
    """The values at `rows`, missing where a row is -1."""
    if (rows < 0).any() and isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
        column = column.convert_dtypes()
    return pd.Series(column.array.take(rows, allow_fill=True), name=column.name)


def distinct(keys: Ints) -> Ints:
    """The different keys, none negative, ascending. Several times faster than `np.unique`."""
    if (span := keys.max(initial=-1) + 1) <= _SLOTS * len(keys):
        seen = np.zeros(span, bool)
        seen[keys] = True
        return np.flatnonzero(seen)
    ordered = np.sort(keys, kind="stable")
    return ordered[np.diff(ordered, prepend=-1) != 0]


def find(keys: Ints, among: Ints) -> Ints:
    """Where each key stands in `among`, which are all different; -1 where it is absent."""
    least = min(keys.min(initial=0), among.min(initial=0))
    span = max(keys.max(initial=0), among.max(initial=0)) + 1
    if least < 0 or span > _SLOTS * (len(keys) + len(among)):
        return pd.Index(among).get_indexer(keys)
    places = np.full(span, -1)
    places[among] = np.arange(len(among))
    return places[keys]


def as_text_column(column: pd.Series) -> pd.Series:
    """A column as text. For a few ids among many categories it is far quicker than `astype`."""
    return text_column(arrow(column)).set_axis(column.index).rename(column.name)
