"""Keys and passwords that were logged in an experiment's config.

`key` and `token` also name ordinary settings, and a masked setting is lost for good. So a name
decides alone only where it is unambiguous; under any other such name, the value decides.
"""

import re
from collections.abc import Mapping
from typing import Any

SECRET = "(secret)"

# These match a name as `_words` spells it: in lower case, with spaces between its words.
_CREDENTIAL = re.compile(
    r"secret(?!ar)|passw(?:or)?d|passphrase|credential|authorization|cookie|bearer|api ?key"
    r"|connection ?string|\b(?:auth|pwd|dsn|pass)$|^token$"
    r"|(?:access|private|auth|api|session|refresh|signing|encryption|license|subscription|master"
    r"|admin|account|app|bot|client|service|hub|\bhf|openai|anthropic|azure|aws|slack|\bgh)"
    r" ?(?:key|token)s?\b"
)
_AMBIGUOUS = re.compile(r"\b(?:keys?|token|auth|pwd|pass|dsn|sig|signature|headers?)\b")
_SETTING = re.compile(
    r"\b(?:eos|bos|eot|pad|unk|sep|cls|mask|stop|start|end|special|image) token$"
    r"|\b(?:prompt|input|output|answer|question|context|label|target|text|content|memory|cache"
    r"|sort|group|subgroup|partition|primary|metric|score|dataset|template) keys?$"
    r"|\b(?:first|second|single|multi|one|two|must) pass$"
    r"|\b(?:limit|budget|count|length|rate|threshold|prompt|template|env|var|name|type)$"
)
# Words and short numbers, as people write them: `user_question`, `</s>`, `Be brief.`, `v2`.
_READABLE = re.compile(
    r"(?:(?:[A-Z]?[a-z]{1,14}+|[A-Z]|v?\d{1,4}+)(?![A-Za-z0-9])|[\W_]|[^\0-\x7f])*+"
)

_KNOWN_FORMAT = re.compile(
    r"(?<=://)[^\s/@]{1,500}(?=@)|\b(?:sk|pk|ghp|gsk|hf|xox[a-z])[-_][\w-]{12,}"
    r"|\b(?:AKIA|AIza|eyJ)[\w.-]{16,}|(?<=Bearer )[^\s\"']+"
    r"|(?s:-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*)"
)
# A name and its value inside text: `?sig=...`, `Pwd=...;`, `"api_key": "..."`.
_ASSIGNED = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]++)(?:=[\"']?|[\"']\s?:\s?[\"'])(?=(?P<value>[^\s&\"']{1,4096}))"
)


def without_secrets(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A JSON value with `SECRET` for whatever looks like one, or stands under such a name."""
    if isinstance(value, Mapping):
        return {key: without_secrets(inner, (*path, str(key))) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(inner, path) for inner in value]
    if any(_is_secret(name, value) for name in path):
        return SECRET
    return _masked_text(value) if isinstance(value, str) else value


def _is_secret(name: str, value: Any) -> bool:
    words = _words(name)
    if value is None or isinstance(value, bool) or _SETTING.search(words):
        return False
    if _CREDENTIAL.search(words):
        return True
    return (
        bool(_AMBIGUOUS.search(words)) and isinstance(value, str) and not _READABLE.fullmatch(value)
    )


def _words(name: str) -> str:
    return " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _masked_text(text: str) -> str:
    text = _KNOWN_FORMAT.sub(SECRET, text)
    parts, end = [], 0
    for found in _ASSIGNED.finditer(text):
        if found.start() >= end and _is_secret(found["name"], found["value"]):
            parts += [text[end : found.start("value")], SECRET]
            end = found.end("value")
    return "".join(parts) + text[end:]
