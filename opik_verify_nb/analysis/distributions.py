"""The small tables behind the charts of latency, cost and scores. None grows with the suite."""

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.charts import Chart
from opik_verify_nb.evidence.arrays import Floats, Ints, distinct
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.evidence.results import MISSING
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.criteria.budgets import BUDGETS, Budget

MOVERS = 8
_BINS = 32
_SCORE_CELLS = 24
# Past this ratio of the largest value to the median, equal bins would pile up at the left.
_LONG_TAIL = 8


def measured(decision: Decision) -> list[Budget]:
    """The budgets for which some run carries a value."""
    experiments = decision.applied[0].pair.experiments
    return [b for b in BUDGETS if any((e.runs[b.column] > 0).any() for e in experiments)]


def distribution(decision: Decision, budget: Budget) -> Chart:
    """Each `side`'s share of runs in bins from `low` to `high`, for a budget that is `measured`.

    The facts hold each side's figure, the `limit` where the gate applies one, and whether the
    bins are even on a `log` scale, in which case the first bin takes the zeros too.
    """
    comparison = decision.applied[0]
    columns = [side.experiment.runs[budget.column].to_numpy() for side in comparison.sides]
    values = [column[~np.isnan(column)] for column in columns]
    figures = [budget.summarise(side) if len(side) else None for side in values]
    gate = decision.criteria.get(budget.name)
    limit = None
    if gate and gate.passed is not None and figures[0]:
        limit = figures[0] * (1 + gate.threshold)
    pooled = np.concatenate(values)
    positive = pooled[pooled > 0]
    log = bool(positive.max() > _LONG_TAIL * np.median(positive))
    low, high = (positive if log else pooled).min(), pooled.max()
    if low == high:
        low, high = low * 0.9, high * 1.1
    edges = (np.geomspace if log else np.linspace)(low, high, _BINS + 1)

    def bins(side: Floats) -> Ints:
        return np.searchsorted(edges[1:-1], side, side="right")

    runs = np.concatenate([np.bincount(bins(side), minlength=_BINS) for side in values])
    table = pd.DataFrame(
        {
            "side": np.repeat(SIDES, _BINS),
            "low": np.tile(edges[:-1], 2),
            "high": np.tile(edges[1:], 2),
            "runs": runs,
            "share": runs / np.repeat([max(len(side), 1) for side in values], _BINS),
        }
    )
    ends = [budget.write(edge, 0) for edge in (pooled.min(), *edges[1:])]
    table["label"] = [
        f"{side.capitalize()} {budget.name} from {ends[n]} to {ends[n + 1]}"
        for side in SIDES
        for n in range(_BINS)
    ]

    def members(row: int) -> Ints:
        side, position = divmod(row, _BINS)
        inside = (bins(columns[side]) == position) & ~np.isnan(columns[side])
        return distinct(comparison.sides[side].run_item[inside])

    facts = dict(zip(SIDES, figures, strict=True)) | {"limit": limit, "log": log}
    return Chart(table, members, facts)


@memo
def item_means(decision: Decision, budget: Budget) -> tuple[Floats, Floats]:
    """By item, each side's mean over the runs that carry a value."""
    comparison = decision.applied[0]
    before, after = (
        _means(side.run_item, side.experiment.runs[budget.column].to_numpy(), len(comparison.pair))
        for side in comparison.sides
    )
    return before, after


def movers(decision: Decision, budget: Budget) -> Chart:
    """The items whose mean moved most either way, `before` and `after`, the largest rise first."""
    before, after = item_means(decision, budget)
    size = pd.Series(np.abs(after - before))
    items = size[size > 0].nlargest(MOVERS).index.to_numpy()
    items = items[np.argsort((before - after)[items], kind="stable")]
    labels = decision.applied[0].pair.labels(items)
    table = pd.DataFrame({"label": labels, "before": before[items], "after": after[items]})
    return Chart(table, lambda row: items[[row]])


def score_names(decision: Decision) -> list[str]:
    """The scores that both sides have values for, those with a pass mark first."""
    comparison = decision.applied[0]
    before, after = (
        np.bincount(
            side.result_check[side.experiment.checks["value"].notna().to_numpy()],
            minlength=len(comparison.checks),
        )
        for side in comparison.sides
    )
    marked = {evaluator.name for evaluator in comparison.scoring.evaluators}
    return sorted(comparison.checks[(before > 0) & (after > 0)], key=lambda n: n not in marked)


def score_range(decision: Decision, name: str) -> tuple[float, float]:
    """The least and the greatest value of a score; 0 and 1 if it has none."""
    frames = [experiment.checks for experiment in decision.applied[0].pair.experiments]
    values = pd.concat([checks["value"][checks["check"] == name] for checks in frames])
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if len(values) else (0, 1)


def scores(decision: Decision, name: str) -> Chart:
    """Items' mean scores `before` and `after`. Near neighbours share a point, at their mean.

    `move` is 1 or -1 where the mean crossed the pass mark for the better or the worse. Items on
    different sides of the mark never share a point.
    """
    comparison = decision.applied[0]
    check, sides = comparison.checks.get_loc(name), []
    for side in comparison.sides:
        rows = np.flatnonzero((side.result_check == check) & (side.results != MISSING))
        values = side.experiment.checks["value"].to_numpy()[rows]
        sides.append(_means(side.result_item[rows], values, len(comparison.pair)))
    items = np.flatnonzero(np.isfinite(sides).all(axis=0))
    means = np.array(sides)[:, items]
    evaluator = next((e for e in comparison.scoring.evaluators if e.name == name), None)
    meets = np.zeros(means.shape, int)
    if evaluator:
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
        f"{name[:60]}: {'about ' * (number > 1)}{before:.3g} → {after:.3g}"
        for before, after, number in zip(
            *(table[c] for c in ("before", "after", "items")), strict=True
        )
    ]
    facts = {"name": name, "evaluator": evaluator, "left_out": len(comparison.pair) - len(items)}
    return Chart(table, lambda row: items[point == row], facts)


def _means(item: Ints, values: Floats, size: int) -> Floats:
    known = np.isfinite(values)
    counts = np.bincount(item[known], minlength=size)
    return np.bincount(item[known], values[known], size) / np.where(counts, counts, np.nan)
