"""The trace files of `opik export`: each run's figures, its crash, and how it was scored."""

import csv
import io
import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.sources.limits import MAX_BYTES, check_limit
from opik_verify_nb.sources.opik.facts import SCORING_SPAN, RunFacts, run_facts, scoring_in
from opik_verify_nb.sources.opik.wire import NO_INPUT, ErrorInfo, Scoring, Span, Trace, Usage


class _Trace(Trace, kw_only=True):
    id: str
    input: Raw = NO_INPUT
    span_count: int | None = None
    usage: Usage | None = None


class _Span(Span, gc=False):
    output: Raw = Raw(b"null")


class _File(Struct):
    trace: _Trace
    spans: list[_Span] = []


@dataclass(frozen=True, kw_only=True)
class TraceFile:
    """What one trace file shows.

    Attributes:
        facts: Without a duration or cost where the task's were wanted and spans are lacking.
        input: What the task was given, as JSON.
        raised: Whether the trace ended in an exception, of the task or of its scoring.
        has_cost: Whether anything in the trace has a cost.
        lacks_spans: Whether the trace has spans that the file does not.
        lacks_task_figures: Whether the trace was timed, and its task's share cannot be told.
    """

    facts: RunFacts
    input: Raw
    raised: bool
    has_cost: bool
    lacks_spans: bool
    lacks_task_figures: bool
    scoring: Scoring | None


def read_trace(folder: Path, trace_id: str, task_only: bool | None) -> TraceFile | None:
    """A run's trace, if it was exported.

    Raises:
        VerifyError: Its file is damaged.
    """
    for suffix, parse in ((".json", _from_json), (".csv", _from_csv)):
        path = folder / f"trace_{Path(trace_id).name}{suffix}"
        if not path.is_file():
            continue
        check_limit(path.name, path.stat().st_size, MAX_BYTES, "bytes")
        try:
            file = parse(path.read_bytes())
        except ValueError, KeyError, StopIteration, csv.Error, msgspec.MsgspecError:
            raise VerifyError(
                "unreadable_source",
                f"{path.name} is damaged or incomplete.",
                "Run `opik export` again with `--force`, in its default JSON format.",
            ) from None
        return _trace_file(file, task_only)
    return None


def _from_json(content: bytes) -> _File:
    try:
        return msgspec.json.decode(content, type=_File)
    except msgspec.DecodeError:
        # Python writes NaN and half emojis, which strict JSON does not have.
        value = json.loads(content, parse_constant=lambda _: None)
        return msgspec.json.decode(msgspec.json.encode(storable(value)), type=_File)


def _from_csv(content: bytes) -> _File:
    """Only the trace's own fields: the SDK's CSV writer leaves out spans that differ in theirs."""
    csv.field_size_limit(2**31 - 1)
    row = next(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""), strict=True))
    if None in row.values():
        raise ValueError("a short row")
    duration, cost = (row[f"trace_{name}"] for name in ("duration", "total_estimated_cost"))
    kind, message = (row.get(f"trace_error_info_{name}") for name in ("exception_type", "message"))
    trace = _Trace(
        id=row["trace_id"],
        name=row.get("trace_name"),
        span_count=int(row.get("trace_span_count") or 0),
        duration=float(duration) if duration else None,
        total_estimated_cost=float(cost) if cost else None,
        error_info=ErrorInfo(kind, message) if kind or message else None,
    )
    return _File(trace)


def _trace_file(file: _File, task_only: bool | None) -> TraceFile:
    trace = file.trace
    facts = run_facts(trace, file.spans, task_only)
    lacks_spans = len(file.spans) < (trace.span_count or 0)
    if lacks_spans and task_only is not False:
        facts = facts._replace(duration_ms=None, cost=None, unpriced=False)
    elif lacks_spans and trace.usage and trace.usage.total_tokens and not facts.cost:
        facts = facts._replace(unpriced=True)
    return TraceFile(
        facts=facts,
        input=trace.input.copy(),  # a view would keep the whole file in memory
        raised=trace.error_info is not None,
        has_cost=bool(trace.total_estimated_cost),
        lacks_spans=lacks_spans,
        lacks_task_figures=trace.duration is not None and facts.duration_ms is None,
        scoring=_scoring(file.spans),
    )


def _scoring(spans: list[_Span]) -> Scoring | None:
    logged = (scoring_in(span.output) for span in spans if span.name == SCORING_SPAN)
    return next((each for each in logged if each and each.test_case.dataset_item is not None), None)
