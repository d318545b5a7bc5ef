"""Strict JSON: no key twice, and no NaN."""

import json
from typing import Any, NoReturn

from opik_verify_nb.guardian.error_codes import refusal


def parse_json(content: bytes, name: str) -> Any:
    """The value that `content` holds.

    Raises:
        VerifyError: It is not JSON, repeats a key, or holds NaN or Infinity.
    """

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise refusal("duplicate-json-field", name)
        return found

    def refuse(_: str) -> NoReturn:
        raise refusal("nonstandard-json-number", name)

    try:
        return json.loads(content, object_pairs_hook=unique, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            name = f"{name}, at line {error.lineno}, column {error.colno},"
        raise refusal("unreadable-or-invalid-json", name) from None
