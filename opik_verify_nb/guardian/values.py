"""Guardian's value types: ids, exact numbers, and lists of objects checked a column at a time."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from opik_verify_nb.evidence.arrays import Mask, text_column
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.guardian.error_codes import MAX_EXPONENT, MAX_ID, MAX_NUMBER, refusal


def text_or_none(value: Any) -> str | None:
    """Text in the form that a frame holds; None for any other value."""
    return storable(str(value)) if isinstance(value, str) else None


def text_values(values: Iterable[Any]) -> pd.Series:
    """`text_or_none` of each value, as a column. ASCII, as nearly all of it is, needs no call."""
    texts = [v if type(v) is str and v.isascii() else text_or_none(v) for v in values]
    return text_column(pa.array(texts, pa.large_string()))


def is_id(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value) <= MAX_ID and not value.isspace()


def is_list(value: Any, least: int, most: int) -> bool:
    return isinstance(value, (list, tuple)) and least <= len(value) <= most


def read_id(value: Any, where: str) -> str:
    if not is_id(value):
        raise refusal("invalid-identity", where)
    return text_or_none(value) or ""


def read_number(value: Any, where: str) -> Decimal:
    """A number as an exact decimal. A float stands for its shortest text."""
    if isinstance(value, bool) or not isinstance(value, (str, float, int, Decimal, np.number)):
        raise refusal("invalid-score-type", where)
    text = repr(float(value)) if isinstance(value, float) else str(value)
    if len(text) > MAX_NUMBER:
        raise refusal("score-too-large", where)
    try:
        number = Decimal(text)
    except ArithmeticError:
        raise refusal("invalid-score", where) from None
    if not number.is_finite() or abs(number.adjusted()) > MAX_EXPONENT:
        raise refusal("nonfinite-or-unbounded-score", where)
    return number


class ObjectList:
    """A list of objects, checked by column, that still reports the first fault by row.

    Apply the rules in the order in which they hold for one row. A fault drops its row and all
    after it from `rows`, so a later rule can only replace it with a fault in an earlier row.

    Attributes:
        rows: The objects before the first fault found so far.
    """

    def __init__(self, rows: Sequence[Any], where: str, code: str):
        self.rows, self.where = rows, where
        self._fault: VerifyError | None = None
        self.require(map(isinstance, rows, repeat(dict)), code)

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, key: str) -> list[Any]:
        return [row.get(key) for row in self.rows]

    def require(self, sound: Iterable[bool] | Mask, code: str, key: str = "") -> None:
        """Note the first row that is not `sound`. Flags beyond `rows` are ignored."""
        flags = sound if isinstance(sound, np.ndarray) else np.fromiter(sound, bool, len(self))
        if not flags[: len(self)].all():
            self.stop(int(flags.argmin()), code, key)

    def ids(self, key: str) -> list[str]:
        """A column of ids, as written."""
        values = self.column(key)
        self.require(map(is_id, values), "invalid-identity", key)
        return values[: len(self)]

    def unique_ids(self, key: str, code: str) -> pd.Series:
        """A column of ids as a frame holds them, of which a repeated one is the fault `code`."""
        ids = text_values(self.ids(key))
        self.require(~ids.duplicated().to_numpy(), code, key)
        return ids

    def stop(self, row: int | np.integer, code: str, key: str = "") -> None:
        """Note a fault, unless one in this row or an earlier one is known."""
        if row < len(self):
            self.rows = self.rows[: int(row)]
            self._fault = refusal(code, f"`{self.where}[{row}]{key and '.'}{key}`")

    def finish(self) -> None:
        """Raise the first fault, if there is one."""
        if self._fault:
            raise self._fault
