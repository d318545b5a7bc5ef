"""JSON values as frame columns, the same way for every source."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import TEXT

MAX_FIELDS = 1000

_encode = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


def as_text(value: Any) -> str | None:
    """Text as it is; anything else as JSON with sorted keys, so equal values give equal text."""
    return value if value is None or isinstance(value, str) else _encode(value).decode()


def data_frame(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """A column per field, nested ones under dotted names. Lists and mixed fields become text.

    A mapping whose keys differ from item to item would give a column per item. So past
    `MAX_FIELDS`, the widest mappings stay whole, as text.
    """
    whole: set[str] = set()
    while True:
        rows = [dict(_leaves(record, "", whole)) for record in records]
        names = sorted({name for row in rows for name in row})
        if len(names) <= MAX_FIELDS:
            columns = {name: _column([row.get(name) for row in rows]) for name in names}
            return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))
        widths = Counter(name.partition(".")[0] for name in names)
        wide = {name for name, width in widths.items() if width > len(names) / len(widths)}
        wide = (wide or set(widths)) - whole
        if not wide:
            raise VerifyError(
                "too_large",
                f"The items have more than {MAX_FIELDS:,} different data fields.",
                "Move the fields that you do not slice by under one key.",
            )
        whole |= wide


def _leaves(record: Mapping[str, Any], prefix: str, whole: set[str]) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and value and name not in whole:
            yield from _leaves(value, f"{name}.", whole)
        else:
            yield name, value


def _column(values: list[Any]) -> pd.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean")
    # Past 2**53 a float would merge different numbers.
    if kinds and kinds <= {int, float} and not any(abs(v) > 2**53 for v in values if v):
        return pd.Series(values, dtype="Int64" if kinds == {int} else "Float64")
    return pd.Series(values if kinds <= {str} else list(map(as_text, values)), dtype=TEXT)
