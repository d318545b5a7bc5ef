"""Judging a mean against a `max_drop`, and how much evidence would settle a close call."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.gate.paired import Changes
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT
from opik_verify_nb.gate.wording import count, money

Z_80 = 0.8416212335729143
MOST_ITEMS, MOST_RUNS = 1_000_000, 20


def against_max_drop(low: Any, high: Any, max_drop: float) -> dict[str, Any]:
    """Where bounds of a gain imply each status. Missing bounds prove nothing."""
    unproven = np.logical_not(low >= -max_drop * (1 + 1e-9))
    return {HOLD: unproven & (high < 0), INSUFFICIENT: unproven & np.logical_not(high < 0)}


def share_lacking(baseline: pd.Series, candidate: pd.Series) -> float:
    """From each item's count of results: how much more of them the candidate lacks, as a share.

    Those may have been its worst, so a bound allows that each fell by the whole range. As many
    as the baseline lacks too are put down to the judge, and cost nothing.
    """
    most = np.maximum(baseline, candidate)
    return float(np.fmax(((baseline - candidate) / most.where(most > 0)).mean(), 0))


def to_complete(comparison: Comparison, what: str) -> str:
    """The next step when only what the candidate lacks leaves a `max_drop` unproven."""
    size = price(comparison, len(comparison.items) * usual_runs(comparison))
    return f"Run the candidate again ({size}), so that every run has {what}, and verify that run."


def status_of(statuses: dict[str, Any]) -> str | None:
    """The first status that applies to a single comparison, if any does."""
    return next((status for status, applies in statuses.items() if applies), None)


def fewest(enough: Callable[[int], Any], least: int, most: int) -> int | None:
    """The first number from `least` to `most` that is enough, if all after it are too."""
    found = least + bisect_left(range(least, most + 1), True, key=lambda n: bool(enough(n)))
    return found if found <= most else None


def to_settle(comparison: Comparison, gain: Changes, span: float, max_drop: float) -> str:
    """The next step when a gain is neither within its `max_drop` nor clearly a fall.

    A size is enough if it would decide the gain now seen, and ship unchanged code 4 times in 5.
    More runs are taken to shrink all of the variance, which is true if nothing really changed.
    """
    items, runs = int(gain.items), usual_runs(comparison)

    def enough(size: int, repeats: int) -> bool:
        shrunk = runs / repeats
        seen = replace(
            gain, items=size, variance=gain.variance * shrunk, third=gain.third * shrunk**2
        )
        same = replace(seen, mean=-Z_80 * seen.error, third=0)
        decided, unchanged = (against_max_drop(*c.bounds(span), max_drop) for c in (seen, same))
        return not decided[INSUFFICIENT] and status_of(unchanged) is None

    ways = []
    if more := fewest(lambda repeats: enough(items, repeats), runs + 1, MOST_RUNS):
        ways.append(f"{count(more, 'run')} of each item ({price(comparison, 2 * items * more)})")
    if more := fewest(lambda size: enough(size, runs), items + 1, MOST_ITEMS):
        more = rounded_up(more)
        size = f"{count(more, 'item')} of {count(runs, 'run')}"
        ways.append(f"{size} ({price(comparison, 2 * more * runs)})")
    if not ways:
        return "No suite can prove a `max_drop` this small. `ov.calibrate` gives one that it can."
    # Adding runs until the verdict is the wished-for one would bias it.
    return f"Run both sides afresh, once, with about {' or '.join(ways)}, and verify those."


def usual_runs(comparison: Comparison) -> int:
    """How many runs most items have on a side. An item's parts are one run between them."""
    items = comparison.items
    runs = items["baseline_runs_total"].mask(items["parts"], 1)
    return int(max(runs[runs > 0].mode(), default=1))


def cost_of_run(comparison: Comparison) -> float:
    """The mean cost of a run on either side; missing if no cost is known."""
    runs, items = comparison.runs, comparison.items
    rows = items["baseline_runs_total"].where(items["parts"], 1).mean()
    cost = runs["cost"].mask(runs["cached"] | runs["unpriced"]).mean() * rows
    return float(cost) if cost > 0 else math.nan


def price(comparison: Comparison, runs: int) -> str:
    """`600 runs, about $1.20`."""
    cost = runs * cost_of_run(comparison)
    return count(runs, "run") + ("" if math.isnan(cost) else f", about {money(cost)}")


def rounded_up(size: int) -> int:
    """To two significant digits, which is all that an estimate has."""
    unit = 10 ** max(len(str(size)) - 2, 0)
    return math.ceil(size / unit) * unit
