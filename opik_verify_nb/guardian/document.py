"""Strict JSON: no key twice, and no NaN."""

import json
from collections.abc import Callable
from typing import Any, NoReturn

from opik_verify_nb.guardian.error_codes import refusal


def parse_json(
    content: bytes, name: str, on_key: tuple[str, Callable[[Any], Any]] | None = None
) -> Any:
    """The value that `content` holds.

    Args:
        content: The document.
        name: What a message calls it.
        on_key: A key, and what to make of its value in each object, as soon as that is parsed.

    Raises:
        VerifyError: It is not JSON, repeats a key, or holds NaN or Infinity.
    """

    key, convert = on_key or (None, None)

    def unique(pairs: list[tuple[str, Any]]) -> dict[Any, Any]:
        found: dict[Any, Any] = dict(pairs)
        if len(found) < len(pairs):
            raise refusal("duplicate-json-field", name)
        if convert and key in found:
            found[key] = convert(found[key])
        return found

    def refuse(_: str) -> NoReturn:
        raise refusal("nonstandard-json-number", name)

    try:
        return json.loads(content, object_pairs_hook=unique, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            name = f"{name}, at line {error.lineno}, column {error.colno},"
        raise refusal("unreadable-or-invalid-json", name) from None
