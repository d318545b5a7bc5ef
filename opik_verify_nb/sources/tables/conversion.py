"""Typed columns and Python values as a sheet holds them: with their type, or as text."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import take, text_column
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.limits import MAX_DEPTH
from opik_verify_nb.sources.values import as_text, text_array

_NULLABLE = {
    "boolean": "boolean",
    "integer": "Int64",
    "floating": "Float64",
    "mixed-integer-float": "Float64",
}
_OF_ONE_TYPE = {"string", *_NULLABLE}


def column_typed(values: pd.Series) -> pd.Series:
    """Booleans, numbers, times and categories in types that can be missing; else text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        # Intervals, as `pd.cut` makes, become text in their order.
        known = column_typed(pd.Series(values.cat.categories))
        if known.is_unique and not known.hasnans:
            return values.cat.rename_categories(pd.Index(known))
        return column_text(values)
    kind = pd.api.types.infer_dtype(values)
    with suppress(TypeError, ValueError, OverflowError, pa.ArrowException):
        if values.dtype.kind in "mM" or kind in ("date", "datetime", "timedelta"):
            return pa.array(values, from_pandas=True).to_pandas(date_as_object=False)
        if kind in _NULLABLE:
            return _nullable(values, _NULLABLE[kind])
    return column_text(values)


def _nullable(values: pd.Series, dtype: str) -> pd.Series:
    typed = pa.array(values, from_pandas=True)
    if pa.types.is_floating(typed.type) and typed.type != pa.float64():
        typed = typed.cast(pa.string())  # Widened directly, 0.7 would fall below a mark of 0.7.
    elif dtype == "Float64" and typed.null_count:
        # pandas holds whole numbers as floats once one is missing.
        with suppress(pa.ArrowInvalid):
            typed, dtype = typed.cast(pa.int64()), "Int64"
    wanted = pd.api.types.pandas_dtype(dtype)
    return pd.Series(wanted.__from_arrow__(typed.cast(pa.from_numpy_dtype(wanted.numpy_dtype))))


def column_text(values: pd.Series) -> pd.Series:
    """A column as the text that a CSV file would hold."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        known = column_text(pd.Series(values.cat.categories))
        return take(known, values.array.codes.astype(np.int64))
    if pd.api.types.infer_dtype(values) in _OF_ONE_TYPE:
        with suppress(UnicodeError, TypeError, OverflowError, pa.ArrowException):
            return _arrow_text(pa.array(values, from_pandas=True))
    return cells_text(values.astype(object).where(values.notna(), None))


def _arrow_text(typed: pa.Array) -> pd.Series:
    text = typed.cast(pa.large_string())
    if pa.types.is_floating(typed.type):
        # Arrow writes long whole numbers, which are often ids, with an exponent.
        whole = pc.and_(pc.equal(pc.floor(typed), typed), pc.less(pc.abs(typed), 2.0**53))
        digits = pc.if_else(whole, typed, 0).cast(pa.int64()).cast(pa.large_string())
        text = pc.if_else(whole, digits, text)
    return text_column(pc.if_else(pc.equal(text, ""), None, text))


def as_text_column(cells: pd.Series) -> pd.Series:
    """A sheet's column as text, under its own header and row numbers."""
    if cells.dtype == TEXT:
        return cells
    return column_text(cells).set_axis(cells.index).rename(cells.name)


def cells_text(cells: Iterable[Any]) -> pd.Series:
    """Python values as the text that a CSV file would hold."""
    texts = (cell if type(cell) is str else cell_text(cell) for cell in cells)
    return pd.Series(text_array([text or None for text in texts]), dtype=TEXT)


def cell_text(cell: Any) -> str:
    """One value as text; a missing one is empty."""
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return "true" if cell else "false"
        case float():
            return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else repr(cell)
        case datetime() if cell.time() == time() and cell.tzinfo is None:
            return str(cell.date())
        case int() | Decimal() | date():
            return str(cell)
        case BaseException():
            return repr(cell)  # Its text may be empty, which would read as no error.
        case dict() | list() | tuple() | set() | frozenset():
            return as_text(_plain(cell)) or ""
    return str(cell)


def _plain(value: Any, depth: int = 0) -> Any:
    """Parquet hands back lists as arrays, at any depth."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        return {str(key): _plain(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(inner, depth + 1) for inner in value]
    return value.item() if isinstance(value, np.generic) else value
