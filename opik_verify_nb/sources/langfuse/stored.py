"""Experiments that a Langfuse server holds."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.langfuse import links, routes
from opik_verify_nb.sources.langfuse.identity import local_ids
from opik_verify_nb.sources.langfuse.records import Item, Run, assemble, parsed, timestamp
from opik_verify_nb.sources.langfuse.routes import DatasetItem, Summary, Task
from opik_verify_nb.sources.langfuse.server import Server, connect
from opik_verify_nb.sources.langfuse.traces import read_runs, zero_or_one

_NO_DATASET = Gap(Fact.ITEMS, Remedy.RUN_ON_DATASET)


def read_experiments(references: Sequence[str], *, client: Any = None) -> list[Experiment]:
    """Read stored experiments, in order. A compare URL gives each of its experiments.

    Args:
        references: Experiment ids, `langfuse:ID` or URLs. A URL's host is never contacted.
        client: A `langfuse.Langfuse`. Without one, the `LANGFUSE_*` variables apply.

    Raises:
        VerifyError: Langfuse cannot be read; an experiment is absent, still being written or a
            merger of several runs; or a compare URL leaves its baseline in doubt.
    """
    with connect(client) as server:
        project_id = next((project.id for project in routes.projects(server)), None)
        names = cache(lambda: {dataset.id: dataset.name for dataset in routes.datasets(server)})
        dataset_items = cache(partial(routes.dataset_items, server))
        experiments = []
        for text in references:
            ids = links.experiment_ids(text) or (text,)
            found = [_read(server, project_id, each, names, dataset_items) for each in ids]
            if len(found) == 2 and not links.names_baseline(text):
                _check_order(*(experiment.info for experiment in found))
            experiments += found
        return experiments


def _check_order(first: Info, second: Info) -> None:
    """A swapped pair would turn regressions into fixes."""
    if str(first.created_at) > str(second.created_at):
        raise VerifyError(
            "unknown_baseline",
            f"The link names no baseline, and lists the newer experiment, {first.name}, first.",
            f"Pass the two apart, baseline first. If that is {second.name}: "
            f"langfuse:{second.experiment_id} langfuse:{first.experiment_id}",
        )


def _read(
    server: Server,
    project_id: str | None,
    experiment_id: str,
    dataset_names: Callable[[], dict[str, str]],
    dataset_items: Callable[[str, datetime], list[DatasetItem]],
) -> Experiment:
    summary = routes.summary(server, experiment_id)
    if summary is None:
        raise VerifyError(
            "unreadable_source",
            f"Langfuse at {server.address} has no experiment {experiment_id!r} in the project "
            "of these keys. A new one can take ten minutes to show; plans hide old ones.",
            "Check that the keys and LANGFUSE_BASE_URL are those of the experiment's project.",
        )
    tasks = routes.tasks(server, experiment_id)
    item_ids = _item_ids(summary, tasks)
    versions = {task.experiment_item_version for task in tasks}
    if len(set(item_ids)) < len(tasks) or len(versions) > 1:
        raise VerifyError(
            "merged_runs",
            f"{summary.name} holds more than one run of its items. Langfuse merges runs that "
            "share a run name, so an old pass could hide a new failure.",
            "Run the experiment again, each item once, under a new run_name.",
        )
    trace_ids = list(dict.fromkeys(task.trace_id for task in tasks))
    scores, spans = routes.scores(server, trace_ids), routes.observations(server, trace_ids)
    _check_finished(summary, routes.summary(server, experiment_id), tasks, spans)
    outputs = partial(routes.evaluator_outputs, server, trace_ids)
    runs, failures = read_runs(tasks, item_ids, scores, spans, outputs)

    version = next(iter(versions), None)
    info = Info(
        name=summary.name,
        source="langfuse",
        experiment_id=experiment_id,
        server=server.address,
        created_at=timestamp(summary.start_time),
        project_id=project_id,
        suite_id=summary.dataset_id,
        suite_name=dataset_names().get(summary.dataset_id) if summary.dataset_id else None,
        suite_version=timestamp(version) if version else None,
        config=summary.metadata or {},
        judge_model=_judge_model(summary),
        notes=_number_notes(summary.name, runs),
    )
    items = [
        Item(id=item_id, content=_traced_content(task), exact=False)
        for item_id, task in zip(item_ids, tasks, strict=True)
    ]
    if info.suite_name is None:
        info = replace(info, export_complete=False, gaps=(_NO_DATASET,))
    else:
        listed = dataset_items(info.suite_name, version or summary.start_time)
        info, items = _reconcile(info, items, listed)
    project = project_id and links.project_url(server.address, project_id)
    return assemble(info, items, runs, failures, project)


def _item_ids(summary: Summary, tasks: Sequence[Task]) -> list[str]:
    if summary.dataset_id:
        return [task.experiment_item_id for task in tasks]
    return local_ids([_traced_content(t) for t in tasks], [t.experiment_item_id for t in tasks])


def _traced_content(task: Task) -> dict[str, Any]:
    return {
        "input": parsed(task.input),
        "expectedOutput": parsed(task.expected_output),
        "metadata": task.experiment_item_metadata,
    }


def _number_notes(name: str, runs: Sequence[Run]) -> tuple[str, ...]:
    if not (names := zero_or_one([each for run in runs for each in run.evaluations])):
        return ()
    return (
        f"{name}: Langfuse holds only 0 and 1, as numbers, for {', '.join(names)}. A number gates "
        'only with a pass mark; an evaluation with data_type="BOOLEAN" needs none.',
    )


def _judge_model(summary: Summary) -> str | None:
    model = (summary.metadata or {}).get("judge_model")
    return None if model is None else str(model)


def _check_finished(
    before: Summary, after: Summary | None, tasks: Sequence[Task], spans: dict[str, Any]
) -> None:
    """Nothing marks a run as finished, so the totals must agree and stand still."""
    if after is None or after.item_count != before.item_count:
        fault = "changed while it was being read"
    elif len(tasks) != before.item_count:
        fault = f"has {before.item_count:,} runs by Langfuse's count, but {len(tasks):,} were sent"
    elif any(task.end_time is None for task in tasks):
        fault = "has a task that has not ended"
    elif any(task.id not in spans for task in tasks):
        fault = "has a run whose trace has not arrived"
    else:
        return
    raise VerifyError(
        "unfinished_experiment",
        f"{before.name} {fault}.",
        "Try again when it has ended and Langfuse has caught up, which can take ten minutes.",
    )


def _reconcile(
    info: Info, ran: Sequence[Item], listed: Sequence[DatasetItem]
) -> tuple[Info, list[Item]]:
    """The dataset's items, run or not. One that ran with other content keeps what it ran with."""
    items = {each.id: Item(id=each.id, content=each.content, runs=1) for each in listed}
    strangers = sum(item.id not in items for item in ran)
    changed = 0
    for item in ran:
        known = items.get(item.id)
        if known is None:
            items[item.id] = item
        elif any(_differ(item, known, key) for key in ("input", "expectedOutput")):
            content = {**item.content, "metadata": known.content["metadata"]}
            items[item.id] = replace(known, content=content, exact=False)
            changed += 1
    notes = list(info.notes)
    if info.suite_version is None:
        notes.append(
            f"{info.name} recorded no dataset version, so it was checked against the dataset as "
            "it was when the run began."
        )
    if changed:
        notes.append(
            f"{info.name}: the traces of {changed:,} of {len(items):,} items differ from the "
            "dataset in input or expected output (an edit, or masking). They have no content hash."
        )
    info = replace(info, items_total=len(items), notes=tuple(notes))
    if strangers:
        gap = Gap(Fact.ITEMS, Remedy.RUN_ON_PINNED_DATASET, {"count": strangers})
        info = replace(info, export_complete=False, gaps=(gap,))
    return info, list(items.values())


def _differ(traced: Item, listed: Item, key: str) -> bool:
    return _blurred(traced.content[key]) != _blurred(listed.content[key])


def _blurred(value: Any) -> Any:
    """A value without the differences that a trace loses: "1" from 1, and "" from None."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
