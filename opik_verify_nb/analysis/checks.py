"""Each check of each item, scored as though it were an item of its own."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask, distinct
from opik_verify_nb.evidence.comparison import Comparison, Side, item_outcomes
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.results import FAIL, PASS, SHOWN
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.findings import CRASH


@dataclass(frozen=True, eq=False)
class Cells:
    """The pairs of `item` and `check` that have a result.

    Attributes:
        outcomes: A comparison whose counts and item outcomes are by cell.
    """

    item: Ints
    check: Ints
    outcomes: Comparison


def check_cells(comparison: Comparison, items: Mask) -> Cells:
    """The cells of `items`. A check passes when enough of the item's runs pass it."""
    width = max(len(comparison.checks), 1)
    results = [_by_run(side, items, width) for side in comparison.sides]
    cells = distinct(np.concatenate([cell for cell, _ in results]))
    item, check = np.divmod(cells, width)
    total, threshold = comparison.total[item], comparison.threshold[item]
    sides = []
    for side, (cell, outcome) in zip(comparison.sides, results, strict=True):
        at = np.searchsorted(cells, cell)
        passed, failed = (np.bincount(at[outcome == o], minlength=len(cells)) for o in (PASS, FAIL))
        outcomes = item_outcomes(passed, failed, total, threshold)
        scored = passed + failed
        sides.append(replace(side, passed=passed, failed=failed, scored=scored, items=outcomes))
    return Cells(item, check, replace(comparison, baseline=sides[0], candidate=sides[1]))


@memo
def gating_checks(comparison: Comparison) -> int:
    """How many checks decide whether a run passes."""
    seen = np.zeros(len(comparison.checks), bool)
    for side in comparison.sides:
        seen[side.result_check[side.results != SHOWN]] = True
    return int(seen.sum())


def broken_checks(comparison: Comparison) -> pd.DataFrame:
    """One row per `check`, with the regressed `items` on which it fails more runs than it did."""
    cells = check_cells(comparison, comparison.regressed)
    broke = cells.outcomes.candidate.failed > cells.outcomes.baseline.failed
    before, after = (
        np.bincount(side.run_item[side.crashed], minlength=len(comparison.pair))
        for side in comparison.sides
    )
    counts = np.bincount(cells.check[broke], minlength=len(comparison.checks))
    frame = pd.DataFrame(
        {
            "check": pd.array([*comparison.checks, CRASH], TEXT),
            "items": np.append(counts, (comparison.regressed & (after > before)).sum()),
        }
    )
    frame = frame[frame["items"] > 0]
    return frame.sort_values("items", ascending=False, kind="stable", ignore_index=True)


def _by_run(side: Side, items: Mask, width: int) -> tuple[Ints, Ints]:
    """The cell and the outcome of each check on each run. Of two results, a failure wins."""
    rows = np.flatnonzero((side.results != SHOWN) & items[side.result_item])
    key = side.result_run[rows] * width + side.result_check[rows]
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    results = side.results[rows]
    failed = np.logical_or.reduceat(results == FAIL, starts)
    outcome = np.where(failed, FAIL, np.minimum.reduceat(results, starts))
    first = rows[starts]
    return side.result_item[first] * width + side.result_check[first], outcome
