"""The names under which tables hold what a verdict reads."""

import re
from collections.abc import Mapping, Sequence

from opik_verify_nb.sources.options import Columns, column_names

# Each of our columns with its other spellings. The first that a table has is used.
SPELLINGS: Mapping[str, tuple[str, ...]] = {
    "item_id": ("dataset_item_id", "case_id", "id"),
    "run": (),
    "check": (),
    "passed": (),
    "error": (
        *("exception", "error_message", "error_msg", "exception_message", "error_info"),
        *("task_error", "error.message", "exception.message", "error_info.message"),
    ),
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

_TIMES = (
    *("duration", "latency", "response_time", "elapsed", "elapsed_time", "execution_time"),
    *("total_time", "total_duration", "total_latency", "wall_time", "time_taken", "e2e_latency"),
)


def _timed(*units: str) -> tuple[str, ...]:
    stems = (*_TIMES, "runtime")
    return tuple(f"{stem}_{word}{unit}" for stem in stems for unit in units for word in ("", "in_"))


# These could name something else, so they count only where the cells fit.
USUAL_NAMES: Mapping[str, tuple[str, ...]] = {
    "duration_ms": _timed("ms", "msec", "millis", "milliseconds"),
    "duration_s": _timed("s", "sec", "secs", "seconds"),
    "duration": _TIMES,
    "cost": (
        *("cost_usd", "total_cost", "total_cost_usd", "total_estimated_cost", "estimated_cost"),
        *("estimated_cost_usd", "calculated_total_cost", "response_cost", "usd_cost"),
    ),
    "cached": ("cached", "cache_hit", "is_cached", "from_cache", "cache", "response.cached"),
}
DURATIONS = ("duration_ms", "duration_s", "duration")
FIGURES = (*DURATIONS, "cost")


def key(header: str) -> str:
    """`Item ID`, `itemId` and `item_id` have one key, and so do `Duration (ms)` and its kin."""
    # `durations` is a plural, and not `duration_s`.
    singular = re.sub(r"(duration|time)s\s*$", r"\1", header.casefold())
    return re.sub(r"[\s_\-()\[\]$:*\ufeff\u200b]", "", singular)


def words(header: str) -> set[str]:
    """The lower-case words of a header, in any style."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])", header)}


OUR_NAMES = {key(name): ours for ours, rest in SPELLINGS.items() for name in (ours, *rest)}


def is_ours(header: str) -> bool:
    return key(header) in OUR_NAMES


def is_header(cells: Sequence[str], columns: Columns) -> bool:
    """Whether a row names an id column and at least one more of ours."""
    mapped = {
        key(name): ours for ours, theirs in columns.items() for name in column_names(theirs, cells)
    }
    keys = {key(cell) for cell in cells if len(cell) < 200}
    meanings = {names.get(each) for names in (OUR_NAMES, mapped) for each in keys} - {None}
    has_score = any("score" in words(cell) for cell in cells if len(cell) < 200)
    return "item_id" in meanings and (len(meanings) > 1 or has_score)
