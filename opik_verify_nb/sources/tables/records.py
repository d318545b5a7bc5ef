"""JSON and JSON Lines."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_COLUMNS, MAX_ROWS, check_limit
from opik_verify_nb.sources.tables.sheet import Sheet, frame_sheet

_SPACE = re.compile(r"\s*")


def _number(text: str) -> float | Decimal:
    """A float, unless that would lose digits."""
    value = float(text)
    return value if len(text) <= 15 or Decimal(repr(value)) == Decimal(text) else Decimal(text)


def json_values(content: bytes, path: Path) -> list[Any]:
    """Every JSON value in a file: one for a document, one per line for JSON Lines.

    Python's own parser reads them, because Python's own writer emits `NaN` and `Infinity`.
    """
    text, values = content.decode().strip(), []
    skipped = content[: len(content) - len(content.lstrip())].count(b"\n")
    decode, position = json.JSONDecoder(parse_float=_number).raw_decode, 0
    try:
        while position < len(text):
            value, end = decode(text, position)
            values.append(value)
            check_limit(path.name, len(values), MAX_ROWS, "rows")
            position = _SPACE.match(text, end).end()  # type: ignore[union-attr]
    except (ValueError, ArithmeticError) as error:
        line = skipped + getattr(error, "lineno", text.count("\n", 0, position) + 1)
        raise VerifyError(
            "unreadable_source",
            f"{path.name}, line {line}: this is not valid JSON.",
            "Correct that line, or export the file again.",
        ) from error
    return values


def records_sheet(values: Sequence[Any], path: Path) -> Sheet:
    """A sheet from objects, one per row, or from one array of them."""
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise VerifyError(
                "unreadable_source",
                f"{path.name}, row {number} is not a JSON object.",
                'Write one object per run, as in {"item_id": "a", "passed": true}.',
            )
    names = dict.fromkeys(name for record in records for name in record)
    check_limit(path.name, len(names), MAX_COLUMNS, "columns")
    frame = pd.DataFrame(
        {name: pd.Series([record.get(name) for record in records], dtype=object) for name in names},
        index=pd.RangeIndex(len(records)),
    )
    return frame_sheet(frame, path, range(1, len(records) + 1))
