"""Experiments read whole from an Opik server."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from operator import itemgetter
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.http import Overloaded
from opik_verify_nb.sources.opik.collect import Collector
from opik_verify_nb.sources.opik.connection import Server, connect, short_read
from opik_verify_nb.sources.opik.describe import live_experiment
from opik_verify_nb.sources.opik.facts import bare_model
from opik_verify_nb.sources.opik.links import Links, could_be_id, experiment_ids
from opik_verify_nb.sources.opik.pages import read_pages, still_running
from opik_verify_nb.sources.opik.rescoring import other_projects
from opik_verify_nb.sources.opik.stored import StoredSuite
from opik_verify_nb.sources.opik.traces import Traced, TraceReader
from opik_verify_nb.sources.opik.versions import Plan, plan_of
from opik_verify_nb.sources.opik.wire import Record
from opik_verify_nb.sources.waiting import wait_until_settled

# Their ids go in a request's address, whose length proxies limit.
EXPERIMENTS_AT_ONCE = 20


def read_experiments(
    references: Sequence[str], *, client: Any = None, task_only: bool | None = None
) -> list[Experiment]:
    """Read experiments by id or URL. A compare URL gives all of its experiments, in order.

    Args:
        references: Ids or URLs. A URL only supplies ids; requests go to the configured server.
        client: An `opik.Opik`. Without it, Opik's own settings apply.
        task_only: None for the task's own duration and cost, with a whole trace's standing in
            where no scoring ran inside it. True allows no stand-in; False takes whole traces.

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
    server: Server, records: Sequence[Record], *, task_only: bool | None = None
) -> list[Experiment]:
    """The experiments of these distinct records, in one pass for each version of a suite."""
    server.release()
    links = server.pool.submit(server.links)
    read: dict[str, Experiment] = {}
    for group in _groups(records):
        read |= _read_group(server, group, links, task_only)
    return [read[record.id] for record in records]


def read_each(
    server: Server, records: Sequence[Record], *, task_only: bool | None = None
) -> list[Experiment | VerifyError]:
    """As `read_records`, with the error in the place of an experiment that cannot be read.

    Raises:
        VerifyError: The server is down or refuses the key, so that none could be.
    """
    server.release()
    links = server.pool.submit(server.links)
    read: dict[str, Experiment | VerifyError] = {}
    groups = list(_groups(records))
    while groups:
        group = groups.pop()
        try:
            read |= _read_group(server, group, links, task_only)
        except VerifyError as fault:
            if fault.code.startswith("opik_") and not isinstance(fault, Overloaded):
                raise
            if len(group) == 1:
                read[group[0].id] = fault
            else:  # one pass cannot tell whose fault it is
                groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return [read[record.id] for record in records]


def align_judges(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Give a judge found in spans the name that another side's config has for the same model."""
    configured = {
        e.info.judge_model.rpartition("/")[2]: e.info.judge_model
        for e in experiments
        if e.info.judge_model and e.info.config.get("judge_model")
    }

    def aligned(experiment: Experiment) -> Experiment:
        info = experiment.info
        model = (info.judge_model or "").rpartition("/")[2]
        name = configured.get(model) or configured.get(bare_model(model))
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


def _groups(records: Sequence[Record]) -> Iterator[list[Record]]:
    """A comparison holds one copy of an item's data, which would hide an edit between versions."""
    by_version = defaultdict(list)
    for record in records:
        by_version[record.dataset_id, record.dataset_version_id].append(record)
    for group in by_version.values():
        for start in range(0, len(group), EXPERIMENTS_AT_ONCE):
            yield group[start : start + EXPERIMENTS_AT_ONCE]


def _read_group(
    server: Server, records: list[Record], links: Future[Links], task_only: bool | None
) -> dict[str, Experiment]:
    elsewhere = server.pool.submit(other_projects, server, records)
    suite = StoredSuite(server, records[0])
    plans = [plan_of(record, suite.history) for record in records]
    (traced, _), awaited = wait_until_settled(
        lambda: _read_runs(server, records, plans, suite, task_only, elsewhere), itemgetter(1)
    )
    if awaited:
        raise still_running(records)
    read = {}
    for record, plan, own in zip(records, plans, traced, strict=True):
        if task_only and own.unmeasured:
            raise VerifyError(
                "unreadable_source",
                f"Opik has no task span for {own.unmeasured:,} of the runs of {record.label}, "
                "so the task cannot be measured apart from its judge.",
                "Read both experiments without `task_only`.",
            )
        read[record.id] = live_experiment(record, plan, suite, own, links.result(), task_only)
    return read


def _read_runs(
    server: Server,
    records: list[Record],
    plans: list[Plan],
    suite: StoredSuite,
    task_only: bool | None,
    elsewhere: Future[list[str]],
) -> tuple[list[Traced], str | None]:
    """Each experiment's runs, and what Opik's cache still keeps from them."""
    traces = TraceReader(server, records, task_only, elsewhere)
    sure = all(plan.version_is_sure for plan in plans)
    collector, pages = Collector([record.id for record in records], compare_inputs=not sure), 0
    for page in read_pages(
        server, records, suite.history[0].items_total if suite.history else None
    ):
        collector.add(page)
        pages += 1
    # One page is one moment. Between two, a run may have been added to an earlier page.
    again = [server.pool.submit(server.record, record.id) for record in records if pages > 1]
    collected = [collector.collected(record.id) for record in records]
    for record, found in zip(records, collected, strict=True):
        _check_count(record, found.runs["trace_id"].nunique(), collector.repeated)
    traced = traces.complete(collected, plans)
    for record, after in zip(records, again, strict=False):
        if (after.result().trace_count, after.result().status) != (
            record.trace_count,
            record.status,
        ):
            raise still_running([record])
    return traced, traces.awaited(collected)


def _check_count(record: Record, runs: int, repeated: bool) -> None:
    # A count below the runs read is only an aggregate that lags.
    if runs < (record.trace_count or 0):
        raise short_read(f"{runs:,} of the {record.trace_count:,} runs of {record.label}")
    if repeated and runs != record.trace_count:
        raise short_read(f"an item of {record.label} twice, perhaps in place of another")
