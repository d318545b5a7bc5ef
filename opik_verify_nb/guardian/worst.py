"""The score that stands for a case with repeats: that of its worst run."""

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import count_by_item, key_of, lookup, per_row
from opik_verify_nb.evidence.schema import RUN_KEYS
from opik_verify_nb.guardian.audit import SCORE_KEYS, evaluator_results


def worst_scores(comparison: Comparison, side: str, rows: pd.DataFrame) -> pd.DataFrame:
    """For rows of `item_id` and `evaluator`, a side's worst usable `score` and its `trace_url`.

    A score is decimal text where a float would not be exact, and None where there is none.
    """
    results = evaluator_results(comparison, ["passed", "value", "exact"])
    wanted = per_row(count_by_item(rows) > 0, results) & (results["side"] == side)
    results = results[wanted & results["passed"].notna()]
    # Only a case with repeats has a choice to make.
    repeated = key_of(results, SCORE_KEYS).duplicated(keep=False)
    worst = pd.concat([results[~repeated], _worst_of(results[repeated], comparison)])
    worst = worst.assign(trace_url=lookup(comparison.runs, "trace_url", worst, RUN_KEYS))
    found = worst[["exact", "value", "trace_url"]].set_axis(key_of(worst, SCORE_KEYS))
    found = found.reindex(key_of(rows, SCORE_KEYS)).set_axis(rows.index)
    exact, value = found["exact"], found["value"]
    score = exact.astype(object).where(exact.notna(), value.astype(object))
    return found[["trace_url"]].assign(score=score.where(value.notna(), None))


def _worst_of(results: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    lower = [e.name for e in comparison.scoring.evaluators if e.direction == "lower"]
    merit = results["value"].mask(results["evaluator"].isin(lower), -results["value"])
    # The outcome comes first: two decimals on either side of a threshold may be one float.
    ranked = results.assign(merit=merit).sort_values(["passed", "merit"]).drop(columns="merit")
    return ranked[~key_of(ranked, SCORE_KEYS).duplicated()]
