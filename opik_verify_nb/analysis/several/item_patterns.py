"""How each item behaved over a history: steady, flipping, or broken since some run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import comb, pdtrc

from opik_verify_nb.analysis.statistics import ALPHA

# In the order in which items are listed.
PATTERNS = (
    "broke",
    "just_failed",
    "flaky",
    "fixed",
    "always_failing",
    "always_passing",
    "no_result",
)
ITEMS = ["item_id", "pattern", "flips", "runs", "passes", "failing_since", "failing_runs", "p"]


def item_patterns(passed: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A row per item, from its result in each run, oldest first. Missing results are skipped.

    `p` is the chance that its failures would all but fill the end, as they do, had they fallen
    on its runs at random. An item `broke` if it failed its last two runs or more, and either
    never failed before or has a `p` that is small among all the items that flipped.
    """
    known, failed = passed.notna(), passed == 0
    runs, fails = known.sum(axis=1), failed.sum(axis=1)
    flips = (passed.ffill(axis=1).diff(axis=1).abs() == 1).sum(axis=1)
    passes_to_come = (passed == 1).iloc[:, ::-1].cumsum(axis=1).iloc[:, ::-1]
    trailing = failed & (passes_to_come == 0)
    streak = trailing.sum(axis=1)
    # The chance that the last `streak` runs are all among the failed ones.
    p = pd.Series(comb(fails, streak) / comb(runs, streak), passed.index).fillna(0)
    p = p.where((flips > 0) & (streak > 0))
    beyond_chance = p <= ALPHA / max((flips > 0).sum(), 1)
    kinds = {
        "no_result": runs == 0,
        "always_passing": fails == 0,
        "always_failing": fails == runs,
        "broke": (streak > 1) & ((flips == 1) | beyond_chance),
        "flaky": flips > 1,
        "just_failed": streak > 0,
    }
    pattern = np.select(list(kinds.values()), list(kinds), "fixed")
    since = pd.Series(np.array(names, object)[trailing.to_numpy().argmax(axis=1)], passed.index)
    items = pd.DataFrame(
        {
            "pattern": pd.Categorical(pattern, PATTERNS),
            "flips": flips,
            "runs": runs,
            "passes": runs - fails,
            "failing_since": since.where(streak > 0),
            "failing_runs": streak,
            "p": p,
        }
    )
    order = ["pattern", "failing_runs", "flips"]
    ranked = items.assign(failing_runs=streak.where(items["pattern"] == "broke", 0))
    ranked = ranked.sort_values(order, ascending=[True, False, False], kind="stable")
    return items.loc[ranked.index].reset_index()[ITEMS]


def broken_by_chance(items: pd.DataFrame) -> float:
    """How many items would look broken if each one's failures fell on its runs at random."""
    fails = items["runs"] - items["passes"]
    could = (fails > 1) & (items["passes"] > 0)
    return float((1 / comb(items["runs"][could], fails[could])).sum())


def really_broke(items: pd.DataFrame) -> bool:
    """Whether the broken items are more, or one has failed for longer, than flakiness explains.

    It explains nothing in a suite where no item has ever passed after a failure.
    """
    broke = items[items["pattern"] == "broke"]
    if broke.empty:
        return False
    if not ((items["flips"] > 1) | (items["pattern"] == "fixed")).any():
        return True
    # Only an item that failed twice or more could have looked broken.
    could = ((items["runs"] - items["passes"] > 1) & (items["passes"] > 0)).sum()
    too_many = pdtrc(len(broke) - 1, broken_by_chance(items))
    return bool(min(too_many, broke["p"].min() * could) <= ALPHA / 2)
