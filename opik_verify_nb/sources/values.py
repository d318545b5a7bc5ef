"""JSON values as frame columns, the same way for every source."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray

from opik_verify_nb.evidence.errors import VerifyError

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
    kinds = set(map(type, chain.from_iterable(record.values() for record in records)))
    nested = any(issubclass(kind, dict) for kind in kinds)
    while True:
        rows = [dict(_leaves(record, "", whole)) for record in records] if nested else records
        names = sorted(set(chain.from_iterable(rows)), key=str)
        if len(names) <= MAX_FIELDS:
            columns = {str(name): _column([row.get(name) for row in rows]) for name in names}
            return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)), copy=False)
        widths = Counter(str(name).partition(".")[0] for name in names)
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


def text_array(texts: Sequence[str | None]) -> ExtensionArray:
    """Texts as a column. Arrow converts them several times faster than pandas."""
    return pd.arrays.ArrowStringArray(pa.array(texts, pa.large_string()))


def _column(values: list[Any]) -> ExtensionArray:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pd.array(values, dtype="boolean")
    # Past 2**53 a float would merge different numbers.
    if kinds and kinds <= {int, float} and not any(abs(v) > 2**53 for v in values if v):
        return pd.array(values, dtype="Int64" if kinds == {int} else "Float64")
    return text_array(values if kinds <= {str} else list(map(as_text, values)))
