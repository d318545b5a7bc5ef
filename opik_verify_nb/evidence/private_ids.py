"""Item ids as a redacted report shows them."""

import hashlib

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column, positions, truth
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT

_DIGITS = 10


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
