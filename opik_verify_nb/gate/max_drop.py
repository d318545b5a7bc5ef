"""Judging a mean against a `max_drop`, and how much evidence would settle a close call."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.outcomes import runs_scored, with_outcomes
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.paired import Changes
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT
from opik_verify_nb.gate.wording import count, money

Z_80 = 0.8416212335729143
MOST_ITEMS, MOST_RUNS = 1_000_000, 20


def against_max_drop(low: Any, high: Any, max_drop: float, worst: Any = np.inf) -> dict[str, Any]:
    """Where bounds of a gain imply each status. Missing bounds prove nothing.

    `worst` is the lower bound with every missing result at its worst. Missing results may leave a
    margin unproven, but only those that are known can hold.
    """
    least = -max_drop * (1 + 1e-9)
    fell = np.logical_not(low >= least) & (high < 0)
    return {HOLD: fell, INSUFFICIENT: np.logical_not(fell | (np.minimum(low, worst) >= least))}


def unknown_runs(items: pd.DataFrame) -> dict[str, pd.Series]:
    """For each side, each item's runs whose result is unknown. A crash of the baseline is one."""
    due = items["baseline_runs_total"].mask(items["change"] == "unscored", 0)
    unknown = {side: due - runs_scored(items, side) for side in SIDES}
    return unknown | {"baseline": unknown["baseline"] + items["baseline_runs_crashed"]}


def lacks_results(items: pd.DataFrame) -> bool:
    return any(runs.any() for runs in unknown_runs(items).values())


def at_worst(items: pd.DataFrame) -> pd.DataFrame:
    """`items` had the baseline passed, and the candidate failed, each run with an unknown result.

    Nothing shows whether a result was lost by chance or because it was bad, so this is the least
    allowance under which no loss, on either side, can help the candidate.
    """
    unscored = items["change"] == "unscored"
    due = items["baseline_runs_total"].mask(unscored, 0)
    failed = items["baseline_runs_failed"] - items["baseline_runs_crashed"]
    filled = with_outcomes(
        items.assign(
            baseline_runs_passed=due - failed,
            baseline_runs_failed=failed,
            baseline_runs_crashed=0,
            candidate_runs_failed=due - items["candidate_runs_passed"],
        )
    )
    return filled.assign(change=filled["change"].mask(unscored, "unscored"))


def to_complete(comparison: Comparison, what: str, short: Mapping[str, pd.Series]) -> str:
    """The next step when only missing results leave a `max_drop` unproven.

    `short` has, for each side, how many each item lacks.
    """
    sides = [side for side in SIDES if short[side].any()]
    size = price(comparison, len(sides) * len(comparison.items) * usual_runs(comparison))
    return (
        f"Run the {' and the '.join(sides)} again ({size}), so that every run has {what}, and "
        "verify afresh."
    )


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
    # Summed in order of size, so that the order of the rows cannot move a cent.
    costs = runs["cost"].mask(runs["cached"] | runs["unpriced"]).to_numpy()
    cost = pd.Series(np.sort(costs)).mean() * rows
    return float(cost) if cost > 0 else math.nan


def price(comparison: Comparison, runs: int) -> str:
    """`600 runs, about $1.20`."""
    cost = runs * cost_of_run(comparison)
    return count(runs, "run") + ("" if math.isnan(cost) else f", about {money(cost)}")


def rounded_up(size: int) -> int:
    """To two significant digits, which is all that an estimate has."""
    unit = 10 ** max(len(str(size)) - 2, 0)
    return math.ceil(size / unit) * unit
