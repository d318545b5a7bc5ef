"""Strict JSON: no key twice, and no NaN."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from opik_verify_nb.evidence.guardian.held import held


def parse_json(content: bytes, name: str) -> Any:
    """The value that `content` holds.

    Raises:
        VerifyError: It is not JSON, repeats a key, or holds NaN or Infinity.
    """

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            raise held("duplicate-json-field", name)
        return found

    def refuse(_: str) -> NoReturn:
        raise held("nonstandard-json-number", name)

    try:
        return json.loads(content, object_pairs_hook=unique, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError):
            name = f"{name}, at line {error.lineno}, column {error.colno},"
        raise held("unreadable-or-invalid-json", name) from None


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the cycle collector, which would walk a large document many times for nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
