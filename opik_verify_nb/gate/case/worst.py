"""Each case as one row: that of its worst run."""

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, take
from opik_verify_nb.evidence.comparison import Comparison, Side
from opik_verify_nb.evidence.results import FAIL
from opik_verify_nb.gate.case.audit import NONE, Audit, evaluator_of


def worst_results(comparison: Comparison, side: Side, items: Ints, evaluators: Ints) -> Ints:
    """For each item and evaluator, the row in `checks` of its worst usable score, or `NONE`."""
    marks, evaluator = comparison.scoring.evaluators, evaluator_of(comparison, side)
    cell, wanted = side.result_item * len(marks) + evaluator, items * len(marks) + evaluators
    rows = np.flatnonzero((evaluator != NONE) & (side.results >= FAIL) & np.isin(cell, wanted))
    sign = np.array([1 if mark.direction == "higher" else -1 for mark in marks])
    merit = side.experiment.checks["value"].to_numpy()[rows] * sign[evaluator[rows]]
    # The outcome comes first: two decimals on either side of a threshold may be one float.
    rows = rows[np.lexsort((merit, side.results[rows]))]
    cells, first = np.unique(cell[rows], return_index=True)
    return np.append(rows[first], NONE)[pd.Index(cells).get_indexer(wanted)]


def score_values(side: Side, rows: Ints) -> list[str | float | None]:
    """Some scores: as decimal text where a float would not be exact, and None for `NONE`."""
    exact, value = (take(side.experiment.checks[key], rows) for key in ("exact", "value"))
    found = exact.astype(object).where(exact.notna(), value.astype(object))
    return found.where(rows != NONE, None).tolist()


def task_states(found: Audit, side: Side, number: int) -> pd.Series:
    """By `item`, `error` if any run crashed, else `unknown` if any may have, else `ok`."""
    crashed = np.bincount(side.run_item[side.crashed], minlength=len(found.pair)) > 0
    kinds = [crashed, found.marks[number].unsuccessful]
    return pd.Series(np.select(kinds, ["error", "unknown"], "ok"))
