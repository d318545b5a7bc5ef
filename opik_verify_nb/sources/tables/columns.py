"""What each header of a table means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from opik_verify_nb.evidence.errors import VerifyError

# Each of our columns with its other spellings. The first that a table has is used.
SPELLINGS: Mapping[str, tuple[str, ...]] = {
    "item_id": ("dataset_item_id", "case_id", "id"),
    "run": (),
    "passed": (),
    "error": (),
    "duration_ms": ("latency_ms",),
    "duration_s": (
        *("duration_sec", "duration_secs", "duration_seconds"),
        *("latency_s", "latency_sec", "latency_secs", "latency_seconds"),
    ),
    "cost": ("cost_usd",),
    "input": (),
    "expected": (),
    "output": (),
    "reason": (),
    "tags": ("tag",),
    "pass_threshold": (),
    "runs_per_item": (),
    "content_sha256": (),
    "trace_id": (),
    "trace_url": (),
}


def _key(header: str) -> str:
    """`Item ID`, `itemId` and `item_id` have one key, and so do `Duration (ms)` and its kin."""
    return re.sub(r"[\s_\-()\[\]$:*\ufeff\u200b]", "", header).casefold()


_OURS = {_key(spelling): ours for ours, rest in SPELLINGS.items() for spelling in (ours, *rest)}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The headers of a table, by meaning. Each mapping goes from our name to the header.

    Attributes:
        mapped_id: Whether the user took the ids from a column that is not an id's by name.
    """

    ours: Mapping[str, str]
    scores: Mapping[str, str]
    extra: Mapping[str, str]
    mapped_id: bool


def is_ours(header: str) -> bool:
    return _key(header) in _OURS


def is_header(cells: Sequence[str], columns: Mapping[str, str]) -> bool:
    """Whether a row names an id column and at least one more of ours."""
    known = _OURS | {_key(theirs): ours for ours, theirs in columns.items()}
    meanings = {
        "score" if key.startswith("score.") else known.get(key)
        for key in (_key(cell) for cell in cells if len(cell) < 200)
    } - {None}
    return "item_id" in meanings and len(meanings) > 1


def find_layout(label: str, headers: Sequence[str], columns: Mapping[str, str]) -> Layout:
    """Give each header its meaning. `columns` maps our names to the user's, and wins.

    Raises:
        VerifyError: There is no id column, two headers mean the same, or `columns` is wrong.
    """
    mapped = {
        _our_name(ours): _find_mapped(label, headers, theirs) for ours, theirs in columns.items()
    }
    ours = {name: header for name, header in mapped.items() if name in SPELLINGS}
    # A prompt that serves as the id is still the input.
    taken = {header for name, header in mapped.items() if name != "item_id"}
    free = [header for header in headers if header not in taken]
    for name, others in SPELLINGS.items():
        for spelling in (name, *others):
            if name not in ours and (header := _find(label, free, spelling)):
                ours[name] = header
    if "item_id" not in ours:
        raise VerifyError(
            "unreadable_source",
            f"{label} has no item_id column. Its columns are {_listed(headers)}.",
            'Name the column that identifies an item, as in columns={"item_id": "question"} '
            "or --column item_id=question.",
            redacted=f"{label} has no item_id column.",
        )

    # Where every header has the same capitals, they are a style and not part of a name.
    styled = any(
        all(header.strip() == style(header.strip()) for header in headers)
        for style in (str.upper, str.title, str.capitalize)
    )
    rest = [(name, header) for name, header in mapped.items() if name not in SPELLINGS]
    for header in free:
        if header not in ours.values():
            rest.append((header.strip().lower() if styled else header.strip(), header))
    scores: dict[str, str] = {}
    extra: dict[str, str] = {}
    for name, header in rest:
        prefix, _, tail = name.partition(".")
        kind = prefix.lower() if tail.strip() else ""
        group = scores if kind == "score" else extra
        name = tail.strip() if kind in {"score", "data"} else name
        if group.setdefault(name, header) != header:
            raise _twice(label, group[name], header)
    mapped_id = _OURS.get(_key(ours["item_id"])) != "item_id"
    return Layout(ours=ours, scores=scores, extra=extra, mapped_id=mapped_id)


def check_results(label: str, layout: Layout) -> None:
    """Refuse a table of runs that has no results, or whose durations have no unit."""
    if "passed" not in layout.ours and not layout.scores:
        headers = [*layout.ours.values(), *layout.extra.values()]
        raise VerifyError(
            "unreadable_source",
            f"{label} has no passed or score.<name> column. Its columns are {_listed(headers)}.",
            'Name the column that holds the results, as in columns={"passed": "correct"} '
            "or --column passed=correct.",
        )
    unitless = [h for h in layout.extra.values() if _key(h) in {"duration", "latency"}]
    if unitless and not {"duration_ms", "duration_s"} & set(layout.ours):
        raise VerifyError(
            "unreadable_source",
            f"{label}, column {unitless[0]!r}: the header gives no unit.",
            "Rename it to duration_ms or duration_s, or map it, as in "
            f'columns={{"duration_ms": "{unitless[0]}"}}.',
        )


def _our_name(name: str) -> str:
    if name.lower().startswith(("score.", "data.")):
        return name
    if _key(name) in _OURS:
        return _OURS[_key(name)]
    nearest = get_close_matches(name.lower(), SPELLINGS, n=1)
    raise VerifyError(
        "bad_option",
        f"columns maps {name!r}, which is not a column that a verdict reads.",
        f"Write {nearest[0]!r}."
        if nearest
        else 'Put our name first and yours second, as in columns={"item_id": "question"}.',
    )


def _find_mapped(label: str, headers: Sequence[str], theirs: str) -> str:
    if header := theirs if theirs in headers else _find(label, headers, theirs):
        return header
    raise VerifyError(
        "unreadable_source",
        f"{label} has no column {theirs!r}. Its columns are {_listed(headers)}.",
        "Map one of those in columns.",
        redacted=f"{label} has no column {theirs!r}.",
    )


def _find(label: str, headers: Sequence[str], name: str) -> str | None:
    found = [header for header in headers if _key(header) == _key(name)]
    if len(found) > 1:
        raise _twice(label, *found[:2])
    return found[0] if found else None


def _twice(label: str, first: str, second: str) -> VerifyError:
    return VerifyError(
        "unreadable_source",
        f"{label} has two columns that mean the same: {first!r} and {second!r}.",
        "Rename or remove one of them.",
    )


def _listed(headers: Sequence[str]) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:12])
    return f"{shown} and {len(headers) - 12:,} more" if len(headers) > 12 else shown or "none"
