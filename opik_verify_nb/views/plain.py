"""Text from an experiment, made fit to show in any format."""

import os
import re

# Controls, marks that reorder or hide text, and code points that XML or UTF-8 cannot hold.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069"
    "\ud800-\udfff\ufeff\ufffe\uffff]"
)

_LEAD_IN = 30


def visible(text: str) -> str:
    r"""The text with each control or direction character spelled out, as `\x1b`."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1].rstrip() + "…"


def one_line(text: str, width: int) -> str:
    """At most `width` visible characters, with single spaces between the words."""
    return clip(visible(re.sub(r"[ \t\r\n]+", " ", clip(text, 4 * width)).strip()), width)


def apart(before: str, after: str) -> tuple[str, str]:
    """Two texts from near where they part, so that a cut does not hide the difference."""
    shared = len(os.path.commonprefix([before, after]))  # noqa: RUF071
    if shared <= 2 * _LEAD_IN:
        return before, after
    start = before.find(" ", shared - _LEAD_IN, shared) + 1 or shared - _LEAD_IN
    return "…" + before[start:], "…" + after[start:]
