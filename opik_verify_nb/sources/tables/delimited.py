"""CSV and its kin, whatever parts the cells and whatever stands above the header."""

import csv
import io
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from opik_verify_nb.evidence.arrays import text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from opik_verify_nb.sources.tables.grid import HEADER_WITHIN, find_header, grid_sheet
from opik_verify_nb.sources.tables.sheet import Sheet, make_sheet

_HEAD_BYTES = 2**17


def delimited_sheet(content: bytes, path: Path, columns: Mapping[str, str]) -> Sheet:
    """Read delimited UTF-8 text. Rows are numbered as a spreadsheet would show them."""
    csv.field_size_limit(2**31 - 1)  # The default refuses a long output.
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")
    lines = content[:_HEAD_BYTES].splitlines(keepends=True)
    delimiter, position, header, header_lines = _find_dialect(lines, columns)
    check_limit(path.name, len(header), MAX_COLUMNS, "columns")
    start = sum(map(len, lines[:header_lines]))
    spaced = len(header) > 1 and lines[header_lines - 1].count(f"{delimiter} ".encode()) > 0
    # Arrow would let a quote that is never closed swallow the rows below it.
    quotes = _count_quotes(content, start)
    if not spaced and quotes % 2 == 0:
        with suppress(pa.ArrowInvalid):
            body = _read_regular(pa.py_buffer(content)[start:], delimiter, len(header), quotes > 0)
            rows = pd.RangeIndex(position + 2, position + 2 + len(body))
            # Arrow would join a column's blocks anew each time that rows are taken from it.
            cells = zip(header, map(text_column, body.combine_chunks().columns), strict=True)
            return make_sheet(cells, rows, path, delimiter=delimiter)
    grid = _read_irregular(content[start:].decode(), path, delimiter, spaced, position + 2)
    if len(grid) > 1 and len(grid[-1]) < len(header) and not content.endswith(b"\n"):
        _refuse_cut(grid, path, position)
    return grid_sheet(header, grid, position + 2, path, delimiter=delimiter)


def _find_dialect(lines: list[bytes], columns: Mapping[str, str]) -> tuple[str, int, list, int]:
    """The delimiter; the header's position and cells; and how many lines end with it."""
    found = []
    for delimiter in ",;\t|":
        text = (line.decode(errors="replace") for line in lines)
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        rows = [(row, reader.line_num) for row in islice(reader, HEADER_WITHIN)]
        position, known = find_header([row for row, _ in rows], columns)
        header, end = rows[position]
        rank = (known, len(header) > 1, -position, len(header))
        found.append((rank, (delimiter, position, header, end)))
    best = max(found, key=lambda pair: pair[0])[1]
    b"".join(lines[: best[3]]).decode()  # Only a strict decoding tells of another encoding.
    return best


def _count_quotes(content: bytes, start: int) -> int:
    """Several times faster than `bytes.count`."""
    codes = np.frombuffer(content, np.uint8, offset=start)
    blocks = np.array_split(codes, len(codes) // 2**18 + 1)
    return sum(int(np.count_nonzero(block == ord('"'))) for block in blocks)


def _read_regular(body: pa.Buffer, delimiter: str, width: int, quoted: bool) -> pa.Table:
    names = [str(position) for position in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2**22),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=quoted, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _read_irregular(
    text: str, path: Path, delimiter: str, spaced: bool, first_row: int
) -> list[list[str]]:
    """Rows of any length, as people type them."""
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
