"""Text from an experiment, made fit to show in any format."""

import os
import re
from collections.abc import Callable

# Controls, marks that reorder or hide text, and code points that XML or UTF-8 cannot hold.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff]"
)

# A setting, call or option, as our own sentences quote it. It holds nothing that a format escapes.
_CODE = re.compile(r"(?<![$\\`])`([A-Za-z.-][^`|<>&$@\\\n]{0,200})`(?![$\\`])")
_LEAD_IN = 30


class Words(str):
    """A table's cell that is our own sentence, so that its backticks mark code."""


def visible(text: str) -> str:
    r"""The text with each control or direction character spelled out, as `\x1b`."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1].rstrip() + "…"


def one_line(text: str, width: int) -> str:
    """At most `width` visible characters, with single spaces between the words."""
    return clip(visible(re.sub(r"[ \t\r\n]+", " ", clip(text, 4 * width)).strip()), width)


def with_code(text: str, plain: Callable[[str], str], code: Callable[[str], str]) -> str:
    """One of our sentences in some format, with what it has in backticks as code."""
    return "".join((code if n % 2 else plain)(part) for n, part in enumerate(_CODE.split(text)))


def apart(before: str, after: str) -> tuple[str, str]:
    """Two texts from near where they part, so that a cut does not hide the difference."""
    shared = len(os.path.commonprefix([before, after]))  # noqa: RUF071
    if shared <= 2 * _LEAD_IN:
        return before, after
    start = before.find(" ", shared - _LEAD_IN, shared) + 1 or shared - _LEAD_IN
    return "…" + before[start:], "…" + after[start:]
