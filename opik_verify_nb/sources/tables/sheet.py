"""A table's cells, before any column has a meaning. Every format is read into one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Ints, Mask, arrow
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.sources.limits import MAX_COLUMNS, MAX_DEPTH, MAX_ROWS, check_limit
from opik_verify_nb.sources.tables.columns import is_ours
from opik_verify_nb.sources.tables.conversion import as_text_column, column_text, column_typed


@dataclass(frozen=True, kw_only=True, eq=False)
class Sheet:
    """The cells of a table.

    Attributes:
        frame: The cells under the headers as they were written; an empty cell is missing. The
            index holds the number by which the user finds each row.
        path: The file; `None` for a DataFrame.
        delimiter: A text file's. It hints at how numbers are written.
        typed: Whether the columns came with types, which they keep. Otherwise all are text.
        quoted_headers: The whole header row of a text file in which a cell has quotes.
    """

    frame: pd.DataFrame
    path: Path | None = None
    delimiter: str | None = None
    typed: bool = False
    quoted_headers: Sequence[str] = ()

    @property
    def label(self) -> str:
        return label_of(self.path)

    def as_text(self) -> Self:
        """The sheet as a CSV file would hold it."""
        texts = {header: as_text_column(cells) for header, cells in self.frame.items()}
        return replace(self, frame=pd.DataFrame(texts, copy=False), typed=False)

    def refuse(self, cells: pd.Series, wrong: Mask, why: str, next_step: str) -> None:
        """Raise for the first of a column's `cells` that is `wrong`, if there is one."""
        if not wrong.any():
            return
        first = int(wrong.argmax())
        where = f"{self.label}, row {cells.index[first]}, column {cells.name!r}"
        cell = cells.iloc[first]
        quoted = "the empty cell" if pd.isna(cell) else repr(str(cell)[:60])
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
    """A sheet from (header, cells) pairs, without its empty rows or repeats of its header."""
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
                "Rename or remove one of them. If the first row is data, add a header above it.",
                redacted=f"{label} has two columns of one name.",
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
        cells = frame[header].iloc[rows] if len(rows) < len(frame) else frame[header]
        if cells.dtype == TEXT:
            text = pc.utf8_trim(arrow(cells), " \t\ufeff")
            rows = rows[pc.is_in(text, pa.array(allowed, pa.large_string())).to_numpy()]
        else:
            rows = rows[cells.isna().to_numpy() & (None in allowed)]
        if not len(rows):
            break
    return rows


def frame_sheet(
    frame: pd.DataFrame,
    path: Path | None = None,
    rows: Sequence[int] | None = None,
    *,
    typed: bool = True,
) -> Sheet:
    """A sheet from a frame. Mappings become dotted columns, and a named index is kept."""
    check_limit(label_of(path), len(frame), MAX_ROWS, "rows")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    columns = [(name, frame.index.get_level_values(name).to_series()) for name in levels]
    cells = (
        (storable(header), (column_typed if typed else column_text)(leaf))
        for name, values in [*columns, *frame.items()]
        for header, leaf in _leaves(_header(name), values, label_of(path))
    )
    numbers = pd.RangeIndex(len(frame)) if rows is None else pd.Index(rows)
    return replace(make_sheet(cells, numbers, path), typed=typed)


def _header(name: Any) -> str:
    return ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _leaves(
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
                    yield from _leaves(f"{header}.{key}", nested, label, depth + 1)
                return
    yield header, values
