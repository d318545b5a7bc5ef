"""The panels as one picture, for viewers that run no scripts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Bbox

from opik_verify_nb.views.charts import style
from opik_verify_nb.views.charts.picture import add_title, as_png, canvas
from opik_verify_nb.views.several.panels import SHAPES, Panel, named_positions
from opik_verify_nb.views.theme import BLUE

_MOST_SERIES = 6


def picture(panels: Mapping[str, Panel], heading: str) -> bytes | None:
    """A PNG of the first panels; None if there are none."""
    drawn = list(panels.values())
    if not drawn:
        return None
    is_series = drawn[0].kind == "series"
    drawn = drawn[: _MOST_SERIES if is_series else 2]
    across = 2 if len(drawn) == 4 else min(len(drawn), 3)
    down = -(-len(drawn) // across)
    height = 0.7 + 2.3 * down if is_series else max(3.3, 1.5 + 0.24 * len(drawn[0].points))
    with canvas(heading, height) as figure:
        places = [figure.add_subplot(down, across, at + 1) for at in range(len(drawn))]
        for panel, axes in zip(drawn, places, strict=True):
            {"rows": _rows, "scatter": _scatter, "series": _series}[panel.kind](panel, axes)
            add_title(axes, style.shortened(panel.title, 40), panel.caption)
        looks = dict.fromkeys(look for panel in drawn for look in panel.points["look"])
        keys = [Line2D([], [], ls="", marker=SHAPES[x.mark][0], color=x.colour) for x in looks]
        words = [look.word.lower() for look in looks]
        figure.legend(keys, words, loc="outside lower center", ncols=len(keys), frameon=False)
        for panel, axes in zip(drawn, places, strict=True):
            if panel.kind == "scatter":
                figure.draw_without_rendering()  # labels are placed by the final layout
                _label(panel, axes)
        return as_png(figure)


def _marks(axes: Axes, rows: pd.DataFrame, x: pd.Series, y: pd.Series, size: float = 6.5) -> None:
    for look in dict.fromkeys(rows["look"]):
        own = rows["look"] == look
        axes.plot(x[own], y[own], SHAPES[look.mark][0], color=look.colour, markersize=size, mew=0)


def _values(panel: Panel, axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: panel.write(value)))
    axes.grid(axis="y", color="#e8ebef", linewidth=0.8)
    axes.set_axisbelow(True)


def _rows(panel: Panel, axes: Axes) -> None:
    rows = panel.points.reset_index(drop=True)
    axes.axvline(0, color=style.NEUTRAL, linewidth=0.8)
    axes.hlines(rows.index, rows["low"], rows["high"], [x.colour for x in rows["look"]], lw=1.6)
    _marks(axes, rows, rows["value"], rows.index.to_series())
    axes.set_yticks(rows.index, [style.shortened(name, 28) for name in rows["label"]])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: panel.write(round(value, 9))))


def _scatter(panel: Panel, axes: Axes) -> None:
    _marks(axes, panel.points, panel.points["x"], panel.points["value"], 7.5)
    _values(panel, axes)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: panel.write_x(value)))
    axes.margins(x=0.15, y=0.15)


def _label(panel: Panel, axes: Axes) -> None:
    """Each name beside its point, at the nearest place that is free; with a line, if it is far."""
    points = panel.points[["x", "value"]].to_numpy(float)
    spots, frame = axes.transData.transform(points), axes.get_window_extent()
    places = [(side, rise) for rise in (0, 9, -9, 18, -18, 27, -27, 36, -36) for side in (1, -1)]
    taken: list[Bbox] = []
    for name, point in zip(panel.points["label"], points, strict=True):
        for side, rise in places:
            text = axes.annotate(
                style.shortened(name, 24),
                point,
                (side * (7 + abs(rise) / 3), rise),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                size=7.5,
                in_layout=False,
            )
            box = text.get_window_extent()
            inside = frame.contains(*box.min) and frame.contains(*box.max)
            if inside and not box.count_overlaps(taken) and not box.padded(4).count_contains(spots):
                taken.append(box)
                if rise:
                    end = box.x0 if side > 0 else box.x1, (box.y0 + box.y1) / 2
                    line = np.array([point, axes.transData.inverted().transform(end)]).T
                    axes.plot(
                        *line, color=style.NEUTRAL, lw=0.5, zorder=1, scalex=False, scaley=False
                    )
                break
            text.remove()


def _series(panel: Panel, axes: Axes) -> None:
    rows, size = panel.points, 6 if len(panel.points) <= 30 else 3.5
    axes.fill_between(rows.index, rows["low"], rows["high"], color=BLUE, alpha=0.14, linewidth=0)
    axes.plot(rows.index, rows["value"], color=BLUE, linewidth=1)
    _marks(axes, rows, rows.index.to_series(), rows["value"], size)
    ringed = rows[rows["ringed"].notna()]
    colours = [look.colour for look in ringed["ringed"]]
    axes.scatter(ringed.index, ringed["value"], (size + 5) ** 2, "none", edgecolors=colours, lw=0.9)
    # A run with no figure is marked on the axis, so that the gap has a cause.
    foot = axes.get_xaxis_transform()
    for row in rows[rows["value"].isna()].itertuples():
        shape = SHAPES[row.look.mark][0]
        axes.plot(row.Index, 0.03, shape, color=row.look.colour, markersize=size, transform=foot)
    for at, version in panel.dividers.items():
        axes.axvline(at - 0.5, color=style.NEUTRAL, linewidth=0.8, linestyle="--")
        if len(panel.dividers) <= 5:
            name = f" {style.shortened(version, 10)}"
            axes.text(at - 0.5, 1, name, transform=foot, va="top", size=7, color=style.NEUTRAL)
    _values(panel, axes)
    named = named_positions(len(rows), 3)
    axes.set_xticks(named, [style.shortened(rows["label"][at], 16) for at in named], size=7.5)
    axes.set_xlim(-0.6, len(rows) - 0.4)
    labels = axes.get_xticklabels()
    labels[0].set_horizontalalignment("left")
    labels[-1].set_horizontalalignment("right")
