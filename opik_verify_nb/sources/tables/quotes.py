"""Rows of a delimited file that two stray quotes have turned into the text of one cell."""

import re

from opik_verify_nb.evidence.arrays import arrow
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.columns import FIGURES
from opik_verify_nb.sources.tables.layout import Layout
from opik_verify_nb.sources.tables.sheet import Sheet

_OPPOSITES = (
    {"true", "false"},
    {"1", "0"},
    {"1.0", "0.0"},
    {"yes", "no"},
    {"pass", "fail"},
    {"passed", "failed"},
)


def refuse_swallowed_rows(sheet: Sheet, layout: Layout) -> None:
    """Such a file is valid CSV. It shows only in a cell whose lines have the table's own shape.

    Raises:
        VerifyError: A cell holds a whole row, or runs from within one row into the next.
    """
    if not sheet.quoted_headers or not (shapes := _cell_patterns(sheet, layout)):
        return
    delimiter = re.escape(sheet.delimiter or "")
    row, any_row = delimiter.join(shapes), rf"([^{delimiter}\n]*{delimiter}){{{len(shapes) - 1}}}.*"
    for place, header in enumerate(sheet.quoted_headers):
        if header not in sheet.frame or not _has_several_lines(sheet, header):
            continue
        rest, start = (delimiter.join(part) for part in (shapes[place:], shapes[: place + 1]))
        sheet.refuse(
            sheet.frame[header],
            # Anchored, so that it gives up on prose at the second line.
            cells.matches(
                sheet.frame[header], rf"(?i:{rest}\n{start}|.*\n(({any_row})?\n)*{row}(?s:\n.*)?)"
            ),
            "begins with a quote that takes in the rows below it",
            "Remove the stray quotes, or double them. If the cell is meant to hold such lines, "
            "pass pandas.read_csv(path).",
        )


def _has_several_lines(sheet: Sheet, header: str) -> bool:
    """A look at the column's bytes, which is far quicker than one at each cell."""
    chunks = arrow(sheet.frame[header]).chunks
    return any(re.search(b"\n", chunk.buffers()[2] or b"") for chunk in chunks)


def _cell_patterns(sheet: Sheet, layout: Layout) -> list[str]:
    """What each cell of a row looks like; nothing if no column tells a row from prose."""
    delimiter = re.escape(sheet.delimiter or "")
    anything, no_word = (
        rf"[^{delimiter}\n]*",
        rf"([^{delimiter}\na-df-z]*| *(n/?a|nan|none|null) *)",
    )
    scores = [h for h in layout.scores.values() if cells.holds_numbers(sheet.frame[h])]
    figures = [layout.ours[name] for name in FIGURES if name in layout.ours]
    shapes = dict.fromkeys((*figures, *scores), no_word)
    if passed := layout.ours.get("passed"):
        # Only the spelling that the table uses, since prose is full of `no` and `1`.
        seen = set(cells.sample(sheet.frame[passed]).str.lower())
        spelled = seen.union(*(pair for pair in _OPPOSITES if seen & pair)) or _OPPOSITES[0]
        shapes[passed] = f" *({'|'.join(map(re.escape, sorted(spelled)))}) *"
    elif scores:
        shapes[scores[0]] = rf" *-?\d+([{'.' if sheet.delimiter == ',' else '.,'}]\d+)? *"
    else:
        return []
    return [shapes.get(header, anything) for header in sheet.quoted_headers]
