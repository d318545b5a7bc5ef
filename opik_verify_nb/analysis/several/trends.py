"""Changes that build up over many runs, though each step is too small to be held."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.several.results import paired_change
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.gate.criteria.budgets import within
from opik_verify_nb.gate.paired import holm

TRENDS = ["figure", "kind", "first", "last", "before", "after", "change", "change_low"]
TRENDS += ["change_high", "p_adjusted", "worse"]
_FEWEST_RUNS, _SHORTEST_RECENT = 3, 6


def trends(
    by_item: Mapping[tuple[str, str], pd.DataFrame],
    directions: Mapping[str, str],
    by_run: pd.DataFrame,
    limits: Mapping[str, float | None],
) -> pd.DataFrame:
    """A row for each figure that moved and stayed moved, over the span that shows it best.

    The first third of a span is set against its last third. Spans are all the runs, then the
    newest half, quarter and so on, so that a long calm does not hide a recent slide.

    Args:
        by_item: By kind (`pass_rate` or `score`) and name: a row per item, a column per run.
        directions: Which way each score is better, where the policy says.
        by_run: A row per run, with a column for each of `limits`.
        limits: How far each budget may rise in one step. It may rise no further over a span.
    """
    rows = [
        {"kind": kind, "figure": name} | row
        for (kind, name), values in by_item.items()
        for row in _paired(values.dropna(axis=1, how="all"))
    ]
    table = pd.DataFrame(rows, columns=[*TRENDS, "p", "lasts"])
    table["p_adjusted"] = holm(table["p"].to_numpy(float))
    table = table[(table["p_adjusted"] <= ALPHA) & table["lasts"].astype(bool)]
    table = table.sort_values("p", kind="stable")
    found = table.to_dict("records")
    for row in found:
        better = "higher" if row["kind"] == "pass_rate" else directions.get(row["figure"])
        sign = {"higher": 1, "lower": -1, "none": 0}.get(better or "")
        row["worse"] = None if sign is None else sign * row["change"] < 0
    for name, limit in limits.items():
        found += _risen(name, by_run[name].dropna(), limit) if limit is not None else []
    table = pd.DataFrame(found, columns=TRENDS).astype({"worse": "boolean"})
    # A fall after a rise is reported, and not the rise.
    table = table.sort_values("worse", ascending=False, kind="stable")
    return table.drop_duplicates(["kind", "figure"]).reset_index(drop=True)


def _windows(runs: pd.Index) -> Iterator[tuple[pd.Index, pd.Index]]:
    size = len(runs)
    while size >= (_FEWEST_RUNS if size == len(runs) else _SHORTEST_RECENT):
        third = -(-size // 3)
        yield runs[-size:][:third], runs[-third:]
        size //= 2


def _paired(values: pd.DataFrame) -> Iterator[dict[str, object]]:
    for early, late in _windows(values.columns):
        means = {"baseline": values[early].mean(axis=1), "candidate": values[late].mean(axis=1)}
        rows = pd.DataFrame(means).dropna()
        if len(rows) < 2:
            continue
        test = paired_change(rows)
        # One bad night moves the mean of its third, but not the median of that third's runs.
        levels = values.loc[rows.index].sub(rows["baseline"], axis=0).mean()
        typical = levels[late].median() - levels[early].median()
        yield {
            "first": early[0],
            "last": late[-1],
            "before": test["baseline"],
            "after": test["candidate"],
            **test[["change", "change_low", "change_high", "p"]],
            "lasts": np.sign(typical) == np.sign(test["change"])
            and abs(typical) >= abs(test["change"]) / 2,
        }


def _risen(name: str, values: pd.Series, limit: float) -> Iterator[dict[str, object]]:
    for early, late in _windows(values.index):
        before, after = values[early].median(), values[late].median()
        if not within(before, after, limit):
            span = {"first": early[0], "last": late[-1], "before": before, "after": after}
            yield {"kind": "budget", "figure": name, "change": after - before, "worse": True} | span
