"""The colours and words that the plotly figures and the static picture share."""

import math
from collections.abc import Callable

from opik_verify_nb.analysis.charts import Chart
from opik_verify_nb.gate.wording import count, percent
from opik_verify_nb.views import theme
from opik_verify_nb.views.plain import visible

BETTER, WORSE, NEUTRAL, CAUTION = theme.GREEN, theme.RED, theme.GREY, theme.AMBER
SIDE_COLOURS = {"baseline": theme.GREY, "candidate": theme.BLUE}
CHANGE_COLOURS = {name: look.colour for name, look in theme.CHANGES.items()}


def trend_colour(change: float) -> str:
    return BETTER if change > 0 else WORSE if change < 0 else NEUTRAL


def shortened(text: str, most: int) -> str:
    """One line of at most `most` characters. The end stays, as ids often differ only there."""
    line = visible(" ".join(text.split()))
    tail = most // 3
    return line if len(line) <= most else f"{line[: most - tail - 1]}…{line[-tail:]}"


def points(change: float) -> str:
    """A change of a rate in percentage points, such as `+1.7`."""
    return percent(change, signed=change != 0).removesuffix("%").replace("-", "−")


def in_points(change: float) -> str:
    """`+1.7 points`, `+1 point`."""
    text = points(change)
    return f"{text} point" + "s" * (text.lstrip("+−") != "1")


def with_sign(write: Callable[[float, int], str], change: float) -> str:
    """A change of a figure that `write` gives with its unit, such as `+$0.40`."""
    return ("+−"[int(change < 0)] if change else "") + write(abs(change), 0)


def flips_caption(chart: Chart) -> str:
    caption = f"{chart.facts['still_passing']:,} still passing, not drawn"
    hatched = chart.table["items"][chart.table["flaky"]].any()
    return caption + "; hatched are flaky" * bool(hatched)


def group_labels(chart: Chart, most: int) -> list[str]:
    """Each group's name, cut to `most` characters, and how many scored items it holds."""
    return [f"{shortened(row.name, most)} (n={row.items:,})" for row in chart.table.itertuples()]


def change_values(chart: Chart) -> list[str]:
    return ["no result" if math.isnan(c) else points(c) for c in chart.table["change"]]


def change_caption(chart: Chart) -> str:
    left_out = chart.facts["left_out"]
    return "Points, with 95% intervals" + f"; {count(left_out, 'group')} left out" * bool(left_out)


def budget_marks(chart: Chart) -> dict[str, float]:
    """Where the lines for `baseline`, `candidate` and `limit` cross a distribution."""
    return {
        name: value
        for name in ("baseline", "candidate", "limit")
        if (value := chart.facts[name]) is not None and (value > 0 or not chart.facts["log"])
    }


def budget_ticks(chart: Chart) -> list[float]:
    """A few round values along a distribution's axis."""
    low = chart.table["low"].min()
    high = max(chart.table["high"].max(), chart.facts["limit"] or 0)
    if chart.facts["log"]:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        steps = (1, 3) if len(powers) <= 4 else (1,)
        ticks = [step * 10.0**power for power in powers for step in steps]
    else:
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) <= 5.01)
        ticks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    ticks = [tick for tick in ticks if low <= tick <= high]
    return ticks[:: 1 + len(ticks) // 7]
