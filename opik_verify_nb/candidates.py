"""Several candidates against one baseline."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.several.ranking import Ranking
from opik_verify_nb.evidence.digest import experiment_digest
from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.schema import column_for
from opik_verify_nb.gate.blockers import same_experiment
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.policies import PolicyLike, read_policy
from opik_verify_nb.several import LAST, Several, Verifier, check_last, numbered, redacts
from opik_verify_nb.sources.entries import named, read_entries, with_options, with_own_names
from opik_verify_nb.sources.lineups import line_up
from opik_verify_nb.sources.options import Columns, Options
from opik_verify_nb.sources.registry import is_reference
from opik_verify_nb.sources.selection import Lineup
from opik_verify_nb.sources.sides import is_suite_name
from opik_verify_nb.sources.waiting import progress
from opik_verify_nb.verdict import Verdict
from opik_verify_nb.views.several.candidates import CandidatesReport

_RUN_NUMBER = re.compile(r"(?<=.)[ _.#-]+(?:(?:re)?run[ _#-]*)?\d+$")


class Candidates(Several):
    """Which of several candidates may ship, and which is best. Display it, or read its frames.

    Attributes:
        verdicts: Each candidate's `Verdict` by name: that of its worst run.
        run_verdicts: Every run's `Verdict`, by candidate and then by run.
    """

    _report: CandidatesReport

    def __init__(self, verdicts: Mapping[str, dict[str, Verdict]], **about: Any):
        self.run_verdicts = dict(verdicts)
        reports = {
            name: {run: verdict._report for run, verdict in runs.items()}
            for name, runs in verdicts.items()
        }
        self._ranking = Ranking(
            {
                name: {run: each.whole for run, each in runs.items()}
                for name, runs in reports.items()
            }
        )
        worst = {name: verdicts[name][run] for name, run in self._ranking.worst.items()}
        super().__init__(CandidatesReport(ranking=self._ranking, reports=reports, **about), worst)

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per candidate: those that may ship first, then by pass rate.

        `status` is the worst of its `runs`, and figures are their mean. `change` has a 95%
        interval. `p` tests it against the baseline, `p_adjusted` is Holm's over the candidates,
        and `better` says that it rose with `p_adjusted` at most 0.05. `p90` and `cost` are per run.
        Where there are no pass rates, the policy's first score with a direction takes their place.
        """
        return self._ranking.table.copy()

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per run of each candidate."""
        return self._ranking.runs.copy()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per candidate and numeric score: both means and the change."""
        return self._ranking.scores.copy()

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """One row per item on which candidates differ: the share of each one's runs that passed."""
        shares, baseline = self._ranking.disagreements, self._ranking.baseline
        shares = shares.rename(columns=lambda name: column_for(name, ["item_id", "baseline"]))
        shares.insert(0, "baseline", baseline.passed.reindex(shares.index) if baseline else None)
        return shares.reset_index()

    @property
    def may_ship(self) -> list[str]:
        """The candidates whose every run ships."""
        return list(self._ranking.may_ship)

    @property
    def leaders(self) -> list[str]:
        """The highest pass rate and those that cannot be told from it, shipping or not."""
        return self._ranking.leaders()

    @property
    def best(self) -> str | None:
        """The candidate that may ship and is ahead of every other by more than noise, if any."""
        return self._ranking.best

    @property
    def exit_code(self) -> int:
        """0 if some candidate may ship, 2 if all are blocked, else 1."""
        return min((verdict.exit_code for verdict in self.verdicts.values()), default=2)


def compare(
    baseline: Any,
    candidates: Any = None,
    policy: PolicyLike = None,
    redact: bool | None = None,
    *,
    numbered_runs: bool = False,
    last: int | None = None,
    project: str | None = None,
    client: Any = None,
    columns: Columns | None = None,
    pass_threshold: int | None = None,
    task_only: bool | None = None,
    data: Any = None,
    review: str | PathLike[str] | None = None,
) -> Candidates:
    """Verify several candidates against one baseline. A fault gives `blocked` rows.

    Runs that share a name are one candidate. Arguments not listed here are those of `verify`.

    Args:
        baseline: Anything that `load` takes, or the name of one of `candidates`. Alone, it is an
            Opik suite's name, a compare link, a folder or a list that holds the baseline too.
        candidates: A list, `{name: source or [runs of it]}`, a link, a folder or a suite's name.
        numbered_runs: Take names that differ only in a final number, such as `short_1` and
            `short_2`, as runs of one candidate.
        last: How many of a suite's newest experiments are candidates at most; by default 100.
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
        if candidates is None:
            baseline, candidates = None, baseline
        given: dict[Entry, str] = {}
        if is_suite_name(candidates, in_project=project is not None):
            lineup = _read_suite(baseline, candidates, applied, options, project, last or LAST)
        else:
            lineup, given = _read(baseline, candidates, applied, options)
    except VerifyError as error:
        return Candidates({}, error=error, redacted=redacts(applied, redact))
    verifier = Verifier(policy=applied, redact=redact, review=review, client=client)
    groups = _grouped(lineup.candidates, given, numbered_runs)
    verdicts: dict[str, dict[str, Verdict]] = defaultdict(dict)
    with progress("Verifying", sum(map(len, groups.values())), "runs") as bar:
        for name, runs in groups.items():
            for run, entry in zip(numbered(each.name for each in runs), runs, strict=True):
                verdicts[name][run] = verifier.verify(lineup, entry)
                bar.update()
    alike = defaultdict(list)
    for name in (name for name in groups if name not in given.values()):
        alike[_RUN_NUMBER.sub("", name)].append(name)
    return Candidates(
        verdicts,
        baseline=lineup.baseline,
        notes=lineup.notes,
        numbered_alike=[names for names in alike.values() if names[1:]],
        redacted=redacts(applied, redact),
    )


def _read(
    baseline: Any, source: Any, policy: AnyPolicy, options: Options
) -> tuple[Lineup, dict[Entry, str]]:
    """The baseline and the candidates' runs, and the names that the caller gave to some runs."""
    sources = named(source)
    own = [] if baseline is None or _is_name(baseline) else [baseline]
    read = read_entries([*(each for _, each in sources), *own], options, policy.path)
    # Copies, so that a source that is listed twice keeps both of its places.
    entries = with_own_names([replace(entry) for found in read for entry in found])
    # For each run: the caller's name for it, and whether its source holds others.
    origins = [
        (n, len(found) > 1) for (n, _), found in zip(sources, read, strict=False) for _ in found
    ]
    runs = dict(zip(entries, origins, strict=False))
    given = {entry: name for entry, (name, _) in runs.items() if name is not None}
    if len(runs) < (2 if baseline is None else 1):
        raise next((entry.error for entry in runs if entry.error), _no_candidate())
    if baseline is None:
        lineup = line_up(list(runs), policy.baseline_run_id)
    else:
        called = (
            [] if own else [e for e in runs if e.is_called(baseline) or given.get(e) == baseline]
        )
        first = _only(entries[len(runs) :] or called or read_entries([baseline], options)[0])
        # A folder or a link may hold the baseline beside the candidates.
        others = [
            entry
            for entry, (_, among) in runs.items()
            if (entry.experiment or entry) is not (first.experiment or first)
            and not (among and _same(entry, first))
        ]
        lineup = Lineup(baseline=first, candidates=others)
    if not lineup.candidates:
        raise _no_candidate()
    return lineup, given


def _read_suite(
    baseline: Any, name: str, policy: AnyPolicy, options: Options, project: str | None, last: int
) -> Lineup:
    """Where the baseline is one of the suite's experiments, the candidates are the later ones."""
    from opik_verify_nb.sources.opik.suite import choose_candidates, read_suite

    where: dict[str, Any] = {"client": options.client, "task_only": options.task_only}
    where |= {"project": project, "last": last}
    pinned = policy.baseline_run_id if baseline is None else baseline
    if baseline is not None and not _is_name(baseline):
        first = _only(read_entries([baseline], options)[0])
        pinned = first.experiment_id
        if pinned is None:
            runs = with_options(read_suite(name, **where), options)
            return Lineup(baseline=first, candidates=runs)
    lineup = choose_candidates(name, baseline_id=pinned, **where)
    first, *runs = with_options([lineup.baseline, *lineup.candidates], options)
    return replace(lineup, baseline=first, candidates=runs)


def _is_name(baseline: Any) -> bool:
    """Whether it is text that is no file, id or link."""
    return is_reference(baseline) and is_suite_name(baseline, in_project=False)


def _only(found: Sequence[Entry]) -> Entry:
    if len(found) > 1:
        raise VerifyError(
            "several_experiments",
            f"The baseline stands for {len(found)} experiments, and must be one.",
            "Pass its id or its own file, or pick it with `load(source, name=...)`.",
        )
    return found[0]


def _no_candidate() -> VerifyError:
    return VerifyError(
        "too_few_experiments",
        "There is no candidate to compare.",
        "Pass the baseline and a list of candidates, as in `ov.compare(baseline, [a, b])`.",
    )


def _grouped(
    entries: Sequence[Entry], given: Mapping[Entry, str], numbered_runs: bool
) -> dict[str, list[Entry]]:
    """The runs of each candidate. One that is listed twice is no more evidence than once."""
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        own = _RUN_NUMBER.sub("", entry.name) if numbered_runs else entry.name
        runs = groups[given.get(entry, own)]
        if not any(_same(entry, other) for other in runs):
            runs.append(entry)
    return groups


def _same(first: Entry, second: Entry) -> bool:
    """Whether one adds nothing to the other. Under one id, other results are another run."""
    one, other = first.experiment, second.experiment
    if one and other:
        return same_experiment(one, other) and experiment_digest(one) == experiment_digest(other)
    return first.experiment_id is not None and first.experiment_id == second.experiment_id
