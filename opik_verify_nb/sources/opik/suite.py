"""The two experiments to compare, from a suite's name."""

import difflib
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.http import NotFound
from opik_verify_nb.sources.opik.connection import LIST_SIZE, Server, connect
from opik_verify_nb.sources.opik.links import tidy_id
from opik_verify_nb.sources.opik.live import align_judges, read_records
from opik_verify_nb.sources.opik.wire import Named, Page, Record
from opik_verify_nb.sources.selection import Selection

MAX_READS = 20
MAX_TRIALS_NAMED = 5


def choose_pair(
    name: str,
    *,
    project: str | None = None,
    baseline_id: str | None = None,
    client: Any = None,
    task_only: bool = False,
) -> Selection:
    """A suite's newest usable experiment, and the usable one before it.

    Optimizer trials, unfinished experiments and those whose judge failed are skipped and named.

    Args:
        name: The suite's or dataset's whole name.
        project: Consider only this project's experiments.
        baseline_id: A pinned baseline, used instead. The candidate must then be newer than it.
        client: An `opik.Opik`. Without it, Opik's own settings apply.
        task_only: Take duration and cost from the task's spans, leaving out the judge.

    Raises:
        VerifyError: There is no such suite, it has no such pair, or a read failed.
    """
    with connect(client) as server:
        suite = _find_suite(server, name, project)
        pinned = [server.record(tidy_id(baseline_id.strip()))] if baseline_id else []
        listed = server.listing("experiments", Page[Record], datasetId=suite.id)
        search = _Search(server, task_only)
        newer = takewhile(lambda record: not pinned or record.id != pinned[0].id, listed)
        search.run((record for record in newer if _in_project(record, project)), pinned)
    if len(search.chosen) < 2:
        found = "no usable experiment newer than the pinned baseline"
        found = found if pinned else "fewer than two usable experiments"
        place = f" in the project {project!r}" if project else ""
        raise VerifyError(
            "too_few_experiments",
            " ".join([f"The suite {name!r} has {found}{place}.", *search.notes()]),
            "Run the suite to its end with a working judge, then verify again.",
        )
    candidate, baseline = align_judges(search.chosen)
    how = "the pinned baseline" if pinned else "the one before it"
    chosen = (
        f"Chosen by date: {candidate.name} is the newest usable experiment of {name!r}, "
        f"and {baseline.name} is {how}."
    )
    return Selection(
        baseline=baseline,
        candidate=candidate,
        notes=(chosen, *search.notes()),
        unverified=search.unverified(),
    )


def _find_suite(server: Server, name: str, project: str | None) -> Named:
    # A configured project that does not exist must not hide the workspace's suites.
    for scope in [{"project_name": project}] if project else [{"project_name": server.project}, {}]:
        try:
            asked = {"dataset_name": name, **scope}
            return server.read("datasets/retrieve", Named, method="POST", json=asked)
        except NotFound:
            continue
    suites = server.glance("datasets", Page[Named], params={"size": LIST_SIZE})
    names = [suite.name for suite in suites.content if suite.name] if suites else []
    nearest = difflib.get_close_matches(name, set(names) - {name}, n=1)
    raise VerifyError(
        "unreadable_source",
        f"Opik at {server.address} has no suite {name!r} in the workspace {server.workspace!r}"
        + (f", project {project!r}." if project else "."),
        f"Use {nearest[0]!r}, if that is the suite you mean."
        if nearest
        else "Check the name, and that Opik's configured address and workspace say where it is.",
    )


def _in_project(record: Record, project: str | None) -> bool:
    return not project or (record.project_name or project).casefold() == project.casefold()


class _Search:
    """Walks experiments from the newest. Some faults show only in the runs, so it reads them."""

    def __init__(self, server: Server, task_only: bool):
        self._server, self._task_only = server, task_only
        self.chosen: list[Experiment] = []
        self._walked: list[Record] = []
        self._skipped: dict[str, str] = {}
        self._trials: list[str] = []

    def run(self, records: Iterator[Record], pinned: list[Record]) -> None:
        hopeful = islice(filter(self._worth_reading, records), MAX_READS)
        read: dict[str, Experiment] = {}
        while batch := list(islice(hopeful, 2 - len(pinned) - len(self.chosen))):
            read |= self._read(batch, [record for record in pinned if record.id not in read])
            for record in batch:
                experiment = read.pop(record.id, None)
                fault = _fault(experiment) if experiment else "its results are still arriving"
                if fault:
                    self._skipped[record.id] = fault
                elif experiment:
                    self.chosen.append(experiment)
        if self.chosen:
            self.chosen += [read[record.id] for record in pinned]

    def notes(self) -> list[str]:
        notes = [
            f"Skipped {record.label}: {self._skipped[record.id]}."
            for record in self._walked
            if record.id in self._skipped
        ]
        if self._trials:
            more = len(self._trials) - MAX_TRIALS_NAMED
            named = ", ".join(self._trials[:MAX_TRIALS_NAMED])
            notes.append(f"Skipped optimizer trials: {named}{f' and {more:,} more' * (more > 0)}.")
        return notes

    def unverified(self) -> str | None:
        newest = self._walked[0]
        return newest.label if newest.id in self._skipped else None

    def _worth_reading(self, record: Record) -> bool:
        if record.type in ("trial", "mini-batch", "mutation"):
            self._trials.append(record.label)
            return False
        self._walked.append(record)
        if record.status not in (None, "completed"):
            self._skipped[record.id] = f"it is unfinished (status {record.status})"
        return record.id not in self._skipped

    def _read(self, batch: list[Record], pinned: list[Record]) -> dict[str, Experiment]:
        """By id, leaving out those of the batch that are still being written."""
        records = batch + pinned
        try:
            read = read_records(self._server, records, task_only=self._task_only)
        except VerifyError as fault:
            if fault.code != "unfinished_experiment" or not batch:
                raise
            if len(records) == 1:
                return {}
            # One pass cannot tell whose totals moved.
            apart = self._read([], pinned)
            for record in batch:
                apart |= self._read([record], [])
            return apart
        return {record.id: e for record, e in zip(records, read, strict=True)}


def _fault(experiment: Experiment) -> str | None:
    """Why an experiment cannot stand for its code. The SDK marks it `completed` from the start."""
    items, runs, checks = experiment.items, experiment.runs, experiment.checks
    total = experiment.info.items_total
    if runs.empty:
        return "it has no runs"
    if total and len(items) < total:
        return f"it is unfinished ({len(items):,} of {total:,} items were run)"
    counts = runs["item_id"].value_counts(sort=False).to_numpy()
    if short := truth(items["runs_per_item"] > counts).sum():
        return f"it is unfinished (runs are missing for {short:,} of {len(items):,} items)"
    decided = checks["passed"].notna().any()
    scored = (
        experiment.declared.empty
        and not experiment.info.declared_checks
        and checks["value"].notna().any()
    )
    if runs["output"].notna().any() and not (decided or scored):
        return "it has outputs but no results, so its judge failed"
    return None
