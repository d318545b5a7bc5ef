"""Where two experiments disagree about an item. A fact known on one side cannot differ."""

from collections.abc import Mapping

import pandas as pd
from pandas.api.types import is_numeric_dtype

from opik_verify_nb.evidence.schema import SIDES, TEXT

CONTENT = ("input", "expected", "task_input", "content_sha256")
EXECUTION = ("runs_per_item", "pass_threshold")
MISMATCHES = ["item_id", "field", *SIDES]

BothSides = tuple[pd.Series, pd.Series]


def differences(ids: pd.Series, facts: Mapping[str, BothSides], from_table: bool) -> pd.DataFrame:
    """One row per item and fact that differ: `MISMATCHES`, as text.

    Args:
        ids: Every `item_id`.
        facts: Each fact's column of `items` on both sides.
        from_table: Whether a side is a table, which respells numbers and flags when saved.
    """
    parts = []
    for name, (before, after) in facts.items():
        if (differs := differ(before, after)) is None:
            continue
        if name not in EXECUTION:
            # Equal hashes settle it, however each source spells the content.
            first, second = facts["content_sha256"]
            differs &= ~(first == second).fillna(False).astype(bool)
        rows = pd.DataFrame(dict(zip(MISMATCHES, (ids, name, before, after), strict=True)))
        rows = rows[differs].astype(TEXT)
        if from_table and name in CONTENT:
            rows = rows[_as_value(rows["baseline"]) != _as_value(rows["candidate"])]
        parts += [rows] if len(rows) else []
    if not parts:
        return pd.DataFrame({name: pd.array([], TEXT) for name in MISMATCHES})
    return pd.concat(parts).sort_values("item_id", kind="stable", ignore_index=True)


def differ(before: pd.Series, after: pd.Series) -> pd.Series | None:
    """Where both sides have a value and they are unequal; `None` if that is nowhere."""
    if before.array.equals(after.array):
        return None
    before, after = alike(before, after)
    differs = before.notna() & after.notna() & (before != after).fillna(False).astype(bool)
    return differs if differs.any() else None


def either(before: pd.Series, after: pd.Series) -> pd.Series:
    """The baseline's value, else the candidate's."""
    if not before.hasnans or not after.count():
        return before
    if not before.count():
        return after
    before, after = alike(before, after)
    return before.where(before.notna(), after)


def alike(before: pd.Series, after: pd.Series) -> BothSides:
    """Two columns in one type, so that they can be compared or joined."""
    if before.dtype == after.dtype:
        return before, after
    common = "Float64" if is_numeric_dtype(before) and is_numeric_dtype(after) else TEXT
    return before.astype(common), after.astype(common)


def _as_value(cells: pd.Series) -> pd.Series:
    """Cells without what saving a table changes: 1 may become `1.0`, and true `True` or `TRUE`."""
    lower = cells.str.lower()
    cells = cells.mask(lower.isin(["true", "false"]), lower)
    return cells.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
