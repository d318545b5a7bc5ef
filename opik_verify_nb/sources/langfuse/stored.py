"""Experiments that a Langfuse server holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.langfuse import dataset, judges, links, routes
from opik_verify_nb.sources.langfuse.lookup import find_experiments
from opik_verify_nb.sources.langfuse.reading import Reading, read_settled
from opik_verify_nb.sources.langfuse.records import (
    Evaluation,
    Item,
    Run,
    assemble,
    failure_notes,
    timestamp,
    with_run_scores,
)
from opik_verify_nb.sources.langfuse.routes import Score
from opik_verify_nb.sources.langfuse.server import connect
from opik_verify_nb.sources.langfuse.traces import read_runs

_NO_DATASET = Gap(Fact.ITEMS, Remedy.RUN_ON_DATASET)


def read_experiments(references: Sequence[str], *, client: Any = None) -> list[Experiment]:
    """Read stored experiments, in order. A compare URL gives each of its experiments.

    Experiments that are read together share their look-ups, and any wait for a young run.

    Args:
        references: Ids or names, with or without `langfuse:`, or URLs. A URL's host is never
            contacted.
        client: A `langfuse.Langfuse`. Without one, the `LANGFUSE_*` variables apply.

    Raises:
        VerifyError: Langfuse cannot be read, or an experiment is absent, still being written or
            a merger of several runs.
    """
    wanted = [each for text in references for each in links.experiment_ids(text) or (text,)]
    with connect(client) as server:
        names = cache(lambda: {each.id: each.name for each in routes.datasets(server)})
        items_at = cache(partial(routes.dataset_items, server))
        chosen = find_experiments(server, wanted, names)
        summaries = list({summary.id: summary for summary in chosen}.values())
        suites = [names().get(s.dataset_id) if s.dataset_id else None for s in summaries]
        sizes = [len(items_at(suite, None)) if suite else None for suite in suites]
        readings = read_settled(server, summaries, sizes)
        run_scores = routes.run_scores(server, [summary.id for summary in summaries])
        base = Info(name="", source="langfuse", server=server.address)
        experiments = {
            reading.summary.id: _experiment(
                replace(base, suite_name=suite), reading, run_scores, partial(items_at, suite)
            )
            for reading, suite in zip(readings, suites, strict=True)
        }
    return [experiments[summary.id] for summary in chosen]


def _experiment(
    info: Info, reading: Reading, run_scores: Sequence[Score], items_at: dataset.ItemsAt
) -> Experiment:
    summary, tasks, item_ids = reading.summary, reading.tasks, reading.item_ids
    runs = read_runs(reading.traces, item_ids, reading.unjudged)
    version = dataset.pinned_version(summary, tasks)
    info = replace(
        info,
        name=summary.name,
        experiment_id=summary.id,
        created_at=timestamp(summary.start_time),
        project_id=next((trace.spans[0].project_id for trace in reading.traces), None),
        ended_at=timestamp(summary.end_time) if summary.end_time else None,
        suite_id=summary.dataset_id,
        suite_version=timestamp(version) if version else None,
        config=summary.metadata or {},
        judge_model=_judge_model(reading),
        notes=_notes(reading, runs),
    )
    own = sorted((s for s in run_scores if s.subject.id == summary.id), key=lambda s: s.timestamp)
    info = with_run_scores(info, [Evaluation(s.name, s.value, s.data_type) for s in own])
    if info.suite_name is None:
        info = replace(info, export_complete=False, gaps=(_NO_DATASET,))
        items = [
            Item(id=item_id, content=dataset.traced_content(task), exact=False)
            for item_id, task in zip(item_ids, tasks, strict=True)
        ]
    else:
        info, items = dataset.dataset_items(info, summary, tasks, items_at)
    project = info.project_id and links.project_url(str(info.server), info.project_id)
    return assemble(info, items, runs, project)


def _judge_model(reading: Reading) -> str | None:
    stated = (reading.summary.metadata or {}).get("judge_model")
    own = judges.versions([score for trace in reading.traces for score in trace.scores])
    return ", ".join(str(each) for each in (stated, own) if each is not None) or None


def _notes(reading: Reading, runs: Sequence[Run]) -> tuple[str, ...]:
    name, traces = reading.summary.name, reading.traces
    failures = Counter(call.evaluator for trace in traces for call in trace.calls if call.error)
    notes = failure_notes(name, failures)
    unstored = Counter(e.name for trace in traces for e in trace.unstored if e.value is not None)
    if unstored:
        notes.append(
            f"{name}: Langfuse has no score for {unstored.total():,} results of "
            f"{', '.join(sorted(unstored))}, so they were read from the evaluators' spans."
        )
    if reading.unjudged:
        notes.append(
            f"{name}: Langfuse's own judge has not scored {len(reading.unjudged):,} of "
            f"{len(runs):,} runs. If it is still at work, verify again when it has ended."
        )
    if reading.is_young and not reading.judges_known:
        notes.append(
            f"{name} is less than ten minutes old, and Langfuse does not show whether a judge of "
            "its own has more scores to add."
        )
    numbers = [each for run in runs for each in run.evaluations if each.data_type == "NUMERIC"]
    if binary := {e.name for e in numbers} - {e.name for e in numbers if e.value not in (0, 1)}:
        notes.append(
            f"{name}: Langfuse holds only 0 and 1, as numbers, for {', '.join(sorted(binary))}. A "
            'number needs a pass mark to pass or fail; data_type="BOOLEAN" needs none.'
        )
    return tuple(notes)
