"""What each header of a table means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Self

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.options import Columns, column_names
from opik_verify_nb.sources.tables import cells, usual
from opik_verify_nb.sources.tables.columns import (
    DURATIONS,
    OUR_NAMES,
    SPELLINGS,
    USUAL_NAMES,
    key,
)
from opik_verify_nb.sources.tables.sheet import Sheet

_MAPPABLE = (*SPELLINGS, "duration", "cached")


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The headers of a table, by meaning. Each mapping goes from our name to the header.

    Attributes:
        ids: Those that together identify an item; none if the table shows none.
        errors: Each that says why a task crashed.
        scores: Those written or mapped as `score.NAME`, and those under a usual name. The latter
            are in `extra` too, since a name alone does not prove that they describe no item.
        extra: The user's own data.
        undeclared: Those of `extra` that are not written or mapped as `data.NAME`.
        mapped_id: Whether the user took the ids from a column that is not an id's by name.
    """

    ids: Sequence[str]
    ours: Mapping[str, str]
    errors: Sequence[str]
    scores: Mapping[str, str]
    extra: Mapping[str, str]
    undeclared: Sequence[str]
    mapped_id: bool

    @property
    def tags(self) -> list[str]:
        named = [*self.ours.items(), *self.extra.items()]
        return [header for name, header in named if name.lower() in {"tags", "tag"}]

    def as_items(self) -> Self:
        """For a list of items, in which no column is a result just by its name."""
        scores = {name: h for name, h in self.scores.items() if h not in self.undeclared}
        return replace(self, scores=scores)


def find_layout(sheet: Sheet, columns: Columns) -> Layout:
    """Give each header its meaning. `columns` maps our names to the user's, and wins.

    Raises:
        VerifyError: Two headers mean the same, or `columns` is wrong.
    """
    label, headers = sheet.label, list(sheet.frame)
    given = {_our_name(str(ours)): theirs for ours, theirs in columns.items()}
    names = column_names(given.pop("item_id", []), headers)
    ids = [_find_mapped(label, headers, name) for name in names]
    mapped = {ours: _find_mapped(label, headers, str(theirs)) for ours, theirs in given.items()}
    ours = {name: header for name, header in mapped.items() if name in _MAPPABLE}
    if ids:
        ours["item_id"] = ids[0]
    # A prompt that serves as the id is still the input.
    free = [header for header in headers if header not in mapped.values()]
    keys = {header: key(header) for header in free}
    for name, others in SPELLINGS.items():
        for spelling in (name, *others):
            if name not in ours and (header := _find(label, keys, spelling)):
                ours[name] = header
    for group in (DURATIONS, ("cost",), ("cached",)):
        if any(name in mapped for name in group):
            ours = {name: h for name, h in ours.items() if name not in group or name in mapped}
        else:
            ours = _with_usual(ours, group, sheet, keys)
    crashed = [h for h in free if OUR_NAMES.get(keys[h]) == "error"]
    errors = list(dict.fromkeys([ours["error"], *crashed])) if "error" in ours else []
    first_id = ours.pop("item_id", None)
    ids = ids or ([first_id] if first_id else [])
    # Each part of a joint id, such as a category, is still worth slicing by.
    used = {*ours.values(), *errors, *(ids if len(ids) == 1 else ())}

    rest = [(name, header) for name, header in mapped.items() if name not in _MAPPABLE]
    rest += [(name, h) for name, h in _names(headers) if h in keys and h not in used]
    scores, extra, undeclared = _scores_and_data(sheet, rest, "passed" in ours)
    return Layout(
        ids=ids,
        ours=ours,
        errors=errors,
        scores=scores,
        extra=extra,
        undeclared=undeclared,
        mapped_id=any(OUR_NAMES.get(key(header)) != "item_id" for header in ids),
    )


def listed(headers: Sequence[str]) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:12])
    return f"{shown} and {len(headers) - 12:,} more" if len(headers) > 12 else shown or "none"


def _with_usual(
    ours: dict[str, str], group: Sequence[str], sheet: Sheet, keys: Mapping[str, str]
) -> dict[str, str]:
    """`ours` with one column for a figure: by our own name unless it is empty, else a usual one."""
    own = [(name, ours[name]) for name in group if name in ours]
    filled = [pair for pair in own if len(cells.sample(sheet.frame[pair[1]]))]
    by_key = {each: header for header, each in keys.items()}
    named = ((name, by_key.get(key(each))) for name in group for each in USUAL_NAMES[name])
    fitting = ((name, h) for name, h in named if h and usual.fits(name, sheet.frame[h]))
    chosen = filled[0] if filled else next(fitting, own[0] if own else None)
    others = {name: header for name, header in ours.items() if name not in group}
    return others | dict([chosen] if chosen else [])


def _names(headers: Sequence[str]) -> list[tuple[str, str]]:
    """Each header's name. Where every header has the same capitals, they are only a style."""
    styled = any(
        all(header.strip() == style(header.strip()) for header in headers)
        for style in (str.upper, str.title, str.capitalize)
    )
    return [(header.strip().lower() if styled else header.strip(), header) for header in headers]


def _scores_and_data(
    sheet: Sheet, named: Sequence[tuple[str, str]], has_passed: bool
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    scores: dict[str, str] = {}
    extra: dict[str, str] = {}
    undeclared: dict[str, str] = {}
    for name, header in named:
        prefix, _, tail = name.partition(".")
        kind = prefix.lower() if tail.strip() else ""
        group = scores if kind == "score" else extra
        if kind in {"score", "data"}:
            name = tail.strip()
        else:
            undeclared[header] = tail.strip() if kind in {"scores", "metrics"} else name
        if group.setdefault(name, header) != header:
            raise _twice(sheet.label, group[name], header)
    for header, name in undeclared.items():
        column = sheet.frame[header]
        measures = usual.is_score(header, column, has_passed) or usual.is_label(header, column)
        if measures and name != "passed":
            scores.setdefault(name, header)
    return scores, extra, list(undeclared)


def _our_name(name: str) -> str:
    if name.lower().startswith(("score.", "data.")):
        return name
    if ours := OUR_NAMES.get(key(name), key(name) if key(name) in _MAPPABLE else None):
        return ours
    nearest = get_close_matches(name.lower(), _MAPPABLE, n=1)
    raise VerifyError(
        "bad_option",
        f"columns maps {name!r}, which is not a column that a verdict reads.",
        f"Write {nearest[0]!r}."
        if nearest
        else 'Put our name first and yours second, as in columns={"item_id": "question"}.',
    )


def _find_mapped(label: str, headers: Sequence[str], theirs: str) -> str:
    if theirs in headers:
        return theirs
    if header := _find(label, {header: key(header) for header in headers}, theirs):
        return header
    raise VerifyError(
        "unreadable_source",
        f"{label} has no column {theirs!r}. Its columns are {listed(headers)}.",
        "Map one of those in columns.",
        redacted=f"{label} has no column {theirs!r}.",
    )


def _find(label: str, keys: Mapping[str, str], name: str) -> str | None:
    wanted = key(name)
    found = [header for header, each in keys.items() if each == wanted]
    if len(found) > 1:
        raise _twice(label, *found[:2])
    return found[0] if found else None


def _twice(label: str, first: str, second: str) -> VerifyError:
    return VerifyError(
        "unreadable_source",
        f"{label} has two columns that mean the same: {first!r} and {second!r}.",
        "Rename or remove one of them.",
        redacted=f"{label} has two columns that mean the same.",
    )
