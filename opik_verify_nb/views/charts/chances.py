"""The chance of each verdict against the true drop, for each policy."""

import pandas as pd
from matplotlib.ticker import PercentFormatter

from opik_verify_nb.views import theme
from opik_verify_nb.views.charts import style
from opik_verify_nb.views.charts.picture import as_png, canvas

# Each has its own marker, so that the lines can be told apart without colour.
_MARKERS = {"ship": "o", "needs_review": "D", "insufficient_evidence": "^", "hold": "s"}


def chances_picture(rates: pd.DataFrame, measure: str | None) -> bytes:
    """A PNG of a calibration's `rates`, with a panel for each policy."""
    policies = rates.index.unique("policy")
    # Past the drop at which no chance moves any more, the lines would only be flat.
    moves = (
        (rates - rates.groupby("policy").transform("last")).abs().max(axis=1).groupby("drop").max()
    )
    shown = moves.index[: max(int((moves.iloc[::-1].cummax() > 0.01).sum()) + 1, 3)]
    unit = style.shortened(measure, 40) if measure else "points of the pass rate"

    with canvas("What each policy would decide", 3.2) as figure:
        panels = figure.subplots(1, len(policies), sharey=True, squeeze=False)[0]
        for axes, name in zip(panels, policies, strict=True):
            own = rates.loc[name].loc[shown]
            drops = own.index * (1 if measure else 100)
            for status, marker in _MARKERS.items():
                # In reports these two share a colour, which lines cannot.
                colour = (
                    theme.BLUE
                    if status == "needs_review"
                    else theme.status_look(status, False).colour
                )
                words = status.replace("_", " ")
                axes.plot(drops, own[status], marker=marker, ms=4, color=colour, label=words)
            axes.set_title(f"{name.capitalize()} policy", loc="left", size=9.5, weight="bold")
            axes.set(xlabel=f"True drop in {unit} (0 is unchanged code)", ylim=(-0.04, 1.04))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid(axis="y", linewidth=0.5, alpha=0.5)
        panels[0].set_ylabel("Chance of the verdict")
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return as_png(figure)
