"""Searches for traces and spans: few, large, and without their text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import NotFound, Overloaded
from opik_verify_nb.sources.opik.connection import Server, short_read
from opik_verify_nb.sources.opik.facts import SCORING_SPAN, SpanFacts, span_facts
from opik_verify_nb.sources.opik.links import UUID
from opik_verify_nb.sources.opik.wire import ListedTrace, Page, Scoring, Span

SEARCH_SIZE = 80_000
SMALLEST_SEARCH = 1_250
# A pause in an experiment may hold much unrelated traffic, which is then not asked for.
PAUSE_SECONDS = 600
MAX_WINDOWS = 6
# Opik rebuilds its cached rows a minute after the last write, and takes a while to do it.
CACHE_SECONDS = 80
RESCORINGS_READ = 200

Filter = tuple[str, str, str]  # field, operator, value
UNPRICED: Sequence[Filter] = [("usage.total_tokens", ">", "0"), ("total_estimated_cost", "=", "0")]
RAISED: Sequence[Filter] = [("error_info", "is_not_empty", "")]

_SEVERAL_EXPERIMENTS_SINCE = (2, 0, 55)
_UNUSED = ["input", "output", "metadata", "start_time", "end_time", "comments"]
_UNUSED += ["created_at", "created_by", "last_updated_by"]
_EXCLUDED = {
    "traces": [*_UNUSED, "tags", "usage", "span_feedback_scores", "guardrails_validations"],
    "spans": [*_UNUSED, "type", "provider", "feedback_scores", "total_estimated_cost_version"],
}


def find_traces(
    server: Server, project_id: str, experiment_ids: Sequence[str]
) -> dict[str, ListedTrace]:
    """These experiments' traces in one project, by id."""
    filters = [("experiment_id", "=", id) for id in experiment_ids]
    if (server.release() or ()) >= _SEVERAL_EXPERIMENTS_SINCE:
        filters = [("experiment_ids", "in", ",".join(experiment_ids))]
    return {
        trace.id: trace
        for one in filters
        for page in _search(server, "traces", ListedTrace, project_id, [one], key="id")
        for trace in page
    }


def find_spans(
    server: Server, project_id: str, trace_ids: Iterable[str], filters: Sequence[Filter] = ()
) -> dict[str, SpanFacts]:
    """What the spans of these traces show, by trace id. A trace without any is left out.

    Spans cannot be asked for by experiment, and asking by trace is a request per run. But they
    are stored in the order of their trace's id, so a range of those is cheap.
    """
    wanted, found = set(trace_ids), {}
    for first, last in _windows(sorted(wanted)):
        # Ids compare as text and only strictly, so the bounds lie just outside.
        within = [*filters, ("trace_id", ">", first[:-1] or "!")]
        for page in _search(server, "spans", Span, project_id, within, "trace_id", f"{last}0"):
            for trace_id, spans in groupby(page, attrgetter("trace_id")):
                if trace_id in wanted:
                    found[trace_id] = span_facts(list(spans))
    return found


def find_rescored(server: Server, project_name: str) -> set[str]:
    """Ids of traces that `evaluate_experiment` has scored again since Opik could cache them.

    It logs each scoring as a trace of its own, in the configured project, and names the run there.
    """
    since = datetime.now(UTC) - timedelta(seconds=CACHE_SECONDS)

    def newest(kind: str, size: int) -> list[Scoring]:
        params = {
            "project_name": project_name,
            "from_time": since.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "filters": _written([("name", "=", SCORING_SPAN)]),
            "exclude": json.dumps([name for name in _EXCLUDED[kind] if name != "output"]),
            "size": size,
            "truncate": True,
            "strip_attachments": True,
        }
        server.searches.wait_for_turn()
        return server.read(kind, Page[Scoring], params=params).content

    try:
        # Spans are the quicker search, and show whether anything at all was scored.
        traces = newest("spans", 1) and newest("traces", RESCORINGS_READ)
    except NotFound:  # nothing was ever logged to that project
        return set()
    return {id for trace in traces for id in UUID.findall(str(trace.output))}


def _written(filters: Sequence[Filter]) -> str:
    names = "field", "operator", "value"
    return json.dumps([dict(zip(names, one, strict=True)) for one in filters])


def _windows(ids: Sequence[str]) -> list[tuple[str, str]]:
    """Sorted ids as a few ranges, split at the longest pauses."""
    if not ids:
        return []
    try:
        seconds = [int(id[:8] + id[9:13], 16) / 1000 for id in ids]  # how a UUIDv7 opens
    except ValueError:
        return [(ids[0], ids[-1])]
    pauses = [
        (later - earlier, position)
        for position, (earlier, later) in enumerate(pairwise(seconds), 1)
        if later - earlier > PAUSE_SECONDS
    ]
    splits = sorted(position for _, position in sorted(pauses, reverse=True)[: MAX_WINDOWS - 1])
    return [(ids[start], ids[end - 1]) for start, end in pairwise([0, *splits, len(ids)])]


def _search(
    server: Server,
    kind: str,
    shape: Any,
    project_id: str,
    filters: Sequence[Filter],
    key: str,
    before: str | None = None,
) -> Iterator[list[Any]]:
    """Pages in descending order of `key`, each with all the entries of its keys.

    A page starts below the last key of the one before. Numbered pages would shift, and lose
    entries, whenever the project logs something during the read.
    """
    size, key_of = SEARCH_SIZE, attrgetter(key)
    while True:
        bounded = [*filters, (key, "<", before)] if before else filters
        try:
            page = _request(server, kind, shape, project_id, bounded, size)
        except Overloaded:
            if size <= SMALLEST_SEARCH:
                raise
            size //= 8
            continue
        keys = [key_of(entry) or "" for entry in page.content]
        if keys != sorted(keys, reverse=True) or (keys and before and keys[0] >= before):
            raise short_read(f"{kind} out of order")
        if size > len(keys) >= page.total:
            yield page.content
            return
        whole = keys.index(keys[-1]) if keys else 0
        if not whole:
            raise short_read(f"{len(keys):,} {kind} where it counts {page.total:,}")
        yield page.content[:whole]
        before = keys[whole - 1]


def _request(
    server: Server, kind: str, shape: Any, project_id: str, filters: Sequence[Filter], size: int
) -> Page[Any]:
    params = {
        "project_id": project_id,
        "size": size,
        "filters": _written(filters),
        "exclude": json.dumps(_EXCLUDED[kind]),
        "strip_attachments": True,
    }
    server.searches.wait_for_turn()
    try:
        return server.read(kind, Page[shape], params=params, can_ask_less=size > SMALLEST_SEARCH)
    except NotFound:
        raise VerifyError(
            "unreadable_source",
            f"Opik at {server.address} has no {kind} of the project {project_id} (HTTP 404).",
            "If the project was deleted, run both experiments again.",
        ) from None
