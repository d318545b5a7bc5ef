"""The items on which nothing may be excused, wherever their mark is kept."""

import re
from collections.abc import Collection, Iterator

import pandas as pd
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype

from opik_verify_nb.evidence.arrays import arrow
from opik_verify_nb.evidence.keyed import count_by_item, with_ids
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import RUNS, TEXT, column_for
from opik_verify_nb.evidence.tags import split_tags

_NEGATIONS = ("non", "not", "no")
# Fields that are read as tags are.
_TAG_WORDS = {"tag", "tags", "labels", "category", "categories"}
_TRUE = ("true", "yes", "y", "1")
# What a flag's name may add to the tag. `safety_passed` or `safety_score` is a result, not a mark.
_FLAG_WORDS = {"is", "has", "flag", "item", "case", "test", "critical", "related", "sensitive"}


def safety_marks(pair: Pair, tags: Collection[str]) -> dict[str, pd.Series]:
    """For each place that marks any item, in words, a mask of the items that it marks."""
    if not (wanted := [found for tag in tags if (found := words(tag))]):
        return {}
    marks = {"tags": _marked(pair.tags, _in_tags(pair.tags["tag"], wanted))}
    for name, rows, values in _fields(pair):
        if (hits := _in_field(name, values, wanted)) is not None:
            place = "tags" if name == "tags" else f"`{name}`"
            marks[place] = marks.get(place, False) | _marked(rows, hits)
    latest = "the suite's latest version"
    for experiment in pair.experiments:
        for name, values in experiment.latest.items():
            if (hits := _in_field(name, values, wanted)) is not None:
                marked = count_by_item(
                    with_ids(experiment.items.loc[hits, ["item_id"]], pair.ids.dtype)
                )
                marks[latest] = marks.get(latest, False) | (marked > 0)
    if latest in marks:
        # It says something only where the version that was run has no mark.
        marks[latest] &= sum(mask for place, mask in marks.items() if place != latest) == 0
    return {place: mask for place, mask in marks.items() if mask.any()}


def words(text: str) -> list[str]:
    """The lower-case words of a tag or a name, split at anything but letters and digits."""
    return re.findall(r"[^\W_]+", text.casefold())


def has_tag(text: str, wanted: list[list[str]]) -> bool:
    """Whether a tag's words hold those of a wanted tag, with no negation before them."""
    own = words(text)
    return any(
        own[at : at + len(tag)] == tag and (at == 0 or own[at - 1] not in _NEGATIONS)
        for tag in wanted
        for at in range(len(own))
    )


def _marked(rows: pd.DataFrame, hits: pd.Series) -> pd.Series:
    return count_by_item(rows, hits) > 0


def _fields(pair: Pair) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    for name in pair.fields:
        if name in pair.data:
            yield name, pair.items, pair.data[name]
        else:
            yield name, pair.runs, pair.runs[column_for(name, RUNS)]


def _in_tags(texts: pd.Series, wanted: list[list[str]]) -> pd.Series:
    spellings = texts.dropna().unique().tolist()
    return texts.isin([s for s in spellings if any(has_tag(t, wanted) for t in split_tags(s))])


def _in_field(name: str, values: pd.Series, wanted: list[list[str]]) -> pd.Series | None:
    """The rows that a field marks; `None` where its name and type rule that out."""
    path = re.sub("(?<=[a-z])(?=[A-Z])", "_", name)
    own = words(path.rpartition(".")[2])
    text = isinstance(values.dtype, pd.StringDtype | pd.CategoricalDtype)
    if any(has_tag(" ".join(own), [tag]) and set(own) - set(tag) <= _FLAG_WORDS for tag in wanted):
        if not is_numeric_dtype(values):
            return (
                values.astype(TEXT).str.strip().str.lower().isin([*_TRUE, *map(" ".join, wanted)])
            )
        numbers = values.astype(float)
        return numbers == 1 if numbers.dropna().isin([0, 1]).all() else None
    if not text:
        return None
    values = values.astype(TEXT)
    if _TAG_WORDS & set(words(path)):
        return _in_tags(values, wanted)
    # Any other field marks by its whole value, or a whole element of a list.
    seen = arrow(values).unique()
    short = pc.less_equal(pc.utf8_length(seen), max(len(" ".join(tag)) for tag in wanted) + 4)
    spellings = seen.filter(pc.or_(short, pc.starts_with(seen, '["'))).to_pylist()
    pattern = re.compile("|".join(re.escape(tag[0]) for tag in wanted), re.IGNORECASE)
    marks = [
        s
        for s in filter(pattern.search, spellings)
        if any(words(t) in wanted for t in split_tags(s))
    ]
    return values.isin(marks) if marks else None
