"""What reruns of the same code show. They change no item's pass or fail."""

from collections.abc import Sequence

import pandas as pd

from opik_verify_nb.evidence.outcomes import run_tally
from opik_verify_nb.evidence.schema import SIDES, TEXT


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


def rerun_results(
    items: pd.DataFrame, reruns: Sequence[Sequence[pd.DataFrame]]
) -> dict[str, pd.Series]:
    """Columns of `items`: each side's rerun runs that passed and failed, and `reproduced`.

    A regression is reproduced if it failed in each rerun of the candidate that has a result for
    it, and in no rerun of the baseline. It is null where no rerun speaks to it.

    Args:
        items: The comparison's.
        reruns: For each side, the `items` of that side against each of its reruns.
    """
    none = pd.Series(0, items.index)
    columns = {
        f"{side}_rerun_runs_{kind}": sum((rerun[f"candidate_runs_{kind}"] for rerun in each), none)
        for side, each in zip(SIDES, reruns, strict=True)
        for kind in ("passed", "failed")
    }
    again, undone = none > 0, none > 0
    for rerun in reruns[0]:
        undone |= _fails(rerun) & (rerun["candidate_runs_crashed"] == 0)
    for rerun in reruns[1]:
        again |= _fails(rerun)
        undone |= rerun["candidate_passed"].fillna(False).astype(bool)
    known = (items["change"] == "regressed") & (again | undone)
    return columns | {"reproduced": (~undone).astype("boolean").where(known)}


def rerun_tallies(items: pd.DataFrame) -> pd.Series:
    """For rows of `items`, the runs passed in reruns: `baseline 2/2, candidate 0/2`, or empty."""
    words = pd.Series("", items.index, TEXT)
    for side in SIDES:
        passed, failed = (items[f"{side}_rerun_runs_{kind}"] for kind in ("passed", "failed"))
        if (ran := passed + failed > 0).any():
            words += (f", {side} " + run_tally(passed, passed + failed)).where(ran, "")
    return words.str.removeprefix(", ")


def _fails(rerun: pd.DataFrame) -> pd.Series:
    return ~rerun["candidate_passed"].fillna(True).astype(bool)
