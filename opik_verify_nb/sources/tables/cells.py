"""Flags, numbers and data values from the text of cells."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Floats, Mask, arrow, text_column, truth
from opik_verify_nb.evidence.experiment import TEXT
from opik_verify_nb.sources.tables.sheet import Sheet

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", "–", "—")
# The words after the English ones are what spreadsheets in other languages write.
TRUE = ("true", "1", "1.0", "1,0", "yes", "y", "t", "pass", "passed", "✓", "✔", "✅")
TRUE += ("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
FALSE = ("false", "0", "0.0", "0,0", "no", "n", "f", "fail", "failed", "✗", "✘", "❌")
FALSE += ("falsch", "faux", "falso", "onwaar")

_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?|inf|infinity)"
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}([{0}]\d{{2,3}})*[{0}]\d{{3}}([{1}]\d*)?%?"


def trimmed(cells: pd.Series) -> pd.Series:
    """The cells without padding; blank ones are missing."""
    text = cells.str.strip()
    return text.mask(truth(text == ""))


def among(cells: pd.Series, words: Iterable[str]) -> Mask:
    """Which cells are one of the lower-case `words`, whatever their case or padding."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(arrow(cells)))
    return pc.is_in(text, pa.array(list(words), pa.large_string())).to_numpy()


def flags(sheet: Sheet, cells: pd.Series) -> pd.arrays.BooleanArray:
    """A column of results as true, false or missing."""
    codes, spellings = pd.factorize(cells, use_na_sentinel=False)
    words = pd.Series(spellings).fillna("")
    true, missing = among(words, TRUE)[codes], among(words, MISSING)[codes]
    sheet.refuse(
        cells,
        ~(true | missing | among(words, FALSE)[codes]),
        "is neither a pass nor a fail",
        "Write true or false, or leave the cell empty for a missing result.",
    )
    return pd.arrays.BooleanArray(true, missing)


def number_text(sheet: Sheet, cells: pd.Series) -> tuple[Floats, pd.Series]:
    """A column's numbers, and their text with a decimal point and no grouping.

    Raises:
        VerifyError: A cell is no number, or could be read as two.
    """
    if not sheet.semicolons:
        with suppress(pa.ArrowInvalid):
            return _floats(cells), cells
    text, unclear = _plain_numbers(sheet, cells)
    sheet.refuse(
        cells,
        unclear,
        "could have a decimal mark or a thousands separator",
        "Save the numbers without thousands separators, with a decimal point, and with "
        "commas between the cells.",
    )
    sheet.refuse(
        cells,
        ~_matches(text, _NUMBER) & text.notna().to_numpy(),
        "is not a number",
        "Write a plain number, or leave the cell empty.",
    )
    return _floats(text), text


def counts(sheet: Sheet, cells: pd.Series) -> pd.Series:
    """A column of whole numbers from 1 up."""
    values, _ = number_text(sheet, cells)
    wrong = (values < 1) | (values > 2**31) | (values > np.floor(values))
    sheet.refuse(cells, wrong, "is not a count of runs", "Write a whole number, 1 or more.")
    return pd.Series(values, index=cells.index, name=cells.name).astype("Int64")


def lost_digits(values: Floats, text: pd.Series) -> pd.Series:
    """The text of the numbers that a float does not hold exactly; missing for the others."""
    exact = text.reset_index(drop=True)
    # A float keeps any 15 digits.
    rows = np.flatnonzero(truth(exact.str.len() > 15) & np.isfinite(values))
    shortest = pa.array(values[rows]).cast(pa.large_string())
    rows = rows[pc.not_equal(arrow(exact.iloc[rows]), shortest).to_numpy()]
    lost = np.zeros(len(exact), bool)
    pairs = zip(exact.iloc[rows].tolist(), values[rows].tolist(), strict=True)
    lost[rows] = [Decimal(written) != Decimal(repr(value)) for written, value in pairs]
    return exact.where(lost)


def typed(sheet: Sheet, cells: pd.Series) -> pd.Series:
    """A column of the user's as booleans, whole numbers, numbers or text, by its cells alone.

    It stays text where numbers would lose something: `007`, or `1.1` beside `1.10`.
    """
    cells = cells.reset_index(drop=True)
    # Most columns show in their first cells that they are text.
    if _typed_words(sheet, trimmed(cells.head(50)), sample=True) is None:
        return trimmed(cells)
    codes, spellings = pd.factorize(cells)
    words = trimmed(pd.Series(spellings))
    values = _typed_words(sheet, words)
    return pd.Series((words if values is None else values).array.take(codes, allow_fill=True))


def _typed_words(sheet: Sheet, words: pd.Series, *, sample: bool = False) -> pd.Series | None:
    words = words.mask(among(words, MISSING))
    present = words.notna().to_numpy()
    if not present.any():
        return words if sample else None
    if among(words, ("true", "false"))[present].all():
        return pd.Series(pd.arrays.BooleanArray(among(words, ["true"]), ~present))
    if not _matches(words, r"-?(0|[1-9]\d{0,14})([.,]\d+)*([eE][+-]?\d\d?)?")[present].all():
        return None
    if sample:
        return words
    text, unclear = _plain_numbers(sheet, words)
    if unclear.any() or not _matches(text, _NUMBER)[present].all():
        return None
    values = pd.Series(_floats(text))
    if values.nunique() < text.str.replace(r"\.0+$", "", regex=True).nunique():
        return None
    whole = (values[present] % 1 == 0).all() and values.abs().max() <= 2**53
    return values.astype("Int64" if whole else "Float64")


def _plain_numbers(sheet: Sheet, cells: pd.Series) -> tuple[pd.Series, Mask]:
    """Numbers as programs write them, and which of them could be read in two ways."""
    text = cells.mask(among(cells, MISSING)).str.lower()
    text = text.str.replace("^[\\s$€£]+|[\\s$€£\u00a0]+$", "", regex=True).str.replace("−", "-")
    text = text.str.replace("(\\d)[ '’\u00a0\u202f](\\d{3}|%)", "\\1\\2", regex=True)
    text = text.str.replace("(\\d{3})[ '’\u00a0\u202f](\\d{3})", "\\1\\2", regex=True)
    either = _matches(text, _EITHER_WAY)
    marks = _decimal_marks(text[~either])
    if not marks and either.any():
        others = (sheet.frame[header].head(1000).str.strip() for header in sheet.frame)
        marks = set().union(*(_decimal_marks(c[~_matches(c, _EITHER_WAY)]) for c in others))
    if len(marks) != 1:
        # Between commas or tabs, and with no sign of the contrary, a point is a decimal point.
        unclear = either & (truth(text.str.contains(",")) | sheet.semicolons)
    else:
        unclear = np.zeros(len(text), bool)
    group, mark = (".", ",") if marks == {","} else (",", ".")
    grouped = _matches(text, _GROUPED.format(group, mark))
    text = text.mask(grouped, text.str.replace(group, "", regex=False))
    text = text.str.replace(",", ".", regex=False).str.replace(r"^([^e]*)%$", r"\1e-2", regex=True)
    return text.astype(TEXT), unclear


def _decimal_marks(text: pd.Series) -> set[str]:
    """The decimal marks that these numbers prove; none of them may read either way."""
    return {
        mark
        for group, mark in (",.", ".,")
        if _matches(
            text, rf"[+-]?\d*[{mark}]\d+(e[+-]?\d+)?%?|{_GROUPED.format(group, mark)}"
        ).any()
    }


def _matches(text: pd.Series, pattern: str) -> Mask:
    return pc.match_substring_regex(arrow(text), f"^(?:{pattern})$").fill_null(False).to_numpy()


def _floats(text: pd.Series) -> Floats:
    return arrow(text).cast(pa.float64()).to_numpy()


def plain_lines(cells: pd.Series) -> pd.Series:
    """Text with the same line ends, whichever system saved it."""
    return text_column(pc.replace_substring(arrow(cells), "\r\n", "\n"))
