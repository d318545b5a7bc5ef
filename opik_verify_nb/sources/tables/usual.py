"""Columns that are known by a usual name together with what their cells hold."""

import re

import pandas as pd

from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.columns import key, words

LOWER_IS_BETTER = {"hallucination", "toxicity", "harmfulness", "perplexity", "wer"}
PASS_WORDS = {"pass", "passed", "correct", "success", "resolved", "solved"}
_SCORE_WORDS = {
    *("score", "scores", "accuracy", "acc", "f1", "precision", "recall", "bleu", "chrf", "match"),
    *("rouge", "rouge1", "rouge2", "rougel", "bertscore", "similarity", "reward", "rating"),
    *("faithfulness", "groundedness", "relevance", "relevancy", "coherence", "fluency"),
    *("helpfulness", "correctness", "conciseness", "factuality", *LOWER_IS_BETTER),
}
_LABELS = {"label", "verdict", "score", "rating", "judgement", "judgment", "judgelabel"}
_MOST_LABELS = 20
# With one of these, a column describes the item or sets a limit, and measures no run.
_GIVEN = {
    *("data", "metadata", "expected", "reference", "gold", "target", "true", "difficulty"),
    *("threshold", "limit", "budget", "timeout", "min", "max", "id", "index"),
}
_AMOUNT = r"(?i)[\s$€£]*-?[\d.,:]*\d(e-?\d+)?\s*[a-zµ€]{0,12}\s*"
_TOKENS = re.compile(r"(.*\.)?((total|prompt|completion|input|output|num)?tokens|tokencount)")


def fits(name: str, column: pd.Series) -> bool:
    """Whether a column's cells could be what one of `USUAL_NAMES` says."""
    if name == "cached":
        return cells.holds_flags(column, ("hit", "miss"))
    return cells.holds_numbers(column) or (name != "cost" and column.dtype.kind == "m")


def is_score(header: str, column: pd.Series) -> bool:
    """Whether it is a number or a boolean under a metric's name."""
    found = words(header)
    if not found & _SCORE_WORDS or found & _GIVEN or looks_like(header, column):
        return False
    return cells.holds_numbers(column) or cells.holds_flags(column)


def is_label(header: str, column: pd.Series) -> bool:
    """Whether it is a grade of a few values, such as `good` and `harmful`."""
    return key(header) in _LABELS and 0 < cells.sample(column).nunique() <= _MOST_LABELS


def counts_tokens(header: str, column: pd.Series) -> bool:
    return bool(_TOKENS.fullmatch(key(header))) and cells.holds_numbers(column)


def looks_like(header: str, column: pd.Series) -> Fact | None:
    """The figure that a column seems to hold, if any."""
    found = words(header)
    if found & (_GIVEN - {"metadata"}) or "score" in found:
        return None
    if found & {"latency", "duration", "elapsed", "ttft", "ms", "secs", "seconds"} or (
        found & {"time", "runtime"} and found & {"s", "sec", "response", "inference", "generation"}
    ):
        fact = Fact.LATENCY
    elif found & {"cost", "costs", "spend", "usd"}:
        fact = Fact.COST
    else:
        return None
    holds_amounts = column.dtype.kind == "m" or cells.matches(cells.sample(column), _AMOUNT).any()
    return fact if holds_amounts else None
