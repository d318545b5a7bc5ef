"""What a run's trace and spans show: why it crashed, who judged, and the task's own figures."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from opik_verify_nb.sources.opik.wire import ErrorInfo, LoggedScoring, Scoring, Span, Trace

CRASHED = "The task ended with no output."
JUDGE_TAG = "__opik_eval_internal__"
SCORING_SPAN = "metrics_calculation"
# The SDK's name for a trace in which it runs a task and then scores it.
EVALUATION_TRACE = "evaluation_task"
# The SDK raises these while it scores, and then strips the output as it does after a crash.
_SCORING_EXCEPTIONS = {"ScoreMethodMissingArguments", "MetricComputationError"}


class RunFacts(NamedTuple):
    """One run, by its trace.

    Attributes:
        duration_ms: None where the task's own time was wanted and cannot be told.
        unpriced: Whether a model call that counts towards `cost` has tokens and no price.
        crash: The task's exception. None if there was none, or if the scoring raised it.
        judges: The models that answered in the scoring spans.
    """

    duration_ms: float | None
    cost: float | None
    unpriced: bool
    crash: str | None
    judges: frozenset[str]


class SpanFacts(Struct, frozen=True, gc=False):
    """All that is kept of one trace's spans. The defaults are those of a trace without any."""

    task_ms: float | None = None
    task_cost: float | None = None
    task_unpriced: bool = False
    task_raised: bool = False
    unpriced: bool = False
    scored: bool = False
    judges: frozenset[str] = frozenset()


def run_facts(trace: Trace, spans: Sequence[Span], task_only: bool | None) -> RunFacts:
    """Read one trace.

    Args:
        trace: The trace.
        spans: All its spans.
        task_only: True for the task's own figures, False for the whole trace's. With None, the
            whole trace's stand in where no scoring ran inside it.
    """
    return with_trace(span_facts(spans), trace, task_only)


def span_facts(spans: Sequence[Span]) -> SpanFacts:
    """Sum up one trace's spans. The task is all that is not below a scoring span."""
    parents = {span.id: span.parent_span_id for span in spans}
    scoring = {
        span.id
        for span in spans
        if span.name == SCORING_SPAN or (span.tags and JUDGE_TAG in span.tags)
    }
    task_ms, task_cost, judges = None, 0.0, set()
    task_unpriced = task_raised = unpriced = False
    for span in spans:
        cost = span.total_estimated_cost
        lacks_price = not cost and span.usage is not None and bool(span.usage.total_tokens)
        unpriced |= lacks_price
        if span.id in scoring or _is_below(span.parent_span_id, scoring, parents):
            # A call that failed and was retried has the name asked for, not the one that answered.
            if span.model and not span.error_info:
                judges.add(span.model)
            continue
        task_cost += cost or 0
        task_unpriced |= lacks_price
        if span.parent_span_id is None:
            task_raised |= span.error_info is not None
            if span.duration is not None:
                task_ms = (task_ms or 0) + span.duration
    return SpanFacts(
        task_ms, task_cost, task_unpriced, task_raised, unpriced, bool(scoring), frozenset(judges)
    )


def with_trace(spans: SpanFacts, trace: Trace, task_only: bool | None) -> RunFacts:
    """As `run_facts`, for spans that are already summed up."""
    scored_inside = spans.scored or trace.name == EVALUATION_TRACE
    if task_only is False or not (task_only or scored_inside):
        duration, cost, unpriced = trace.duration, trace.total_estimated_cost, spans.unpriced
    else:
        duration, cost, unpriced = spans.task_ms, spans.task_cost, spans.task_unpriced
    # The SDK starts to score only once the task has returned.
    returned = spans.scored and not spans.task_raised
    crash = None if returned else crash_text(trace.error_info)
    return RunFacts(duration, cost or None, unpriced, crash, spans.judges)


def crash_text(error: ErrorInfo | None) -> str | None:
    """The exception that ended a trace, unless only scoring raises that kind."""
    if error is None or error.exception_type in _SCORING_EXCEPTIONS:
        return None
    parts = (error.exception_type, error.message)
    return ": ".join(filter(None, parts)) or "The task raised an exception."


def scoring_in(output: Raw) -> Scoring | None:
    """What a scoring span logged. None if it raised, or another SDK logged something else."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(output, type=LoggedScoring).output
    return None


def judge_name(configured: str | None, answered: Collection[str]) -> str | None:
    """A config is only what someone wrote, so it does not hide another model in the spans."""
    if not configured:
        return ", ".join(sorted(answered)) or None
    others = sorted(model for model in answered if bare_model(model) != bare_model(configured))
    if not others:
        return configured
    too = "also " if len(others) < len(answered) else ""
    return f"{configured} ({', '.join(others)} {too}answered)"


def bare_model(name: str) -> str:
    """A config says `openai/gpt-5-nano` where a span says `gpt-5-nano-2025-08-07`."""
    return re.sub(r".*/|-\d{4}-?\d\d-?\d\d$", "", name)


def _is_below(span_id: str | None, tops: set[str], parents: dict[str, str | None]) -> bool:
    for _ in parents:  # bounded, as ids that a client chose could form a ring
        if span_id is None or span_id in tops:
            break
        span_id = parents.get(span_id)
    return span_id in tops
