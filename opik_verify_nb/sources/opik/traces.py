"""What only traces and spans show: why a task crashed, who judged, and the task's own figures."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import decode
from opik_verify_nb.sources.opik.connection import Server, short_read
from opik_verify_nb.sources.opik.wire import Page, Span, Trace

JUDGE_TAG = "__opik_eval_internal__"
SPANS_PER_REQUEST = 2000
SCORING_SPAN = "metrics_calculation"
_BULKY = ["input", "output", "metadata"]
_MARGIN_SECONDS = 60


def read_trace(server: Server, trace_id: str) -> Trace | None:
    """A trace, if the server gives it at the first try."""
    path = f"traces/{quote(trace_id, safe='')}"
    return server.glance(path, Trace, params={"strip_attachments": True})


def error_text(trace: Trace | None) -> str | None:
    """The exception that ended a trace."""
    if trace is None or trace.error_info is None:
        return None
    parts = (trace.error_info.exception_type, trace.error_info.message)
    return ": ".join(filter(None, parts)) or "The task raised an exception."


def judge_models(server: Server, project_id: str, trace_id: str) -> set[str]:
    """The models that scored one trace; none if the server does not say."""
    params = {
        "project_id": project_id,
        "trace_id": trace_id,
        "size": 200,
        "truncate": True,
        "exclude": json.dumps(_BULKY),
    }
    page = server.glance("spans", Page[Span], params=params)
    return judges_of(page.content if page else [])


def judges_of(spans: Sequence[Span]) -> set[str]:
    """The models that answered in one trace's scoring spans."""
    _, judging = split_spans(spans)
    # A call that failed and was retried has the name asked for, not the one that answered.
    return {span.model for span in judging if span.model and not span.error_info}


def split_spans(spans: Sequence[Span]) -> tuple[list[Span], list[Span]]:
    """One trace's spans: those of the task, and those of scoring it."""
    children = defaultdict(list)
    for span in spans:
        children[span.parent_span_id].append(span)
    judging = [
        span for span in spans if JUDGE_TAG in (span.tags or ()) or span.name == SCORING_SPAN
    ]
    for span in judging:  # grows as it is walked
        judging.extend(children.pop(span.id, ()))
    ids = {span.id for span in judging}
    return [span for span in spans if span.id not in ids], judging


def task_figures(spans: Sequence[Span]) -> tuple[float | None, float | None]:
    """The duration in ms and the cost of one trace without its judge."""
    task, _ = split_spans(spans)
    durations = [s.duration for s in task if s.parent_span_id is None and s.duration is not None]
    cost = sum(span.total_estimated_cost or 0 for span in task)
    return sum(durations) if durations else None, cost or None


def with_task_figures(
    server: Server, name: str, project_id: str | None, runs: pd.DataFrame
) -> pd.DataFrame:
    """The runs, with the task's own `duration_ms` and `cost` in place of the trace's.

    Raises:
        VerifyError: A timed run has no task span. Going on would quietly weaken the latency gate.
    """
    spans: dict[str | None, list[Span]] = {id: [] for id in runs["trace_id"]}
    if project_id and spans:
        for span in _spans_between(server, project_id, *_time_range(runs)):
            if span.trace_id in spans:
                spans[span.trace_id].append(span)
    figures = pd.DataFrame(
        [task_figures(spans[id]) for id in runs["trace_id"]],
        columns=["duration_ms", "cost"],
        index=runs.index,
        dtype="float64",
    )
    if lost := (figures["duration_ms"].isna() & runs["duration_ms"].notna()).sum():
        raise VerifyError(
            "unreadable_source",
            f"Opik has no task span for {lost:,} of the {len(runs):,} runs of {name}, "
            "so the task cannot be measured apart from its judge.",
            "Read both experiments without `task_only`.",
        )
    return runs.assign(duration_ms=figures["duration_ms"], cost=figures["cost"])


def _time_range(runs: pd.DataFrame) -> Iterable[str | None]:
    """From the first run's start to the last one's end, by the time that opens a UUIDv7."""
    ids = runs["trace_id"]
    if not ids.str.match(r"0[0-9a-f]{7}-[0-9a-f]{4}-7").all():
        return None, None
    first, last = (int(id[:8] + id[9:13], 16) / 1000 for id in (ids.min(), ids.max()))
    longest = runs["duration_ms"].fillna(0).max() / 1000
    limits = first - _MARGIN_SECONDS, last + longest + _MARGIN_SECONDS
    return (datetime.fromtimestamp(t, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") for t in limits)


def _spans_between(
    server: Server, project_id: str, start: str | None, end: str | None
) -> Iterator[Span]:
    """Spans cannot be asked for by experiment, and asking by trace is a request per run."""
    asked = {"project_id": project_id, "limit": SPANS_PER_REQUEST, "exclude": _BULKY}
    window = {"from_time": start, "to_time": end} if start else {}
    last = ""
    while True:
        cursor = {"last_retrieved_id": last} if last else {}
        body = server.send("spans/search", method="POST", json=asked | window | cursor)
        spans = [decode(line, Span, product="Opik") for line in body.splitlines() if line]
        # Only an empty reply proves the end: a short one may have been capped or cut.
        if not spans:
            return
        if last and spans[-1].id >= last:
            raise short_read("the same spans twice")
        yield from spans
        last = spans[-1].id
