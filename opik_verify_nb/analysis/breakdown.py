"""How each group of items fared."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.checks import check_cells
from opik_verify_nb.analysis.keys import CHECK, Bins, is_check, key_groups
from opik_verify_nb.analysis.statistics import holm, tango_interval
from opik_verify_nb.evidence.arrays import Ints, Mask, distinct, truth
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.groups import Groups, cross, group_rates, group_values
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import SIDES
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import sign_test

FIGURES = [
    "items",
    "baseline_rate",
    "candidate_rate",
    "change",
    "change_low",
    "change_high",
    "fixes",
    "regressions",
    "flaky",
    "baseline_p90_ms",
    "candidate_p90_ms",
    "baseline_cost",
    "candidate_cost",
    "p",
    "p_adjusted",
]


@dataclass(frozen=True, eq=False)
class _Breakdown:
    table: pd.DataFrame
    groups: Groups


def by(decision: Decision, key: Any, *, bins: Any = None) -> pd.DataFrame:
    """One row per group: its label, the key's own columns, then `FIGURES`.

    Rates are over the group's scored items, and by `check` they are that check's own. `p` is the
    exact sign test on the group's flips, and `p_adjusted` is Holm's over the groups.

    Raises:
        VerifyError: No item has the key, or `bins` does not fit it.
    """
    if decision.aggregable is None:
        return pd.DataFrame(columns=["group", *FIGURES])
    return _breakdown(decision, key, bins).table.copy()


def group_items(decision: Decision, key: Any, label: str, *, bins: Any = None) -> Ints:
    """The positions of the items in the group that `by` labels so; none if there is no such."""
    if decision.aggregable is None:
        return np.empty(0, np.int64)
    found = _breakdown(decision, key, bins)
    return distinct(found.groups.item[truth(found.table["group"] == label)[found.groups.group]])


def _breakdown(decision: Decision, key: Any, bins: Any) -> _Breakdown:
    keys = tuple(key) if isinstance(key, list | tuple) else (key,)
    if not keys:
        raise VerifyError("bad_key", "The list of keys is empty.", "Name a field to group by.")
    # A Series or a function may give other values next time.
    named = bins is None and all(isinstance(each, str) for each in keys)
    return (_recall if named else _compute)(decision, keys, bins)


def _compute(decision: Decision, keys: tuple[Any, ...], bins: Any) -> _Breakdown:
    comparison = decision.applied[0]
    each = [None if is_check(key) else key_groups(decision, key, bins) for key in keys]
    if bins is not None and not any(isinstance(groups, Bins) for groups in each):
        message = "`bins` was given, but the key is not numeric."
        raise VerifyError("bad_key", message, "Leave `bins` out, or group by a numeric field.")
    if None in each:
        cells = check_cells(comparison, np.ones(len(comparison.pair), bool))
        names = pd.Categorical.from_codes(cells.check, comparison.checks)
        checks = group_values(pd.Series(names, name=CHECK))
        groups = reduce(cross, [_of_cells(g, cells.item) if g else checks for g in each])
        outcomes = cells.outcomes
        table = _rates(outcomes, groups, outcomes.baseline.mixed | outcomes.candidate.mixed)
        groups = Groups(cells.item[groups.item], groups.group, groups.keys)
    else:
        groups = reduce(cross, filter(None, each))
        table = _rates(comparison, groups, comparison.flaky)
    own = groups.keys.rename(columns=lambda n: f"data.{n}" if n in ("group", *FIGURES) else n)
    figures = table.assign(**_budgets(comparison, groups))[FIGURES]
    return _Breakdown(pd.concat([groups.labels().rename("group"), own, figures], axis=1), groups)


_recall = memo(_compute)


def _of_cells(groups: Groups, cell_item: Ints) -> Groups:
    """The same groups, holding each item's cells in place of the item."""
    members = _members(groups).merge(pd.DataFrame({"item": cell_item}).reset_index())
    return Groups(members["index"].to_numpy(), members["group"].to_numpy(), groups.keys)


def _members(groups: Groups) -> pd.DataFrame:
    return pd.DataFrame({"item": groups.item, "group": groups.group})


def _rates(outcomes: Comparison, groups: Groups, flaky: Mask) -> pd.DataFrame:
    table = group_rates(outcomes, groups)
    items, fixes, regressions = (table[n].to_numpy() for n in ("items", "fixes", "regressions"))
    low, high = tango_interval(fixes, regressions, items)
    p = np.where(items > 0, sign_test(fixes, regressions), np.nan)
    return table.assign(
        change=(fixes - regressions) / np.where(items > 0, items, np.nan),
        change_low=low,
        change_high=high,
        flaky=groups.count(flaky),
        p=p,
        p_adjusted=holm(p),
    )


def _budgets(comparison: Comparison, groups: Groups) -> dict[str, pd.Series]:
    columns = {}
    for name, side in zip(SIDES, comparison.sides, strict=True):
        runs = side.experiment.runs[["duration_ms", "cost"]].assign(item=side.run_item)
        runs = runs.dropna(subset=["duration_ms", "cost"], how="all")
        grouped = runs.merge(_members(groups)).groupby("group")
        columns[f"{name}_p90_ms"] = grouped["duration_ms"].quantile(0.9)
        columns[f"{name}_cost"] = grouped["cost"].mean()
    return columns
