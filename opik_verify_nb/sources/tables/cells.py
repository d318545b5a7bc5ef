"""Flags, numbers and data values from a column of cells, typed or text."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Floats, Mask, arrow, text_column, truth
from opik_verify_nb.evidence.flag_words import FALSE, NO, TRUE
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.tables.conversion import as_text_column
from opik_verify_nb.sources.tables.sheet import Sheet
from opik_verify_nb.sources.values import without_images

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "-", "–", "—")
_NO_ERROR = (*MISSING, *NO, "ok", "success", "no error", "{}", "[]")

_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d{1,4})?|inf|infinity)"
_MAYBE_TYPED = r"(?i)\s*(true|false|[\d.,e+\x{a0}\x{202f}-]+)\s*"
# A code such as 007 or 12e34 is not one.
_QUANTITY = r"-?(0|[1-9]\d{0,14})([.,\x{a0}\x{202f}]\d+)*([eE][+-]\d\d?)?"
# However it is grouped or marked, as in `$1,234.5` and `85 %`.
_DIGITS = r"[\d.,'’\s\x{a0}\x{202f}]*\d\.?(e[+-]?\d+)?"
ANY_NUMBER = rf"(?i)[\s$€£]*[+−-]?({_DIGITS}|inf|infinity)[\s\x{{a0}}%$€£]*"
_SAMPLE = 1000
_GAP = "[ '’\u00a0\u202f]"
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}([{0}]\d{{2,3}})*[{0}]\d{{3}}([{1}]\d*)?%?"


def trimmed(cells: pd.Series) -> pd.Series:
    """The cells without padding; blank ones are missing."""
    text = pc.utf8_trim_whitespace(_text(cells))
    if pc.any(blank := pc.equal(text, "")).as_py():
        text = pc.if_else(blank, None, text)
    return text_column(text).set_axis(cells.index)


def among(cells: pd.Series, words: Iterable[str]) -> Mask:
    """Which cells are one of the lower-case `words`, whatever their case or padding."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(_text(cells)))
    return pc.is_in(text, pa.array(list(words), pa.large_string())).to_numpy()


def present(cells: pd.Series) -> pd.Series:
    """Like `trimmed`, and the words for no value are missing too."""
    return trimmed(cells).mask(among(cells, MISSING))


def sample(cells: pd.Series) -> pd.Series:
    """The first cells that hold a value, as text. They show what kind of column it is."""
    return present(cells.iloc[np.flatnonzero(cells.notna())[:_SAMPLE]]).dropna()


def holds_numbers(cells: pd.Series) -> bool:
    """Whether most of a column's values are numbers."""
    found = matches(sample(cells), ANY_NUMBER)
    return 0 < len(found) <= 2 * int(found.sum())


def holds_flags(cells: pd.Series, more: Iterable[str] = ()) -> bool:
    """Whether a column's values are all words for true and false, or among `more`."""
    found = among(sample(cells), (*TRUE, *FALSE, *more))
    return len(found) > 0 and bool(found.all())


def flags(sheet: Sheet, cells: pd.Series) -> pd.arrays.BooleanArray:
    """A column of results as true, false or missing."""
    if cells.dtype == "boolean":
        return cells.array
    codes, spellings = pd.factorize(as_text_column(cells), use_na_sentinel=False)
    words = pd.Series(spellings).fillna("")
    true, missing = among(words, TRUE)[codes], among(words, MISSING)[codes]
    sheet.refuse(
        cells,
        ~(true | missing | among(words, FALSE)[codes]),
        "is neither a pass nor a fail",
        "Write true or false, or leave the cell empty for a missing result.",
    )
    return pd.arrays.BooleanArray(true, missing)


def errors(sheet: Sheet, cells: pd.Series) -> pd.Series:
    """Why each task crashed; missing where the cell says that it did not.

    A word misread as a crash fails its run on both sides, which would hide a regression.
    """
    crashes = as_text_column(cells).mask(among(cells, _NO_ERROR))
    sheet.refuse(
        cells,
        matches(crashes, r"\s*-?\d*[.,]\d*[1-9]\d*(e-?\d+)?\s*"),
        "is a measurement, but this column says why a task crashed",
        "Rename the column to score.error or data.error.",
    )
    return crashes


def number_text(sheet: Sheet, cells: pd.Series, *, score: bool = False) -> tuple[Floats, pd.Series]:
    """A column's numbers, and their text with a decimal point and no grouping.

    A `score` may also be true or false, which is 1 or 0. Typed numbers have no text.

    Raises:
        VerifyError: A cell is no number, or could be read as two.
    """
    if cells.dtype.kind in ("bif" if score else "if"):
        return cells.to_numpy(float, na_value=np.nan), pd.Series(index=cells.index, dtype=TEXT)
    cells = as_text_column(cells)
    if not (_points_may_group(sheet) and matches(cells, _EITHER_WAY).any()):
        with suppress(pa.ArrowInvalid):
            return _floats(cells), cells
    text, unclear = _plain_numbers(sheet, cells)
    if score:
        text = text.mask(among(text, TRUE), "1").mask(among(text, FALSE), "0")
    sheet.refuse(
        cells,
        unclear,
        "could have a decimal mark or a thousands separator",
        "Save the numbers without thousands separators, with a decimal point, and with "
        "commas between the cells.",
    )
    sheet.refuse(
        cells,
        ~matches(text, _NUMBER) & text.notna().to_numpy(),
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
    rows = rows[matches(exact.iloc[rows], f"(?i){_NUMBER}")]
    lost = np.zeros(len(exact), bool)
    pairs = zip(exact.iloc[rows].tolist(), values[rows].tolist(), strict=True)
    lost[rows] = [Decimal(written) != Decimal(repr(value)) for written, value in pairs]
    return exact.where(lost)


def data_values(sheet: Sheet, cells: pd.Series) -> pd.Series:
    """A column of the user's, in the type that it came with or that its text shows."""
    if not sheet.typed:
        return typed(sheet, cells)
    return (trimmed(cells) if cells.dtype == TEXT else cells).reset_index(drop=True)


def typed(sheet: Sheet, cells: pd.Series) -> pd.Series:
    """A column of the user's as booleans, whole numbers, numbers or text, by its cells alone.

    It stays text where numbers would lose something: `007`, or `1.1` beside `1.10`.
    """
    cells = as_text_column(cells).reset_index(drop=True)
    # Most columns show in their first cells that they are text.
    head = cells.head(50)
    if not (matches(head, _MAYBE_TYPED) | among(head, MISSING) | head.isna().to_numpy()).all():
        return trimmed(cells)
    with suppress(pa.ArrowInvalid):
        whole = arrow(cells).cast(pa.int64())
        if whole.null_count < len(whole) and whole.cast(pa.large_string()).equals(arrow(cells)):
            return pd.Series(pd.Int64Dtype().__from_arrow__(whole))
    codes, spellings = pd.factorize(cells)
    words = trimmed(pd.Series(spellings))
    values = _typed_words(sheet, present(words))
    return pd.Series((words if values is None else values).array.take(codes, allow_fill=True))


def _typed_words(sheet: Sheet, words: pd.Series) -> pd.Series | None:
    filled = words.notna().to_numpy()
    if not filled.any():
        return None
    if among(words, ("true", "false"))[filled].all():
        return pd.Series(pd.arrays.BooleanArray(among(words, ["true"]), ~filled))
    if not matches(words, _QUANTITY)[filled].all():
        return None
    text = words
    if _points_may_group(sheet) or not matches(words, _NUMBER)[filled].all():
        text, unclear = _plain_numbers(sheet, words)
        if unclear.any() or not matches(text, _NUMBER)[filled].all():
            return None
    values = pd.Series(_floats(text))
    if values.nunique() < text.str.replace(r"\.0+$", "", regex=True).nunique():
        return None
    whole = (values[filled] % 1 == 0).all() and values.abs().max() <= 2**53
    return values.astype("Int64" if whole else "Float64")


def _plain_numbers(sheet: Sheet, cells: pd.Series) -> tuple[pd.Series, Mask]:
    """Numbers as programs write them, and which of them could be read in two ways."""
    text = present(cells).str.lower()
    if not matches(text.dropna(), r"-?\d*[.,]?\d*").all():
        text = text.str.strip("$€£ \u00a0").str.replace("−", "-", regex=False)
        spaced = matches(text, rf"[+-]?\d{{1,3}}({_GAP}\d{{3}})*([.,]\d*)?({_GAP}?%)?")
        text = text.mask(spaced, text.str.replace(_GAP, "", regex=True))
    either = matches(text, _EITHER_WAY)
    commas = truth(text.str.contains(",", regex=False))
    doubtful = either & (commas | _points_may_group(sheet))
    marks = _decimal_marks(text[~either])
    if not marks and doubtful.any():
        others = (trimmed(sheet.frame[header].head(1000)) for header in sheet.frame)
        marks = set().union(*(_decimal_marks(c[~matches(c, _EITHER_WAY)]) for c in others))
    # With no sign of the contrary, a point is a decimal point, except between semicolons.
    unclear = doubtful & (commas | (sheet.delimiter == ";")) & (len(marks) != 1)
    group, mark = (".", ",") if marks == {","} else (",", ".")
    if (grouped := matches(text, _GROUPED.format(group, mark))).any():
        text = text.mask(grouped, text.str.replace(group, "", regex=False))
    text = text.str.replace(",", ".", regex=False)
    return text.str.replace("%", "e-2", regex=False), unclear


def _points_may_group(sheet: Sheet) -> bool:
    """Where the decimal mark is a comma, the delimiter is something else."""
    return sheet.delimiter not in {None, ","}


def _decimal_marks(text: pd.Series) -> set[str]:
    """The decimal marks that these numbers prove; none of them may read either way."""
    return {
        mark
        for group, mark in (",.", ".,")
        if matches(text, rf"[+-]?\d*[{mark}]\d+(e[+-]?\d+)?%?|{_GROUPED.format(group, mark)}").any()
    }


def _text(cells: pd.Series) -> pa.ChunkedArray:
    return arrow(as_text_column(cells))


def matches(text: pd.Series, pattern: str) -> Mask:
    """Which cells match as a whole."""
    return pc.match_substring_regex(_text(text), f"^(?:{pattern})$").fill_null(False).to_numpy()


def _floats(text: pd.Series) -> Floats:
    return arrow(text).cast(pa.float64()).to_numpy()


def content(cells: pd.Series) -> pd.Series:
    """An id, input or expected answer, written alike whichever system saved it."""
    lines = text_column(pc.replace_substring(_text(cells), "\r\n", "\n"))
    return without_images(trimmed(lines))
