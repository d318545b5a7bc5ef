"""Which words differ between two outputs."""

import re
from itertools import groupby

from rapidfuzz.distance import Indel

Marked = list[tuple[str, bool]]

# Scripts without spaces are compared a character at a time.
_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+\s*|[^\w\s]\s*|\s+")
_MOST_WORDS = 10_000
_LEAST_SHARED = 0.3


def word_diff(before: str, after: str) -> tuple[Marked, Marked] | None:
    """Each text as stretches, with whether the other text lacks them.

    Returns `None` for texts with so little in common that marks would only hinder reading.
    """
    old, new = _WORD.findall(before), _WORD.findall(after)
    # Numbers, not the words' hashes: a collision would hide a change.
    numbers: dict[str, int] = {}
    codes = [[numbers.setdefault(w.rstrip() or w, len(numbers)) for w in s] for s in (old, new)]
    changed = [True] * len(old), [True] * len(new)
    # The comparison is quadratic, so very long texts are compared a stretch at a time.
    for start in range(0, min(len(old), len(new)), _MOST_WORDS):
        stretches = (side[start : start + _MOST_WORDS] for side in codes)
        for same in Indel.editops(*stretches).as_matching_blocks():
            for flags, at in zip(changed, (start + same.a, start + same.b), strict=True):
                flags[at : at + same.size] = [False] * same.size
    if changed[0].count(False) < _LEAST_SHARED * min(len(old), len(new)) and len(old) > 8:
        return None
    return _stretches(old, changed[0]), _stretches(new, changed[1])


def _stretches(words: list[str], changed: list[bool]) -> Marked:
    runs = groupby(zip(words, changed, strict=True), key=lambda pair: pair[1])
    return [("".join(word for word, _ in run), flag) for flag, run in runs]
