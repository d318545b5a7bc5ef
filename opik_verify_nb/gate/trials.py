"""Many simulated comparisons at once, in the form in which a rule judges them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.arrays import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Trials:
    """Items that a policy cannot tell apart are counted, so the cost follows their kinds.

    Attributes:
        items: One row for each way in which a kind of item can end, with the outcome columns of
            `Comparison.items`. So a rule uses the same masks on both.
        draws: For each trial (row), how many items end in each of those ways (column).
        groups: A sparse matrix of which ways (rows) are in which gating subgroups (columns).
        figures: For each budget that both sides carry, each side's figure in each trial.
    """

    items: pd.DataFrame
    draws: Floats
    groups: Any
    figures: Mapping[str, tuple[Floats, Floats]]

    def sum(self, values: pd.Series) -> Floats:
        """Each trial's sum of a column or mask of `items`."""
        return self.draws @ values.to_numpy(float)

    def sum_by_group(self, values: pd.Series) -> Floats:
        """The same for each trial (row) and group (column)."""
        return (self.draws * values.to_numpy(float)) @ self.groups
