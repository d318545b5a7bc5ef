"""From what a user groups by to groups of items, and which fields are worth grouping by."""

import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_float_dtype, is_integer_dtype, is_numeric_dtype
from scipy import sparse

from opik_verify_nb.analysis.checks import gating_checks
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.groups import (
    Groups,
    find_key,
    group_by,
    group_values,
    usable_keys,
)
from opik_verify_nb.evidence.keyed import with_plain_lists
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import digits_apart, listing, nearest

CHECK = "check"
# A numeric field with more values than this is a measure, and is cut into quartiles.
FEW_NUMBERS, QUARTILES = 20, 4
MOST_VALUES = 1000
MOST_WORDS, MOST_CHARACTERS = 6, 80

_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|idx|index)$|[a-z]I[Dd]$")


class Bins(Groups):
    """Groups that are ranges of a number."""


def is_check(key: Any) -> bool:
    """Whether `key` means the check. A data field of that name is `data.check`."""
    return isinstance(key, str) and key.casefold() == CHECK


def key_groups(decision: Decision, key: Any, bins: Any = None) -> Groups:
    """The groups of one key other than the check. `bins` applies if the key is numeric."""
    pair, items = decision.pair, decision.comparison.items
    rows = items[["item_id"]]
    if not isinstance(key, str):
        values = key(with_plain_lists(items)) if callable(key) else key
        return _own_groups(rows, _by_item(pair, values), bins)
    name = find_key(pair, key)
    if name is None:
        if key in ("safety", "flaky"):
            return group_values(rows, items[key])
        raise _unknown(pair, key)
    if name == "tags" or name not in pair.fields or not _numeric(values := pair.field(name)):
        return group_by(pair, name)
    # A subgroup key keeps the groups that its gate has.
    if bins is None and values.nunique() > FEW_NUMBERS and name not in subgroup_fields(decision):
        bins = QUARTILES
    return group_values(rows, values) if bins is None else _binned(rows, values, bins)


def subgroup_fields(decision: Decision) -> list[str]:
    """The fields that the policy's subgroup key names."""
    names = (find_key(decision.pair, key) for key in getattr(decision.policy, "subgroup_keys", ()))
    return [name for name in names if name]


def gated_fields(decision: Decision) -> list[str]:
    """The policy's subgroup keys, as `by` takes them."""
    return [*map(_as_key, dict.fromkeys(subgroup_fields(decision)))]


def slice_fields(decision: Decision) -> list[str]:
    """The fields that split the suite into groups: no ids, free text or run data."""
    return [*map(_as_key, _splitting(decision.pair))]


def membership_matrix(groups: Groups) -> sparse.csc_array:
    """Which items (rows) are in which groups (columns), for a simulation."""
    ids, group = groups.members["item_id"].array, groups.members["group"].to_numpy()
    shape = len(ids.categories), len(groups.keys)
    return sparse.csc_array((np.ones(len(ids), np.float32), (ids.codes, group)), shape)


def offered_fields(decision: Decision) -> list[str]:
    """The keys that a view offers: the subgroup key, the fields that split, and the check."""
    fields = slice_fields(decision)
    checks = [CHECK] if gating_checks(decision.comparison) > 1 else []
    return list(dict.fromkeys([*gated_fields(decision), *fields, *checks]))


def _as_key(name: str) -> str:
    return f"data.{name}" if is_check(name) else name


def _splitting(pair: Pair) -> list[str]:
    fields = {"expected": pair.items["expected"], **dict(pair.data.items())}
    names = [name for name, values in fields.items() if name != "tags" and _splits(name, values)]
    return [*sorted(names, key=lambda name: name == "expected"), *["tags"][: len(pair.tags)]]


def _splits(name: str, values: pd.Series) -> bool:
    # A long column of ids or prose shows what it is in its first rows.
    if not _numeric(values) and values.iloc[: 2 * MOST_VALUES].nunique() > MOST_VALUES:
        return False
    found, known = pd.Series(values.dropna().unique()), values.count()
    if len(found) + (known < len(values)) < 2:
        return False
    if _numeric(values) and len(found) > FEW_NUMBERS:
        serial = len(found) == known == found.max() - found.min() + 1
        return not serial and not _ID_NAME.search(name)
    if len(found) > min(MOST_VALUES, known / 2):
        return False
    text = found.astype(TEXT)
    words = text.str.count(r"\s+").mean() + 1
    return bool(words <= MOST_WORDS and text.str.len().mean() <= MOST_CHARACTERS)


def _numeric(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and not is_bool_dtype(values)


def _by_item(pair: Pair, values: Any) -> pd.Series:
    """A user's values, as a column of `items`."""
    if isinstance(values, Mapping):
        values = pd.Series(values).rename_axis("item_id")
    if isinstance(values, pd.Series):
        # Ids that were read as numbers must not be taken for positions.
        unnamed = is_integer_dtype(values.index) and values.index.name is None
        index = pair.ids.index
        if not (unnamed and values.index.isin(index).all()):
            index, values = pair.ids.cat.categories, values.set_axis([*map(str, values.index)])
        known = values.index.isin(index)
        if values.index.is_unique and known.any() and (known.all() or not unnamed):
            # A plain flag or count would turn into a float where an item has no value.
            values = values if len(values) == len(pair) else values.convert_dtypes()
            aligned = values.reindex(index).reset_index(drop=True)
            return aligned.rename("key" if values.name is None else str(values.name))
    elif isinstance(values, Iterable) and np.shape(np.asarray(values, object)) == (len(pair),):
        return pd.Series(values, name="key")
    raise VerifyError(
        "bad_key",
        "The key does not give one value for each item.",
        "Pass a field's name, or a Series indexed like `items` or by `item_id`.",
    )


def _own_groups(rows: pd.DataFrame, values: pd.Series, bins: Any) -> Groups:
    # Whole numbers may be labels, such as those of clusters.
    if bins is None and is_float_dtype(values) and (values.dropna() % 1 > 0).any():
        bins = QUARTILES if values.nunique() > FEW_NUMBERS else None
    if bins is not None and _numeric(values):
        return _binned(rows, values, bins)
    if values.dtype != object:
        return group_values(rows, values)
    # An item whose value is a list is in a group for each element.
    each = values.explode().astype(TEXT).rename("value").reset_index().drop_duplicates()
    return group_values(rows.loc[each["index"]], each["value"].rename(values.name))


def _binned(rows: pd.DataFrame, values: pd.Series, bins: Any) -> Groups:
    """Bins of about equal counts, or between edges. Values beyond the edges get a bin too."""
    numbers = values.astype(float)
    known = numbers.dropna().to_numpy()
    if isinstance(bins, Integral) and int(bins) > 0:
        shares = np.linspace(0, 1, min(int(bins), len(known)) + 1)
        edges = np.quantile(known, shares, method="inverted_cdf") if len(known) else shares
    else:
        edges = _edges(bins)
    if not len(known):
        return Bins(**vars(group_values(rows, values)))
    low, high = min(known.min(), edges.min()), max(known.max(), edges.max())
    # A value that fills the first quantile, such as a count of 0, is a bin by itself.
    tops = np.unique([*edges[int(edges[0] == low) :], high])
    bottoms = np.append(low, tops[:-1])
    extra = max(map(digits_apart, [_number] * len(tops), bottoms, tops, strict=True))
    labels = [
        f"{'(' if at else '['}{_number(bottom, extra)}, {_number(top, extra)}]"
        for at, (bottom, top) in enumerate(zip(bottoms, tops, strict=True))
    ]
    ranges = pd.cut(numbers, [-np.inf, *tops], labels=labels, include_lowest=True)
    return Bins(**vars(group_values(rows, ranges)))


def _edges(bins: Any) -> np.ndarray:
    edges = pd.to_numeric(pd.Series(bins if np.ndim(bins) == 1 else [None]), errors="coerce")
    if edges.empty or edges.hasnans:
        message = f"`bins` is {repr(bins)[:60]}, but must be a count or a list of edges."
        raise VerifyError("bad_key", message, "Write, for example, `bins=4` or `bins=[0, 10, 50]`.")
    return np.unique(edges.to_numpy(float))


def _number(value: float, extra: int) -> str:
    return f"{value:.0f}" if float(value).is_integer() else f"{value:.{6 + extra}g}"


def _unknown(pair: Pair, key: str) -> VerifyError:
    known = [*usable_keys(pair), CHECK]
    near = nearest(key, known) or next((k for k in known if key in k.split(".")), None)
    step = f"Did you mean `{near}`?" if near else f"Use one of: {listing(known)}."
    return VerifyError("unknown_field", f"No item has a field `{key[:60]}`.", step)
