"""Whether each assertion or score passed."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from opik_verify_nb.evidence.arrays import Floats, truth

# How a result, a run or an item ended. A score with no pass mark is SHOWN and gates nothing.
PASS, FAIL, MISSING, SHOWN = 1, 0, -1, -2
Outcomes = NDArray[np.int8]


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """The pass mark of a numeric score. Limits are inclusive and compared as exact decimals."""

    name: str
    threshold: Decimal
    direction: Literal["higher", "lower"]
    minimum: Decimal | None = None
    maximum: Decimal | None = None
    version: str | None = None


def grade(checks: pd.DataFrame, evaluators: tuple[Evaluator, ...], assertions: bool) -> Outcomes:
    """The outcome of each row of an experiment's `checks`.

    Args:
        checks: The rows.
        evaluators: Pass marks. A score out of its evaluator's range is missing.
        assertions: Whether assertions that no evaluator names are checks too.
    """
    gates = ~checks["is_score"].to_numpy() & assertions
    outcome = checks["passed"].to_numpy(np.int8, na_value=MISSING, copy=True)
    outcome[~gates] = SHOWN
    for evaluator in evaluators:
        rows = np.flatnonzero(truth(checks["check"] == evaluator.name))
        scores = checks[["value", "exact"]].iloc[rows]
        side = compare_scores(scores, evaluator.threshold)
        usable = ~np.isnan(side)
        if evaluator.minimum is not None:
            usable &= compare_scores(scores, evaluator.minimum) >= 0
        if evaluator.maximum is not None:
            usable &= compare_scores(scores, evaluator.maximum) <= 0
        passed = side >= 0 if evaluator.direction == "higher" else side <= 0
        # An assertion that shares the name has no value, and keeps its own result.
        otherwise = np.where(gates[rows] & np.isnan(side), outcome[rows], MISSING)
        outcome[rows] = np.where(usable, passed, otherwise)
    return outcome


def compare_scores(scores: pd.DataFrame, limit: Decimal) -> Floats:
    """-1, 0 or 1 as each score is below, at or above `limit`; NaN where it is missing.

    Rounding to a float keeps order, so only scores that round to the limit need their decimals.
    """
    side = np.sign(scores["value"].to_numpy() - float(limit))
    ties = np.flatnonzero(side == 0)
    spelling, spellings = pd.factorize(scores["exact"].iloc[ties])
    # The last entry serves the scores with no text of their own, whose code is -1.
    decimals = [*map(Decimal, spellings), Decimal(repr(float(limit)))]
    side[ties] = np.array([(d > limit) - (d < limit) for d in decimals])[spelling]
    return side
