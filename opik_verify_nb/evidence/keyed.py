"""Joins on the categorical keys, for frames that share their categories."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import (
    Ints,
    Mask,
    arrow,
    distinct,
    find,
    positions,
    take,
    text_column,
)
from opik_verify_nb.evidence.schema import TEXT, TEXT_LIST


def id_type(ids: pd.Series) -> pd.CategoricalDtype:
    """The type of `item_id` for some unique ids. Its categories are sorted."""
    return as_key(ids).dtype


def as_key(ids: pd.Series) -> pd.Categorical:
    """Some unique ids as an `item_id` column. Its categories are those ids, sorted."""
    if isinstance(ids.dtype, pd.CategoricalDtype) and len(ids) == len(ids.cat.categories):
        # pandas hashes every id to make a new type, so one that fits is kept.
        known = ids.cat.categories
        if known.dtype == TEXT and not ids.cat.ordered and (known[:-1] < known[1:]).all():
            return ids.array
    text = arrow(ids).combine_chunks()
    order = pc.sort_indices(text).cast(pa.int64())
    known = pd.Index(text_column(text.take(order)).array)
    return pd.Categorical.from_codes(pc.inverse_permutation(order).to_numpy(), known)


def key_of(frame: pd.DataFrame, keys: Sequence[str]) -> pd.Series:
    """Several categorical keys as one number that sorts as they do, and groups much faster."""
    return pd.Series(_key(frame, keys), frame.index, copy=False)


def _key(frame: pd.DataFrame, keys: Sequence[str]) -> Ints:
    key = frame[keys[0]].array.codes.astype("int64")
    for name in keys[1:]:
        column = frame[name].array
        key *= len(column.categories)
        key += column.codes
    return key


def repeats_last(key: pd.Series) -> pd.Series:
    """`duplicated`, for a key whose equal values are adjacent."""
    codes = key.to_numpy()
    return pd.Series(np.append(False, codes[1:] == codes[:-1])[: len(codes)], key.index)


def in_key_order(frame: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """The frame sorted by `keys`, with no copy if it is already."""
    key = key_of(frame, keys)
    if key.is_monotonic_increasing:
        return frame
    return frame.take(key.to_numpy().argsort(kind="stable")).reset_index(drop=True)


def lookup(table: pd.DataFrame, column: str, rows: pd.DataFrame, on: Sequence[str]) -> pd.Series:
    """For each of `rows`, the `column` of its one row in `table`: a left join of one column."""
    return take(table[column], row_in(table, rows, on)).set_axis(rows.index)


def row_in(table: pd.DataFrame, rows: pd.DataFrame, on: Sequence[str]) -> Ints:
    """For each of `rows`, the place of its one row in `table`; -1 where it has none."""
    return find(_key(rows, on), _key(table, on))


def count_by(
    table: pd.DataFrame, rows: pd.DataFrame, on: Sequence[str], *masks: Mask
) -> list[pd.Series]:
    """For each mask of `rows`, how many of those each row of `table` has."""
    place = row_in(table, rows, on)
    counts = (np.bincount(place[mask], minlength=len(table)) for mask in masks)
    return [pd.Series(each, table.index, copy=False) for each in counts]


def as_lists(rows: pd.DataFrame, column: str) -> pd.Series:
    """For each category of `item_id`, the sorted, distinct values of a text column as a list."""
    if rows.empty:
        sizes, values = pa.repeat(0, len(rows["item_id"].cat.categories)), pd.Series([], dtype=TEXT)
    else:
        rows = rows[["item_id", column]].dropna().astype({column: "category"})
        rows = in_key_order(rows[~key_of(rows, list(rows)).duplicated()], list(rows))
        sizes, values = pa.array(rows["item_id"].value_counts(sort=False).to_numpy()), rows[column]
    ends = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(sizes)])
    lists = pa.LargeListArray.from_arrays(ends, arrow(values).combine_chunks())
    return pd.Series(pd.arrays.ArrowExtensionArray(lists), dtype=TEXT_LIST)


def as_rows(items: pd.DataFrame, column: str, name: str) -> pd.DataFrame:
    """A list column as one row per `item_id` and element, which is called `name`."""
    lists = pa.array(items[column].array)
    ids = items["item_id"].array.take(pc.list_parent_indices(lists).to_numpy())
    return pd.DataFrame({"item_id": ids, name: text_column(pc.list_flatten(lists))}, copy=False)


def per_row(values: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """A column of `items`, repeated for each of `rows` by its `item_id`."""
    return pd.Series(values.array.take(rows["item_id"].array.codes), rows.index, name=values.name)


def of_items(
    rows: pd.DataFrame, mask: pd.Series, columns: Iterable[str] | None = None
) -> pd.DataFrame:
    """The rows that belong to the items in `mask`, which is a flag for each row of `items`."""
    return rows_where(rows, mask.to_numpy()[rows["item_id"].array.codes], columns)


def count_by_item(rows: pd.DataFrame, where: pd.Series | Mask | None = None) -> pd.Series:
    """How many of `rows` each item has, or how many of those in a mask, as a column of `items`."""
    ids = rows["item_id"].array
    codes = ids.codes if where is None else ids.codes[np.asarray(where)]
    return pd.Series(np.bincount(codes[codes >= 0], minlength=len(ids.categories)), copy=False)


def means_by_side(runs: pd.DataFrame, values: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each side's mean of a column of `runs`, as columns of `items`; missing where it has none."""
    size = len(runs["item_id"].cat.categories)
    cells = pd.Categorical.from_codes(_key(runs, ["side", "item_id"]), pd.RangeIndex(2 * size))
    means = values.groupby(cells, observed=False).mean().to_numpy()
    return pd.Series(means[:size]), pd.Series(means[size:])


def sum_by(rows: pd.DataFrame, keys: list[str], **columns: Mask) -> pd.DataFrame:
    """`groupby(keys).sum()` of some masks of `rows`, with the keys as columns."""
    key, types = _key(rows, keys), [rows[name].dtype for name in keys]
    found = distinct(key)
    codes = np.unravel_index(found, [max(len(each.categories), 1) for each in types])
    groups = {
        name: pd.Categorical.from_codes(own, dtype=dtype, validate=False)
        for name, own, dtype in zip(keys, codes, types, strict=True)
    }
    group = find(key, found) if columns else key
    sums = {name: np.bincount(group[mask], minlength=len(found)) for name, mask in columns.items()}
    return pd.DataFrame(groups | sums, copy=False)


def codes_among(keys: pd.Series, ids: pd.CategoricalDtype) -> np.ndarray:
    """The code of each id under the type `ids`; -1 where it is not among them."""
    own = getattr(keys.dtype, "categories", None)
    same = own is ids.categories or ids.categories.equals(own)
    return keys.array.codes if same else positions(keys, pd.Series(ids.categories))


def with_ids(frame: pd.DataFrame, ids: pd.CategoricalDtype) -> pd.DataFrame:
    """The frame keyed by other categories, without the rows of items that are not among them."""
    codes = codes_among(frame["item_id"], ids)
    frame = frame.assign(item_id=pd.Categorical.from_codes(codes, dtype=ids, validate=False))
    known = codes >= 0
    return frame if known.all() else rows_where(frame, known).reset_index(drop=True)


def rows_where(
    rows: pd.DataFrame, mask: pd.Series | Mask, columns: Iterable[str] | None = None
) -> pd.DataFrame:
    """`rows.loc[mask, columns]`, for which Arrow would first copy all of both sides' text."""
    mask = np.asarray(mask)
    places = np.flatnonzero(mask)
    arrays = {name: rows[name].array for name in (rows if columns is None else columns)}
    kept = {
        name: array[mask] if isinstance(array, pd.arrays.ArrowExtensionArray) else array[places]
        for name, array in arrays.items()
    }
    return pd.DataFrame(kept, rows.index[places], copy=False)


def join_on_item(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """`left.merge(right, on="item_id")`, without pandas hashing every id to compare the types."""
    first, second = (frame.assign(item_id=frame["item_id"].array.codes) for frame in (left, right))
    both = first.merge(second, on="item_id", suffixes=("", "_too"))
    ids = pd.Categorical.from_codes(both["item_id"], dtype=left["item_id"].dtype, validate=False)
    return both.assign(item_id=ids)


def with_plain_lists(items: pd.DataFrame) -> pd.DataFrame:
    """`items` with Python lists as `tags`: pandas cannot save Arrow's and read them back."""
    return items.assign(
        tags=pd.Series(pa.array(items["tags"].array).to_pylist(), items.index, object)
    )
