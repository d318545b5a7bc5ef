"""Results that are kept for as long as the decision or comparison that they describe."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

Function = TypeVar("Function", bound=Callable[..., Any])


def remembered(compute: Function) -> Function:
    """Cache by the arguments. A result must not refer to the first, or neither is ever freed."""
    results: WeakKeyDictionary[Any, dict[tuple[Any, ...], Any]] = WeakKeyDictionary()

    @wraps(compute)
    def recall(owner: Any, *arguments: Any) -> Any:
        known = results.setdefault(owner, {})
        if arguments not in known:
            known[arguments] = compute(owner, *arguments)
        return known[arguments]

    return cast(Function, recall)
