"""CSV and its kin, with any delimiter and with titles above the header."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from opik_verify_nb.evidence.arrays import text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from opik_verify_nb.sources.options import Columns
from opik_verify_nb.sources.tables.grid import HEADER_WITHIN, find_header, grid_sheet
from opik_verify_nb.sources.tables.sheet import Sheet, make_sheet

_HEAD_CHARACTERS = 2**17
_BLOCK_BYTES = 2**20


def delimited_sheet(content: bytes, path: Path, columns: Columns) -> Sheet:
    """Read delimited UTF-8 text. Rows are numbered as a spreadsheet would show them."""
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")
    head = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="").read(_HEAD_CHARACTERS)
    lines = io.StringIO(head, newline="").readlines()
    delimiter, position, header, header_lines = _find_dialect(lines, columns)
    check_limit(path.name, len(header), MAX_COLUMNS, "columns")
    start, first_row = len("".join(lines[:header_lines]).encode()), position + 2
    spaced = len(header) > 1 and f"{delimiter} " in lines[header_lines - 1]
    quoted = header if content.find(b'"', start) >= 0 else ()
    table = None if spaced else _read_regular(content, start, delimiter, len(header))
    if table is not None:
        # Arrow would join a column's blocks anew each time that rows are taken from it.
        cells = zip(header, map(text_column, table.combine_chunks().columns), strict=True)
        rows = pd.RangeIndex(first_row, first_row + len(table))
        return replace(make_sheet(cells, rows, path, delimiter=delimiter), quoted_headers=quoted)
    grid = _read_irregular(content[start:].decode(), path, delimiter, spaced, first_row)
    if len(grid) > 1 and len(grid[-1]) < len(header) and not content.endswith(b"\n"):
        _refuse_cut(grid, path, position)
    sheet = grid_sheet(header, grid, first_row, path, delimiter=delimiter)
    return replace(sheet, quoted_headers=quoted)


def _find_dialect(lines: list[str], columns: Columns) -> tuple[str, int, list, int]:
    """The delimiter; the header's position and cells; and how many lines end with it."""
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in islice(reader, HEADER_WITHIN)]
        position, known = find_header([row for row, _ in rows], columns)
        header, end = rows[position]
        rank = (known, len(header) > 1, -position, len(header))
        found.append((rank, (delimiter, position, header, end)))
    return max(found, key=lambda pair: pair[0])[1]


def _read_regular(content: bytes, start: int, delimiter: str, width: int) -> pa.Table | None:
    """The rows from `start` on; None if they differ in length or a stray quote may join some."""
    names = [str(position) for position in range(width)]
    quoted = content.find(b'"', start) >= 0
    with ThreadPoolExecutor(1) as pool, suppress(pa.ArrowInvalid):
        checked = pool.submit(_quotes_enclose_cells, content, start, delimiter) if quoted else None
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            # To share out quoted text among threads, Arrow would have to parse it twice.
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**22, use_threads=not quoted),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=quoted, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        if checked is None or checked.result():
            return table
        # A stray quote does no harm while each line is still a row.
        lines = content.count(b"\n", start) + (not content.endswith(b"\n"))
        if len(table) == lines and content.count(b'"', start) % 2 == 0:
            return table
    return None


def _quotes_enclose_cells(content: bytes, start: int, delimiter: str) -> bool:
    """Whether quotes take turns to open a cell and to close it. A doubled one does both."""
    codes = np.frombuffer(content, np.uint8)
    is_edge = np.isin(np.arange(256), list(f'"\r\n{delimiter}'.encode()))
    unclosed = 0
    for offset in range(start, len(codes), _BLOCK_BYTES):
        quotes = offset + np.flatnonzero(codes[offset : offset + _BLOCK_BYTES] == ord('"'))
        outside = np.append(quotes[unclosed::2] - 1, quotes[1 - unclosed :: 2] + 1)
        if not is_edge[codes.take(outside, mode="clip")].all():
            return False
        unclosed = (unclosed + len(quotes)) % 2
    return not unclosed


def _read_irregular(
    text: str, path: Path, delimiter: str, spaced: bool, first_row: int
) -> list[list[str]]:
    """Rows of any length, as people type them."""
    csv.field_size_limit(2**31 - 1)  # The default refuses a long output.
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    grid: list[list[str]] = []
    try:
        grid.extend(islice(reader, MAX_ROWS + 1))
    except csv.Error:
        raise VerifyError(
            "unreadable_source",
            f"{path.name}, row {first_row + len(grid)}: a quoted cell is not closed properly.",
            "Close the quote and double any quote inside it, or export the file again.",
        ) from None
    return grid


def _refuse_cut(grid: list[list[str]], path: Path, position: int) -> None:
    """A file whose only short row is the last, with no line end, was cut while it was written."""
    if any(grid[-1]) and len(grid[-1]) < min(len(row) or MAX_COLUMNS for row in grid[:-1]):
        raise VerifyError(
            "unreadable_source",
            f"{path.name} ends in the middle of row {position + 1 + len(grid)}.",
            "Export or copy the file again.",
        )
