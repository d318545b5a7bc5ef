"""The small tables behind the charts of latency, cost and scores. None grows with the suite."""

from dataclasses import replace

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.charts import Chart
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.budgets import Budget, budgets_of
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import duration, number

MOVERS = 8
_BINS = 32
_SECONDS_FROM = 10_000
_SCORE_CELLS = 24
# Past this ratio of the largest value to the median, equal bins would pile up at the left.
_LONG_TAIL = 8


def measured(comparison: Comparison) -> list[Budget]:
    """The budgets that some run really measured, each written in one unit for all its values."""
    found = []
    for budget in budgets_of(comparison.pair):
        if (most := budget.values(comparison.runs).max()) > 0:
            mixed = budget.write is duration and most >= _SECONDS_FROM
            found.append(replace(budget, write=_seconds) if mixed else budget)
    return found


def _seconds(milliseconds: float, extra: int) -> str:
    return f"{number(milliseconds / 1000, extra)} s"


def _measurements(comparison: Comparison, budget: Budget) -> pd.DataFrame:
    runs = comparison.runs
    return runs[["side", "item_id"]].assign(**{budget.column: budget.values(runs)}).dropna()


def distribution(decision: Decision, budget: Budget) -> Chart:
    """Each `side`'s share of runs in bins from `low` to `high`, for a budget that is `measured`.

    The facts hold each side's figure, the `limit` where the gate applies one, and whether the
    bins are even on a `log` scale, in which case the first bin takes the zeros too.
    """
    runs = _measurements(decision.comparison, budget)
    values = [runs.loc[runs["side"] == side, budget.column].to_numpy() for side in SIDES]
    figures = [budget.summarise(side) if len(side) else None for side in values]
    gate = decision.results.get(budget.name)
    limit = None
    if gate and gate.passed is not None and figures[0]:
        limit = figures[0] * (1 + gate.threshold)
    pooled = np.concatenate(values)
    positive = pooled[pooled > 0]
    log = bool(positive.max() > _LONG_TAIL * np.median(positive))
    low, high = (positive if log else pooled).min(), pooled.max()
    if low == high:
        low, high = low * 0.9, high * 1.1
    edges = np.geomspace(low, high, _BINS + 1) if log else np.linspace(low, high, _BINS + 1)
    runs = runs.assign(bin=np.searchsorted(edges[1:-1], runs[budget.column], side="right"))
    cells = pd.MultiIndex.from_product([SIDES, range(_BINS)])
    counts = runs.groupby(["side", "bin"]).size().reindex(cells, fill_value=0)
    table = pd.DataFrame(
        {
            "side": np.repeat(SIDES, _BINS),
            "low": np.tile(edges[:-1], 2),
            "high": np.tile(edges[1:], 2),
            "runs": counts.to_numpy(),
            "share": counts.to_numpy() / np.repeat([max(len(side), 1) for side in values], _BINS),
        }
    )
    ends = [budget.write(edge, 0) for edge in (pooled.min(), *edges[1:])]
    table["label"] = [
        f"{side.capitalize()} {budget.name} from {ends[n]} to {ends[n + 1]}"
        for side in SIDES
        for n in range(_BINS)
    ]

    def members(row: int) -> pd.Series:
        side, place = cells[row]
        return count_by_item(runs[(runs["side"] == side) & (runs["bin"] == place)]) > 0

    facts = dict(zip(SIDES, figures, strict=True)) | {"limit": limit, "log": log}
    return Chart(table, members, facts)


def item_means(comparison: Comparison, budget: Budget) -> pd.DataFrame:
    """For each row of `items`, its mean `before` and `after`, over the runs that measured it."""
    return _means(_measurements(comparison, budget), budget.column)


def movers(comparison: Comparison, means: pd.DataFrame) -> Chart:
    """The items whose `item_means` moved most either way, the largest rise first."""
    fall = means["before"] - means["after"]
    largest = fall[fall.abs() > 0].abs().nlargest(MOVERS).index
    order = fall[largest].sort_values(kind="stable").index
    ids = comparison.items["item_id"]
    table = means.loc[order].reset_index(drop=True)
    table.insert(0, "label", list(ids[order]))
    return Chart(table, lambda row: ids == table["label"][row])


def item_score_names(decision: Decision) -> dict[str, str | None]:
    """The scores that some item has on both sides, the clearest move first.

    A categorical score comes with the label that the verdict follows.
    """
    table = decision.scores[decision.scores["items"] > 0]
    marked = [evaluator.name for evaluator in decision.comparison.scoring.marks]
    table = table.assign(unmarked=~table["name"].isin(marked))
    table = table.sort_values(["p_adjusted", "unmarked", "name"])
    return {row.name: row.label if pd.notna(row.label) else None for row in table.itertuples()}


def score_range(decision: Decision, name: str) -> tuple[float, float]:
    """The least and the greatest value of a score; 0 and 1 if it has none."""
    checks = decision.comparison.checks
    values = checks.loc[checks["check"] == name, "value"]
    values = values[np.isfinite(values)].agg(["min", "max"]).dropna().tolist()
    values = values or [e.info.scores.get(name, 0) for e in decision.pair.experiments]
    return (float(min(values)), float(max(values))) if any(values) else (0, 1)


def score_means(comparison: Comparison, name: str, label: str | None = None) -> pd.DataFrame:
    """For each row of `items`, its mean score `before` and `after`, or its share of a `label`."""
    rows = comparison.item_scores
    own = rows["label"].isna() if label is None else rows["label"].isin([label])
    rows = rows[(rows["check"] == name) & own]
    means = rows.groupby("item_id", observed=False)[list(SIDES)].first()
    return means.set_axis(comparison.items.index).set_axis(["before", "after"], axis=1)


def scores(comparison: Comparison, name: str, label: str | None = None) -> Chart:
    """Items' mean scores `before` and `after`. Near neighbours share a point, at their mean.

    `move` is 1 or -1 where the mean crossed the pass mark for the better or the worse. Items on
    different sides of the mark never share a point.
    """
    items = score_means(comparison, name, label).replace([np.inf, -np.inf], np.nan).dropna()
    means = items.to_numpy().T
    evaluator = next((e for e in comparison.scoring.marks if e.name == name), None)
    name += "" if label is None else f"={label}"
    meets = np.zeros(means.shape, int)
    if evaluator and evaluator.threshold is not None:
        gap = means - float(evaluator.threshold)
        # A mean of values that all sit on the mark may round to either side of it.
        at_mark = np.isclose(means, float(evaluator.threshold), rtol=1e-12, atol=0)
        meets += at_mark | (gap > 0 if evaluator.direction == "higher" else gap < 0)
    low, span = (means.min(), np.ptp(means)) if len(items) else (0, 0)
    cells = np.rint((means - low) / (span or 1) * _SCORE_CELLS).astype(np.int64) * 2 + meets
    point = pd.factorize(cells[0] * 4 * _SCORE_CELLS + cells[1], sort=True)[0]
    points = pd.DataFrame({"before": means[0], "after": means[1], "move": meets[1] - meets[0]})
    grouped = points.groupby(point)
    table = grouped.mean().assign(items=grouped.size()).reset_index(drop=True)
    table["label"] = [
        f"{name[:60]}: {'about ' * (size > 1)}{before:.3g} → {after:.3g}"
        for before, after, size in zip(
            *(table[c] for c in ("before", "after", "items")), strict=True
        )
    ]
    facts = {"name": name, "evaluator": evaluator, "left_out": len(comparison.pair) - len(items)}
    points_of = pd.Series(point, items.index).reindex(comparison.items.index)
    return Chart(table, lambda row: points_of == row, facts)


def _means(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    rows = rows.loc[np.isfinite(rows[column]), ["side", "item_id", column]]
    before, after = (
        rows[rows["side"] == side].groupby("item_id", observed=False)[column].mean().to_numpy()
        for side in SIDES
    )
    return pd.DataFrame({"before": before, "after": after})
