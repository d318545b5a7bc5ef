"""Tags, however they were written."""

import re

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from opik_verify_nb.evidence.arrays import Ints, distinct
from opik_verify_nb.evidence.experiment import TEXT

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


def tidy_tags(item: Ints, written: ExtensionArray) -> pd.DataFrame:
    """One row per `item` and `tag`, from any number of texts for each item."""
    spelling, spellings = pd.factorize(written)
    split = [split_tags(text) for text in spellings.tolist()]
    # The extra, empty list is that of a missing text, whose code is -1.
    sizes = np.array([*map(len, split), 0])
    flat = pd.array([tag for tags in split for tag in tags], dtype=TEXT)
    codes, names = pd.factorize(flat, sort=True)

    counts = sizes[spelling]
    item = np.repeat(item, counts)
    shift = np.cumsum(sizes)[spelling] - np.cumsum(counts)
    tag = codes[np.arange(len(item)) + np.repeat(shift, counts)]
    item, tag = np.divmod(distinct(item * len(names) + tag), max(len(names), 1))
    return pd.DataFrame({"item": item, "tag": names.take(tag)}, copy=False)
