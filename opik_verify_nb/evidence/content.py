"""An item's identity under the case policy: its case id and the hash of its content."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import rfc8785

from opik_verify_nb.evidence.errors import VerifyError

# The `task_input` of an item whose task was given the content that the suite shows.
AS_STORED = "the item as the suite stores it"

CONTENT_KEYS = ("input", "expectedOutput", "metadata")
MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_BYTES = 2 * 1024 * 1024
MAX_NUMBER = 2**53 - 1

_REFUSALS = {
    "unsafe-json-number": (
        "holds a number that is not finite or is beyond 2**53 - 1",
        "Store that number as text.",
    ),
    "case-content-too-complex": (
        f"is nested more than {MAX_DEPTH} deep or holds more than {MAX_VALUES:,} values",
        "Flatten the item, or store its bulk as text.",
    ),
    "case-content-too-large": (
        f"takes more than {MAX_BYTES:,} bytes as JSON",
        "Keep large documents outside the item and refer to them by their hash.",
    ),
    "cyclic-case-content": ("contains itself", "Remove the circular reference."),
    "case-content-must-be-json": (
        "holds a value or a key that JSON does not have",
        "Use only text, numbers, booleans, None, lists and dicts with text keys.",
    ),
}


def content_sha256(item: Mapping[str, Any]) -> str:
    """The SHA-256 of an item's `input`, `expectedOutput` and `metadata` as RFC 8785 JSON.

    A key that holds None is hashed and an absent key is not, so the two differ.

    Raises:
        VerifyError: The content has no JSON form that every language reads alike, or is too big.
    """
    content = {key: item[key] for key in CONTENT_KEYS if key in item}
    _check(content)
    text = _canonical(content)
    if len(text) > MAX_BYTES:
        raise _refusal("case-content-too-large")
    return hashlib.sha256(text).hexdigest()


def case_id(item: Mapping[str, Any]) -> str | None:
    """An item's `id`, else its `metadata.guardian_case_id`, else None.

    Raises:
        VerifyError: It has both, and they differ.
    """
    metadata = item.get("metadata")
    named = metadata.get("guardian_case_id") if isinstance(metadata, Mapping) else None
    ids = {str(value) for value in (item.get("id"), named) if value is not None}
    if len(ids) > 1:
        raise VerifyError(
            "ambiguous-case-identity",
            f"An item has the id {item['id']!r} but the guardian_case_id {named!r}.",
            "Remove metadata.guardian_case_id from items that have an id.",
            redacted="An item has an id and a different guardian_case_id.",
        )
    return ids.pop() if ids else None


def _check(content: dict[str, Any]) -> None:
    """Refuse before anything is written, so that a huge item costs no more than the limits."""
    values = characters = 0

    def visit(value: Any, parents: tuple[int, ...]) -> None:
        nonlocal values, characters
        values += 1
        if values > MAX_VALUES or len(parents) > MAX_DEPTH:
            raise _refusal("case-content-too-complex")
        if isinstance(value, str):
            characters += len(value)
        elif isinstance(value, int | float):
            if not abs(value) <= MAX_NUMBER:  # so written that NaN is refused too
                raise _refusal("unsafe-json-number")
        elif isinstance(value, dict | list | tuple):
            if id(value) in parents:
                raise _refusal("cyclic-case-content")
            parents = (*parents, id(value))
            if isinstance(value, dict):
                if not all(isinstance(key, str) for key in value):
                    raise _refusal("case-content-must-be-json")
                characters += sum(map(len, value))
            for child in value.values() if isinstance(value, dict) else value:
                visit(child, parents)
        elif value is not None:
            raise _refusal("case-content-must-be-json")

    visit(content, ())
    if characters > MAX_BYTES:
        raise _refusal("case-content-too-large")


def _canonical(value: Any) -> bytes:
    try:
        return rfc8785.dumps(value)
    except rfc8785.CanonicalizationError, UnicodeEncodeError:
        # Text cut inside an emoji leaves half a surrogate pair. RFC 8785 has no form for it,
        # but JavaScript writes an escape, and the hashes must agree.
        if isinstance(value, str):
            paired = _utf16(json.dumps(value, ensure_ascii=False))
            return paired.decode("utf-16be", "surrogatepass").encode("utf-8", "backslashreplace")
        if isinstance(value, dict):
            pairs = ((_canonical(key), _canonical(value[key])) for key in sorted(value, key=_utf16))
            return b"{%b}" % b",".join(map(b":".join, pairs))
        return b"[%b]" % b",".join(map(_canonical, value))


def _utf16(text: str) -> bytes:
    return text.encode("utf-16be", "surrogatepass")


def _refusal(code: str) -> VerifyError:
    fault, next_step = _REFUSALS[code]
    return VerifyError(code, f"An item's content cannot be hashed: it {fault}.", next_step)
