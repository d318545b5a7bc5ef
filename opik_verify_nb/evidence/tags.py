"""Tags, however they were written."""

import re

import pandas as pd

from opik_verify_nb.evidence.schema import TEXT

# Two quotes and a space are how numpy prints an array of text: ['a' 'b']. A colon after a quote
# is in a mapping, whose keys and values are all tags, but for entries that are turned off.
_SEPARATOR = re.compile(r"""[,;|\n]|(?<=['"])(?:\s+(?=['"])|:(?:\s*true\b)?)""")
_TURNED_OFF = re.compile(r"""['"][^'"]*['"]:\s*(?:false|null|none|0)\s*(?=[,}])""")
_PADDING = re.compile(r"""^[\s\[\](){}'"]+|[\s\[\](){}'"]+$""")


def split_tags(text: str) -> list[str]:
    """The lower-case tags in delimited text, or in a list or mapping written as text."""
    text = _TURNED_OFF.sub("", text.casefold())
    parts = (_PADDING.sub("", part) for part in _SEPARATOR.split(text))
    return sorted({part for part in parts if part})


def tag_rows(written: pd.DataFrame) -> pd.DataFrame:
    """One row per `item_id` and `tag`, from any number of texts in `tags` for each item."""
    if written.empty:
        return written.rename(columns={"tags": "tag"})
    spelling, spellings = pd.factorize(written["tags"].astype(TEXT))
    # Each spelling is split once, however many items share it.
    split = [(n, tag) for n, text in enumerate(spellings.tolist()) for tag in split_tags(text)]
    tags = pd.DataFrame(split, columns=["spelling", "tag"]).astype({"spelling": int, "tag": TEXT})
    return written[["item_id"]].assign(spelling=spelling).merge(tags)[["item_id", "tag"]]
