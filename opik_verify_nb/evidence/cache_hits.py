"""Runs that a cache answered. Their time and cost say nothing of the application's."""

import pandas as pd

from opik_verify_nb.evidence.keyed import key_of

# No model answers in under `_INSTANT_MS`. Such a run is a hit if real ones take far longer.
_INSTANT_MS, _REAL_MS, _TIMES_FASTER = 50, 100, 20
# With no unit nothing is known to be instant, so a hit must stand out further.
_TIMES_FASTER_UNITLESS = 100


def cache_hits(runs: pd.DataFrame) -> pd.Series:
    """The runs that the source calls cached, or that were instant beside comparable real ones.

    Those are the same item's runs on either side or, for a run that cost nothing, the paid runs.
    """
    duration, cost, cached = runs["duration_ms"], runs["cost"], runs["cached"]
    if (unitless := runs["duration"]).count():
        slowest = unitless.groupby(key_of(runs, ["item_id"])).transform("max")
        cached = cached | ((slowest > _TIMES_FASTER_UNITLESS * unitless) & runs["error"].isna())
    instant = (duration < _INSTANT_MS) & runs["error"].isna()
    if not instant.any():
        return cached
    real = duration.groupby(key_of(runs, ["item_id"])).transform("max")
    if (paid := duration[cost > 0].dropna()).size:
        real = real.mask((cost == 0) & (real < paid.median()), paid.median())
    return cached | (instant & (real >= _REAL_MS) & (real > _TIMES_FASTER * duration))
