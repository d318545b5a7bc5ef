"""Excel and OpenDocument workbooks."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, MergedCellsNotSupported

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_BYTES, check_limit
from opik_verify_nb.sources.options import Columns
from opik_verify_nb.sources.tables.conversion import cell_text
from opik_verify_nb.sources.tables.grid import HEADER_WITHIN, find_header, grid_sheet
from opik_verify_nb.sources.tables.other_tools import refuse_inspect_archive
from opik_verify_nb.sources.tables.sheet import Sheet


def workbook_sheet(content: bytes, path: Path, columns: Columns) -> Sheet:
    """The one sheet that holds results; sheets of notes beside it are passed over."""
    try:
        if content.startswith(b"PK"):
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            refuse_inspect_archive([part.filename for part in parts], path)
            size = sum(part.file_size for part in parts)
            check_limit(path.name, size, MAX_BYTES, "bytes when unpacked")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        grids = {
            name: _cells(book.get_sheet_by_name(name, load_merged_cells=True))
            for name in book.sheet_names
        }
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} cannot be opened as a workbook: it is damaged, locked or an archive.",
            "Save the results again as xlsx, without a password, or as CSV.",
        ) from error

    found = {}
    for name, grid in grids.items():
        if top := [list(map(cell_text, row)) for row in grid[:HEADER_WITHIN]]:
            position, known = find_header(top, columns)
            found[name] = (known, position, top[position])
    names = [name for name, (known, *_) in found.items() if known]
    if len(names) > 1:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} has results on several sheets: {', '.join(map(repr, names))}.",
            "Save each experiment's sheet as a file of its own.",
        )
    if not found:
        return grid_sheet([], [], 1, path)
    name = (names or list(found))[0]
    _, position, header = found[name]
    return grid_sheet(header, grids[name][position + 1 :], position + 2, path)


def _cells(sheet: CalamineSheet) -> list[list[Any]]:
    """A sheet's rows. A cell that is merged down an item's runs belongs to each of them."""
    grid = sheet.to_python(skip_empty_area=False)
    with suppress(MergedCellsNotSupported):
        for (top, column), (bottom, _) in sheet.merged_cell_ranges:
            for row in grid[top + 1 : bottom + 1]:
                row[column : column + 1] = grid[top][column : column + 1]
    return grid
