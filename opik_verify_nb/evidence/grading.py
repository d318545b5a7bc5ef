"""Whether each assertion or score passed."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import numpy as np
import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """What a policy says of one score. Limits are inclusive and compared as exact decimals.

    Attributes:
        threshold: Its pass mark, which makes it a check.
        direction: Which way is better; `none` for a score that is only shown.
        max_drop: How far its mean may move the bad way, in its own units.
    """

    name: str
    threshold: Decimal | None = None
    direction: Literal["higher", "lower", "none"]
    minimum: Decimal | None = None
    maximum: Decimal | None = None
    max_drop: Decimal | None = None
    version: str | None = None


def grade(
    checks: pd.DataFrame, evaluators: tuple[Evaluator, ...], assertions: bool
) -> pd.DataFrame:
    """`checks` with `gates`, and with `passed` for each result that gates and is not missing.

    Args:
        checks: The results.
        evaluators: Pass marks. A score out of its evaluator's range is missing.
        assertions: Whether assertions that no evaluator names are checks too.
    """
    gates = ~checks["is_score"] & assertions
    passed = checks["passed"].where(gates)
    for evaluator in evaluators:
        if evaluator.threshold is None:
            continue
        named = checks["check"] == evaluator.name
        # An assertion that shares the name has no value, and keeps its own result.
        scored = named & checks["value"].notna()
        scores = checks.loc[scored, ["value", "exact"]]
        sign = compare_scores(scores, evaluator.threshold)
        met = (sign >= 0 if evaluator.direction == "higher" else sign <= 0).astype("boolean")
        passed[scored] = met.where(in_range(scores, evaluator)).array
        gates |= named
    return checks.assign(passed=passed, gates=gates)


def in_range(scores: pd.DataFrame, evaluator: Evaluator) -> pd.Series:
    inside = scores["value"].notna()
    if evaluator.minimum is not None:
        inside &= compare_scores(scores, evaluator.minimum) >= 0
    if evaluator.maximum is not None:
        inside &= compare_scores(scores, evaluator.maximum) <= 0
    return inside


def compare_scores(scores: pd.DataFrame, limit: Decimal) -> pd.Series:
    """-1, 0 or 1 as each score is below, at or above `limit`; NaN where it is missing.

    Rounding to a float keeps order, so only scores that round to the limit need their decimals.
    """
    sign = np.sign(scores["value"] - float(limit))
    ties = scores["exact"][sign == 0].fillna(repr(float(limit)))
    signs = {text: float(Decimal(text).compare(limit)) for text in ties.unique()}
    sign[sign == 0] = ties.map(signs).to_numpy(float)
    return sign
