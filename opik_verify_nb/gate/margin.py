"""How far a criterion is from its limit."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.wording import count


@dataclass(frozen=True, kw_only=True)
class Margin:
    """A distance in words and on the criterion's own scale.

    Attributes:
        words: Such as `2 items over`.
        room: Whether it is `at` its limit or a `distance` from it; `None` if `words` give neither.
        where: The place that is nearest to the limit, such as ` in refunds`. It ends `words`.
        key: The policy key that sets the limit.
        admits: The value of that key that would let the criterion pass.
    """

    words: str
    room: Literal["at", "distance"] | None = "distance"
    where: str = ""
    value: float | None = None
    limit: float | None = None
    key: str | None = None
    admits: Any = None


def plain_margin(criterion: Criterion, *_: Any) -> Margin:
    found, limit = _number(criterion.observed), _number(criterion.threshold)
    limit = None if found is None else limit
    return Margin(words=criterion.finding, room=None, value=found, limit=limit)


def at_limit(where: str = "", **others: Any) -> Margin:
    return Margin(words=f"at the limit{where}", room="at", where=where, **others)


def in_items(spare: int, beyond: str, where: str = "", **others: Any) -> Margin:
    """A margin of some items to spare or, if negative, `beyond` the limit: `over` or `short`."""
    if spare == 0:
        return at_limit(where, **others)
    words = f"{count(abs(spare), 'item')} {'to spare' if spare > 0 else beyond}{where}"
    return Margin(words=words, where=where, **others)


def at_most(key: str | None = None) -> Callable[..., Margin]:
    """The margin of a criterion that observes a count of items, which `key` limits."""

    def margin(criterion: Criterion, *_: Any) -> Margin:
        found, limit = criterion.observed, criterion.threshold
        figures = {"value": found, "limit": limit, "key": key, "admits": found}
        if criterion.passed and not limit:
            return Margin(words="none found, none allowed", room=None, **figures)
        if not criterion.passed and found <= limit:  # it failed for another reason
            return Margin(words=criterion.finding, room=None, **figures)
        return in_items(limit - found, "over", **figures)

    return margin


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None
