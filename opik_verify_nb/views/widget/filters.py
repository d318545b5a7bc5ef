"""What narrows the item table."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False)
class Filter:
    """The items that the last click chose; `None` is all of them.

    Attributes:
        mask: The items, as a mask of the decision's `items`.
        source: What was clicked, as its action and key, so that it can be shown as pressed.
        note: A sentence on them.
    """

    label: str = "All items"
    mask: pd.Series | None = None
    source: tuple[Any, ...] = ("kind", "All")
    note: str = ""
