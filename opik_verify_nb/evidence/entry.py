"""One of several experiments, which may have been unreadable."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import pandas as pd

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment


@dataclass(frozen=True, kw_only=True, eq=False)
class Entry:
    """An experiment, or what is known of one that could not be read.

    Attributes:
        recorded: The status that `record()` stored with it.
        experiment: None if it could not be read; `error` then says why.
    """

    name: str
    experiment_id: str | None = None
    created_at: str | None = None
    recorded: str | None = None
    experiment: Experiment | None = None
    error: VerifyError | None = None

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        info = experiment.info
        return cls(
            name=info.name,
            experiment_id=info.experiment_id,
            created_at=info.created_at,
            recorded=status_in(info.config, info.experiment_id),
            experiment=experiment,
        )

    @cached_property
    def started(self) -> pd.Timestamp | None:
        return timestamp(self.created_at)

    @cached_property
    def unusable(self) -> str | None:
        """Why an experiment that was read cannot stand for its code."""
        return why_unusable(self.experiment) if self.experiment else None

    @property
    def usable(self) -> bool:
        return self.experiment is not None and not self.unusable

    @property
    def version(self) -> str | None:
        """The suite's version. Langfuse's is only the time at which the dataset was read."""
        info = self.experiment and self.experiment.info
        return info.suite_version if info and info.source != "langfuse" else None

    def is_called(self, reference: str | None) -> bool:
        return reference is not None and reference in (self.experiment_id, self.name)


def timestamp(text: str | None) -> pd.Timestamp | None:
    date = pd.to_datetime(text or "", utc=True, errors="coerce")
    return None if pd.isna(date) else date


def status_in(config: Mapping[str, Any], experiment_id: str | None) -> str | None:
    """The status that was recorded for an experiment. One in a copied config is another's."""
    verdict = config.get("verdict")
    if not isinstance(verdict, dict) or verdict.get("candidate", experiment_id) != experiment_id:
        return None
    status = verdict.get("status")
    return status if isinstance(status, str) else None


def why_unusable(experiment: Experiment) -> str | None:
    """Why an experiment cannot stand for its code. The SDK marks it `completed` from the start."""
    items, runs, checks, info = (
        experiment.items,
        experiment.runs,
        experiment.checks,
        experiment.info,
    )
    counts = runs["item_id"].value_counts(sort=False).to_numpy()
    ran = int((counts > 0).sum())
    if info.status not in (None, "completed"):
        return f"it is unfinished (status {info.status})"
    if runs.empty:
        return "it has no runs"
    if ran < len(items):
        return f"it is unfinished ({ran:,} of {len(items):,} items were run)"
    if short := truth(items["runs_per_item"] > counts).sum():
        return f"it is unfinished (runs are missing for {short:,} of {len(items):,} items)"
    decided = checks["passed"].notna().any()
    scored = (
        experiment.declared.empty and not info.declared_checks and checks["value"].notna().any()
    )
    if runs["output"].notna().any() and not (decided or scored):
        return "it has outputs but no results, so its judge failed"
    return None
