"""The plotly figures. Each mark's `customdata` is its row in the chart's table."""

import html
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from opik_verify_nb.analysis import charts, spreads
from opik_verify_nb.analysis.charts import CHANGE_WORDS, Chart
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.release.budgets import Budget
from opik_verify_nb.gate.wording import count, percent
from opik_verify_nb.views import chart_style as style

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# A figure as plotly.js takes it. The explorer sends these as they are: making a `Figure` of one
# takes far longer than the rest of a click.
Spec = dict[str, Any]

MOST_SCORES = 8
_GRID, _RULE = "rgba(135,145,160,.2)", "rgba(135,145,160,.75)"
_HOVER = {"align": "left", "bgcolor": "#2b313a", "bordercolor": _RULE, "font": {"color": "white"}}
_LEGEND = {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container"}
_LEGEND |= {"font": {"size": 11}}


def figures(decision: Decision) -> dict[str, "Figure"]:
    """The figures that apply, by name; none where the verdict is blocked or withholds totals."""
    from plotly.graph_objects import Figure

    if not charts.drawable(decision):
        return {}
    specs = {
        "flips": flips(charts.flips(decision)),
        "pass_rate": rate_changes(charts.rate_changes(decision, charts.gated_fields(decision))),
    }
    if grid := charts.run_grid(decision):
        specs["flakiness"] = run_grid(grid)
    for budget in spreads.measured(decision):
        specs[budget.name] = distribution(spreads.distribution(decision, budget), budget)
        if len((moved := spreads.movers(decision, budget)).table):
            specs[f"{budget.name}_movers"] = movers(moved, budget)
    for name in spreads.score_names(decision)[:MOST_SCORES]:
        specs[f"score.{name}"] = scores(spreads.scores(decision, name))
    for spec in specs.values():
        spec["layout"]["title"]["text"] += " (hypothetical)" * decision.hypothetical
    return {name: Figure(spec) for name, spec in specs.items()}


def flips(chart: Chart) -> Spec:
    table, data = chart.table, []
    kinds = list(table["kind"].unique())
    for flaky, rows in table.groupby("flaky"):
        colours = rows["kind"].map(style.CHANGE_COLOURS).tolist()
        hatch = {"shape": "/", "fgcolor": colours, "bgcolor": "rgba(0,0,0,0)", "size": 6}
        marker = {"color": colours, "line": {"color": colours, "width": 1}}
        data.append(
            _marks("bar", rows, [count(n, "item") for n in rows["items"]])
            | {"x": rows["items"].tolist(), "y": list(range(len(kinds))), "orientation": "h"}
            | {"marker": marker | ({"pattern": hatch | {"solidity": 0.35}} if flaky else {})}
        )
    totals = [chart.facts[kind] for kind in kinds]
    return _spec(
        data,
        "What changed",
        style.flips_caption(chart),
        height=78 + 32 * len(kinds),
        margin={"b": 10},
        barmode="stack",
        bargap=0.34,
        xaxis={"visible": False, "range": [0, max(*totals, 1) * 1.2]},
        yaxis=_rows([CHANGE_WORDS[kind] for kind in kinds]),
        annotations=[
            {"x": total, "y": y, "text": f"<b>{total:,}</b>", "showarrow": False}
            | {"xanchor": "left", "xshift": 4}
            for y, total in enumerate(totals)
        ],
    )


def rate_changes(chart: Chart) -> Spec:
    table = chart.table
    rows = table[table["change"].notna()]
    details = [
        f"{percent(row.baseline_rate)} → {percent(row.candidate_rate)} of "
        f"{count(row.items, 'item')}<br>{row.fixes:,} fixed, {row.regressions:,} regressed<br>"
        f"{style.points(row.change)} points "
        f"({style.points(row.change_low)} to {style.points(row.change_high)})"
        for row in rows.itertuples()
    ]
    data = []
    for sign, symbol in ((-1, "triangle-left"), (0, "circle"), (1, "triangle-right")):
        chosen = (np.sign(rows["change"]) == sign).to_numpy()
        part, colour = rows[chosen], style.trend_colour(sign)
        change, low, high = (part[name] for name in ("change", "change_low", "change_high"))
        reach = {"array": high - change, "arrayminus": change - low}
        data.append(
            _marks("scatter", part, np.array(details)[chosen].tolist())
            | {"x": (100 * change).tolist(), "y": part.index.tolist(), "mode": "markers"}
            | {"marker": {"color": colour, "symbol": symbol, "size": 13 if sign else 9}}
            | {
                "error_x": {name: (100 * arm).fillna(0).tolist() for name, arm in reach.items()}
                | {"color": colour, "thickness": 2, "width": 0}
            }
        )
    names = [_text(label, 30) for label in table["label"]]
    values = ["no result" if np.isnan(c) else style.points(c) for c in table["change"]]
    fields = " and ".join(_text(name, 24) for name in chart.facts["fields"])
    return _spec(
        data,
        "Change in pass rate" + f" by {fields}" * bool(fields),
        style.change_caption(chart),
        height=max(170, 100 + 23 * len(table)),
        margin={"r": 64},
        xaxis=_axis(zeroline=True, zerolinecolor=_RULE, rangemode="tozero", nticks=7),
        yaxis=_rows([f"<b>{names[0]}</b>", *names[1:]]),
        annotations=_at_right(values),
    )


def run_grid(chart: Chart) -> Spec:
    table, levels = chart.table, chart.facts["levels"]
    shade = 0.2 + 0.5 * np.log1p(table["items"]) / np.log1p(table["items"].max())
    trend = table["after"] - table["before"]
    # Bars stand in for a heat map's cells, which can be neither coloured by side nor picked out.
    cells = _marks("bar", table, [count(n, "item") for n in table["items"]]) | {
        "x": table["before"].tolist(),
        "base": (table["after"] - 0.46).tolist(),
        "y": [0.92] * len(table),
        "width": 0.96,
        "text": [f"{n:,}" for n in table["items"]],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "marker": {
            "color": [_tint(style.trend_colour(t), a) for t, a in zip(trend, shade, strict=True)],
            "line": {"width": 0},
        },
    }
    ends = [-0.5, len(levels) - 0.5]
    ticks = {"tickvals": list(range(len(levels))), "ticktext": list(levels), "range": ends}
    left_out = chart.facts["left_out"]
    return _spec(
        [cells],
        "Items by runs passed",
        "Cells below the diagonal got worse"
        + f"; {left_out:,} with a missing run left out" * bool(left_out),
        height=max(340, 120 + 34 * len(levels)),
        barmode="overlay",
        xaxis=_axis("Baseline", showgrid=False, **ticks),
        yaxis=_axis("Candidate", showgrid=False, **ticks),
    )


def distribution(chart: Chart, budget: Budget) -> Spec:
    # The axis stays linear, with logarithms for positions, since bars on a log axis lose width.
    place = np.log10 if chart.facts["log"] else np.asarray
    data = []
    for side, rows in chart.table[chart.table["runs"] > 0].groupby("side"):
        low, high = place(rows["low"]), place(rows["high"])
        details = [f"{count(r.runs, 'run')}, {percent(r.share)}" for r in rows.itertuples()]
        data.append(
            _marks("bar", rows, details)
            | {"x": ((low + high) / 2).tolist(), "width": ((high - low) * 0.9).tolist()}
            | {"y": (rows["share"] * (1 if side == "baseline" else -1)).tolist()}
            | {"marker": {"color": _tint(style.SIDE_COLOURS[side], 0.7), "line": {"width": 0}}}
        )
    top = 1.3 * chart.table["share"].max()
    spans = {"baseline": [0, top], "candidate": [-top, 0], "limit": [-top, top]}
    for name, value in style.budget_marks(chart).items():
        words = f"{name.capitalize()} {budget.write(value, 0)}"
        line = {"color": style.SIDE_COLOURS.get(name, style.WORSE), "width": 2}
        data.append(
            {"type": "scatter", "mode": "lines", "x": [float(place(value))] * 2, "y": spans[name]}
            | {"line": line | {"dash": "dash" if name == "limit" else "solid"}}
            | {"name": _text(words), "hoverinfo": "skip", "showlegend": True}
        )
    ticks = style.budget_ticks(chart)
    return _spec(
        data,
        f"{budget.name.capitalize()} per run",
        f"Share of runs{', log scale' * chart.facts['log']}; lines mark the {budget.label}",
        height=300,
        barmode="overlay",
        legend=_LEGEND,
        xaxis=_axis(
            tickvals=place(ticks).tolist(), ticktext=[_text(budget.write(t, 0)) for t in ticks]
        ),
        yaxis=_axis(
            tickvals=[top / 2, -top / 2],
            ticktext=["Baseline", "Candidate"],
            range=[-top, top],
            showgrid=False,
            zeroline=True,
            zerolinecolor=_RULE,
        ),
    )


def movers(chart: Chart, budget: Budget) -> Spec:
    table = chart.table
    moves = (table["after"] - table["before"]).tolist()
    details = [
        _text(f"{budget.write(row.before, 0)} → {budget.write(row.after, 0)}")
        for row in table.itertuples()
    ]
    bars = _marks("bar", table, details) | {
        "x": moves,
        "y": table.index.tolist(),
        "orientation": "h",
        "marker": {
            "color": [style.trend_colour(-move) for move in moves],
            "opacity": 0.8,
            "line": {"width": 0},
        },
    }
    return _spec(
        [bars],
        "Items that moved most",
        f"Change in mean {budget.name}; right is worse",
        height=300,
        bargap=0.45,
        margin={"r": 96},
        xaxis=_axis(showticklabels=False, showgrid=False, zeroline=True, zerolinecolor=_RULE),
        yaxis=_rows([_text(label, 24) for label in table["label"]], spreads.MOVERS),
        annotations=_at_right([_text("+−"[m < 0] + budget.write(abs(m), 0)) for m in moves]),
    )


def scores(chart: Chart) -> Spec:
    table, evaluator = chart.table, chart.facts["evaluator"]
    kinds = {
        0: ("Same side of the mark", "circle", style.SIDE_COLOURS["candidate"]),
        1: ("Now meets it", "triangle-up", style.BETTER),
        -1: ("No longer meets it", "triangle-down", style.WORSE),
    }
    size = (9 + 17 * np.sqrt((table["items"] - 1) / max(table["items"].max(), 20))).round(1)
    data = []
    for move, rows in table.groupby("move"):
        name, symbol, colour = kinds[move]
        marker = {"symbol": symbol, "color": colour, "opacity": 0.95 if move else 0.45}
        data.append(
            _marks("scatter", rows, [count(n, "item") for n in rows["items"]])
            | {"x": rows["before"].tolist(), "y": rows["after"].tolist(), "mode": "markers"}
            | {
                "marker": marker
                | {"size": (size[rows.index] + 4 * abs(move)).tolist(), "line": {"width": 0}}
            }
            | {"name": name, "showlegend": evaluator is not None}
        )
    marks = [float(evaluator.threshold)] if evaluator else []
    values = [*table["before"], *table["after"], *marks] or [0]
    margin = (max(values) - min(values) or 1) * 0.08
    ends = [min(values) - margin, max(values) + margin]
    shapes, rule = [_diagonal(ends)], "no pass mark"
    for mark in marks:
        line = {"type": "line", "line": {"color": style.DOUBT, "dash": "dash", "width": 1.5}}
        shapes.append(line | {"x0": mark, "x1": mark, "y0": ends[0], "y1": ends[1]})
        shapes.append(line | {"y0": mark, "y1": mark, "x0": ends[0], "x1": ends[1]})
        rule = f"dashed: passes at {evaluator.threshold} or {evaluator.direction}"
    left_out = chart.facts["left_out"]
    return _spec(
        data,
        _text(chart.facts["name"], 48),
        f"Mean per item; {rule}" + f"; {left_out:,} without one left out" * bool(left_out),
        height=420,
        legend=_LEGEND,
        xaxis=_axis("Baseline", range=ends),
        yaxis=_axis("Candidate", range=ends),
        shapes=shapes,
    )


def _text(text: str, most: int = 80) -> str:
    """Text that plotly shows as it is: it would read tags as links and styles, and `$` as maths."""
    return html.escape(style.shortened(text, most), quote=False).replace("$", "&#36;")


def _tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity:.2f})"


def _marks(kind: str, rows: pd.DataFrame, details: list[str]) -> Spec:
    hover = [f"<b>{_text(a)}</b><br>{b}" for a, b in zip(rows["label"], details, strict=True)]
    return {
        "type": kind,
        "customdata": rows.index.tolist(),
        "hovertext": hover,
        "hoverinfo": "text",
        "showlegend": False,
    }


def _axis(title: str = "", **settings: Any) -> Spec:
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


def _rows(names: list[str], least: int = 0) -> Spec:
    """An axis of named rows, top down. Positions keep names that read alike apart."""
    return _axis(
        tickvals=list(range(len(names))),
        ticktext=names,
        range=[max(len(names), least) - 0.5, -0.5],
        showgrid=False,
        ticklabelstandoff=8,
    )


def _at_right(values: list[str]) -> list[Spec]:
    place = {"xref": "paper", "x": 1, "xanchor": "left", "xshift": 6, "showarrow": False}
    return [place | {"y": row, "text": value} for row, value in enumerate(values)]


def _diagonal(ends: list[float]) -> Spec:
    line = {"color": _RULE, "width": 1, "dash": "dot"}
    corners = {"x0": ends[0], "y0": ends[0], "x1": ends[1], "y1": ends[1]}
    return {"type": "line", "layer": "below", "line": line} | corners


def _spec(data: list[Spec], title: str, caption: str, **layout: Any) -> Spec:
    heading = {"text": title, "font": {"size": 14, "weight": 600}, "x": 0, "xref": "container"}
    heading |= {"y": 1 - 15 / layout["height"], "yanchor": "top", "pad": {"l": 12}}
    heading["subtitle"] = {"text": caption, "font": {"size": 12, "color": style.NEUTRAL}}
    margin = {"l": 12, "r": 16, "t": 67, "b": 28} | layout.pop("margin", {})
    shared = {"template": {}, "title": heading, "margin": margin, "font": {"size": 12}}
    shared |= {"hovermode": "closest", "dragmode": False, "hoverlabel": _HOVER}
    return {"data": data, "layout": shared | layout}
