"""Two experiments that a source chose for the user."""

from collections.abc import Sequence
from dataclasses import dataclass

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment

_LISTED = 10


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A baseline and a candidate.

    Attributes:
        notes: How they were chosen, and each experiment that was skipped, with the reason.
        unverified: The name of a skipped experiment, trials aside, newer than the candidate.
        unapproved: Why nobody has approved the baseline, and the next step that ends that.
        by_date: Whether dates alone chose which of the two is the baseline.
        swapped: Whether the source listed them the other way round.
    """

    baseline: Experiment
    candidate: Experiment
    notes: tuple[str, ...] = ()
    unverified: str | None = None
    unapproved: tuple[str, str] | None = None
    by_date: bool = False
    swapped: bool = False

    @property
    def doubt(self) -> tuple[str, str] | None:
        """Why these may be the wrong two, and the next step."""
        if self.unverified is not None:
            return (
                f"the newest run was not verified ({self.unverified})",
                f"Run {self.unverified} again to its end, then verify that run.",
            )
        if self.swapped:
            return (
                "the link does not say which experiment is the baseline",
                f"If {self.baseline.name} is the baseline, verify the two ids in this order: "
                f"{self.baseline.experiment_id} {self.candidate.experiment_id}.",
            )
        return None


def order_pair(found: Sequence[Experiment], baseline_id: str | None) -> Selection:
    """The two experiments of one source: the pinned baseline first, else as they are listed.

    Raises:
        VerifyError: It holds more or fewer.
    """
    if len(found) != 2:
        raise VerifyError(
            "too_few_experiments" if len(found) < 2 else "several_experiments",
            f"The source holds {_counted(found)}, and a verdict needs two.",
            "Pass the baseline and the candidate, in that order.",
        )
    first, second = found
    if baseline_id and first.experiment_id == baseline_id:
        return Selection(baseline=first, candidate=second)
    if baseline_id and second.experiment_id == baseline_id:
        return Selection(baseline=second, candidate=first)
    dates = first.info.created_at, second.info.created_at
    if first.info.source == "opik" and dates[0] and dates[1] and dates[0] > dates[1]:
        # Opik's links name no baseline, and a swapped pair turns regressions into fixes.
        note = (
            f"The link lists the newer experiment first; the older, {second.name}, "
            "is taken as the baseline."
        )
        return Selection(baseline=second, candidate=first, notes=(note,), swapped=True)
    note = f"The first experiment listed, {first.name}, is taken as the baseline."
    return Selection(baseline=first, candidate=second, notes=(note,))


def pick(found: Sequence[Experiment], name: str | None, id: str | None) -> Experiment:
    """The experiment with this id, else this name.

    Raises:
        VerifyError: There is none, or more than one.
    """
    by_id = [each for each in found if id is not None and each.experiment_id == id]
    chosen = by_id or [each for each in found if each.name == name]
    if len(chosen) == 1:
        return chosen[0]
    absent = "load reads one" if chosen or not (name or id) else f"none is {(name or id)!r}"
    raise VerifyError(
        "several_experiments" if len(found) > 1 else "bad_option",
        f"The source holds {_counted(found)}, and {absent}.",
        "Pick one with `load(source, name=...)` or `experiment_id=`, or pass its own file.",
    )


def _counted(found: Sequence[Experiment]) -> str:
    """How many there are and their names, with ids where names repeat."""
    clash = len({each.name for each in found}) < len(found)
    names = (
        f"{each.name!r} with id {each.experiment_id}" if clash else repr(each.name)
        for each in found[:_LISTED]
    )
    return f"{len(found)} experiment{'s' * (len(found) != 1)} ({', '.join(names)})"
