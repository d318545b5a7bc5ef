"""Which of two experiments is the baseline. A swapped pair turns regressions into fixes."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.entry import Entry, timestamp
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment

_LISTED = 10
# Words in a name that give its role. The first of each is enough alone; the others are too
# common, and count only where both names have one.
BASELINE_WORDS = ("baseline", "base", "before", "champion", "control", "main", "old", "prod")
_CANDIDATE_WORDS = ("candidate", "after", "challenger", "new", "pr", "proposed", "treatment")
UUID_7 = r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A baseline and a candidate.

    Attributes:
        notes: How they were chosen, and each experiment that was skipped, with the reason.
        unverified: The name of a skipped experiment, trials aside, newer than the candidate.
        unapproved: Why nobody has approved the baseline, and the next step that ends that.
        by_date: Whether dates alone chose which of the two is the baseline.
    """

    baseline: Experiment
    candidate: Experiment
    notes: tuple[str, ...] = ()
    unverified: str | None = None
    unapproved: tuple[str, str] | None = None
    by_date: bool = False

    @property
    def caveat(self) -> tuple[str, str] | None:
        """Why these may be the wrong two, and the next step."""
        if self.unverified is not None:
            return (
                f"the newest run was not verified ({self.unverified})",
                f"Run {self.unverified} again to its end, then verify that run.",
            )
        return None


@dataclass(frozen=True, kw_only=True)
class Lineup:
    """A baseline and several candidates. The other attributes are as in `Selection`."""

    baseline: Entry
    candidates: Sequence[Entry]
    notes: tuple[str, ...] = ()
    unapproved: tuple[str, str] | None = None
    by_date: bool = False


def unapproved_baseline(
    name: str, recorded: str | None, candidate_id: str | None
) -> tuple[str, str]:
    """Why the run before is no approved baseline, and the next step.

    A held run that CI repeats would otherwise be its own baseline, and ship.
    """
    why = "is only the run before: the suite has older ones, and no recorded `ship`"
    if recorded:
        why = f"was recorded as `{recorded}`"
    return (
        f"nobody has approved the baseline, as {name} {why}",
        f'Verify against the run that is released, as in `ov.verify("ITS ID", "{candidate_id}")`, '
        "and `record()` the verdict. Or accept `validity` and `record()`, or set "
        "`baseline_run_id`.",
    )


def as_given(baseline: Experiment, candidate: Experiment) -> Selection:
    """Two experiments in the caller's order, with a note if the candidate is the older."""
    before, after = _started(baseline), _started(candidate)
    note = (
        f"The candidate, {candidate.name}, is older than the baseline, {baseline.name}; "
        "they are taken in the order given."
    )
    notes = (note,) if before and after and after < before else ()
    return Selection(baseline=baseline, candidate=candidate, notes=notes)


def order_pair(
    found: Sequence[Experiment], baseline_id: str | None, source: Any = None
) -> Selection:
    """The two experiments of one source: the one that is named is the baseline, else the older.

    The order in which the source lists them means nothing: Compare buttons put the newest first.

    Args:
        found: What the source holds.
        baseline_id: The baseline's id or name.
        source: What they were read from, for the calls that a refusal gives.

    Raises:
        VerifyError: It holds more or fewer, or does not show which is the baseline.
    """
    if len(found) != 2:
        raise VerifyError(
            "too_few_experiments" if len(found) < 2 else "several_experiments",
            f"The source holds {_counted(found)}, and a verdict needs two.",
            "Pass the baseline and the candidate, in that order.",
        )
    first, second = found
    if first.experiment_id and first.experiment_id == second.experiment_id:
        return Selection(baseline=first, candidate=second)  # which the gate blocks
    if baseline_id:
        named = _matching(found, baseline_id, baseline_id)
        if len(named) != 1:
            raise VerifyError(
                "unreviewed_baseline",
                f"The policy pins the baseline {baseline_id}, which is not one of the source's "
                f"{_counted(found)}.",
                f"Verify against {baseline_id}, or set `baseline_run_id` to one of their ids.",
            )
        return as_given(named[0], second if named[0] is first else first)

    starts = _started(first), _started(second)
    if starts[0] is None or starts[1] is None:
        raise _unknown_baseline("the source does not date them", first, second, source)
    older, newer = (first, second) if starts[0] <= starts[1] else (second, first)
    if starts[0] == starts[1] or _overlap(older, newer):
        raise _unknown_baseline("they ran at the same time", older, newer, source)
    if _named_the_other_way(older, newer):
        why = f"{older.name} is the older, but their names say the opposite"
        raise _unknown_baseline(why, newer, older, source)
    note = f"The older experiment, {older.name}, is taken as the baseline."
    return Selection(baseline=older, candidate=newer, notes=(note,), by_date=True)


def pick(found: Sequence[Experiment], name: str | None, id: str | None) -> Experiment:
    """The experiment with this id, else this name.

    Raises:
        VerifyError: There is none, or more than one.
    """
    chosen = _matching(found, name, id)
    if len(chosen) == 1:
        return chosen[0]
    absent = "load reads one" if chosen or not (name or id) else f"none is {(name or id)!r}"
    raise VerifyError(
        "several_experiments" if len(found) > 1 else "bad_option",
        f"The source holds {_counted(found)}, and {absent}.",
        "Pick one with `load(source, name=...)` or `experiment_id=`, or pass its own file.",
    )


def _matching(found: Sequence[Experiment], name: str | None, id: str | None) -> list[Experiment]:
    by_id = [each for each in found if id is not None and each.experiment_id == id]
    return by_id or [each for each in found if each.name == name]


def _started(experiment: Experiment) -> pd.Timestamp | None:
    return timestamp(experiment.info.created_at)


def _overlap(older: Experiment, newer: Experiment) -> bool:
    """Whether the newer began before the older ended. Opik's trace ids sort by time."""
    if older.info.ended_at and (start := _started(newer)):
        return start < pd.to_datetime(older.info.ended_at, utc=True)
    before, after = (each.runs["trace_id"].dropna() for each in (older, newer))
    timed = all(len(ids) and ids.str.fullmatch(UUID_7).all() for ids in (before, after))
    return timed and after.min()[:13] < before.max()[:13]


def _named_the_other_way(older: Experiment, newer: Experiment) -> bool:
    first, second = _words(older), _words(newer)
    of_older, of_newer = first - second, second - first
    as_candidate, as_baseline = of_older & {*_CANDIDATE_WORDS}, of_newer & {*BASELINE_WORDS}
    return (
        bool(as_candidate and as_baseline)
        or _CANDIDATE_WORDS[0] in as_candidate
        or BASELINE_WORDS[0] in as_baseline
    )


def _words(experiment: Experiment) -> set[str]:
    """The words of its name and of its file's."""
    text = f"{experiment.name} {Path(experiment.info.path or '').stem}"
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text)}


def _unknown_baseline(why: str, first: Experiment, second: Experiment, source: Any) -> VerifyError:
    one, other = (_argument(each, first.name == second.name, source) for each in (first, second))
    return VerifyError(
        "unknown_baseline",
        f"Either {first.name} or {second.name} could be the baseline: {why}.",
        f"Name the baseline. If it is {first.name}: `ov.verify({one}, {other})`. "
        f"If it is {second.name}: `ov.verify({other}, {one})`. "
        "Or set the policy's `baseline_run_id` to its name or id.",
    )


def _argument(experiment: Experiment, by_id: bool, source: Any) -> str:
    """The experiment as an argument of `verify`. A link may hold a key, so it is not quoted."""
    info = experiment.info
    if info.path is None and info.experiment_id and info.source in ("opik", "langfuse"):
        return json.dumps("langfuse:" * (info.source == "langfuse") + info.experiment_id)
    where = json.dumps(str(source), ensure_ascii=False) if info.path and source else "source"
    key, value = ("experiment_id", info.experiment_id) if by_id else ("name", info.name)
    return f"ov.load({where}, {key}={json.dumps(value, ensure_ascii=False)})"


def _counted(found: Sequence[Experiment]) -> str:
    """How many there are and their names, with ids where names repeat."""
    clash = len({each.name for each in found}) < len(found)
    names = (
        f"{each.name!r} with id {each.experiment_id}" if clash else repr(each.name)
        for each in found[:_LISTED]
    )
    return f"{len(found)} experiment{'s' * (len(found) != 1)} ({', '.join(names)})"
