"""What reruns of the same code show. They change no item's pass or fail."""

from collections.abc import Sequence

import pandas as pd


def flips_in_reruns(items: pd.DataFrame, side: str, reruns: Sequence[pd.DataFrame]) -> pd.Series:
    """The items that both pass and fail among one side and its reruns.

    Args:
        items: The comparison's.
        side: Which side was run again.
        reruns: The `items` of that side, as the baseline, against each rerun.
    """
    mixed = pd.Series(False, items.index)
    if not reruns:
        return mixed

    def answered(rows: pd.DataFrame, column: str) -> pd.Series:
        """Whether a failure counts: a crash of the baseline says nothing of how it answers."""
        return (rows[f"{column}_runs_crashed"] == 0) | (side == "candidate")

    own = items[f"{side}_passed"]
    passes, fails = own.fillna(False), ~own.fillna(True) & answered(items, side)
    for rerun in reruns:
        # A rerun with a further check undoes the side's passes. Its failures are no flakes.
        alike = rerun["baseline_runs_passed"] == items[f"{side}_runs_passed"]
        failed = alike & answered(rerun, "candidate") & (rerun["candidate_runs_failed"] > 0)
        passes |= alike & rerun["candidate_passed"].fillna(False)
        fails |= failed & ~rerun["candidate_passed"].fillna(True)
        mixed |= failed & (rerun["candidate_runs_passed"] > 0) & ~rerun["parts"]
    return mixed | (passes & fails).astype(bool)
