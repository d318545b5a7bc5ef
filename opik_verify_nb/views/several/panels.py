"""What the plots show, apart from how plotly or matplotlib draws it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import pandas as pd


@dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    """One plot.

    Attributes:
        kind: `rows` has a row for each point, `scatter` places it at `x`, and `series` joins the
            points in order.
        points: One row per point: `label`, `value`, `low`, `high`, `look` (a `Look`) and `hover`
            (a line of text). A scatter has `x`; a series has `ringed`, for a recorded verdict.
        write: A value with its unit; `write_x` is the same for `x`.
        dividers: A series' changes of version, by the position of the first run on each.
    """

    kind: Literal["rows", "scatter", "series"]
    title: str
    caption: str
    points: pd.DataFrame
    write: Callable[[float], str]
    write_x: Callable[[float], str] = str
    dividers: dict[int, str] = field(default_factory=dict)


# Colour alone must not carry a status. By a look's mark: matplotlib's marker and plotly's symbol.
SHAPES = {
    "✓": ("o", "circle"),
    "✗": ("X", "x"),
    "?": ("D", "diamond"),
    "!": ("^", "triangle-up"),
    "·": ("s", "square"),
}


def named_positions(size: int, most: int) -> list[int]:
    """The points of a series that are named on its axis: the ends, and some between."""
    return sorted({round(step * (size - 1) / (most - 1)) for step in range(most)})
