"""Which rows of a table belong together: as an item, or as one run's checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Ints, Mask, arrow, take, truth
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.item_ids import joined_ids
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.conversion import as_text_column
from opik_verify_nb.sources.tables.sheet import Sheet


@dataclass(frozen=True)
class Grouping:
    """Each row's group, numbered in order of appearance, and each group's first row."""

    group: Ints
    first: Ints

    @classmethod
    def of(cls, group: Ints) -> Self:
        first = np.empty(group.max(initial=-1) + 1, np.int64)
        first[group[::-1]] = np.arange(len(group))[::-1]
        return cls(group, first)

    def differs(self, column: pd.Series) -> Mask:
        """Which rows differ from their group's first. An empty cell differs from a full one."""
        if len(self.first) == len(self.group):
            return np.zeros(len(self.group), bool)
        if column.dtype != TEXT:
            codes = pd.factorize(column)[0]
            return codes != codes[self.first[self.group]]
        own = arrow(column)
        first = own.take(self.first[self.group])
        unequal = pc.not_equal(own, first)
        return pc.coalesce(unequal, pc.xor(own.is_null(), first.is_null())).to_numpy()

    def any(self, rows: Mask) -> Mask:
        """Which groups have one of these rows."""
        return np.bincount(self.group[rows], minlength=len(self.first)) > 0

    def first_filled(self, column: pd.Series) -> pd.Series:
        """Each group's first value that is not missing."""
        filled = np.flatnonzero(column.notna())[::-1]
        rows = np.full(len(self.first), -1)
        rows[self.group[filled]] = filled
        return take(column, rows)

    def disagrees(self, column: pd.Series) -> Mask:
        """Which rows hold another value than their group's first. Empty cells agree with any."""
        expected = take(self.first_filled(column), self.group)
        return truth(column.reset_index(drop=True) != expected)


def group_items(sheet: Sheet, headers: Sequence[str]) -> tuple[pd.Series, Grouping]:
    """The items' ids, and the rows of each.

    Raises:
        VerifyError: A row has no id, or one that may stand for several items.
    """
    parts = [as_text_column(sheet.frame[header]) for header in headers]
    written = parts[0] if len(parts) == 1 else joined_ids(parts).rename(headers[0])
    item, spellings = pd.factorize(written, use_na_sentinel=False)
    ids = cells.content(pd.Series(spellings))
    sheet.refuse(
        written, ids.isna().to_numpy()[item], "is no id", "Give the row an id, or remove it."
    )
    # Different items would become the runs of one, where a pass hides a failure.
    sheet.refuse(
        written,
        cells.matches(ids, r"(.* \| )?\d[.,]\d+[eE]\+\d\d( \| .*)?")[item],
        "is an id that was rounded as a number",
        "Export the table again, and keep the ids as text.",
    )
    if not ids.array.equals(spellings.array):
        sheet.refuse(
            written,
            ids.duplicated().to_numpy()[item],
            "differs from another id only in its padding",
            "Write the two alike if they are one item, or else give one of them another id.",
        )
    return ids, Grouping.of(item)


def numbered(*keys: Ints | pd.Series) -> Ints:
    """A number for each combination of keys, in order of appearance. Missing is a value too."""
    frame = pd.DataFrame({place: pd.factorize(key)[0] for place, key in enumerate(keys)})
    return frame.groupby(list(frame), sort=False).ngroup().to_numpy()


def occurrence(group: Ints) -> Ints:
    """How many earlier rows are in each row's group."""
    return pd.Series(group).groupby(group, sort=False).cumcount().to_numpy()
