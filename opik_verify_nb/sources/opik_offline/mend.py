"""Text that ends in half an emoji, as a model's output can."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def mended_json(value: Any) -> bytes:
    """A value as JSON, with `?` for what is no valid text."""
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace")


def mending(read: Callable[[Any], T], value: Any) -> T:
    """`read(value)`. Mending is slow and seldom needed, so it waits for a failure."""
    try:
        return read(value)
    except UnicodeEncodeError:
        return read(json.loads(mended_json(value)))
