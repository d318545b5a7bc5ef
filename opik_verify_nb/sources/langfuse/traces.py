"""What an experiment's traces say about each run: its end, cost and evaluations.

The SDK traces an item so:

    experiment-item-run
        experiment-item-task          the row of the experiment, which carries the scores
            the application's spans
        experiment-item-evaluation
            one span per evaluator, with its results as output and any judge's spans below it

The scores travel apart from the spans. They come later, and the server may drop them without an
error, so each evaluator's span says which scores a run should have.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from opik_verify_nb.sources.langfuse.records import Evaluation, Run, missing_results, parsed
from opik_verify_nb.sources.langfuse.routes import Observation, Score, Task

_Children = Mapping[str | None, list[Observation]]
_TYPES = (None, "NUMERIC", "BOOLEAN", "CATEGORICAL", "TEXT", "CORRECTION")
# The SDK stamps a score within a second or so. One that is stamped later was added afterwards.
_STAMPED_WITHIN = timedelta(seconds=10)


class Call(NamedTuple):
    """One call of an evaluator. `results` is None where it raised, or a mask hides them."""

    evaluator: str
    error: str | None
    results: list[Evaluation] | None


@dataclass(frozen=True, kw_only=True)
class Trace:
    """One run's part of a trace.

    Attributes:
        spans: The task's own span, then those below it.
        calls: The calls of the SDK's evaluators.
        scores: The scores on those spans, on their parent and on the trace.
    """

    task: Task
    spans: list[Observation]
    calls: list[Call]
    scores: list[Score]

    @property
    def crashed(self) -> bool:
        return self.task.level == "ERROR"

    @property
    def sdk_scores(self) -> list[Score]:
        """The scores that are where the SDK puts an evaluator's."""
        return [s for s in self.scores if s.source == "API" and s.subject.id == self.task.id]

    @property
    def returned(self) -> list[Evaluation]:
        return [result for call in self.calls for result in call.results or ()]

    @property
    def unstored(self) -> list[Evaluation]:
        """The results that an evaluator returned and that the server has no score for."""
        returned, stored = self.returned, self.sdk_scores
        short = Counter(each.name for each in returned) - Counter(each.name for each in stored)
        for score in stored if short else ():
            same = (e for e in returned if (e.name, e.value) == (score.name, score.value))
            if (match := next(same, None)) is not None:
                returned.remove(match)
        return [each for each in returned if each.name in short]


def split_traces(
    tasks: Sequence[Task],
    spans: Mapping[str, Observation],
    scores: Sequence[Score],
    outputs: Mapping[str, Any],
) -> list[Trace]:
    """A Trace for each task whose span has arrived. `outputs` are the evaluators', by span id."""
    children, scored = defaultdict(list), defaultdict(list)
    for span in spans.values():
        children[span.parent_observation_id].append(span)
    for score in scores:
        scored[score.subject.id].append(score)
    traces = []
    for task in (task for task in tasks if task.id in spans):
        own = [spans[task.id], *_below(task.id, children)]
        parent = spans.get(own[0].parent_observation_id or "")
        around = [parent] if parent and parent.name == "experiment-item-run" else []
        subjects = [*(span.id for span in (*own, *around)), task.trace_id]
        traces.append(
            Trace(
                task=task,
                spans=own,
                calls=[_call(span, outputs.get(span.id)) for span in _evaluators(own[0], children)],
                scores=[score for subject in subjects for score in scored.get(subject, ())],
            )
        )
    return traces


def read_runs(
    traces: Sequence[Trace], item_ids: Sequence[str], unjudged: Mapping[str, set[str]]
) -> list[Run]:
    """A run for each trace. `unjudged` has the scores that the server's judges owe, by task id."""
    # The SDK stores a boolean as a number unless it is given a type. As such, it would not gate.
    booleans = {
        each.name
        for trace in traces
        for each in trace.returned
        if isinstance(each.value, bool) and each.data_type is None
    }
    evaluators = _Evaluators(traces)
    runs = []
    for trace, item_id in zip(traces, item_ids, strict=True):
        found = [
            Evaluation(s.name, s.value, s.data_type, s.comment, by_person=True)
            if s.source == "ANNOTATION"
            else Evaluation(
                s.name, s.value, "BOOLEAN" if s.name in booleans else s.data_type, s.comment
            )
            for s in trace.scores
        ]
        found += trace.unstored
        if not trace.crashed:
            present = {each.name for each in found if not each.by_person}
            found += [each for each in evaluators.missing(trace) if each.name not in present]
        found += missing_results(
            unjudged.get(trace.task.id, ()), "Langfuse's judge failed, or has not run yet."
        )
        runs.append(_run(trace, item_id, found))
    return runs


class _Evaluators:
    """What all of an experiment's traces show of its evaluators, each of which gets every run."""

    def __init__(self, traces: Sequence[Trace]):
        judged = [trace for trace in traces if not trace.crashed]
        self.calls_per_run: Counter[str] = Counter()  # lambdas share a name
        self.names: defaultdict[str, set[str]] = defaultdict(set)
        empty: Counter[str] = Counter()
        for trace in judged:
            self.calls_per_run |= Counter(call.evaluator for call in trace.calls)
            empty.update({call.evaluator for call in trace.calls if call.results == []})
            for call in trace.calls:
                self.names[call.evaluator].update(each.name for each in call.results or ())
        # The SDK turns a bare value into no result, just as it does a skip.
        self.never_worked = {
            name
            for name, calls in self.calls_per_run.items()
            if empty[name] == len(judged) and len(self.names[name]) < calls
        }
        self.stored = {score.name for trace in judged for score in trace.sdk_scores}
        self.routine = set() if self.calls_per_run else _booleans_of_the_run(judged)

    def missing(self, trace: Trace) -> Iterator[Evaluation]:
        """The results that a run should have had from an evaluator that did not skip it."""
        returned = {each.name for each in trace.returned}
        unexplained = [score.name for score in trace.sdk_scores if score.name not in returned]
        masked = [call for call in trace.calls if call.results is None and not call.error]

        def names(evaluator: str) -> set[str]:
            """Those of its results on other runs; where there are none, the function's own."""
            known = self.names[evaluator] or (self.stored - {*unexplained} if masked else set())
            return known - returned or {evaluator}

        for call in trace.calls:
            if call.error:
                why = f"{call.evaluator} raised an error: {call.error}"
                yield from missing_results(names(call.evaluator), why)
        if len(unexplained) < len(masked):
            lost = {name for call in masked for name in names(call.evaluator)}
            yield from missing_results(lost, "No score was stored, and a mask hides the result.")
        absent = self.calls_per_run - Counter(call.evaluator for call in trace.calls)
        for evaluator in absent:
            why = f"The trace has no call of {evaluator}."
            yield from missing_results(self.names[evaluator] - returned or self.stored, why)
        why = "It returned no `Evaluation` for any item."
        yield from missing_results(self.never_worked, why)
        yield from missing_results(
            self.routine, "No span shows if its evaluator raised or skipped."
        )


def _booleans_of_the_run(traces: Sequence[Trace]) -> set[str]:
    """The names of boolean scores that were written during the run, and not added to it later."""
    end: datetime | None = max((t.task.end_time or t.task.start_time for t in traces), default=None)
    return {
        score.name
        for trace in traces
        for score in trace.scores
        if (score.source, score.data_type) == ("API", "BOOLEAN")
        and end is not None
        and score.timestamp <= end + _STAMPED_WITHIN
    }


def _call(span: Observation, output: Any) -> Call:
    evaluator, results = span.name or "evaluator", parsed(output)
    if span.level == "ERROR":
        return Call(evaluator, span.status_message or "no message", None)
    if not isinstance(results, list) or not all(map(_is_result, results)):
        return Call(evaluator, None, None)
    return Call(evaluator, None, [_evaluation(result) for result in results])


def _evaluation(result: Mapping[str, Any]) -> Evaluation:
    value = result.get("value")
    if value in ("NaN", "Infinity", "-Infinity"):  # numbers that the SDK writes as text
        value = float(value)
    return Evaluation(result["name"], value, result.get("data_type"), result.get("comment"))


def _is_result(value: Any) -> bool:
    named = isinstance(value, dict) and isinstance(value.get("name"), str)
    return named and value.get("data_type") in _TYPES


def _run(trace: Trace, item_id: str, evaluations: Sequence[Evaluation]) -> Run:
    task = trace.task
    message = (trace.spans[0].status_message or "").strip() or "The task raised an error."
    priced = [span for span in trace.spans if span.total_cost or span.cost_details]
    took = task.end_time - task.start_time if task.end_time else None
    return Run(
        item_id=item_id,
        output=None if trace.crashed else parsed(task.output),
        error=message if trace.crashed else None,
        duration_ms=None if took is None else took / timedelta(milliseconds=1),
        cost=math.fsum(span.total_cost or 0 for span in priced) if priced else None,
        unpriced=any(
            any((span.usage_details or {}).values()) and not (span.total_cost or span.cost_details)
            for span in trace.spans
        ),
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
