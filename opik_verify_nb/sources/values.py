"""JSON values as frame columns, the same way for every source."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from opik_verify_nb.evidence.arrays import arrow
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.text import storable

MAX_FIELDS = 1000

_encode = msgspec.json.Encoder(order="sorted", enc_hook=str).encode

# How PNG, JPEG, GIF and WebP files begin in base64. Some APIs send them with no `data:` prefix.
_IMAGE_STARTS = ("iVBORw0KGg", "/9j/", "R0lGOD", "UklGR")
_SHORTEST_IMAGE = 80
# Shorter text hides nothing, and is not searched.
_LONG_TEXT = 1000
_IMAGE_MARK = "|".join(("data:image/", *_IMAGE_STARTS))
_IMAGE = re.compile(
    rf"(?:data:image/[\w.+-]{{1,40}};base64,|(?<![\w+/,])(?={'|'.join(_IMAGE_STARTS)}))"
    rf"([A-Za-z0-9+/]{{{_SHORTEST_IMAGE},}})={{0,2}}"
)


def as_text(value: Any) -> str | None:
    """Text as it is; anything else as JSON with sorted keys, so equal values give equal text."""
    try:
        if value is None or (isinstance(value, str) and (value.isascii() or value.encode())):
            return value
        return _encode(value).decode()
    except UnicodeEncodeError:
        # Only on failure, so that text which a reader has made storable stays as it is.
        value = storable(value)
        return value if isinstance(value, str) else _encode(value).decode()


def content_text(value: Any) -> str | None:
    """An input, an expected answer or an output as text: whole, but for inline images."""
    text = as_text(value)
    if text is None or len(text) < _LONG_TEXT:
        return text
    if ";base64," not in text and not any(map(text.__contains__, _IMAGE_STARTS)):
        return text
    return _IMAGE.sub(_image_label, text)


def output_text(output: Any) -> str | None:
    """What a task returned, without the `input` that an SDK stores beside it.

    A mapping with one filled field gives that field. With more, such as text and tool calls, it
    is kept whole. Only a run with no output at all gives None; an empty answer gives "".
    """
    if not isinstance(output, dict):
        return content_text(output)
    fields = {
        name: value
        for name, value in output.items()
        if name != "input" and value is not None and not (isinstance(value, list) and not value)
    }
    return content_text(fields if len(fields) > 1 else next(iter(fields.values()), "")) or ""


def without_images(texts: pd.Series) -> pd.Series:
    """A text column with its inline images named as `content_text` names them."""
    own = arrow(texts)
    rows = np.flatnonzero(pc.binary_length(own).fill_null(0).to_numpy() >= _LONG_TEXT)
    rows = rows[pc.match_substring_regex(own.take(rows), _IMAGE_MARK).to_numpy()]
    if not len(rows):
        return texts
    texts = texts.copy()
    texts.iloc[rows] = [content_text(text) for text in texts.iloc[rows]]
    return texts


def _image_label(image: re.Match[str]) -> str:
    """The size, and a digest so that two images of one size still differ."""
    kilobytes = max(1, round(len(image[1]) * 3 / 4 / 1000))
    return f"[image, {kilobytes:,} KB]#{hashlib.sha256(image[1].encode()).hexdigest()[:12]}"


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
            columns = {as_text(str(n)): _column([row.get(n) for row in rows]) for n in names}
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
    try:
        return pd.arrays.ArrowStringArray(pa.array(texts, pa.large_string()))
    except UnicodeEncodeError:
        return text_array(storable(list(texts)))


def _column(values: list[Any]) -> ExtensionArray:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pd.array(values, dtype="boolean")
    # Past 2**53 a float would merge different numbers.
    if kinds and kinds <= {int, float} and not any(abs(v) > 2**53 for v in values if v):
        return pd.array(values, dtype="Int64" if kinds == {int} else "Float64")
    return text_array(values if kinds <= {str} else list(map(as_text, values)))
