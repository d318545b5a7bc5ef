"""Many simulated comparisons at once, in the form in which a rule judges them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from opik_verify_nb.evidence.arrays import Floats, Mask
from opik_verify_nb.gate.paired import Changes

# In which trials a rule implies each status; `None` where the trials cannot tell.
Statuses = Mapping[str, Mask] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoreTrials:
    """One judged score, or one label of a categorical score, in each trial.

    Attributes:
        span: How far one item's score could move.
        worst: The gains with every missing value at its worst; `None` if none is missing.
        safety_move: The largest move, one way, of any safety item's score.
    """

    name: str
    is_label: bool
    changes: Changes
    worst: Changes | None
    span: float
    safety_move: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Trials:
    """Items that a policy cannot tell apart are counted, so the cost follows their kinds.

    Attributes:
        items: One row for each way in which a kind of item can end, with the outcome columns of
            `Comparison.items`. So a rule uses the same masks on both.
        draws: For each trial (row), how many items end in each of those ways (column).
        groups: A sparse matrix of which ways (rows) are in which subgroups (columns).
        figures: For each budget that both sides carry, the candidate's over the baseline's.
        unknown: The columns of `items` that the runs gave no way to simulate.
        scores_only: As in `Comparison`.
    """

    items: pd.DataFrame
    draws: Floats
    groups: Any
    figures: Mapping[str, Floats]
    scores: tuple[ScoreTrials, ...]
    unknown: frozenset[str]
    scores_only: bool

    def sum(self, values: pd.Series | np.ndarray) -> Floats:
        """Each trial's sum of a column or mask of `items`."""
        # Not `@`: its threads cost far more than so small a sum.
        return np.einsum("tw,w->t", self.draws, np.asarray(values, float))

    def any(self, mask: pd.Series) -> Mask:
        """The trials in which some item is in a mask of `items`."""
        return self.sum(mask) > 0

    def sum_by_group(self, values: pd.Series) -> Floats:
        """The same as `sum`, for each trial (row) and group (column)."""
        return self.draws @ (self.groups * values.to_numpy(float)[:, None])

    def beyond_chance(self, seen: Floats, possible: Floats, chances: Floats, p: float) -> Mask:
        """The trials whose sum of the counts `seen` is so high that chance gives it at most `p`.

        Each row of `items` could have had its row of `possible` counts, with those `chances`.
        An exact tail for every trial would take seconds, so this uses the first three moments.
        """
        mean = (possible * chances).sum(axis=1)
        variance, third = (
            self.sum(((possible - mean[:, None]) ** k * chances).sum(axis=1)) for k in (2, 3)
        )
        z, lean = -ndtri(p), third / np.maximum(variance, 1e-9)
        return self.sum(seen - mean) - 0.5 >= z * np.sqrt(variance) + lean * (z**2 - 1) / 6
