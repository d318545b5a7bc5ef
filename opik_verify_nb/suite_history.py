"""A suite's runs over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.several.timeline import Timeline, step_of
from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.policies import PolicyLike, read_policy
from opik_verify_nb.several import LAST, Several, Verifier, check_last, numbered, redacts
from opik_verify_nb.sources.entries import named, read_entries, with_options, with_own_names
from opik_verify_nb.sources.lineups import in_time_order, step_to
from opik_verify_nb.sources.options import Columns, Options
from opik_verify_nb.sources.registry import is_folder
from opik_verify_nb.sources.selection import Lineup, order_pair
from opik_verify_nb.sources.sides import is_suite_name
from opik_verify_nb.sources.waiting import progress
from opik_verify_nb.verdict import Verdict
from opik_verify_nb.views.several.history import HistoryReport


class History(Several):
    """A suite's runs over time. Display it, or read its frames.

    Attributes:
        verdicts: Each run's `Verdict` against its baseline, by name. The first run has none.
    """

    def __init__(self, timeline: Timeline, verdicts: dict[str, Verdict], **about: Any):
        self._timeline = timeline
        reports = {name: verdict._report for name, verdict in verdicts.items()}
        super().__init__(HistoryReport(timeline=timeline, reports=reports, **about), verdicts)

    @property
    def status(self) -> str:
        """The first that applies of `declining`, `broken` (items), `blocked`, `held` (the
        newest run), `unsettled` and `steady`. It is no release verdict.
        """
        return self._timeline.status

    @property
    def exit_code(self) -> int:
        """0 for `steady`, 2 for `blocked`, else 1."""
        return {"steady": 0, "blocked": 2}.get(self.status, 1)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per run, oldest first, with 95% intervals for `pass_rate`, `p90` and `cost`.

        `status` is its verdict against `baseline`, and `recorded` what `record()` stored.
        """
        return self._timeline.table.copy()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per run and numeric score: its mean, with a 95% interval."""
        return self._timeline.scores.copy()

    @cached_property
    def items(self) -> pd.DataFrame:
        """One row per item: its `pattern`, its `flips`, and the run that it is `failing_since`."""
        return self._timeline.items.copy()

    @cached_property
    def passed(self) -> pd.DataFrame:
        """Whether each item passed, with a column per run. Results before an edit are missing."""
        return self._timeline.passed.set_axis(self._timeline.names, axis=1).astype("boolean")

    @cached_property
    def trends(self) -> pd.DataFrame:
        """One row per figure that moved over several runs and stayed moved."""
        return self._timeline.trends.copy()

    @property
    def experiments(self) -> list[Experiment]:
        """The runs that have results, oldest first, to pass to `calibrate` or as reruns."""
        found = (step.entry.experiment for step in self._timeline.steps if step.has_results)
        return [experiment for experiment in found if experiment]


@dataclass(frozen=True)
class _Runs:
    """Runs, oldest first, and where their `order` came from: `given`, `dates` or `suite`."""

    entries: Sequence[Entry]
    order: str
    notes: tuple[str, ...] = ()
    cut: bool = False


def history(
    runs: Any,
    policy: PolicyLike = None,
    redact: bool | None = None,
    *,
    last: int | None = None,
    project: str | None = None,
    client: Any = None,
    columns: Columns | None = None,
    pass_threshold: int | None = None,
    task_only: bool | None = None,
    data: Any = None,
    review: str | PathLike[str] | None = None,
) -> History:
    """Follow a suite over its runs. A run that cannot be read is a `blocked` row.

    Arguments not listed here are those of `verify`.

    Args:
        runs: An Opik suite's name, a compare link, a folder, or a list or `{name: source}` that
            is oldest first.
        last: Take only the newest so many. Of a suite, by default 100.
    """
    applied = None
    try:
        applied = read_policy(policy)
        check_last(last)
        options = Options(
            columns=columns or {},
            pass_threshold=pass_threshold,
            data=data,
            client=client,
            task_only=task_only,
        )
        if is_suite_name(runs, in_project=project is not None):
            found = _read_suite(runs, options, project, last or LAST)
        else:
            found = _read(runs, applied, options, last)
        _check_enough(found.entries)
    except VerifyError as error:
        return History(Timeline((), applied), {}, error=error, redacted=redacts(applied, redact))
    verifier = Verifier(policy=applied, redact=redact, review=review, client=client)
    names = dict(zip(found.entries, numbered(e.name for e in found.entries), strict=True))
    steps, verdicts, before = [], {}, None
    with progress("Verifying", len(names), "runs") as bar:
        for at, (entry, name) in enumerate(names.items()):
            lineup = step_to(
                entry,
                found.entries[:at],
                applied.baseline_run_id,
                in_suite=found.order == "suite",
                cut=found.cut,
            )
            if verdict := _verify(verifier, lineup, entry, by_date=found.order == "dates"):
                verdicts[name] = verdict
            steps.append(
                step_of(
                    name,
                    entry,
                    applied,
                    before=before,
                    baseline=names[lineup.baseline] if lineup else None,
                    outcome=verdict._outcome if verdict else None,
                )
            )
            before = entry.experiment or before
            bar.update()
    timeline = Timeline(steps, applied)
    return History(timeline, verdicts, notes=found.notes, redacted=redacts(applied, redact))


def _verify(verifier: Verifier, lineup: Lineup | None, run: Entry, by_date: bool) -> Verdict | None:
    if lineup is None:
        return verifier.blocked(run.error) if run.error else None
    policy, pinned = verifier.policy, lineup.baseline.is_called(verifier.policy.baseline_run_id)
    if isinstance(policy, Policy) and not pinned:
        # The pin would block this step. `lineup.unapproved` keeps it from shipping instead.
        verifier = replace(verifier, policy=policy.changed(baseline_run_id=None))
    if by_date and not pinned and lineup.baseline.experiment and run.experiment:
        try:
            chosen = order_pair([lineup.baseline.experiment, run.experiment], None)
        except VerifyError as error:
            return verifier.blocked(error)
        lineup = replace(lineup, notes=chosen.notes, by_date=True)
    return verifier.verify(lineup, run)


def _read_suite(name: str, options: Options, project: str | None, last: int) -> _Runs:
    from opik_verify_nb.sources.opik.suite import read_suite

    # One more shows whether the suite has older runs.
    entries = read_suite(
        name, project=project, last=last + 1, client=options.client, task_only=options.task_only
    )
    cut = len(entries) > last
    notes = (f"Only the newest {last:,} runs were taken. A larger `last` takes more.",) * cut
    return _Runs(with_options(entries[-last:], options), "suite", notes, cut)


def _read(runs: Any, policy: AnyPolicy, options: Options, last: int | None) -> _Runs:
    sources, entries, notes, order = named(runs), [], [], "given"
    read = read_entries([source for _, source in sources], options, policy.path)
    for (name, source), found in zip(sources, read, strict=True):
        if len(found) > 1 and (dated := in_time_order(found)):
            found, order = dated, "dates"
            notes.append("The runs are in the order of their dates.")
        elif len(found) > 1 and is_folder(source):
            notes.append("The files hold no dates, so they are in the order of their names.")
        elif len(found) > 1:
            raise VerifyError(
                "unknown_baseline",
                f"The source does not date its {len(found)} experiments.",
                "Pass them as a list, oldest first, each picked with `load(source, name=...)`.",
            )
        # A copy, so that a source that is listed twice is two rows.
        entries += [replace(entry, name=name or entry.name) for entry in found]
    return _Runs(with_own_names(entries)[-(last or 0) :], order, tuple(dict.fromkeys(notes)))


def _check_enough(entries: Sequence[Entry]) -> None:
    if len(entries) < 2:
        raise (entries[0].error if entries else None) or VerifyError(
            "too_few_experiments",
            f"A history needs two runs or more, and there {'is one' if entries else 'is none'}.",
            "Pass a suite's name, a folder, or a list of runs, oldest first.",
        )
