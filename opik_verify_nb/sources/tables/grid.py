"""Rows of cells with a header somewhere near the top, as in a spreadsheet."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_ROWS, check_limit
from opik_verify_nb.sources.options import Columns
from opik_verify_nb.sources.tables.columns import is_header
from opik_verify_nb.sources.tables.conversion import cell_text, cells_text
from opik_verify_nb.sources.tables.sheet import Sheet, make_sheet

HEADER_WITHIN = 50


def find_header(rows: Sequence[Sequence[str]], columns: Columns) -> tuple[int, bool]:
    """The header's position, and whether it has our names. If none has, the first full row's."""
    for position, row in enumerate(rows):
        if is_header(row, columns):
            return position, True
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    return next(p for p, width in enumerate(widths) if 2 * width >= max(widths)), False


def grid_sheet(
    header: Sequence[str],
    rows: Sequence[Sequence[Any]],
    first_row: int,
    path: Path,
    *,
    delimiter: str | None = None,
) -> Sheet:
    """A sheet from the rows below a header. A short row ends in empty cells."""
    check_limit(path.name, len(rows), MAX_ROWS, "rows")
    width = len(header)
    for number, row in enumerate(rows, first_row):
        if 0 < width < len(row) and any(cell_text(cell).strip() for cell in row[width:]):
            raise VerifyError(
                "unreadable_source",
                f"{path.name}, row {number} has {len(row):,} cells, but the header has {width:,}.",
                "Put quotes around any cell that holds the separator.",
            )
    columns = ((name, cells_text(cells)) for name, *cells in zip_longest(header, *rows) if name)
    numbers = pd.RangeIndex(first_row, first_row + len(rows))
    return make_sheet(columns, numbers, path, delimiter=delimiter)
