"""A suite's experiments by its name: the two to compare, or all of them."""

import difflib
from typing import Any

from opik_verify_nb.evidence.entry import Entry, why_unusable
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.http import NotFound
from opik_verify_nb.sources.opik.connection import LIST_SIZE, Server, connect
from opik_verify_nb.sources.opik.links import could_be_id, tidy_id
from opik_verify_nb.sources.opik.live import align_judges, read_each, read_records
from opik_verify_nb.sources.opik.record import recorded_status
from opik_verify_nb.sources.opik.wire import Dataset, Named, Page, Record
from opik_verify_nb.sources.selection import Lineup, Selection, unapproved_baseline
from opik_verify_nb.sources.waiting import read_whole

MAX_READS = 20
MAX_TRIALS_NAMED = 5


def read_suite(
    name: str,
    *,
    project: str | None = None,
    last: int | None = None,
    client: Any = None,
    task_only: bool | None = None,
) -> list[Entry]:
    """A suite's experiments, oldest first and without optimizer trials, read in one pass.

    Args:
        name: The suite's or dataset's whole name.
        project: Consider only this project's experiments.
        last: Read only the newest so many.
        client: An `opik.Opik`. Without it, Opik's own settings apply.
        task_only: As in `read_experiments`.

    Raises:
        VerifyError: There is no such suite, or the server cannot be read at all.
    """
    with connect(client) as server:
        regular = [record for record in _listed(server, name, project) if not _is_trial(record)]
        return _entries(server, regular[:last][::-1], task_only)


def choose_candidates(
    name: str,
    *,
    last: int,
    project: str | None = None,
    baseline_id: str | None = None,
    client: Any = None,
    task_only: bool | None = None,
) -> Lineup:
    """A suite's baseline and the experiments after it, at most the `last`, read in one pass.

    The baseline is the pinned one; else the newest with a recorded `ship` on the newest
    experiment's version; else the one before the others on that version.

    Raises:
        VerifyError: There is no such suite, or it has no experiment after the baseline.
    """
    with connect(client) as server:
        records = _listed(server, name, project)
        pinned = _pinned(server, records, baseline_id.strip()) if baseline_id else None
        search = _Search(server, records, pinned, task_only)
        runs = search.regular
        if len(runs) < (1 if pinned else 2):
            found = "no experiment after the baseline" if pinned else "fewer than two experiments"
            message = f"The suite {name!r} has {found}."
            raise VerifyError("too_few_experiments", message, "Run a candidate, then compare.")
        alike = [each for each in runs[1:] if each.dataset_version_id == runs[0].dataset_version_id]
        approved = pinned or next((each for each in alike if recorded_status(each) == "ship"), None)
        baseline = approved or (alike[:last] or runs[1:2])[-1]
        newer = runs if pinned else runs[: runs.index(baseline)]
        chosen = [baseline, *newer[:last][::-1]]
        first, *others = _entries(server, chosen, task_only)
        unapproved = None if approved else _unapproved(search, baseline, runs[0])
    how = "the newest with a recorded `ship`" if approved else "the one before them"
    notes = [
        f"Chosen by date: the candidates are the newest experiments of {name!r}, "
        f"and {first.name} is {'the named baseline' if pinned else how}."
    ]
    if len(newer) > last:
        notes.append(f"Left out: {len(newer) - last:,} older. A larger `last` takes them in.")
    return Lineup(
        baseline=first,
        candidates=others,
        notes=tuple(notes),
        unapproved=unapproved,
    )


def _entries(server: Server, records: list[Record], task_only: bool | None) -> list[Entry]:
    found = read_each(server, records, task_only=task_only)
    aligned = iter(align_judges([each for each in found if isinstance(each, Experiment)]))
    return [
        Entry(
            experiment_id=record.id,
            name=record.label,
            created_at=record.created_at,
            recorded=recorded_status(record),
            experiment=next(aligned) if isinstance(each, Experiment) else None,
            error=None if isinstance(each, Experiment) else each,
        )
        for record, each in zip(records, found, strict=True)
    ]


def choose_pair(
    name: str,
    *,
    project: str | None = None,
    baseline_id: str | None = None,
    client: Any = None,
    task_only: bool | None = None,
) -> Selection:
    """A suite's newest usable experiment, and its baseline.

    The baseline is the pinned one; else the newest earlier one with a recorded `ship` on the same
    version; else the usable one before it. Optimizer trials, unfinished experiments and those
    whose judge failed are skipped and named.

    Args:
        name: The suite's or dataset's whole name.
        project: Consider only this project's experiments.
        baseline_id: The pinned baseline's id or name. The candidate must be newer than it.
        client: An `opik.Opik`. Without it, Opik's own settings apply.
        task_only: As in `read_experiments`.

    Raises:
        VerifyError: There is no such suite, it has no such pair, or a read failed.
    """
    with connect(client) as server:
        records = _listed(server, name, project)
        pinned = _pinned(server, records, baseline_id.strip()) if baseline_id else None
        search = _Search(server, records, pinned, task_only)
        candidate, baseline = search.pair()
        if candidate is None or baseline is None:
            found = "no usable experiment newer than the pinned baseline"
            found = found if pinned else "fewer than two usable experiments"
            place = f" in the project {project!r}" if project else ""
            raise VerifyError(
                "too_few_experiments",
                " ".join([f"The suite {name!r} has {found}{place}.", *search.notes(None)]),
                "Run the suite to its end with a working judge, then verify again.",
            )
        is_approved = pinned or recorded_status(baseline) == "ship"
        unapproved = None if is_approved else _unapproved(search, baseline, candidate)
        before, after = align_judges([search.experiment(each) for each in (baseline, candidate)])
    how = "the newest with a recorded `ship`" if is_approved else "the one before it"
    chosen = (
        f"Chosen by date: {after.name} is the newest usable experiment of {name!r}, "
        f"and {before.name} is {'the pinned baseline' if pinned else how}."
    )
    newest = search.regular[0]
    return Selection(
        baseline=before,
        candidate=after,
        notes=(chosen, *search.notes(baseline)),
        unverified=None if newest is candidate else newest.label,
        unapproved=unapproved,
    )


def _unapproved(search: _Search, baseline: Record, candidate: Record) -> tuple[str, str] | None:
    status = recorded_status(baseline)
    if status or search.has_usable_before(baseline):
        return unapproved_baseline(baseline.label, status, candidate.id)
    return None


def _listed(server: Server, name: str, project: str | None) -> list[Record]:
    """The suite's experiments, newest first."""
    suite = _find_suite(server, name, project)

    def read() -> list[Record]:
        return list(server.listing("experiments", Page[Record], datasetId=suite.id))

    records = read_whole(read)
    # The list's own total also lacks one that was entering the cache. The suite's count does not.
    if sum(bool(record.trace_count) for record in records) < (suite.experiment_count or 0):
        records = read_whole(read)
    return [
        record
        for record in records
        if not project or (record.project_name or project).casefold() == project.casefold()
    ]


def _find_suite(server: Server, name: str, project: str | None) -> Dataset:
    # A configured project that does not exist must not hide the workspace's suites.
    for scope in [{"project_name": project}] if project else [{"project_name": server.project}, {}]:
        try:
            asked = {"dataset_name": name, **scope}
            return server.look_up("datasets/retrieve", Dataset, method="POST", json=asked)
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


def _pinned(server: Server, records: list[Record], wanted: str) -> Record:
    """The experiment with this id, else this name."""
    found = [record for record in records if record.id == tidy_id(wanted)]
    found = found or [record for record in records if record.name == wanted]
    if len(found) == 1:
        return found[0]
    if not found and could_be_id(wanted):
        return server.record(tidy_id(wanted))
    raise VerifyError(
        "unreviewed_baseline",
        f"The policy pins the baseline {wanted}, and {len(found) or 'none'} of the suite's "
        "experiments have that name.",
        "Set `baseline_run_id` to the id of the baseline.",
    )


def _is_trial(record: Record) -> bool:
    return record.type in ("trial", "mini-batch", "mutation")


class _Search:
    """Walks experiments from the newest. Some faults show only in the runs, so it reads them."""

    def __init__(
        self, server: Server, records: list[Record], pinned: Record | None, task_only: bool | None
    ):
        self._server, self._pinned, self._task_only = server, pinned, task_only
        self._records = records[: records.index(pinned)] if pinned in records else records
        self.regular = [record for record in self._records if not _is_trial(record)]
        self._read: dict[str, Experiment] = {}
        self._skipped = {
            record.id: f"it is unfinished (status {record.status})"
            for record in self.regular
            if record.status not in (None, "completed")
        }
        self._reads = 0

    def pair(self) -> tuple[Record | None, Record | None]:
        """The candidate and the baseline. Each guess at the two is read in one pass."""
        while True:
            hopeful = [record for record in self.regular if record.id not in self._skipped]
            if not hopeful or self._reads >= MAX_READS:
                return None, None
            candidate, *earlier = hopeful
            shipped = (
                record
                for record in earlier
                if recorded_status(record) == "ship"
                and record.dataset_version_id == candidate.dataset_version_id
            )
            # An approved baseline is never skipped: another in its place could be easier to beat.
            approved = self._pinned or next(shipped, None)
            baseline = approved or next(iter(earlier), None)
            self._load([candidate, *filter(None, [baseline])], approved)
            if not any(each and each.id in self._skipped for each in (candidate, baseline)):
                return candidate, baseline

    def experiment(self, record: Record) -> Experiment:
        return self._read[record.id]

    def has_usable_before(self, record: Record) -> bool:
        """What cannot be read, or is past the limit on reads, may be usable."""
        for older in self.regular[self.regular.index(record) + 1 :]:
            if older.id in self._skipped:
                continue
            self._reads += 1
            if self._reads > MAX_READS:
                return True
            (found,) = read_each(self._server, [older], task_only=False)
            if isinstance(found, VerifyError) or not why_unusable(found):
                return True
        return False

    def notes(self, baseline: Record | None) -> list[str]:
        """What was skipped on the way to the baseline."""
        records = self._records
        walked = records[: records.index(baseline)] if baseline in records else records
        notes = [
            f"Skipped {record.label}: {self._skipped[record.id]}."
            for record in walked
            if record.id in self._skipped
        ][:MAX_READS]
        if trials := [record.label for record in walked if _is_trial(record)]:
            more = len(trials) - MAX_TRIALS_NAMED
            named = ", ".join(trials[:MAX_TRIALS_NAMED])
            notes.append(f"Skipped optimizer trials: {named}{f' and {more:,} more' * (more > 0)}.")
        return notes

    def _load(self, records: list[Record], approved: Record | None) -> None:
        unread = [record for record in records if record.id not in self._read]
        self._reads += len(unread)
        try:
            found: list[Any] = read_records(self._server, unread, task_only=self._task_only)
        except VerifyError as fault:
            if fault.code != "unfinished_experiment":
                raise
            found = read_each(self._server, unread, task_only=self._task_only)
        for record, each in zip(unread, found, strict=True):
            if isinstance(each, Experiment):
                self._read[record.id] = each
            elif each.code != "unfinished_experiment" or record is approved:
                raise each
        for record in records:
            read = self._read.get(record.id)
            why = why_unusable(read) if read else "its results are still arriving"
            if why and record is not approved:
                self._skipped[record.id] = why
                self._read.pop(record.id, None)
