"""Tags, however they were written."""

import re

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.experiment import TEXT

# The last form is how numpy prints an array of text: ['a' 'b'].
_SEPARATOR = re.compile(r"""[,;|\n]|(?<=['"])\s+(?=['"])""")
_PADDING = re.compile(r"""^[\s\[\](){}'"]+|[\s\[\](){}'"]+$""")


def split_tags(text: str) -> list[str]:
    """The lower-case tags in delimited text, or in a list written as text."""
    parts = (_PADDING.sub("", part).casefold() for part in _SEPARATOR.split(text))
    return sorted({part for part in parts if part})


def tidy_tags(written: pd.DataFrame) -> pd.DataFrame:
    """One row per `item` and `tag`, from any number of (`item`, `tags` text) rows."""
    written = written.dropna(subset="tags")
    spelling, spellings = pd.factorize(written["tags"].astype(TEXT))
    split = pd.Series([split_tags(text) for text in spellings], dtype=object).explode().dropna()
    pairs = pd.DataFrame({"item": written["item"].to_numpy(np.int64), "spelling": spelling})
    tags = pairs.drop_duplicates().join(split.astype(TEXT).rename("tag"), "spelling", how="inner")
    return tags[["item", "tag"]].drop_duplicates().sort_values(["item", "tag"], ignore_index=True)
