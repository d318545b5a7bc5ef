"""Experiments read whole from an Opik server."""

import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.opik import traces
from opik_verify_nb.sources.opik.collect import Collector
from opik_verify_nb.sources.opik.connection import Server, connect, short_read
from opik_verify_nb.sources.opik.links import Links, could_be_id, experiment_ids
from opik_verify_nb.sources.opik.pages import Pages, still_running
from opik_verify_nb.sources.opik.reading import Reading
from opik_verify_nb.sources.opik.versions import plan_of, read_history
from opik_verify_nb.sources.opik.wire import Record, Row

JUDGE_SAMPLES = 2


def read_experiments(
    references: Sequence[str], *, client: Any = None, task_only: bool = False
) -> list[Experiment]:
    """Read experiments by id or URL. A compare URL gives all of its experiments, in order.

    Args:
        references: Ids or URLs. A URL only supplies ids; requests go to the configured server.
        client: An `opik.Opik`. Without it, Opik's own settings apply.
        task_only: Take duration and cost from the task's spans, leaving out the judge.

    Raises:
        VerifyError: Any experiment could not be read completely.
    """
    wanted = [(id, reference) for reference in references for id in _ids(reference)]
    with connect(client) as server:
        asked = {id: server.pool.submit(server.record, id, at) for id, at in dict(wanted).items()}
        records = [record.result() for record in asked.values()]
        experiments = read_records(server, records, task_only=task_only)
    read = dict(zip(asked, align_judges(experiments), strict=True))
    return [read[id] for id, _ in wanted]


def read_records(
    server: Server, records: Sequence[Record], *, task_only: bool = False
) -> list[Experiment]:
    """The experiments of these distinct records, in one pass for each version of a suite."""
    links = server.pool.submit(server.links)
    # One comparison holds one copy of an item's data, which would hide an edit between versions.
    groups = defaultdict(list)
    for record in records:
        groups[record.dataset_id, record.dataset_version_id].append(record)
    read = {}
    for group in groups.values():
        read.update(_read_group(server, group, links, task_only))
    return [read[record.id] for record in records]


def align_judges(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Give a judge found in spans the name that another side's config has for the same model.

    A config says `openai/gpt-5-nano` where a span says `gpt-5-nano-2025-08-07`.
    """
    configured = {
        re.sub(r".*/", "", e.info.judge_model): e.info.judge_model
        for e in experiments
        if e.info.judge_model and e.info.config.get("judge_model")
    }

    def aligned(experiment: Experiment) -> Experiment:
        info = experiment.info
        model = re.sub(r".*/", "", info.judge_model or "")
        name = configured.get(model) or configured.get(re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model))
        if name is None or info.config.get("judge_model"):
            return experiment
        return replace(experiment, info=replace(info, judge_model=name))

    return [aligned(experiment) for experiment in experiments]


def _ids(reference: str) -> tuple[str, ...]:
    ids = experiment_ids(reference)
    if ids is None and not could_be_id(reference):
        raise VerifyError(
            "unreadable_source",
            "A reference is neither an Opik experiment id nor an experiment's address.",
            "Copy the id or the address from the experiment's page in Opik.",
        )
    return ids or (reference,)


def _read_group(
    server: Server, records: list[Record], links: Future[Links], task_only: bool
) -> dict[str, Experiment]:
    pages = Pages(server, records)
    history = read_history(server, records[0])
    plans = {record.id: plan_of(record, history) for record in records}
    collector = Collector(plans, compare_inputs=not all(p.version_is_sure for p in plans.values()))
    judges: dict[str, list[Future[set[str]]]] = {}
    for page in pages:
        for record in records:
            if not judges.get(record.id):
                judges[record.id] = _ask_for_judges(server, record, page)
        collector.add(page)

    # These answers arrive while the frames are built.
    afterwards = [server.pool.submit(server.record, record.id) for record in records]
    read = {
        record.id: Reading(server, record, plans[record.id], links.result(), task_only).experiment(
            collector.collected(record.id)
        )
        for record in records
    }
    for record, after in zip(records, afterwards, strict=True):
        _check_totals(record, after.result(), read[record.id], collector.repeated)
        models = {model for asked in judges.get(record.id, ()) for model in asked.result()}
        if models:
            info = replace(read[record.id].info, judge_model=", ".join(sorted(models)))
            read[record.id] = replace(read[record.id], info=info)
    return read


def _ask_for_judges(server: Server, record: Record, page: list[Row]) -> list[Future[set[str]]]:
    if record.settings.get("judge_model") or not record.project_id:
        return []
    asked = []
    for row in page:
        judged = [
            run.trace_id
            for run in row.experiment_items
            if run.experiment_id == record.id and (run.assertion_results or run.feedback_scores)
        ]
        if judged:
            asked.append(
                server.pool.submit(traces.judge_models, server, record.project_id, min(judged))
            )
        if len(asked) == JUDGE_SAMPLES:
            break
    return asked


def _check_totals(before: Record, after: Record, read: Experiment, repeated: bool) -> None:
    if (before.trace_count, before.status) != (after.trace_count, after.status):
        raise still_running([before])
    # A count below the runs read is only an aggregate that lags.
    if len(read.runs) < (before.trace_count or 0):
        raise short_read(f"{len(read.runs):,} of the {before.trace_count:,} runs of {read.name}")
    if repeated and len(read.runs) != before.trace_count:
        raise short_read(f"an item of {read.name} twice, perhaps in place of another")
