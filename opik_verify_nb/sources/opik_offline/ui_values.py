"""Item data and outputs, as they were before Opik's web interface exported them."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.limits import MAX_DEPTH, check_limit
from opik_verify_nb.sources.opik.content import EXPECTED_FIELDS, INPUT_FIELDS
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.sheet import Sheet
from opik_verify_nb.sources.values import as_text

# Opik writes the first for a value that is missing, and its CSV writer the others.
ABSENT = ("-", "undefined", "null")
_TEXT_FIELDS = {*INPUT_FIELDS, *EXPECTED_FIELDS, "output"}
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_INDEX = re.compile(r"0|[1-9][0-9]{0,5}")


def shown(sheet: Sheet, header: str) -> pd.Series:
    """A column in which what Opik marks as absent is missing."""
    column = sheet.frame[header]
    return column.mask(column.isin(ABSENT))


def listed(column: pd.Series) -> list[Any]:
    return column.to_numpy(object, na_value=None).tolist()


def from_records(
    sheet: Sheet, records: Sequence[Mapping[str, Any]], headers: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Each row's fields from a JSON export, whose values are whole."""
    return [
        {name: record[key] for name, key in headers.items() if record.get(key, "-") != "-"}
        for record in (records[number - 1] for number in sheet.frame.index)
    ]


def from_cells(sheet: Sheet, headers: Mapping[str, str]) -> list[dict[str, Any]]:
    """Each row's fields from a CSV export, which spreads a list or object over columns."""
    rows: list[dict[str, Any]] = [{} for _ in range(len(sheet.frame))]
    paths = {tuple(name.split(".")): header for name, header in headers.items()}
    parents = {path[:end] for path in paths for end in range(1, len(path))}
    # A value that has a column of its own is whole there, so it is placed first and kept.
    for path in sorted(paths, key=len):
        check_limit(sheet.label, len(path), MAX_DEPTH, "levels of nesting")
        for row, value in zip(rows, _values(sheet, paths[path], path, parents), strict=True):
            if value is not None:
                _place(row, path, value)
    return [{name: _closed(value) for name, value in row.items()} for row in rows]


def as_cells(value: Any, path: str = "") -> dict[str, str]:
    """What is left of a value in a CSV export, where `"1"` is `1` and `null` is absent."""
    if isinstance(value, list | dict):
        parts = enumerate(value) if isinstance(value, list) else value.items()
        return {k: v for key, part in parts for k, v in as_cells(part, f"{path}.{key}").items()}
    text = unicodedata.normalize("NFC", as_text(value) or "").replace("\r\n", "\n").strip()
    with suppress(ArithmeticError):
        text = str(Decimal(text.replace(",", "")).normalize())
    if text.lower() in ("true", "false"):
        text = text.lower()
    return {path: text} if text and text not in ABSENT else {}


def decoded(text: Any) -> Any:
    """The value that a frame holds as JSON text; anything else as it is."""
    with suppress(TypeError, ValueError):
        return json.loads(text)
    return text


class _Branch(dict):
    """An object or list that is being put together from its columns."""


def _values(sheet: Sheet, header: str, path: tuple[str, ...], parents: set) -> list[Any]:
    column = shown(sheet, header)
    if path in parents or column.isin(["[]", "{}"]).any():
        return [_container(text) for text in listed(column)]
    # JavaScript writes no number with a last 0 after the point, so `1.50` was text.
    was_text = sheet.delimiter == "," and column.str.contains(r"\.\d*0$").any()
    if was_text or (len(path) == 1 and path[0] in _TEXT_FIELDS):
        return listed(column)
    typed = cells.typed(sheet, column)
    return listed(column if typed.dtype == TEXT else typed)


def _container(text: str | None) -> Any:
    """A list or object, told from text that looks like one by JavaScript's spelling."""
    if text and text[0] in "[{":
        with suppress(ValueError):
            value = json.loads(text)
            if " " not in _STRING.sub("", text):
                return value
    return text


def _place(row: dict[str, Any], path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        row = row.setdefault(key, _Branch())
        if type(row) is not _Branch:
            return
    row[path[-1]] = value


def _closed(value: Any) -> Any:
    if type(value) is not _Branch:
        return value
    if all(map(_INDEX.fullmatch, value)):
        return [_closed(value[key]) for key in sorted(value, key=int)]
    return {key: _closed(inner) for key, inner in value.items()}
