"""A spreadsheet's closing row of sums, told apart from an item whose id is `total`."""

from math import isclose

import numpy as np

from opik_verify_nb.evidence.arrays import Floats
from opik_verify_nb.evidence.flag_words import FALSE, TRUE
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.columns import FIGURES
from opik_verify_nb.sources.tables.layout import Layout
from opik_verify_nb.sources.tables.results import score_columns
from opik_verify_nb.sources.tables.sheet import Sheet

_NAMES = ("total", "total:", "totals", "grand total", "average", "mean")
_OF_A_RUN = ("input", "expected", "output", "reason", "error", "tags", "trace_id", "trace_url")
# A spreadsheet saves a number as it shows it, rounded. Leaving a row out takes the closer match.
_ROUNDED, _CLOSE = 1e-2, 1e-4


def ends_in_total(sheet: Sheet, layout: Layout) -> bool:
    """Whether the last row is named so, and holds a count of passes or the sum of all figures.

    Raises:
        VerifyError: Only its scores suggest a total, and an item may score that by chance.
    """
    ours = {name: sheet.frame[header] for name, header in layout.ours.items()}
    ids = sheet.frame[layout.ids[0]]
    if not cells.among(ids.tail(1), _NAMES).any() or cells.among(ids, _NAMES).sum() > 1:
        return False
    if any(ours[name].tail(1).notna().any() for name in _OF_A_RUN if name in ours):
        return False
    if "passed" in ours:
        result = cells.trimmed(ours["passed"].tail(1)).fillna("")
        if cells.among(result, TRUE + FALSE).any():
            return False
        if result.str.contains(r"^\s*\d").any():
            return True
    figures = [ours[name] for name in FIGURES if name in ours]
    if any(
        _sums_up(cells.number_text(sheet, column)[0], _CLOSE)
        for column in figures
        if column.dtype.kind != "m"
    ):
        return True
    read = (score_columns(sheet, h, layout) for h in layout.scores.values())
    scores = (columns["value"] for columns in read if "value" in columns)
    sheet.refuse(
        ids.tail(1),
        np.array([any(_sums_up(values, _ROUNDED) or _averages(values) for values in scores)]),
        "could be an item, or a summary of the rows above",
        "Remove the row if it is a summary. If it is an item, move it up.",
    )
    return False


def _sums_up(values: Floats, tolerance: float) -> bool:
    above, last = values[:-1][values[:-1] > 0], values[-1]
    return last > above.max(initial=0) and isclose(last, above.sum(), rel_tol=tolerance)


def _averages(values: Floats) -> bool:
    above, last = values[:-1][np.isfinite(values[:-1])], values[-1]
    return len(above) > 1 and last not in above and isclose(last, above.mean(), rel_tol=_ROUNDED)
