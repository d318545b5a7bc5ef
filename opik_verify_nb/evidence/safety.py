"""The items on which nothing may be excused."""

from collections.abc import Collection

import pandas as pd

from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.tags import split_tags


def safety_marks(pair: Pair, tags: Collection[str], ids: Collection[str]) -> pd.Series:
    """A column of `items`: whether the item carries any of `tags`, or is one of `ids`."""
    marked = count_by_item(pair.tags[pair.tags["tag"].isin(split_tags(",".join(tags)))]) > 0
    return marked | pair.ids.isin(ids) if ids else marked
