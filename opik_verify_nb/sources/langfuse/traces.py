"""What an experiment's traces say about each run: its end, cost and evaluations.

The SDK traces an item so:

    experiment-item-run
        experiment-item-task          the row of the experiment, which carries the scores
            the application's spans
        experiment-item-evaluation
            one span per evaluator, with any judge's spans below it
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from opik_verify_nb.sources.langfuse.records import Evaluation, Run, parsed
from opik_verify_nb.sources.langfuse.routes import Observation, Score, Task

_Children = Mapping[str | None, list[Observation]]


def read_runs(
    name: str,
    tasks: Sequence[Task],
    item_ids: Sequence[str],
    scores: Sequence[Score],
    spans: Mapping[str, Observation],
) -> tuple[list[Run], list[str]]:
    """A run for each task, and notes on the evaluators."""
    children = defaultdict(list)
    for span in spans.values():
        children[span.parent_observation_id].append(span)
    scored = defaultdict(list)
    for score in scores:
        # Annotations and the server's own judges may cover a sample only.
        routine = score.source == "API"
        evaluation = Evaluation(score.name, score.value, score.data_type, score.comment, routine)
        scored[score.subject.kind, score.subject.id].append(evaluation)

    evaluators = [_evaluators(spans.get(task.id), children) for task in tasks]
    failures = Counter(s.name for called in evaluators for s in called if s.level == "ERROR")
    worked = {span.name for called in evaluators for span in called if span.level != "ERROR"}
    runs = []
    for task, item_id, called in zip(tasks, item_ids, evaluators, strict=True):
        # An evaluator that never worked left no score whose absence elsewhere would show.
        broken = [
            Evaluation(span.name or "evaluator", None, "BOOLEAN", span.status_message)
            for span in called
            if span.name not in worked
        ]
        evaluations = [*scored["observation", task.id], *scored["trace", task.trace_id], *broken]
        runs.append(_run(task, item_id, spans.get(task.id), children, evaluations))
    notes = [
        f"{name}: the evaluator {evaluator} failed on {count:,} of {len(tasks):,} runs."
        for evaluator, count in failures.items()
    ]
    return runs, [*notes, *_untyped_booleans(name, scores)]


def _run(
    task: Task,
    item_id: str,
    span: Observation | None,
    children: _Children,
    evaluations: Sequence[Evaluation],
) -> Run:
    crashed = task.level == "ERROR"
    message = ((span and span.status_message) or "").strip() or "The task raised an error."
    below = [span, *_below(task.id, children)] if span else []
    costs = [each.total_cost or 0 for each in below if each.total_cost or each.cost_details]
    took = task.end_time - task.start_time if task.end_time else None
    return Run(
        item_id=item_id,
        output=None if crashed else parsed(task.output),
        error=message if crashed else None,
        state_unknown=took is None and not crashed,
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


def _evaluators(task: Observation | None, children: _Children) -> list[Observation]:
    if task is None or task.parent_observation_id is None:
        return []
    return [
        span
        for sibling in children[task.parent_observation_id]
        if sibling.name == "experiment-item-evaluation"
        for span in children.get(sibling.id, ())
        if span.type == "EVALUATOR"
    ]


def _untyped_booleans(name: str, scores: Sequence[Score]) -> list[str]:
    numeric = [score for score in scores if score.data_type == "NUMERIC"]
    names = {s.name for s in numeric} - {s.name for s in numeric if s.value not in (0, 1)}
    if not names:
        return []
    return [
        f"{name}: Langfuse holds only 0 and 1, as numbers, for {', '.join(sorted(names))}. "
        'A number gates only with a pass mark; an evaluation with data_type="BOOLEAN" needs none.'
    ]
