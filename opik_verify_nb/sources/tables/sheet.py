"""A table as text, before any column has a meaning. Every format is read into one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Ints, Mask, arrow, text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_COLUMNS, MAX_DEPTH, MAX_ROWS, check_limit
from opik_verify_nb.sources.tables.columns import is_ours
from opik_verify_nb.sources.values import as_text

_OF_ONE_TYPE = {"string", "boolean", "integer", "floating", "mixed-integer-float"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Sheet:
    """The cells of a table.

    Attributes:
        frame: Text under the headers as they were written; an empty cell is missing. The index
            holds the number by which the user finds each row.
        path: The file; `None` for a DataFrame.
        delimiter: What parts the cells of a text file. It hints at how numbers are written.
    """

    frame: pd.DataFrame
    path: Path | None = None
    delimiter: str | None = None

    @property
    def label(self) -> str:
        return label_of(self.path)

    def refuse(self, cells: pd.Series, wrong: Mask, why: str, next_step: str) -> None:
        """Raise for the first of a column's `cells` that is `wrong`, if there is one."""
        if not wrong.any():
            return
        first = int(wrong.argmax())
        where = f"{self.label}, row {cells.index[first]}, column {cells.name!r}"
        cell = cells.iloc[first]
        quoted = "the empty cell" if pd.isna(cell) else repr(cell[:60])
        raise VerifyError(
            "unreadable_source",
            f"{where}: {quoted} {why}.",
            next_step,
            redacted=f"{where}: the cell {why}.",
        )


def label_of(path: Path | None) -> str:
    """What messages call a table."""
    return path.name if path else "The DataFrame"


def make_sheet(
    columns: Iterable[tuple[str, pd.Series]],
    rows: pd.Index,
    path: Path | None,
    *,
    delimiter: str | None = None,
) -> Sheet:
    """A sheet from (header, text) pairs, without its empty rows or repeats of its header."""
    label = label_of(path)
    check_limit(label, len(rows), MAX_ROWS, "rows")
    named: dict[str, Any] = {}
    for header, cells in columns:
        # A column with no header is pandas' index, or a spreadsheet's margin.
        if not header.strip() or header.startswith(("Unnamed: ", "__index_level_")):
            continue
        if header in named and not cells.array.equals(named[header]):
            raise VerifyError(
                "unreadable_source",
                f"{label} has two columns named {header!r}.",
                "Rename or remove one of them.",
            )
        named[header] = cells.array
        check_limit(label, len(named), MAX_COLUMNS, "columns")
    frame = pd.DataFrame(named, index=rows, copy=False)
    return Sheet(frame=_without_filler(frame), path=path, delimiter=delimiter)


def _without_filler(frame: pd.DataFrame) -> pd.DataFrame:
    empty = _rows_of(frame, {header: ["", None] for header in frame})
    repeated = _rows_of(frame, {header: [header.strip()] for header in frame})
    filler = np.concatenate([empty, repeated])
    return frame.iloc[np.delete(np.arange(len(frame)), filler)] if len(filler) else frame


def _rows_of(frame: pd.DataFrame, words: Mapping[str, Sequence[str | None]]) -> Ints:
    """The rows in which every cell is one of its column's `words`."""
    rows = np.arange(len(frame))
    for header, allowed in words.items():
        cells = arrow(frame[header])
        text = pc.utf8_trim(cells.take(rows) if len(rows) < len(cells) else cells, " \t\ufeff")
        rows = rows[pc.is_in(text, pa.array(allowed, pa.large_string())).to_numpy()]
        if not len(rows):
            break
    return rows


def frame_sheet(
    frame: pd.DataFrame, path: Path | None = None, rows: Sequence[int] | None = None
) -> Sheet:
    """A sheet from typed columns. Mappings become dotted columns, and a named index is kept."""
    check_limit(label_of(path), len(frame), MAX_ROWS, "rows")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    columns = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    texts = (
        pair
        for name, values in [*columns, *frame.items()]
        for pair in _text_columns(_header(name), values, label_of(path))
    )
    return make_sheet(texts, pd.RangeIndex(len(frame)) if rows is None else pd.Index(rows), path)


def _header(name: Any) -> str:
    return ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _text_columns(
    header: str, values: pd.Series, label: str, depth: int = 0
) -> Iterator[tuple[str, pd.Series]]:
    check_limit(label, depth, MAX_DEPTH, "levels of nesting")
    if values.dtype == object and not is_ours(header):
        cells = values.dropna()
        if len(cells) and all(isinstance(cell, dict) for cell in cells):
            keys = sorted({key for cell in cells for key in cell}, key=str)
            if len(keys) <= MAX_COLUMNS // 10:
                for key in keys:
                    inner = [cell.get(key) if isinstance(cell, dict) else None for cell in values]
                    nested = pd.Series(inner, dtype=object)
                    yield from _text_columns(f"{header}.{key}", nested, label, depth + 1)
                return
    yield header, _column_text(values)


def _column_text(values: pd.Series) -> pd.Series:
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


def cells_text(cells: Iterable[Any]) -> pd.Series:
    """Python values as the text that a CSV file would hold."""
    # A model's output can end in half an emoji, which is no valid text.
    texts = (cell if type(cell) is str else cell_text(cell) for cell in cells)
    encoded = [text.encode(errors="replace") or None for text in texts]
    return text_column(pa.array(encoded, pa.large_string()))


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
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    return value.item() if isinstance(value, np.generic) else value
