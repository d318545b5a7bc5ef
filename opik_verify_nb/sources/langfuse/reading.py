"""Reading experiments' rows and traces, and waiting until the server has all of them.

Nothing marks a Langfuse run as finished. Spans, scores and the server's own judges all come late.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.langfuse import dataset, judges, routes
from opik_verify_nb.sources.langfuse.identity import local_ids
from opik_verify_nb.sources.langfuse.routes import Rule, Summary, Task
from opik_verify_nb.sources.langfuse.server import Server
from opik_verify_nb.sources.langfuse.traces import Trace, split_traces
from opik_verify_nb.sources.waiting import wait_until_settled

QUIET_SECONDS = 30.0  # Langfuse says that a write usually shows after 15 to 30 s
LONGEST_LAG_SECONDS = 600.0  # and at worst after ten minutes
_PROBED_TRACES = 10


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What the server held of one experiment at one time.

    Attributes:
        item_ids: The item of each task.
        traces: One for each task whose span has arrived, oldest first.
        unjudged: By task id, the scores that the server's own judges still owe.
        judges_known: Whether the server's rules say exactly which runs its judges score.
        read_at: When the reading began, in seconds since the epoch.
        changed_at: When the experiment last changed, likewise.
    """

    summary: Summary
    tasks: list[Task]
    item_ids: list[str]
    traces: list[Trace]
    unjudged: dict[str, set[str]]
    judges_known: bool
    read_at: float
    changed_at: float

    @property
    def shortfall(self) -> str | None:
        """How the rows and spans contradict each other."""
        if len(self.tasks) != (count := self.summary.item_count):
            return f"has {count:,} runs by Langfuse's count, but {len(self.tasks):,} were sent"
        if any(task.end_time is None for task in self.tasks):
            return "has a task that has not ended"
        if len(self.traces) < len(self.tasks):
            return "has a run whose trace has not arrived"
        return None

    @property
    def is_young(self) -> bool:
        return self.read_at - self.changed_at < LONGEST_LAG_SECONDS

    @property
    def is_quiet(self) -> bool:
        return self.read_at - self.changed_at >= QUIET_SECONDS


def read_settled(
    server: Server, summaries: Sequence[Summary], sizes: Sequence[int | None]
) -> list[Reading]:
    """A reading of each experiment, once it has settled or the wait is over.

    Args:
        server: The server.
        summaries: The experiments.
        sizes: How many runs each should have, where that is known.

    Raises:
        VerifyError: One is still being written, or is a merger of several runs.
    """
    rules = routes.rules(server)
    readings: list[Reading] = []

    def current() -> dict[str, Summary]:
        return {each.id: each for each in routes.summaries(server, "id", [s.id for s in summaries])}

    def read() -> list[Reading]:
        if not readings:
            readings.extend(_read(server, summary, rules) for summary in summaries)
            return readings
        by_id = current()
        for n, (old, size) in enumerate(zip(readings, sizes, strict=True)):
            summary = by_id.get(old.summary.id, old.summary)
            if _awaited(old, size) and _is_stale(server, old, summary):
                readings[n] = _follow(old, _read(server, summary, rules))
        return readings

    wait_until_settled(
        read, lambda found: next(filter(None, map(_awaited, found, sizes, strict=True)), None)
    )
    counts = {key: summary.item_count for key, summary in current().items()}
    for reading, size in zip(readings, sizes, strict=True):
        fault = reading.shortfall
        if counts.get(reading.summary.id) != reading.summary.item_count:
            fault = "changed while it was being read"
        elif _awaited(reading, size) and not reading.unjudged:  # which count as missing results
            fault = fault or "is still being written"
        if fault:
            raise VerifyError(
                "unfinished_experiment",
                f"{reading.summary.name} {fault}.",
                "Try again when it has ended and Langfuse has caught up, which can take ten "
                "minutes.",
            )
    return readings


def _read(server: Server, summary: Summary, rules: Sequence[Rule] | None) -> Reading:
    read_at = time.time()
    tasks = routes.tasks(server, summary.id)
    item_ids = _item_ids(summary, tasks)
    trace_ids = list(dict.fromkeys(task.trace_id for task in tasks))
    spans = routes.observations(server, trace_ids)
    evaluated = any(span.type == "EVALUATOR" for span in spans.values())
    outputs = routes.evaluator_outputs(server, tasks) if evaluated else {}
    traces = split_traces(tasks, spans, routes.scores(server, trace_ids), outputs)
    scores = [score for trace in traces for score in trace.scores]
    writes = [score.updated_at for score in scores if score.source != "ANNOTATION"]
    return Reading(
        summary=summary,
        tasks=tasks,
        item_ids=item_ids,
        traces=traces,
        unjudged=judges.unscored(rules or (), summary, tasks, scores),
        judges_known=rules is not None
        and all(judges.covers(rule, summary) is not None for rule in rules),
        read_at=read_at,
        # The clock that stamped them may run ahead of ours.
        changed_at=min(read_at, max([summary.end_time or summary.start_time, *writes]).timestamp()),
    )


def _item_ids(summary: Summary, tasks: Sequence[Task]) -> list[str]:
    ids = [task.experiment_item_id for task in tasks]
    if not summary.dataset_id:
        ids = local_ids([dataset.traced_content(task) for task in tasks], ids)
    versions = {task.experiment_item_version for task in tasks}
    if len(set(ids)) < len(ids):
        fault = f"holds {len(ids):,} runs of {len(set(ids)):,} items"
    elif len(versions) > 1 and not dataset.is_prompt_experiment(tasks):
        fault = f"holds runs on {len(versions):,} versions of its dataset"
    else:
        return ids
    raise VerifyError(
        "merged_runs",
        f"{summary.name} {fault}. Langfuse merges runs that share a run name, so an old pass "
        "could hide a new failure.",
        "Run the experiment again, each item once, under a new run_name.",
    )


def _follow(old: Reading, new: Reading) -> Reading:
    """`new`, with a change dated by when it was seen if its own stamp does not show it."""
    if (new.summary, new.traces) == (old.summary, old.traces):
        return replace(new, changed_at=old.changed_at)
    return new if new.changed_at > old.changed_at else replace(new, changed_at=new.read_at)


def _is_scored(trace: Trace) -> bool:
    """The SDK sends an evaluator's scores after any that the task wrote, so they come last."""
    stored = bool(trace.calls and trace.sdk_scores) and not any(
        result.value is not None for result in trace.unstored
    )
    masked = any(call.results is None and not call.error for call in trace.calls)
    return trace.crashed or (stored and not masked)


def _awaited(reading: Reading, size: int | None) -> str | None:
    name = reading.summary.name
    if reading.is_young:
        if reading.shortfall:
            return f"Langfuse to store the traces of {name}"
        if reading.unjudged:
            return f"Langfuse's judge to score {len(reading.unjudged):,} runs of {name}"
    whole = len(reading.tasks) >= (size or 0) and all(map(_is_scored, reading.traces))
    if reading.is_quiet or (whole and reading.judges_known):
        return None
    return f"further scores or runs of {name} to reach Langfuse"


def _is_stale(server: Server, old: Reading, summary: Summary) -> bool:
    """Whether a whole new reading is worth its requests. One request asks for the last scores."""
    due = not old.is_quiet and time.time() - old.changed_at >= QUIET_SECONDS
    if due or summary != old.summary or old.shortfall:
        return True
    # Judges work through a run from its start.
    last = [t for t in old.traces if t.task.id in old.unjudged or not old.unjudged]
    last = last[-_PROBED_TRACES:]
    subjects = {subject for trace in last for subject in (trace.task.id, trace.task.trace_id)}
    known = {score.id for trace in last for score in trace.scores}
    found = routes.scores(server, list(dict.fromkeys(trace.task.trace_id for trace in last)))
    return any(score.id not in known and score.subject.id in subjects for score in found)
