"""Joins on the categorical keys, for frames that share their categories."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Mask, arrow, positions, take, text_column
from opik_verify_nb.evidence.schema import TEXT, TEXT_LIST


def id_type(ids: pd.Series) -> pd.CategoricalDtype:
    """The type of `item_id` for some unique ids. Its categories are sorted."""
    return pd.CategoricalDtype(pd.Index(ids.astype(TEXT).sort_values().array))


def key_of(frame: pd.DataFrame, keys: Sequence[str]) -> pd.Series:
    """Several categorical keys as one number that sorts as they do, and groups much faster."""
    key = frame[keys[0]].array.codes.astype("int64")
    for name in keys[1:]:
        column = frame[name].array
        key *= len(column.categories)
        key += column.codes
    return pd.Series(key, frame.index, copy=False)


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
    found = pd.Index(key_of(table, on)).get_indexer(key_of(rows, on))
    return take(table[column], found).set_axis(rows.index)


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


def of_items(rows: pd.DataFrame, mask: pd.Series) -> pd.DataFrame:
    """The rows that belong to the items in `mask`, which is a flag for each row of `items`."""
    return _where(rows, mask.to_numpy()[rows["item_id"].array.codes])


def count_by_item(rows: pd.DataFrame, where: pd.Series | Mask | None = None) -> pd.Series:
    """How many of `rows` each item has, or how many of those in a mask, as a column of `items`."""
    ids = rows["item_id"].array
    codes = ids.codes if where is None else ids.codes[np.asarray(where)]
    return pd.Series(np.bincount(codes[codes >= 0], minlength=len(ids.categories)), copy=False)


def sum_by(rows: pd.DataFrame, keys: list[str], **columns: Mask) -> pd.DataFrame:
    """`groupby(keys).sum()` of some masks of `rows`, with the keys as columns."""
    group, _ = pd.factorize(key_of(rows, keys).to_numpy(), sort=True)
    example = np.zeros(group.max(initial=-1) + 1, int)
    example[group] = np.arange(len(group))
    sums = {
        name: np.bincount(group[mask], minlength=len(example)) for name, mask in columns.items()
    }
    return pd.DataFrame({key: rows[key].array.take(example) for key in keys} | sums, copy=False)


def with_ids(frame: pd.DataFrame, ids: pd.CategoricalDtype) -> pd.DataFrame:
    """The frame keyed by other categories, without the rows of items that are not among them."""
    own = frame["item_id"].array
    same = own.categories is ids.categories or own.categories.equals(ids.categories)
    codes = own.codes if same else positions(frame["item_id"], pd.Series(ids.categories))
    frame = frame.assign(item_id=pd.Categorical.from_codes(codes, dtype=ids, validate=False))
    return frame if same else _where(frame, codes >= 0).reset_index(drop=True)


def _where(rows: pd.DataFrame, mask: Mask) -> pd.DataFrame:
    """`rows[mask]`. Where most rows stay, Arrow filters text several times faster than it takes."""
    if 2 * np.count_nonzero(mask) < len(mask):
        return rows[mask]
    columns = {name: column.array[mask] for name, column in rows.items()}
    return pd.DataFrame(columns, rows.index[mask], copy=False)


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
