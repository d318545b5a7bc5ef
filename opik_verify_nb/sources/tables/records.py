"""JSON and JSON Lines."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_COLUMNS, check_limit
from opik_verify_nb.sources.tables.sheet import Sheet, frame_sheet

_VALUE = re.compile(r"\S")


def _number(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    value = float(text)
    if len(text) <= 15 or repr(value) == text or Decimal(repr(value)) == Decimal(text):
        return value
    return Decimal(text)


def json_values(content: bytes, path: Path) -> list[Any]:
    """Every JSON value in a file: one for a document, one per line for JSON Lines."""
    with suppress(msgspec.DecodeError, ArithmeticError):
        return msgspec.json.Decoder(float_hook=_number).decode_lines(content)
    # Python's slower parser also takes the `NaN` that Python writes, and names a faulty line.
    text, values = content.decode(), []
    decode, position = json.JSONDecoder(parse_float=_number).raw_decode, 0
    try:
        while start := _VALUE.search(text, position):
            value, position = decode(text, start.start())
            values.append(value)
    except (ValueError, ArithmeticError) as error:
        line = getattr(error, "lineno", text.count("\n", 0, position) + 1)
        raise VerifyError(
            "unreadable_source",
            f"{path.name}, line {line}: this is not valid JSON.",
            "Correct that line, or export the file again.",
        ) from error
    return values


def records_sheet(values: Sequence[Any], path: Path) -> Sheet:
    """A sheet from objects, one per row; from one array of them; or from `DataFrame.to_json`."""
    if len(values) == 1 and _holds_columns(values[0]):
        frame = pd.DataFrame(values[0], dtype=object)
        return frame_sheet(frame, path, range(1, len(frame) + 1), typed=False)
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise VerifyError(
                "unreadable_source",
                f"{path.name}, row {number} is not a JSON object.",
                'Write one object per run, as in {"item_id": "a", "passed": true}.',
            )
    names = list(dict.fromkeys(chain.from_iterable(records)))
    check_limit(path.name, len(names), MAX_COLUMNS, "columns")
    frame = pd.DataFrame(records, columns=names, dtype=object)
    return frame_sheet(frame, path, range(1, len(records) + 1), typed=False)


def _holds_columns(value: Any) -> bool:
    """Whether an object maps each header to the cells of the same rows."""
    columns = list(value.values()) if isinstance(value, dict) else []
    return len(columns) > 1 and all(
        isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns
    )
