"""Numbers and names as reports write them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

LISTED = 5
# An id may be a whole prompt. A sentence shows this much of it.
_ID_WIDTH = 48
IN_ORDER = "Then verify the two as two arguments: `ov.verify(baseline, candidate)`."


def count(number: int, noun: str, plural: str | None = None) -> str:
    """`1 item`, `2,000 items`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percent(fraction: float, extra: int = 0, *, signed: bool = False) -> str:
    """`87.5%`, with `extra` more decimals and no trailing zeros."""
    text = f"{fraction * 100:{'+' if signed else ''}z,.{1 + extra}f}"
    return text.rstrip("0").rstrip(".") + "%"


def points(change: float, extra: int = 0) -> str:
    """`-1.5 points`, `+1 point`: a change of a share."""
    text = percent(change, extra, signed=change != 0).removesuffix("%")
    return f"{text} point{'s' * (text.lstrip('+-') != '1')}"


def increase(fraction: float, extra: int = 0) -> str:
    """`+25%`."""
    return percent(fraction, extra, signed=True)


def duration(milliseconds: float, extra: int = 0) -> str:
    """`812 ms`, `28.4 s`."""
    if abs(milliseconds) >= 10_000:
        return f"{_significant(milliseconds / 1000, 3 + extra)} s"
    return f"{_significant(milliseconds, 3 + extra)} ms"


def money(dollars: float, extra: int = 0) -> str:
    """`$0.00213`, `$0.40`."""
    whole, _, fraction = _significant(dollars, 3 + extra).partition(".")
    return f"${whole}.{fraction:0<2}"


def number(value: float, extra: int = 0) -> str:
    """`3.47`: a figure with no unit."""
    return _significant(value, 3 + extra)


def score_change(score: Any, interval: bool = True) -> str:
    """A row of the score table: `accuracy 0.95 → 0.72 (-0.23, 95% interval -0.25 to -0.21)`."""
    name, means = listing([score.name]), (score.baseline, score.candidate)
    extra = digits_apart(number, *means) if pd.notna(score.change) else 0
    words = [number(mean, min(extra, 3)) if pd.notna(mean) else "none" for mean in means]
    if pd.notna(score.label):
        name = f"{name}={listing([score.label])}"
        if score.items:
            words = [f"{number(mean * score.items)} of {score.items:,}" for mean in means]
    text = f"{name} {words[0]} → {words[1]}"
    if not interval or pd.isna(score.change_low):
        return text
    change, low, high = (signed(x) for x in (score.change, score.change_low, score.change_high))
    return f"{text} ({change}, 95% interval {low} to {high})"


def signed(value: float) -> str:
    """`+0.031`, `-0.23`, `0`."""
    return ("+" if value > 0 else "") + _significant(round(value, 12) + 0.0, 2)


def p_value(p: float) -> str:
    """`p = 0.2363`, `p < 0.0001`."""
    return "p < 0.0001" if p < 0.0001 else f"p = {_significant(p, 4 if p >= 0.01 else 2)}"


def digits_apart(write: Callable[[float, int], str], value: float, limit: float) -> int:
    """The fewest extra digits at which `value` reads differently from `limit`."""
    if value == limit:
        return 0
    return next((n for n in range(14) if write(value, n) != write(limit, n)), 14)


def listing(names: Sequence[str], total: int | None = None, width: int = 80) -> str:
    """`a, b, c and 4 more`."""
    shown = [name if len(name) <= width else name[: width - 1] + "…" for name in names[:LISTED]]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more > 0 else "")


def item_listing(ids: pd.Series) -> str:
    """The first few of some items."""
    return listing([ids.iloc[at] for at in range(min(len(ids), LISTED))], len(ids), _ID_WIDTH)


def item_phrase(ids: pd.Series) -> str:
    """`item_listing` within a sentence, where a bare id such as `3` would read as a count."""
    text = item_listing(ids)
    if not text.partition(",")[0].isdecimal():
        return text
    return f"{'item' if len(ids) == 1 else 'items'} {text}"


def sentence(phrase: str) -> str:
    """A phrase with a full stop and a capital, but for a first word such as `gpt4_label`."""
    is_name = any(sign.isdigit() or sign in "_=." for sign in phrase.partition(" ")[0])
    return f"{phrase}." if is_name else f"{phrase[:1].upper()}{phrase[1:]}."


def nearest(word: str, choices: Iterable[str], slips: int | None = None) -> str | None:
    """The choice fewest typing slips from `word`, if it is within `slips` (default: half of it)."""
    from rapidfuzz import distance, process

    found = process.extractOne(
        word,
        sorted(choices),
        scorer=distance.OSA.distance,
        processor=str.casefold,
        score_cutoff=max(2, len(word) // 2) if slips is None else slips,
    )
    return found[0] if found else None


def _significant(value: float, digits: int) -> str:
    exponent = int(f"{value:e}".partition("e")[2])
    text = f"{value:,.{max(0, digits - 1 - exponent)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
