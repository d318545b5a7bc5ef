"""Which checks broke."""

import pandas as pd

from opik_verify_nb.evidence.check_outcomes import CRASH, check_outcomes
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.schema import TEXT


def gating_checks(comparison: Comparison) -> int:
    """How many checks decide whether a run passes."""
    return len({*comparison.common_checks, *comparison.own_checks["check"].unique()})


def broken_checks(comparison: Comparison) -> pd.DataFrame:
    """One row per `check`, with the regressed `items` on which it fails more runs than it did."""
    items = comparison.items
    checks = check_outcomes(items, comparison.checks, comparison.regressed)
    broke = checks["check"][checks["candidate_runs_failed"] > checks["baseline_runs_failed"]]
    counts = broke.astype(TEXT).value_counts().sort_index().astype(int)
    crashed = items["candidate_runs_crashed"] > items["baseline_runs_crashed"]
    counts[CRASH] = (comparison.regressed & crashed).sum()
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
    return pd.DataFrame({"check": counts.index.astype(TEXT), "items": counts.to_numpy()})
