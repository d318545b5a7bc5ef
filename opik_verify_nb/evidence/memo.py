"""Keeping a result with the pair or comparison that it came from, so that a what-if is cheap."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

KEPT = 8
Function = TypeVar("Function", bound=Callable[..., Any])


def memo(function: Function) -> Function:
    """`cached_property` for a function of an immutable owner and some hashable arguments.

    The latest results are kept, and go when the owner does. Callers must not change them.
    """
    name = f"{function.__module__}.{function.__qualname__}"

    @wraps(function)
    def remembering(owner: Any, *arguments: Any) -> Any:
        kept = vars(owner).setdefault(name, {})
        if arguments not in kept:
            if len(kept) >= KEPT:
                del kept[next(iter(kept))]
            kept[arguments] = function(owner, *arguments)
        return kept[arguments]

    return cast(Function, remembering)
