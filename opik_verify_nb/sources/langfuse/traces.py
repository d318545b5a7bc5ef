"""What an experiment's traces say about each run: its end, cost and evaluations.

The SDK traces an item so:

    experiment-item-run
        experiment-item-task          the row of the experiment, which carries the scores
            the application's spans
        experiment-item-evaluation
            one span per evaluator, with any judge's spans below it
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from opik_verify_nb.sources.langfuse.records import Evaluation, Failure, Run, parsed
from opik_verify_nb.sources.langfuse.routes import Observation, Score, Task

_Children = Mapping[str | None, list[Observation]]
_NOTHING = "It returned no `Evaluation` with a value."


def read_runs(
    tasks: Sequence[Task],
    item_ids: Sequence[str],
    scores: Sequence[Score],
    spans: Mapping[str, Observation],
    read_outputs: Callable[[], Mapping[str, Any]],
) -> tuple[list[Run], list[Failure]]:
    """A run for each task, and the calls of evaluators that left no result.

    Args:
        tasks: Tasks that have ended.
        item_ids: The item of each.
        scores: The scores in their traces.
        spans: The observations in their traces, by id, with each task's own.
        read_outputs: Fetches the evaluators' outputs by span id. They are bulky, so it is called
            only where the scores leave a doubt.
    """
    children = defaultdict(list)
    for span in spans.values():
        children[span.parent_observation_id].append(span)
    called = [span for task in tasks for span in _evaluators(spans[task.id], children)]
    ended = [span for span in called if span.level != "ERROR"]
    own = [score for score in scores if score.source == "API"]
    outputs = read_outputs() if ended and (len(own) < len(ended) or zero_or_one(own)) else {}
    returned = {span.id: _results(outputs.get(span.id)) for span in ended}
    # The SDK stores a boolean as a number unless it is given a type. As such, it would not gate.
    booleans = {
        str(result["name"])
        for results in returned.values()
        for result in results or ()
        if isinstance(result["value"], bool) and "data_type" not in result
    }

    scored = defaultdict(list)
    for score in scores:
        kind = "BOOLEAN" if score.name in booleans else score.data_type
        # Annotations and the server's own judges may cover a sample only.
        evaluation = Evaluation(score.name, score.value, kind, score.comment, score.source == "API")
        scored[score.subject.kind, score.subject.id].append(evaluation)
    runs = []
    for task, item_id in zip(tasks, item_ids, strict=True):
        evaluations = [*scored["observation", task.id], *scored["trace", task.trace_id]]
        runs.append(_run(task, item_id, spans[task.id], children, evaluations))
    return runs, [
        Failure(span.name or "evaluator", span.status_message or _NOTHING)
        for span in called
        if span.level == "ERROR" or returned[span.id] == []
    ]


def zero_or_one(results: Sequence[Score | Evaluation]) -> list[str]:
    """The names of the numeric scores that hold only 0 and 1, as a boolean would."""
    numeric = [result for result in results if result.data_type == "NUMERIC"]
    return sorted({r.name for r in numeric} - {r.name for r in numeric if r.value not in (0, 1)})


def _results(output: Any) -> list[dict[str, Any]] | None:
    """The evaluations with a value in an evaluator's output; None if it is unread or masked."""
    results = parsed(output)
    if isinstance(results, list) and all(isinstance(r, dict) and "name" in r for r in results):
        return [result for result in results if "value" in result]
    return None


def _run(
    task: Task,
    item_id: str,
    span: Observation,
    children: _Children,
    evaluations: Sequence[Evaluation],
) -> Run:
    crashed = task.level == "ERROR"
    message = (span.status_message or "").strip() or "The task raised an error."
    below = [span, *_below(task.id, children)]
    costs = [each.total_cost or 0 for each in below if each.total_cost or each.cost_details]
    took = task.end_time - task.start_time if task.end_time else None
    return Run(
        item_id=item_id,
        output=None if crashed else parsed(task.output),
        error=message if crashed else None,
        duration_ms=None if took is None else took / timedelta(milliseconds=1),
        cost=math.fsum(costs) if costs else None,
        trace_id=task.trace_id,
        evaluations=evaluations,
    )


def _below(root: str, children: _Children) -> Iterator[Observation]:
    waiting = [root]
    while waiting:
        for span in children.get(waiting.pop(), ()):
            if span.id != root:  # each span has one parent, so only a loop could lead back
                waiting.append(span.id)
                yield span


def _evaluators(task: Observation, children: _Children) -> list[Observation]:
    if task.parent_observation_id is None:
        return []
    return [
        span
        for sibling in children[task.parent_observation_id]
        if sibling.name == "experiment-item-evaluation"
        for span in children.get(sibling.id, ())
        if span.type == "EVALUATOR"
    ]
