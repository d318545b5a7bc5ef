"""Two experiments that a source chose for the user."""

from dataclasses import dataclass

from opik_verify_nb.evidence.experiment import Experiment


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A baseline and a candidate.

    Attributes:
        notes: How they were chosen, and each experiment that was skipped, with the reason.
        unverified: The name of a skipped experiment, trials aside, newer than the candidate.
    """

    baseline: Experiment
    candidate: Experiment
    notes: tuple[str, ...] = ()
    unverified: str | None = None
