"""The small tables behind the charts of outcomes. None grows with the suite."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.breakdown import FIGURES, by, group_mask
from opik_verify_nb.analysis.group_keys import is_check
from opik_verify_nb.analysis.noise import evidence
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.groups import NO_VALUE
from opik_verify_nb.evidence.outcomes import CHANGES, runs_scored
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.gate.decision import Decision

GROUPS = 12
CHANGE_WORDS = {name: name.replace("_", " ").capitalize() for name in CHANGES}
_CHANGE = ["label", "name", "items", "baseline_rate", "candidate_rate", "change"]
_CHANGE += ["change_low", "change_high", "fixes", "regressions"]
_MOST_RUNS = 10
_SHARES = ("none", "up to ¼", "up to ½", "up to ¾", "most", "all")


@dataclass(frozen=True, eq=False)
class Chart:
    """What one chart draws.

    Attributes:
        table: One row per bar, cell or point, with a `label` that says what it stands for.
        members: The items behind a row of `table`, as a mask of the comparison's `items`.
        facts: Figures that concern the whole chart.
        columns: Columns of `items` whose values may be what sets a row's items apart.
    """

    table: pd.DataFrame
    members: Callable[[int], pd.Series]
    facts: Mapping[str, Any] = field(default_factory=dict)
    columns: Sequence[str] = ()


def flips(comparison: Comparison) -> Chart:
    """The items by `kind` of change, the flaky ones apart. Steady passes are only counted."""
    change, flaky = comparison.items["change"], comparison.items["flaky"]
    totals = {kind: int(number) for kind, number in change.value_counts(sort=False).items()}
    flakes = change[flaky].value_counts(sort=False)
    kinds = ["fixed", "regressed", "still_failing"]
    kinds += [kind for kind in ("missing", "unscored") if totals[kind]]
    rows = [
        (kind, is_flaky, flakes[kind] if is_flaky else totals[kind] - flakes[kind])
        for kind in kinds
        for is_flaky in (False, True)
    ]
    table = pd.DataFrame(rows, columns=["kind", "flaky", "items"])
    steady = ", not flaky" if flaky.any() else ""
    table["label"] = table["kind"].map(CHANGE_WORDS) + np.where(table["flaky"], ", flaky", steady)

    def members(row: int) -> pd.Series:
        return (change == rows[row][0]) & (flaky == rows[row][1])

    return Chart(table, members, totals, ("change", "flaky"))


def rate_changes(
    decision: Decision, fields: Sequence[str] = (), most: int = GROUPS, skip: int = 0
) -> Chart:
    """The change in pass rate with its interval: all items first, then groups, worst first.

    Of more than `most` groups, those that lost the most items are kept, after the first `skip`;
    `left_out` counts the rest. A group's `name` is its label without the names of its fields.
    """
    comparison, figures = decision.comparison, evidence(decision)
    before, after = (np.nan if rate is None else rate for rate in comparison.rates)
    low, high = figures["difference_interval"] or (np.nan, np.nan)
    moved = int(comparison.fixed.sum()), int(comparison.regressed.sum())
    whole = (
        "All items",
        "All items",
        figures["items"],
        before,
        after,
        after - before,
        low,
        high,
        *moved,
    )
    table, left_out = pd.DataFrame([whole], columns=_CHANGE), 0
    key = fields[0] if len(fields) == 1 else list(fields)
    if fields:
        groups = by(decision, key)
        values = groups.drop(columns=["group", *FIGURES]).astype(TEXT).fillna(NO_VALUE)
        names = reduce(lambda a, b: a + " · " + b, (column for _, column in values.items()))
        groups = groups[FIGURES].assign(label=groups["group"], name=names)
        groups = groups.assign(net=groups["fixes"] - groups["regressions"])
        # Among groups that did not fall, those that moved say more than those that did not.
        groups["rank"] = groups["net"].where(groups["net"] < 0, 1 / (1 + groups["fixes"]))
        kept = groups.sort_values(["rank", "items"], ascending=[True, False]).iloc[skip:][:most]
        kept, left_out = kept.sort_values("change", kind="stable"), len(groups) - len(kept)
        table = pd.concat([table, kept[_CHANGE].astype(table.dtypes)], ignore_index=True)

    def members(row: int) -> pd.Series:
        if row == 0:
            return comparison.scored
        items = group_mask(decision, key, table["label"].iloc[row])
        # A row counts scored items. A check may have its results on an item that lacks others.
        return items if any(map(is_check, fields)) else items & comparison.scored

    return Chart(table, members, {"fields": tuple(fields), "left_out": left_out}, fields)


def run_grid(comparison: Comparison) -> Chart | None:
    """Items by the runs that they passed `before` and `after`, as positions in `levels`.

    Levels are counts where every item has the same few runs, and shares otherwise. Items with a
    missing run are `left_out`, since a missing run is no failure. `None` without repeats.
    """
    items = comparison.items
    total = items["baseline_runs_total"]
    whole = (runs_scored(items, "baseline") == total) & (runs_scored(items, "candidate") == total)
    runs = int(total.where(whole, 0).max()) if len(items) else 0
    if runs < 2:
        return None
    before, after = (items[f"{side}_runs_passed"] for side in SIDES)
    if runs <= _MOST_RUNS and (total[whole] == runs).all():
        levels = tuple(f"{passed}/{runs}" for passed in range(runs + 1))
    else:
        levels = _SHARES
        before, after = (-(-4 * passed // total) + (passed == total) for passed in (before, after))
    cells = pd.DataFrame({"before": before, "after": after})[whole]
    table = cells.groupby(["before", "after"]).size().reset_index(name="items")
    names = pd.Series(levels)
    table["label"] = (
        "Runs passed: " + table["before"].map(names) + " → " + table["after"].map(names)
    )

    def members(row: int) -> pd.Series:
        return whole & (before == table["before"][row]) & (after == table["after"][row])

    facts = {"levels": levels, "left_out": int((~whole).sum())}
    return Chart(table, members, facts, [f"{side}_runs_passed" for side in SIDES])
