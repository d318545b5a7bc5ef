"""What a run's trace and spans show: why it crashed, who judged, and the task's own figures."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from opik_verify_nb.sources.opik.wire import ErrorInfo, Span, Trace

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


def run_facts(trace: Trace, spans: Sequence[Span], task_only: bool | None) -> RunFacts:
    """Read one trace.

    Args:
        trace: The trace.
        spans: All its spans.
        task_only: True for the task's own figures, False for the whole trace's. With None, the
            whole trace's stand in where no scoring ran inside it.
    """
    task, scoring = split_spans(spans)
    roots = [span for span in task if span.parent_span_id is None]
    scored_inside = bool(scoring) or trace.name == EVALUATION_TRACE
    if task_only is False or not (task_only or scored_inside):
        duration, cost, counted = trace.duration, trace.total_estimated_cost, spans
    else:
        durations = [span.duration for span in roots if span.duration is not None]
        duration = sum(durations) if durations else None
        cost, counted = sum(span.total_estimated_cost or 0 for span in task), task
    # The SDK starts to score only once the task has returned.
    returned = bool(scoring) and not any(span.error_info for span in roots)
    return RunFacts(
        duration_ms=duration,
        cost=cost or None,
        unpriced=any(map(is_unpriced, counted)),
        crash=None if returned else crash_text(trace.error_info),
        judges=judges_of(scoring),
    )


def crash_text(error: ErrorInfo | None) -> str | None:
    """The exception that ended a trace, unless only scoring raises that kind."""
    if error is None or error.exception_type in _SCORING_EXCEPTIONS:
        return None
    parts = (error.exception_type, error.message)
    return ": ".join(filter(None, parts)) or "The task raised an exception."


def is_unpriced(span: Span) -> bool:
    return bool(span.usage and span.usage.total_tokens) and not span.total_estimated_cost


def judges_of(scoring: Sequence[Span]) -> frozenset[str]:
    # A call that failed and was retried has the name asked for, not the one that answered.
    return frozenset(span.model for span in scoring if span.model and not span.error_info)


def split_spans(spans: Sequence[Span]) -> tuple[list[Span], list[Span]]:
    """Spans of any traces: those of the task, and those of scoring it."""
    children = defaultdict(list)
    for span in spans:
        children[span.parent_span_id].append(span)
    scoring = [
        span for span in spans if JUDGE_TAG in (span.tags or ()) or span.name == SCORING_SPAN
    ]
    for span in scoring:  # grows as it is walked
        scoring.extend(children.pop(span.id, ()))
    ids = {span.id for span in scoring}
    return [span for span in spans if span.id not in ids], scoring
