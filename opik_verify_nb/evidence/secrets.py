"""Keys and passwords that were logged in an experiment's config."""

import re
from collections.abc import Mapping
from typing import Any

SECRET = "(secret)"

_SECRET_NAME = (
    r"(?:secret|passw(?:or)?d|passphrase|credential|authorization|cookie|bearer|api.?keys?"
    r"|connection.?string|(?:access|private|auth|api|session|refresh).?(?:key|token)s?"
    r"|(?<![a-z])(?:keys?|token|auth|pwd|pass(?![_.-])|dsn|sig|signature|headers?)(?![a-z]))"
)
_SECRET_KEY = re.compile(_SECRET_NAME, re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"(?<=://)[^\s/@]{1,500}(?=@)|\b(?:sk|pk|ghp|gsk|hf|xox[a-z])[-_][\w-]{12,}"
    r"|\b(?:AKIA|AIza|eyJ)[\w.-]{16,}|(?<=Bearer )\S+"
    rf"|(?i:{_SECRET_NAME})(?:=|\"\s?:\s?\")[^\s&\"]+"
)


def without_secrets(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A JSON value with `SECRET` for whatever looks like one, or stands under such a name."""
    if isinstance(value, Mapping):
        return {key: without_secrets(inner, (*path, str(key))) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(inner, path) for inner in value]
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", " ".join(path))
    if value is not None and _SECRET_KEY.search(words):
        return SECRET
    return _SECRET_TEXT.sub(SECRET, value) if isinstance(value, str) else value
