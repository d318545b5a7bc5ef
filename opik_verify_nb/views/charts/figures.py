"""The plotly figures. Each mark's `customdata` is its row in the chart's table."""

from typing import TYPE_CHECKING

import numpy as np

from opik_verify_nb.analysis import charts, distributions
from opik_verify_nb.analysis.charts import CHANGE_WORDS, Chart
from opik_verify_nb.analysis.group_keys import gated_fields
from opik_verify_nb.gate.criteria.budgets import Budget
from opik_verify_nb.gate.decision import Decision, Outcome, with_figures
from opik_verify_nb.gate.wording import count, percent
from opik_verify_nb.views.charts import style
from opik_verify_nb.views.charts.parts import (
    LEGEND,
    NAMED_ROWS,
    RULE,
    Spec,
    at_right,
    axis,
    diagonal,
    literal,
    marks,
    row_axis,
    spec,
)
from opik_verify_nb.views.theme import tint

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MOST_SCORES = 8


def figures(outcome: Outcome) -> dict[str, Figure]:
    """The figures that apply, by name; none where the verdict is blocked or withholds totals."""
    from plotly.graph_objects import Figure

    if (decision := with_figures(outcome)) is None:
        return {}
    specs = {
        "flips": flips(charts.flips(decision.comparison)),
        "pass_rate": rate_changes(charts.rate_changes(decision, gated_fields(decision))),
    }
    if grid := charts.run_grid(decision.comparison):
        specs["flakiness"] = run_grid(grid)
    specs |= {name: drawn for name, (_, drawn) in budget_plots(decision).items()}
    for name, label in list(distributions.item_score_names(decision).items())[:MOST_SCORES]:
        specs[f"score.{name}"] = scores(distributions.scores(decision.comparison, name, label))
    for drawn in specs.values():
        drawn["layout"]["title"]["text"] += " (hypothetical)" * decision.context.hypothetical
    return {name: Figure(drawn) for name, drawn in specs.items()}


def budget_plots(decision: Decision) -> dict[str, tuple[Chart, Spec]]:
    """The charts of latency and cost that apply, by name, each with its figure."""
    plots: dict[str, tuple[Chart, Spec]] = {}
    for budget in distributions.measured(decision.comparison):
        runs = distributions.distribution(decision, budget)
        means = distributions.item_means(decision.comparison, budget)
        moved = distributions.movers(decision.comparison, means)
        plots[budget.name] = runs, _distribution(runs, budget)
        if len(moved.table):
            plots[f"{budget.name}_movers"] = moved, _movers(moved, budget)
    return plots


def flips(chart: Chart) -> Spec:
    table, data = chart.table, []
    kinds = list(table["kind"].unique())
    for flaky, rows in table.groupby("flaky"):
        colours = rows["kind"].map(style.CHANGE_COLOURS).tolist()
        hatch = {"shape": "/", "fgcolor": colours, "bgcolor": "rgba(0,0,0,0)", "size": 6}
        marker = {"color": colours, "line": {"color": colours, "width": 1}}
        data.append(
            marks("bar", rows, [count(n, "item") for n in rows["items"]])
            | {"x": rows["items"].tolist(), "y": list(range(len(kinds))), "orientation": "h"}
            | {"marker": marker | ({"pattern": hatch | {"solidity": 0.35}} if flaky else {})}
        )
    totals = [chart.facts[kind] for kind in kinds]
    return spec(
        data,
        "What changed",
        style.flips_caption(chart),
        height=78 + 32 * len(kinds),
        margin={"b": 10},
        barmode="stack",
        bargap=0.34,
        xaxis={"visible": False, "range": [0, max(*totals, 1) * 1.2]},
        yaxis=row_axis([CHANGE_WORDS[kind] for kind in kinds]),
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
        f"{style.in_points(row.change)} "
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
            marks("scatter", part, np.array(details)[chosen].tolist())
            | {"x": (100 * change).tolist(), "y": part.index.tolist(), "mode": "markers"}
            | {"marker": {"color": colour, "symbol": symbol, "size": 13 if sign else 9}}
            | {
                "error_x": {name: (100 * arm).fillna(0).tolist() for name, arm in reach.items()}
                | {"color": colour, "thickness": 2, "width": 0}
            }
        )
    names = [literal(label) for label in style.group_labels(chart, 32)]
    fields = " and ".join(literal(name, 24) for name in chart.facts["fields"])
    return spec(
        data,
        "Change in pass rate" + f" by {fields}" * bool(fields),
        style.change_caption(chart),
        height=max(170, 100 + 23 * len(table)),
        margin={"r": 64},
        xaxis=axis(zeroline=True, zerolinecolor=RULE, rangemode="tozero", nticks=5, tickangle=0),
        yaxis=row_axis([f"<b>{names[0]}</b>", *names[1:]]),
        annotations=at_right(style.change_values(chart)),
        meta=NAMED_ROWS,
    )


def run_grid(chart: Chart) -> Spec:
    table, levels = chart.table, chart.facts["levels"]
    shade = 0.2 + 0.5 * np.log1p(table["items"]) / np.log1p(table["items"].max())
    trend = table["after"] - table["before"]
    # Bars stand in for a heat map's cells, which can be neither coloured by side nor picked out.
    cells = marks("bar", table, [count(n, "item") for n in table["items"]]) | {
        "x": table["before"].tolist(),
        "base": (table["after"] - 0.46).tolist(),
        "y": [0.92] * len(table),
        "width": 0.96,
        "text": [f"{n:,}" for n in table["items"]],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "marker": {
            "color": [tint(style.trend_colour(t), a) for t, a in zip(trend, shade, strict=True)],
            "line": {"width": 0},
        },
    }
    ends = [-0.5, len(levels) - 0.5]
    ticks = {"tickvals": list(range(len(levels))), "ticktext": list(levels), "range": ends}
    left_out = chart.facts["left_out"]
    return spec(
        [cells],
        "Items by runs passed",
        "Cells below the diagonal got worse"
        + f"; {left_out:,} with a missing run left out" * bool(left_out),
        height=max(340, 120 + 34 * len(levels)),
        barmode="overlay",
        xaxis=axis("Baseline", showgrid=False, **ticks),
        yaxis=axis("Candidate", showgrid=False, **ticks),
        shapes=[diagonal(ends)],
    )


def _distribution(chart: Chart, budget: Budget) -> Spec:
    # The axis stays linear, with logarithms for positions, since bars on a log axis lose width.
    place = np.log10 if chart.facts["log"] else np.asarray
    data = []
    for side, rows in chart.table[chart.table["runs"] > 0].groupby("side"):
        low, high = place(rows["low"]), place(rows["high"])
        details = [f"{count(r.runs, 'run')}, {percent(r.share)}" for r in rows.itertuples()]
        data.append(
            marks("bar", rows, details)
            | {"x": ((low + high) / 2).tolist(), "width": ((high - low) * 0.9).tolist()}
            | {"y": (rows["share"] * (1 if side == "baseline" else -1)).tolist()}
            | {"marker": {"color": tint(style.SIDE_COLOURS[side], 0.7), "line": {"width": 0}}}
        )
    top = 1.3 * chart.table["share"].max()
    spans = {"baseline": [0, top], "candidate": [-top, 0], "limit": [-top, top]}
    for name, value in style.budget_marks(chart).items():
        words = f"{name.capitalize()} {budget.write(value, 0)}"
        line = {"color": style.SIDE_COLOURS.get(name, style.WORSE), "width": 2}
        data.append(
            {"type": "scatter", "mode": "lines", "x": [float(place(value))] * 2, "y": spans[name]}
            | {"line": line | {"dash": "dash" if name == "limit" else "solid"}}
            | {"name": literal(words), "hoverinfo": "skip", "showlegend": True}
        )
    ticks = style.budget_ticks(chart)
    return spec(
        data,
        f"{budget.name.capitalize()} per run",
        f"Share of runs{', log scale' * chart.facts['log']}; lines mark the {budget.label}",
        height=300,
        barmode="overlay",
        legend=LEGEND,
        xaxis=axis(
            tickvals=place(ticks).tolist(), ticktext=[literal(budget.write(t, 0)) for t in ticks]
        ),
        yaxis=axis(
            tickvals=[top / 2, -top / 2],
            ticktext=["Baseline", "Candidate"],
            range=[-top, top],
            showgrid=False,
            zeroline=True,
            zerolinecolor=RULE,
        ),
    )


def _movers(chart: Chart, budget: Budget) -> Spec:
    table = chart.table
    moves = (table["after"] - table["before"]).tolist()
    details = [
        literal(f"{budget.write(row.before, 0)} → {budget.write(row.after, 0)}")
        for row in table.itertuples()
    ]
    bars = marks("bar", table, details) | {
        "x": moves,
        "y": table.index.tolist(),
        "orientation": "h",
        "marker": {
            "color": [style.trend_colour(-move) for move in moves],
            "opacity": 0.8,
            "line": {"width": 0},
        },
    }
    return spec(
        [bars],
        f"Items whose {budget.name} moved most",
        "Change in the item's mean; right is worse",
        height=300,
        bargap=0.45,
        margin={"r": 96},
        xaxis=axis(showticklabels=False, showgrid=False, zeroline=True, zerolinecolor=RULE),
        yaxis=row_axis([literal(label, 24) for label in table["label"]], distributions.MOVERS),
        annotations=at_right([literal(style.with_sign(budget.write, move)) for move in moves]),
        meta=NAMED_ROWS,
    )


def scores(chart: Chart) -> Spec:
    table, evaluator = chart.table, chart.facts["evaluator"]
    kinds = {
        0: ("Mean on the same side", "circle", style.SIDE_COLOURS["candidate"]),
        1: ("Now meets the mark", "triangle-up", style.BETTER),
        -1: ("No longer meets it", "triangle-down", style.WORSE),
    }
    size = (9 + 17 * np.sqrt((table["items"] - 1) / max(table["items"].max(), 20))).round(1)
    data = []
    for move, rows in table.groupby("move"):
        name, symbol, colour = kinds[move]
        marker = {"symbol": symbol, "color": colour, "opacity": 0.95 if move else 0.45}
        data.append(
            marks("scatter", rows, [count(n, "item") for n in rows["items"]])
            | {"x": rows["before"].tolist(), "y": rows["after"].tolist(), "mode": "markers"}
            | {
                "marker": marker
                | {"size": (size[rows.index] + 4 * abs(move)).tolist(), "line": {"width": 0}}
            }
            | {"name": name, "showlegend": evaluator is not None}
        )
    limits = [float(evaluator.threshold)] if evaluator else []
    values = [*table["before"], *table["after"], *limits] or [0]
    margin = (max(values) - min(values) or 1) * 0.08
    ends = [min(values) - margin, max(values) + margin]
    shapes, rule = [diagonal(ends)], "larger points hold more items"
    for mark in limits:
        line = {"type": "line", "line": {"color": style.CAUTION, "dash": "dash", "width": 1.5}}
        shapes.append(line | {"x0": mark, "x1": mark, "y0": ends[0], "y1": ends[1]})
        shapes.append(line | {"y0": mark, "y1": mark, "x0": ends[0], "x1": ends[1]})
        rule = f"dashed: a run passes at {evaluator.threshold} or {evaluator.direction}"
    left_out = chart.facts["left_out"]
    return spec(
        data,
        literal(chart.facts["name"], 48),
        f"Mean per item; {rule}" + f"; {left_out:,} without one left out" * bool(left_out),
        height=360,
        legend=LEGEND,
        xaxis=axis("Baseline", range=ends),
        yaxis=axis("Candidate", range=ends),
        shapes=shapes,
    )
