"""The pieces that the plotly figures are made of."""

import html
from typing import Any

import pandas as pd

from opik_verify_nb.views.charts import style

# A figure as plotly.js takes it. The explorer sends these as they are: making a `Figure` of one
# takes far longer than the rest of a click.
Spec = dict[str, Any]

_GRID, RULE = "rgba(135,145,160,.2)", "rgba(135,145,160,.75)"
_HOVER = {"align": "left", "bgcolor": "#2b313a", "bordercolor": RULE, "font": {"color": "white"}}
LEGEND = {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container"}
LEGEND |= {"font": {"size": 11}}
# Tells `static/plot.js` that each name on the vertical axis stands for that row of the table.
NAMED_ROWS = {"namedRows": True}


def literal(text: str, most: int = 80) -> str:
    """Text that plotly shows as it is: it would read tags as links and styles, and `$` as maths."""
    return html.escape(style.shortened(text, most), quote=False).replace("$", "&#36;")


def marks(kind: str, rows: pd.DataFrame, details: list[str]) -> Spec:
    hover = [f"<b>{literal(a)}</b><br>{b}" for a, b in zip(rows["label"], details, strict=True)]
    return {
        "type": kind,
        "customdata": rows.index.tolist(),
        "hovertext": hover,
        "hoverinfo": "text",
        "showlegend": False,
    }


def axis(title: str = "", **settings: Any) -> Spec:
    plain = {
        "gridcolor": _GRID,
        "ticklabelstandoff": 4,
        "zeroline": False,
        "automargin": True,
        "fixedrange": True,
    }
    return (
        plain
        | ({"title": {"text": title, "standoff": 10, "font": {"size": 12}}} if title else {})
        | settings
    )


def row_axis(names: list[str], least: int = 0) -> Spec:
    """An axis of named rows, top down. Positions keep names that read alike apart."""
    return axis(
        tickvals=list(range(len(names))),
        ticktext=names,
        range=[max(len(names), least) - 0.5, -0.5],
        showgrid=False,
        ticklabelstandoff=8,
    )


def at_right(values: list[str]) -> list[Spec]:
    place = {"xref": "paper", "x": 1, "xanchor": "left", "xshift": 6, "showarrow": False}
    return [place | {"y": row, "text": value} for row, value in enumerate(values)]


def diagonal(ends: list[float]) -> Spec:
    line = {"color": RULE, "width": 1, "dash": "dot"}
    corners = {"x0": ends[0], "y0": ends[0], "x1": ends[1], "y1": ends[1]}
    return {"type": "line", "layer": "below", "line": line} | corners


def spec(data: list[Spec], title: str, caption: str, **layout: Any) -> Spec:
    heading = {"text": title, "font": {"size": 14, "weight": 600}, "x": 0, "xref": "container"}
    heading |= {"y": 1 - 15 / layout["height"], "yanchor": "top", "pad": {"l": 12}}
    heading["subtitle"] = {"text": caption, "font": {"size": 12, "color": style.NEUTRAL}}
    margin = {"l": 12, "r": 16, "t": 67, "b": 28} | layout.pop("margin", {})
    shared = {"template": {}, "title": heading, "margin": margin, "font": {"size": 12}}
    shared |= {"hovermode": "closest", "dragmode": False, "hoverlabel": _HOVER}
    return {"data": data, "layout": shared | layout}
