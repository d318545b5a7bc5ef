"""The trace files of `opik export`: each run's figures, its crash, and how it was scored."""

import csv
import io
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import MAX_BYTES, check_limit
from opik_verify_nb.sources.opik.traces import SCORING_SPAN, error_text, judges_of, task_figures
from opik_verify_nb.sources.opik.wire import ErrorInfo, Span, Trace
from opik_verify_nb.sources.opik_offline.mend import mended_json


class _Trace(Trace, kw_only=True):
    id: str
    duration: float | None = None
    total_estimated_cost: float | None = None


class _Span(Span, gc=False):
    output: Raw = Raw(b"null")


class _File(Struct):
    trace: _Trace
    spans: list[_Span] = []


class _Result(Struct, gc=False):
    name: str
    reason: str | None = None
    scoring_failed: bool = False
    category_name: str | None = None


class _Case(Struct):
    dataset_item: dict[str, Any]


class Scoring(Struct):
    """The SDK logs the whole test result on the span that scored it, failures included."""

    test_case: _Case
    score_results: tuple[_Result, ...]


class _Logged(Struct):
    output: Scoring


@dataclass(frozen=True, kw_only=True)
class Traced:
    """What one trace file shows."""

    duration_ms: float | None
    cost: float | None
    error: str | None
    judges: frozenset[str]
    scoring: Scoring | None


def read_trace(folder: Path, trace_id: str, task_only: bool) -> Traced | None:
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
        except (ValueError, KeyError, StopIteration, csv.Error, msgspec.MsgspecError):
            raise VerifyError(
                "unreadable_source",
                f"{path.name} is damaged or incomplete.",
                "Run `opik export` again with `--force`, in its default JSON format.",
            ) from None
        return _traced(file, task_only)
    return None


def _from_json(content: bytes) -> _File:
    try:
        return msgspec.json.decode(content, type=_File)
    except msgspec.DecodeError:
        # Python writes NaN and half emojis, which strict JSON does not have.
        value = json.loads(content, parse_constant=lambda _: None)
        return msgspec.json.decode(mended_json(value), type=_File)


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
        duration=float(duration) if duration else None,
        total_estimated_cost=float(cost) if cost else None,
        error_info=ErrorInfo(kind, message) if kind or message else None,
    )
    return _File(trace)


def _traced(file: _File, task_only: bool) -> Traced:
    whole = file.trace.duration, file.trace.total_estimated_cost or None
    duration, cost = task_figures(file.spans) if task_only else whole
    return Traced(
        duration_ms=duration,
        cost=cost,
        error=error_text(file.trace),
        judges=frozenset(judges_of(file.spans)),
        scoring=_scoring(file.spans),
    )


def _scoring(spans: list[_Span]) -> Scoring | None:
    for span in spans:
        if span.name == SCORING_SPAN:
            # Other versions of the SDK may log something else, which is then a loss.
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(span.output, type=_Logged).output
    return None
