"""Searches for traces and spans: few, large, and without their text."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from opik_verify_nb.sources.http import NotFound, Overloaded
from opik_verify_nb.sources.opik.connection import Server, short_read
from opik_verify_nb.sources.opik.facts import SCORING_SPAN, SpanFacts, scoring_in, span_facts
from opik_verify_nb.sources.opik.wire import ListedTrace, Page, ScoringRecord, ScoringResult, Span

SEARCH_SIZE = 80_000
SMALLEST_SEARCH = 1_250
# A pause in an experiment may hold much unrelated traffic, which is then not asked for.
PAUSE_SECONDS = 600
MAX_WINDOWS = 6

Filter = tuple[str, str, str]  # field, operator, value
UNPRICED: Sequence[Filter] = [("usage.total_tokens", ">", "0"), ("total_estimated_cost", "=", "0")]
RAISED: Sequence[Filter] = [("error_info", "is_not_empty", "")]

_SEVERAL_EXPERIMENTS_SINCE = (2, 0, 55)
_EXPERIMENT_FIELD_SINCE = (1, 10, 2)
_UNUSED = ["input", "metadata", "start_time", "end_time", "comments"]
_UNUSED += ["created_at", "created_by", "last_updated_by"]
_FROM_SPANS = ["usage", "span_count", "llm_span_count", "has_tool_spans", "span_feedback_scores"]
_EXCLUDED = {
    "traces": [*_UNUSED, *_FROM_SPANS, "tags", "guardrails_validations"],
    "spans": [*_UNUSED, "type", "provider", "feedback_scores", "total_estimated_cost_version"],
}


def find_traces(
    server: Server, project_id: str, experiment_ids: Sequence[str]
) -> dict[str, ListedTrace]:
    """These experiments' traces in one project, by id."""
    filters = [("experiment_id", "=", id) for id in experiment_ids]
    if (server.release() or ()) >= _SEVERAL_EXPERIMENTS_SINCE:
        filters = [("experiment_ids", "in", ",".join(experiment_ids))]
    asked = {"project_id": project_id, "exclude": _excluded(server, "traces", "output")}
    return {
        trace.id: trace
        for one in filters
        for page in _search(server, "traces", ListedTrace, asked, [one], key="id")
        for trace in page
    }


def find_spans(
    server: Server, project_id: str, trace_ids: Iterable[str], filters: Sequence[Filter] = ()
) -> dict[str, SpanFacts]:
    """What the spans of these traces show, by trace id. A trace without any is left out."""
    asked = {"project_id": project_id, "exclude": _excluded(server, "spans", "output")}
    spans = _spans_of(server, Span, asked, trace_ids, filters)
    return {trace_id: span_facts(own) for trace_id, own in spans}


def find_failed_metrics(
    server: Server, project_id: str, trace_ids: Iterable[str]
) -> dict[str, list[ScoringResult]]:
    """By trace id, the metrics that failed. The SDK stores no score for them."""
    asked = {"project_id": project_id, "exclude": _excluded(server, "spans")}
    filters = [("name", "=", SCORING_SPAN), ("output", "contains", '"scoring_failed":true')]
    return {
        trace_id: [result for result in scoring.score_results if result.scoring_failed]
        for trace_id, own in _spans_of(server, ScoringRecord, asked, trace_ids, filters)
        if (scoring := scoring_in(own[0].output))
    }


def find_scorings(server: Server, project_name: str, after_id: str) -> Iterator[ScoringRecord]:
    """The scorings that are traces of their own, in a project that may not exist."""
    excluded = _excluded(server, "traces", "feedback_scores", "total_estimated_cost")
    asked = {"project_name": project_name, "exclude": excluded}
    filters = [("name", "=", SCORING_SPAN), ("id", ">", after_id)]
    with suppress(NotFound):
        for page in _search(server, "traces", ScoringRecord, asked, filters, key="id"):
            yield from page


def seconds_in(id: str) -> float:
    """The time with which a UUIDv7 opens."""
    return int(id[:8] + id[9:13], 16) / 1000


def _spans_of(
    server: Server,
    shape: Any,
    asked: Mapping[str, str],
    trace_ids: Iterable[str],
    filters: Sequence[Filter],
) -> Iterator[tuple[str, list[Any]]]:
    """Each of these traces that has any such span, and those spans.

    Spans cannot be asked for by experiment, and asking by trace is a request per run. But they
    are stored in the order of their trace's id, so a range of those is cheap.
    """
    wanted = set(trace_ids)
    for first, last in _windows(sorted(wanted)):
        # Ids compare as text and only strictly, so the bounds lie just outside.
        within = [*filters, ("trace_id", ">", first[:-1] or "!")]
        for page in _search(server, "spans", shape, asked, within, "trace_id", f"{last}0"):
            for trace_id, spans in groupby(page, attrgetter("trace_id")):
                if trace_id in wanted:
                    yield trace_id, list(spans)


def _excluded(server: Server, kind: str, *more: str) -> str:
    """Some fields cost Opik a join, even in a search that finds nothing."""
    if kind == "traces" and (server.release() or ()) >= _EXPERIMENT_FIELD_SINCE:
        more = (*more, "experiment")
    return json.dumps([*_EXCLUDED[kind], *more])


def _written(filters: Sequence[Filter]) -> str:
    names = "field", "operator", "value"
    return json.dumps([dict(zip(names, one, strict=True)) for one in filters])


def _windows(ids: Sequence[str]) -> list[tuple[str, str]]:
    """Sorted ids as a few ranges, split at the longest pauses."""
    if not ids:
        return []
    try:
        seconds = list(map(seconds_in, ids))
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
    asked: Mapping[str, str],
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
            page = _request(server, kind, shape, asked, bounded, size)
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
    server: Server,
    kind: str,
    shape: Any,
    asked: Mapping[str, str],
    filters: Sequence[Filter],
    size: int,
) -> Page[Any]:
    params = {**asked, "size": size, "filters": _written(filters), "strip_attachments": True}
    server.searches.wait_for_turn()
    try:
        return server.read(kind, Page[shape], params=params, can_ask_less=size > SMALLEST_SEARCH)
    except NotFound:
        project = asked.get("project_id") or asked["project_name"]
        raise NotFound(
            "unreadable_source",
            f"Opik at {server.address} has no {kind} of the project {project} (HTTP 404).",
            "If the project was deleted, run both experiments again.",
        ) from None
