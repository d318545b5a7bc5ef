"""Columns that are known by a usual name together with what their cells hold."""

import re

import pandas as pd

from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.columns import key, words

LOWER_IS_BETTER = {
    *("hallucination", "hallucinated", "toxicity", "toxic", "harmfulness", "harmful", "bias"),
    *("perplexity", "wer", "cer"),
}
PASS_WORDS = {"pass", "passed", "correct", "success", "resolved", "solved"}
_SCORE_WORDS = {
    *("score", "scores", "accuracy", "acc", "f1", "precision", "recall", "bleu", "chrf", "match"),
    *("rouge", "rouge1", "rouge2", "rougel", "bertscore", "similarity", "reward", "rating"),
    *("faithfulness", "groundedness", "relevance", "relevancy", "coherence", "fluency"),
    *("helpfulness", "correctness", "conciseness", "factuality", *LOWER_IS_BETTER),
    *("quality", "grade", "em", "ndcg", "mrr", "meteor", "auc"),
    *("metric", "metrics", "eval", "evals", "feedback"),
}
_LABEL_WORDS = {"label", "verdict", "score", "rating", "judgement", "judgment", "grade"}
_MOST_LABELS = 20
# With one of these, a column describes the item or sets a limit, and measures no run.
_GIVEN = {
    *("data", "metadata", "expected", "reference", "gold", "target", "true", "difficulty"),
    *("threshold", "limit", "budget", "timeout", "min", "max", "id", "index"),
}
_TIME_WORDS = {
    *("latency", "duration", "elapsed", "ttft", "ms", "secs", "seconds"),
    *("time", "runtime", "took", "clock"),
}
# With one of these, a time is a moment or a recording's length, and not how long a run took.
_OTHER_TIMES = {
    *("timestamp", "date", "at", "epoch", "unix", "created", "updated", "zone"),
    *("start", "started", "ended", "finished", "audio", "video", "clip"),
}
# With one of these, a number is a size or a setting, which says nothing of an answer's quality.
_NO_SCORE = {
    *("token", "tokens", "length", "len", "size", "chars", "characters", "words", "bytes"),
    *("seed", "temperature", "version", "trial", "attempt", "row", "unnamed", "ts"),
}
_AMOUNT = r"(?i)[\s$€£]*-?[\d.,:]*\d(e-?\d+)?\s*[a-zµ€]{0,12}\s*"
# A time of day, or seconds since 1970.
_MOMENT = r".*:.*|\d{10,}(\.\d*)?"
_AT_A_RANK = re.compile(r"at(\d+|k)$")
_TEXT_SIZE = re.compile(r"(word|char|character)count")
_TOKENS = re.compile(r"(.*\.)?((total|prompt|completion|input|output|num)?tokens|tokencount)")


def fits(name: str, column: pd.Series) -> bool:
    """Whether a column's cells could be what one of `USUAL_NAMES` says."""
    if name == "cached":
        return cells.holds_flags(column, ("hit", "miss"))
    return cells.holds_numbers(column) or (name != "cost" and column.dtype.kind == "m")


def is_score(header: str, column: pd.Series, beside_passed: bool = False) -> bool:
    """Whether it is a number or a boolean under a metric's name.

    A name such as `correct` counts only `beside_passed`. Alone, it may be the check itself.
    """
    found = words(header)
    named = found & _SCORE_WORDS or (beside_passed and found & PASS_WORDS)
    if not named or found & _GIVEN or looks_like(header, column) or counts_tokens(header, column):
        return False
    return cells.holds_numbers(column) or cells.holds_flags(column)


def could_be_score(header: str, column: pd.Series) -> bool:
    """Whether it holds numbers or booleans, under a name that does not say what they are."""
    known = words(header) & (_NO_SCORE | _GIVEN | _TIME_WORDS | _OTHER_TIMES)
    if _AT_A_RANK.search(key(header)):
        known -= {"at"}
    if known or _TEXT_SIZE.search(key(header)) or looks_like(header, column):
        return False
    if cells.matches(cells.sample(column), _MOMENT).all():
        return False
    return cells.holds_numbers(column) or cells.holds_flags(column)


def is_label(header: str, column: pd.Series) -> bool:
    """Whether it is a grade of a few values, such as `good` and `harmful`."""
    # `judge_verdict` is a verdict, and `verdict_reason` is not.
    named = key(header).endswith(tuple(words(header) & _LABEL_WORDS))
    if not named or words(header) & _GIVEN:
        return False
    return 0 < cells.sample(column).nunique() <= _MOST_LABELS


def counts_tokens(header: str, column: pd.Series) -> bool:
    return bool(_TOKENS.fullmatch(key(header))) and cells.holds_numbers(column)


def looks_like(header: str, column: pd.Series) -> Fact | None:
    """The figure that a column seems to hold, if any."""
    found = words(header)
    if found & (_GIVEN - {"metadata"}) or "score" in found:
        return None
    if found & _TIME_WORDS and not found & _OTHER_TIMES:
        fact = Fact.LATENCY
    elif found & {"cost", "costs", "spend", "usd"}:
        fact = Fact.COST
    else:
        return None
    values = cells.sample(column)
    if found & _TIME_WORDS == {"time"}:
        values = values[~cells.matches(values, _MOMENT)]
    return fact if column.dtype.kind == "m" or cells.matches(values, _AMOUNT).any() else None
