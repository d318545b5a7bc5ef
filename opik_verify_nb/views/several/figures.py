"""The panels as plotly figures."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.ticker import MaxNLocator

from opik_verify_nb.views.charts.parts import (
    LEGEND,
    RULE,
    Spec,
    axis,
    literal,
    marks,
    row_axis,
    spec,
)
from opik_verify_nb.views.several.panels import SHAPES, Panel, named_positions
from opik_verify_nb.views.theme import BLUE, tint

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_QUIET = {"type": "scatter", "hoverinfo": "skip", "showlegend": False}


def figures(panels: Mapping[str, Panel]) -> dict[str, Figure]:
    from plotly.graph_objects import Figure

    found = {}
    for name, panel in panels.items():
        data, layout = {"rows": _rows, "scatter": _scatter, "series": _series}[panel.kind](panel)
        layout = {"height": 320, "legend": LEGEND, "showlegend": True, "margin": {"b": 60}} | layout
        found[name] = Figure(spec(data, literal(panel.title), panel.caption, **layout))
    return found


def _marks(rows: pd.DataFrame, x: str, y: str, size: int = 9) -> list[Spec]:
    """A trace for each status, so that the legend names them."""
    traces = []
    for look in dict.fromkeys(rows["look"]):
        own = rows[rows["look"] == look]
        marker = {"color": look.colour, "symbol": SHAPES[look.mark][1], "size": size}
        traces.append(
            marks("scatter", own, [literal(text, 200) for text in own["hover"]])
            | {"x": own[x].tolist(), "y": own[y].tolist(), "mode": "markers", "marker": marker}
            | {"name": look.word.lower(), "showlegend": True}
        )
    return traces


def _ticks(values: pd.DataFrame | pd.Series, write: Any) -> Spec:
    low, high = values.min(axis=None), values.max(axis=None)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high) if low < high else [low]
    ticks = [round(float(tick), 12) for tick in ticks]
    return axis(tickvals=ticks, ticktext=[literal(write(tick)) for tick in ticks])


def _upright(x: float, dash: str = "solid") -> Spec:
    line = {"color": RULE, "width": 1, "dash": dash}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}


def _rows(panel: Panel) -> tuple[list[Spec], Spec]:
    rows = panel.points.assign(row=range(len(panel.points)))
    intervals = [
        _QUIET
        | {"x": [row.low, row.high], "y": [row.row] * 2, "mode": "lines"}
        | {"line": {"color": row.look.colour, "width": 2}}
        for row in rows.itertuples()
    ]
    return [*intervals, *_marks(rows, "value", "row")], {
        "height": max(320, 130 + 26 * len(rows)),
        "xaxis": _ticks(rows[["low", "high"]].assign(zero=0.0), panel.write),
        "yaxis": row_axis([literal(name, 28) for name in rows["label"]]),
        "shapes": [_upright(0)],
    }


def _scatter(panel: Panel) -> tuple[list[Spec], Spec]:
    rows = panel.points.astype({"x": float, "value": float})
    x, y = ((v - v.min()) / (v.max() - v.min() or 1) for v in (rows["x"], rows["value"]))
    # A name goes towards the middle or, if that place is taken, outwards; else only in the hover.
    sides: dict[Any, int] = {}
    for at in rows.index:
        for side in (1, -1) if x[at] < 0.5 else (-1, 1):
            near = (other for other in sides if abs(y[at] - y[other]) < 0.08)
            if all(abs(x[at] + side / 6 - x[other] - sides[other] / 6) > 0.3 for other in near):
                sides[at] = side
                break
    named = list(sides)
    names = {
        "x": rows["x"][named].tolist(),
        "y": rows["value"][named].tolist(),
        "mode": "text",
        "text": [f"\u2002\u2002{literal(name, 24)}\u2002\u2002" for name in rows["label"][named]],
        "textposition": ["middle right" if side > 0 else "middle left" for side in sides.values()],
        "textfont": {"size": 10},
        "cliponaxis": False,
    }
    return [*_marks(rows, "x", "value", 11), _QUIET | names], {
        "xaxis": _ticks(rows["x"], panel.write_x),
        "yaxis": _ticks(rows["value"], panel.write),
    }


def _series(panel: Panel) -> tuple[list[Spec], Spec]:
    rows, size = panel.points.assign(x=panel.points.index), 8 if len(panel.points) <= 30 else 5
    # A band for each stretch of runs that have figures, so that none is drawn across a gap.
    known = rows.dropna(subset="low")
    bands = [
        _QUIET
        | {"x": [*own["x"], *own["x"][::-1]], "y": [*own["low"], *own["high"][::-1]]}
        | {"mode": "none", "fill": "toself", "fillcolor": tint(BLUE, 0.16)}
        for _, own in known.groupby(rows["low"].isna().cumsum())
    ]
    line = {"x": rows["x"].tolist(), "y": rows["value"].tolist(), "mode": "lines"}
    ringed = rows[rows["ringed"].notna()]
    rings = {"x": ringed["x"].tolist(), "y": ringed["value"].tolist(), "mode": "markers"}
    ring = {
        "symbol": "circle-open",
        "size": size + 7,
        "color": [x.colour for x in ringed["ringed"]],
    }
    named = named_positions(len(rows), 3)
    place = {"y": 1, "yref": "paper", "xanchor": "left", "showarrow": False, "font": {"size": 10}}
    versions = panel.dividers if len(panel.dividers) <= 5 else {}
    data = [
        *bands,
        _QUIET | line | {"line": {"color": BLUE, "width": 1}},
        *_marks(rows.dropna(subset="value"), "x", "value", size),
        _QUIET | rings | {"marker": ring},
    ]
    return data, {
        "xaxis": axis(
            tickvals=named,
            ticktext=[literal(rows["label"][at], 18) for at in named],
            range=[-0.6, len(rows) - 0.4],
            showgrid=False,
        ),
        "yaxis": _ticks(rows[["value", "low", "high"]], panel.write),
        "shapes": [_upright(at - 0.5, "dash") for at in panel.dividers],
        "annotations": [
            place | {"x": at - 0.5, "text": literal(v, 10)} for at, v in versions.items()
        ],
    }
