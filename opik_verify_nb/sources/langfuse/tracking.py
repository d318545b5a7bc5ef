"""A record of task calls and failed evaluators, which `run_experiment` does not keep."""

import inspect
import logging
import time
import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

# Where the SDK keeps the running experiment's id, with tracing on or off.
_EXPERIMENT_ID = "langfuse.propagated.experiment_id"


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One finished call of a task. `error` is None where it returned."""

    item: Any
    trace_id: str
    error: str | None
    duration_ms: float


_calls: defaultdict[str, list[Call]] = defaultdict(list)
# By experiment and trace id: the evaluator's name and its error.
_failures: defaultdict[tuple[str | None, str], list[tuple[str, str]]] = defaultdict(list)


def track_task(task: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a task for Langfuse's `run_experiment`, so that `load` knows how each call ended.

    The SDK drops an item whose task raised, and times nothing. With the wrapper, the loaded
    result has the crash, each run's duration and its attempts, and the evaluators that raised.
    The record stays in this process, under the experiment's id. The task's outputs and
    exceptions pass through unchanged.

    Args:
        task: A function or coroutine function that takes `item=`. To count attempts, put any
            retry decorator outside the wrapper.
    """
    logging.getLogger("langfuse").addFilter(_note_failure)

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


def recorded_failures(experiment_id: str, trace_id: str) -> list[tuple[str, str]]:
    """The name and error of each evaluator that raised in a trace of an experiment."""
    return list(_failures.get((experiment_id, trace_id), ()))


def _note_failure(record: logging.LogRecord) -> bool:
    """A log filter that lets all through. The line is all that is left of a failed evaluator."""
    match record.msg, record.args:
        case "Evaluator failed: %s" | "Composite evaluator failed: %s", (Exception() as error,):
            own = (
                frame.f_code.co_name
                for frame, _ in traceback.walk_tb(error.__traceback__)
                if not frame.f_globals.get("__name__", "").startswith("langfuse.")
            )
            if (place := _place())[0] in _calls:
                _failures[place].append((next(own, "evaluator"), _described(error)))
    return True


async def _awaited(output: Awaitable[Any], finish: Callable[[BaseException | None], None]) -> Any:
    try:
        value = await output
    except BaseException as error:
        finish(error)
        raise
    finish(None)
    return value


def _start(item: Any) -> Callable[[BaseException | None], None]:
    (experiment_id, trace_id), started = _place(), time.perf_counter()

    def finish(error: BaseException | None) -> None:
        if experiment_id:
            call = Call(
                item=item,
                trace_id=trace_id,
                error=None if error is None else _described(error),
                duration_ms=(time.perf_counter() - started) * 1000,
            )
            _calls[experiment_id].append(call)

    return finish


def _place() -> tuple[str | None, str]:
    """The ids of the running experiment and of the current trace."""
    from opentelemetry import context, trace  # comes with the Langfuse SDK

    experiment_id = context.get_value(_EXPERIMENT_ID)
    trace_id = trace.format_trace_id(trace.get_current_span().get_span_context().trace_id)
    return experiment_id if isinstance(experiment_id, str) else None, trace_id


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip(": ")
