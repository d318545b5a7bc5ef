"""A record of task calls and failed evaluators, which `run_experiment` does not keep."""

import inspect
import logging
import time
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

# Where the SDK keeps the ids of the running experiment and item, with tracing on or off.
_CONTEXT_KEYS = "langfuse.propagated.experiment_id", "langfuse.propagated.experiment_item_id"
_log = logging.getLogger("langfuse")


class Place(NamedTuple):
    """Which run is under way. With tracing off, every trace id is zeros."""

    trace_id: str
    sdk_item_id: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One finished call of a task.

    Attributes:
        error: None where it returned.
        errors_logged: Whether the SDK's log would have shown an evaluator that raised after it.
    """

    item: Any
    place: Place
    error: str | None
    duration_ms: float
    errors_logged: bool


class Failure(NamedTuple):
    """One call of an evaluator that raised."""

    place: Place
    evaluator: str
    error: str


# By experiment id.
_calls: defaultdict[str, list[Call]] = defaultdict(list)
_failures: defaultdict[str, list[Failure]] = defaultdict(list)


def track_task(task: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a task for Langfuse's `run_experiment`, so that `load` knows how each call ended.

    The SDK drops an item whose task raised, and times nothing. With the wrapper, the loaded
    result has the crash, each run's duration and its attempts, and tells an evaluator that
    raised from one that skipped the item.
    The record stays in this process, under the experiment's id. The task's outputs and
    exceptions pass through unchanged.

    Args:
        task: A function or coroutine function that takes `item=`. To count attempts, put any
            retry decorator outside the wrapper.
    """

    @wraps(task)
    def tracked(*args: Any, **kwargs: Any) -> Any:
        finish = _start(kwargs.get("item", args[0] if args else None))
        try:
            output = task(*args, **kwargs)
        except BaseException as error:
            finish(error)
            raise
        if inspect.iscoroutine(output):
            return _awaited(output, finish)
        finish(None)
        return output

    @wraps(task)
    async def tracked_async(*args: Any, **kwargs: Any) -> Any:
        return await tracked(*args, **kwargs)

    # Decorators outside this one choose their own form by asking the same question.
    return tracked_async if inspect.iscoroutinefunction(task) else tracked


def recorded_calls(experiment_id: str) -> list[Call]:
    """The calls made under an experiment id, in the order that they ended."""
    return list(_calls.get(experiment_id, ()))


def recorded_failures(experiment_id: str) -> list[Failure]:
    """The calls of evaluators that raised under an experiment id, since this module's import."""
    return list(_failures.get(experiment_id, ()))


def _note_failure(record: logging.LogRecord) -> bool:
    """A log filter that lets all through. The line is all that is left of a failed evaluator."""
    match record.msg, record.args:
        case "Evaluator failed: %s" | "Composite evaluator failed: %s", (Exception() as error,):
            own = (
                frame.f_code.co_name
                for frame, _ in traceback.walk_tb(error.__traceback__)
                if not frame.f_globals.get("__name__", "").startswith("langfuse.")
            )
            experiment_id, place = _running()
            if experiment_id:
                _failures[experiment_id].append(
                    Failure(place, next(own, "evaluator"), _described(error))
                )
    return True


# From the import on, so that an evaluator that always raises shows without `track_task` too.
_log.addFilter(_note_failure)


async def _awaited(output: Awaitable[Any], finish: Callable[[BaseException | None], None]) -> Any:
    try:
        value = await output
    except BaseException as error:
        finish(error)
        raise
    finish(None)
    return value


def _start(item: Any) -> Callable[[BaseException | None], None]:
    (experiment_id, place), started = _running(), time.perf_counter()

    def finish(error: BaseException | None) -> None:
        if experiment_id:
            call = Call(
                item=item,
                place=place,
                error=None if error is None else _described(error),
                duration_ms=(time.perf_counter() - started) * 1000,
                errors_logged=_log.isEnabledFor(logging.ERROR) and _note_failure in _log.filters,
            )
            _calls[experiment_id].append(call)

    return finish


def _running() -> tuple[str | None, Place]:
    """The id of the running experiment, and the place in it."""
    from opentelemetry import context, trace  # comes with the Langfuse SDK

    values = map(context.get_value, _CONTEXT_KEYS)
    experiment_id, item_id = (value if isinstance(value, str) else None for value in values)
    trace_id = trace.format_trace_id(trace.get_current_span().get_span_context().trace_id)
    return experiment_id, Place(trace_id, item_id)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip(": ")
