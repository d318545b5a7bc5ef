"""Item ids and scores' labels as a redacted report shows them."""

import hashlib

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column, positions, truth
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.scores import MOST_LABELS

_DIGITS = 10
_GRADE = r"[A-Za-z_-]{1,24}"


def redacted_labels(checks: pd.DataFrame) -> dict[str, str]:
    """A number for each label that may be content: all but one-word grades from a short scale."""
    labels = checks[["check", "label"]].dropna().drop_duplicates()
    free_text = labels.groupby("check")["label"].transform("size") > MOST_LABELS
    private = labels["label"][free_text | ~truth(labels["label"].str.fullmatch(_GRADE))]
    ordered = sorted(set(private))
    return {label: f"#{n:0{len(str(len(ordered)))}}" for n, label in enumerate(ordered, 1)}


def redacted_ids(pair: Pair, ids: pd.Series | None = None) -> pd.Series:
    """Some of the pair's ids, by default all, with those that are content hashed."""
    text = as_text_column(pair.ids if ids is None else ids)
    # Prose has spaces or, in scripts that use none, letters beyond ASCII. An address has an @.
    private = truth(text.str.contains("[^!-~]|@")) | (positions(text, pair.items["input"]) >= 0)
    private |= any(e.info.private_ids for e in pair.experiments)
    hashes = pd.Series(
        ["#" + hashlib.sha256(each.encode()).hexdigest() for each in text[private].tolist()],
        text.index[private],
        TEXT,
    )
    short = hashes.str[: 1 + _DIGITS]
    return text.mask(private, short.mask(short.duplicated(keep=False), hashes))
