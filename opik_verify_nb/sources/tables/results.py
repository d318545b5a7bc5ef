"""A table's checks and scores: a column for each, or a row for each under a `check` column."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.flag_words import FALSE, TRUE
from opik_verify_nb.sources.tables import cells, usual
from opik_verify_nb.sources.tables.columns import FIGURES, key
from opik_verify_nb.sources.tables.conversion import as_text_column
from opik_verify_nb.sources.tables.grouping import Grouping, numbered, occurrence
from opik_verify_nb.sources.tables.layout import Layout
from opik_verify_nb.sources.tables.sheet import Sheet

# Beside a `check` column, these hold each check's own score.
_VALUE_OF_A_CHECK = ("score", "value", "label")


def score_columns(sheet: Sheet, header: str, layout: Layout) -> dict[str, Any]:
    """A score's `value` and `exact` text, or its lower-case `label` where the cells are words."""
    column = sheet.frame[header]
    # One judge's stray `1` among its grades must not turn the others into missing numbers.
    graded = header in layout.undeclared and usual.is_label(header, column)
    if _holds_labels(column, despite_numbers=graded):
        # `none` is a grade, as in none, mild and severe.
        absent = cells.among(column, set(cells.MISSING) - {"none"})
        return {"label": cells.trimmed(column).str.lower().mask(absent).array}
    if header in layout.undeclared and column.dtype.kind not in "bif":
        # Nobody said that it is a score, so a word such as `Failed` is only no result.
        is_flag = cells.among(column, TRUE + FALSE) & cells.holds_flags(column)
        column = column.where(is_flag | cells.matches(column, cells.ANY_NUMBER))
    values, text = cells.number_text(sheet, column, score=True)
    return {"value": values, "exact": cells.lost_digits(values, text).array}


def checks_by_column(sheet: Sheet, layout: Layout) -> list[pd.DataFrame]:
    """The results in `passed` and in each score's column, by their `row`.

    Raises:
        VerifyError: A cell cannot be read, or a score is named `passed`.
    """
    ours = layout.ours
    if "passed" in ours and "passed" in layout.scores:
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label} has both a check and a score named 'passed'.",
            f"Rename the column {layout.scores['passed']!r}.",
        )
    results: dict[str, dict[str, Any]] = {}
    reason = _reason(sheet, ours)
    if "passed" in ours:
        passed = cells.flags(sheet, sheet.frame[ours["passed"]])
        results["passed"] = {"is_score": False, "passed": passed, **reason}
        reason = {}
    for name, header in layout.scores.items():
        results[name] = {"is_score": True, **score_columns(sheet, header, layout), **reason}
    rows, names = np.arange(len(sheet.frame)), sorted(results)
    return [
        pd.DataFrame(results[name], copy=False).assign(
            row=rows, check=pd.Categorical.from_codes(np.full(len(rows), code), names)
        )
        for code, name in enumerate(names)
    ]


def value_headers(layout: Layout) -> list[str]:
    """The columns that hold the score of the check that each row names."""
    own = [header for header in layout.undeclared if key(header) in _VALUE_OF_A_CHECK]
    return own if "check" in layout.ours else []


def checks_by_row(
    sheet: Sheet, layout: Layout, items: Grouping
) -> tuple[Sheet, Layout, Grouping, list[pd.DataFrame]]:
    """Fold a table with a row per check into one with a row per run.

    Returns:
        The sheet of runs, its layout, its rows by item, and the results by their `row` in it.

    Raises:
        VerifyError: A row names no check, or a run's rows disagree about the run.
    """
    ours = layout.ours
    # Lest a word for no error on a run's first row hide a crash on its second.
    frame = sheet.frame.assign(**{h: cells.errors(sheet, sheet.frame[h]) for h in layout.errors})
    names = cells.trimmed(frame[ours["check"]]).reset_index(drop=True)
    crashed = frame[list(layout.errors)].notna().any(axis=1).to_numpy()
    unnamed = names.isna().to_numpy()
    step = "Name the check. If this column is item data, rename it to data.check."
    sheet.refuse(frame[ours["check"]], unnamed & ~crashed, "names no check", step)
    keys = [items.group, *(frame[ours[name]] for name in ("run", "input") if name in ours)]
    # A check that comes again begins another run.
    runs = Grouping.of(numbered(*keys, occurrence(numbered(*keys, names))))

    own = [ours[name] for name in ("check", "passed", "reason") if name in ours]
    own += value_headers(layout)
    scores = {name: header for name, header in layout.scores.items() if header not in own}
    of_run = [ours[name] for name in ("output", *FIGURES) if name in ours]
    for header in (*of_run, *scores.values()):
        sheet.refuse(
            frame[header],
            runs.disagrees(frame[header]),
            "differs from an earlier row of the same run",
            "Give a run's rows one value, and tell runs apart with a run column. A check's own "
            "score goes in a column named score.",
        )
    folded = {h: runs.first_filled(frame[h]).array for h in frame if h not in own}
    results = [
        result.assign(row=runs.group[result.index]).dropna(subset="check")
        for result in _row_results(sheet, layout, names)
    ]
    return (
        replace(sheet, frame=pd.DataFrame(folded, index=frame.index[runs.first])),
        replace(
            layout,
            ours={name: header for name, header in ours.items() if header not in own},
            scores=scores,
            extra={name: header for name, header in layout.extra.items() if header not in own},
            undeclared=[header for header in layout.undeclared if header not in own],
        ),
        Grouping.of(items.group[runs.first]),
        results,
    )


def _row_results(sheet: Sheet, layout: Layout, names: pd.Series) -> list[pd.DataFrame]:
    """A name is a check if any of its rows passes or fails, and a score if any has a value."""
    base = pd.DataFrame({"check": names, **_reason(sheet, layout.ours)})
    results, judged, scored = [], pd.Series(False, names.index), pd.Series(False, names.index)
    if "passed" in layout.ours:
        base["passed"] = cells.flags(sheet, sheet.frame[layout.ours["passed"]])
        judged = names.isin(names[base["passed"].notna()].unique())
    for header in value_headers(layout):
        filled = cells.present(sheet.frame[header]).notna().to_numpy()
        has_value = names.isin(names[filled].unique())
        suffixed = names.mask(judged | scored, names + f".{key(header)}")
        values = score_columns(sheet, header, replace(layout, undeclared=()))
        rows = base.drop(columns="passed", errors="ignore").assign(check=suffixed, **values)
        results.append(rows[has_value].assign(is_score=True))
        scored |= has_value
    return [base[judged | ~scored].assign(is_score=False), *results]


def _holds_labels(column: pd.Series, despite_numbers: bool) -> bool:
    if column.dtype.kind in "bif" or cells.holds_numbers(column):
        return False
    if not despite_numbers and cells.matches(cells.sample(column), cells.ANY_NUMBER).any():
        return False
    values = cells.present(pd.Series(column.unique())).dropna()
    return not cells.among(values, TRUE + FALSE).all()


def _reason(sheet: Sheet, ours: Mapping[str, str]) -> dict[str, Any]:
    return {"reason": as_text_column(sheet.frame[ours["reason"]]).array} if "reason" in ours else {}
