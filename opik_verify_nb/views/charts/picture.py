"""One compact picture of a verdict, for viewers that run no scripts."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from matplotlib import style as matplotlib_style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from opik_verify_nb.analysis import charts, distributions
from opik_verify_nb.analysis.charts import CHANGE_WORDS, Chart
from opik_verify_nb.analysis.group_keys import gated_fields
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.budgets import Budget
from opik_verify_nb.gate.decision import Decision, Outcome, with_figures
from opik_verify_nb.views.charts import style
from opik_verify_nb.views.theme import status_look

_GROUPS = 6
_INK, _FAINT = "#1f2630", "#667080"
_SETTINGS = {
    "font.size": 8.5,
    "text.color": _INK,
    # Names and prices hold dollar signs, which must not start a formula.
    "text.parse_math": False,
    "axes.edgecolor": "#ccd2da",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "xtick.color": _FAINT,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "ytick.labelcolor": _INK,
}


def picture(outcome: Outcome) -> bytes | None:
    """A PNG of the flips, the change in pass rate and, if there is one, the most telling other.

    `None` where the verdict is blocked or withholds totals.
    """
    if (decision := with_figures(outcome)) is None:
        return None
    changes = charts.rate_changes(decision, gated_fields(decision), _GROUPS)
    panels: list[Callable[[Axes], None]] = [
        partial(_flips, charts.flips(decision.comparison)),
        partial(_changes, changes),
        *_third(decision),
    ]
    look = status_look(decision.status, decision.context.hypothetical)
    heading = f"{look.word}: {decision.reason}"
    with canvas(heading, 2.9) as figure:
        for draw, axes in zip(panels, figure.subplots(1, len(panels)), strict=True):
            draw(axes)
        return as_png(figure)


@contextmanager
def canvas(heading: str, height: float) -> Iterator[Figure]:
    """An empty figure under a heading, in our style. Draw and save it inside the block."""
    # The user's own matplotlib settings must not change what a reviewer sees.
    with matplotlib_style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # A name in a script that the bundled font lacks is still whole in the report above.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(10, height), dpi=110, layout="constrained")
        figure.get_layout_engine().set(w_pad=0.12, h_pad=0.08)  # type: ignore[union-attr, call-arg]
        figure.suptitle(style.shortened(heading, 105), x=0.012, ha="left", size=10, weight="bold")
        yield figure


def as_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png", metadata={"Software": None})
    return png.getvalue()


def _third(decision: Decision) -> list[Callable[[Axes], None]]:
    """The budget or the runs that decided the verdict; else the first of them that there is."""
    found: dict[str, Callable[[Axes], None]] = {
        budget.name: partial(_distribution, decision, budget)
        for budget in distributions.measured(decision.comparison)
    }
    if grid := charts.run_grid(decision.comparison):
        found["stability"] = partial(_run_grid, grid)
    return [found[name] for name in (*decision.deciding, *found) if name in found][:1]


def add_title(axes: Axes, title: str, caption: str) -> None:
    axes.set_title(title, loc="left", size=9.5, weight="bold", pad=17)
    above = {"xycoords": "axes fraction", "xytext": (0, 5), "textcoords": "offset points"}
    axes.annotate(caption, (0, 1), color=_FAINT, size=7.5, **above)  # type: ignore[arg-type]


def _flips(chart: Chart, axes: Axes) -> None:
    kinds = list(chart.table["kind"].unique())
    steady, flaky = chart.table["items"].to_numpy().reshape(-1, 2).T
    rows, colours = np.arange(len(kinds)), [style.CHANGE_COLOURS[kind] for kind in kinds]
    axes.barh(rows, steady, 0.56, color=colours, edgecolor=colours)
    ends = axes.barh(rows, flaky, 0.56, steady, color="white", edgecolor=colours, hatch="/////")
    axes.bar_label(ends, [f"{chart.facts[kind]:,}" for kind in kinds], padding=4, weight="bold")
    axes.set_yticks(rows, [CHANGE_WORDS[kind] for kind in kinds])
    axes.set(
        xticks=[], xlim=(0, max((steady + flaky).max(), 1) * 1.25), ylim=(len(rows) - 0.4, -0.6)
    )
    axes.spines["bottom"].set_visible(False)
    add_title(axes, "What changed", style.flips_caption(chart))


def _changes(chart: Chart, axes: Axes) -> None:
    table = chart.table
    axes.axvline(0, color=style.NEUTRAL, linewidth=0.8)
    for y, row in enumerate(table.itertuples()):
        colour = style.trend_colour(row.change)
        marker = "<" if row.change < 0 else ">" if row.change > 0 else "o"
        axes.plot(
            [100 * row.change_low, 100 * row.change_high], [y, y], color=colour, linewidth=1.6
        )
        axes.plot(100 * row.change, y, marker, color=colour, markersize=5 if marker == "o" else 7)
    for y, value in enumerate(style.change_values(chart)):
        axes.text(1.02, y, value, transform=axes.get_yaxis_transform(), va="center")
    axes.set_yticks(range(len(table)), style.group_labels(chart, 22))
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set_ylim(len(table) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    add_title(axes, "Change in pass rate", style.change_caption(chart))


def _distribution(decision: Decision, budget: Budget, axes: Axes) -> None:
    chart = distributions.distribution(decision, budget)
    top = 1.1 * chart.table["share"].max()
    for side, rows in chart.table.groupby("side"):
        shares = rows["share"] * (1 if side == "baseline" else -1)
        widths, colour = (rows["high"] - rows["low"]) * 0.88, style.SIDE_COLOURS[side]
        axes.bar(rows["low"], shares, widths, align="edge", color=colour, alpha=0.7)
    spans = {"baseline": (0, top), "candidate": (-top, 0), "limit": (-top, top)}
    marks = style.budget_marks(chart)
    for name, value in marks.items():
        colour, dashes = style.SIDE_COLOURS.get(name, style.WORSE), "--" if name == "limit" else "-"
        axes.plot([value] * 2, spans[name], dashes, color=colour, linewidth=1.3)
    axes.set_xscale("log" if chart.facts["log"] else "linear")
    axes.minorticks_off()
    ticks = style.budget_ticks(chart)
    ticks = ticks[:: 1 + len(ticks) // 4]
    axes.set_xticks(ticks, [budget.write(tick, 0) for tick in ticks])
    axes.set_yticks([top / 2, -top / 2], ["Baseline", "Candidate"], rotation=90, va="center")
    axes.set_ylim(-top, top)
    words = {name: budget.write(value, 0) for name, value in marks.items()}
    before, after = (words.get(side, "none") for side in SIDES)
    limit = f"; dashed limit {words['limit']}" if "limit" in words else ""
    add_title(
        axes,
        f"{budget.name.capitalize()} per run, and {budget.label.split()[0]}",
        f"{before} → {after}{limit}",
    )


def _run_grid(chart: Chart, axes: Axes) -> None:
    levels = chart.facts["levels"]
    for cell in chart.table.itertuples():
        corner, colour = (
            (cell.before - 0.47, cell.after - 0.45),
            style.trend_colour(cell.after - cell.before),
        )
        axes.add_patch(Rectangle(corner, 0.94, 0.9, facecolor=colour, alpha=0.35))
        axes.text(cell.before, cell.after, f"{cell.items:,}", ha="center", va="center", size=7)
    shown, ends = range(0, len(levels), 1 + len(levels) // 7), (-0.5, len(levels) - 0.5)
    axes.set_xticks(shown, [levels[n] for n in shown], size=7)
    axes.set_yticks(shown, [levels[n] for n in shown], size=7)
    axes.plot(ends, ends, ":", color=style.NEUTRAL, linewidth=0.7, zorder=0)
    axes.set(xlim=ends, ylim=ends, xlabel="Baseline", ylabel="Candidate")
    add_title(axes, "Items by runs passed", "Below the diagonal is worse")
