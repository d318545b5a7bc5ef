"""Text that ends in half an emoji, as a model's output can. JSON holds it; a frame does not."""

import re
from typing import Any

# Half a surrogate pair is kept as U+FFFD and its code in hex, so that no two ids become one.
_BROKEN = re.compile("[\ud800-\udfff]|\ufffd(?=d[89a-f][0-9a-f]{2}|fffd)")
_ESCAPED = re.compile("\ufffd(d[89a-f][0-9a-f]{2}|fffd)")


def storable(value: Any) -> Any:
    """Text, or a JSON value with text anywhere in it, as valid Unicode."""
    if isinstance(value, str):
        return value if value.isascii() else _BROKEN.sub(lambda c: f"\ufffd{ord(c[0]):x}", value)
    if isinstance(value, dict):
        return {storable(key): storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [storable(inner) for inner in value]
    return value


def original(text: str) -> str:
    """The text that `storable` was given."""
    if text.isascii():
        return text
    return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), text)
