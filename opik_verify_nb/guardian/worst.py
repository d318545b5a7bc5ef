"""The score that stands for a case with repeats: that of its worst run."""

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import count_by_item, key_of, lookup, of_items
from opik_verify_nb.evidence.schema import RUN_KEYS
from opik_verify_nb.guardian.audit import SCORE_KEYS, evaluator_results


def worst_scores(comparison: Comparison, side: str, rows: pd.DataFrame) -> pd.DataFrame:
    """For rows of `item_id` and `evaluator`, a side's worst usable `score` and its `trace_url`.

    A score is decimal text where a float would not be exact, and None where there is none.
    """
    results = evaluator_results(comparison, ["passed", "value", "exact"])
    results = results[(results["side"] == side) & results["passed"].notna()]
    results = of_items(results, count_by_item(rows) > 0)
    lower = [e.name for e in comparison.scoring.evaluators if e.direction == "lower"]
    merit = results["value"].mask(results["evaluator"].isin(lower), -results["value"])
    # The outcome comes first: two decimals on either side of a threshold may be one float.
    results = results.assign(merit=merit).sort_values(["passed", "merit"])
    worst = results[~key_of(results, SCORE_KEYS).duplicated()]
    worst = worst.assign(trace_url=lookup(comparison.runs, "trace_url", worst, RUN_KEYS))
    exact, value, url = (
        lookup(worst, name, rows, SCORE_KEYS) for name in ("exact", "value", "trace_url")
    )
    score = exact.astype(object).where(exact.notna(), value.astype(object))
    return pd.DataFrame({"score": score.where(value.notna(), None), "trace_url": url})
