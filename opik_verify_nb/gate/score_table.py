"""How each score moved."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.grading import Evaluator, in_range
from opik_verify_nb.evidence.keyed import count_by_item, per_row
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.evidence.scores import restating_scores
from opik_verify_nb.gate.paired import holm, paired_means

SCORES = ["name", *SIDES, "change", "change_low", "change_high", "p_adjusted", "label", "items"]
SIGNS = {"higher": 1, "lower": -1}


def score_table(comparison: Comparison, evaluators: Sequence[Evaluator]) -> pd.DataFrame:
    """One row per score: `SCORES`, and what the criterion reads.

    Means are over the `items` that have the score on both sides; if none does, over each side's
    own. A categorical score is shown by the share of the `label` that rose most clearly. A score
    of the whole experiment has no items, interval or p.

    The criterion reads the rest of its `Changes`; `judged`; how many items only one side has, as
    `baseline_only` and `candidate_only`; and how many of those are safety items, as `safety_lost`.
    """
    parts = [_of_items(comparison)] if len(comparison.item_scores) else []
    before, after = (experiment.info.scores for experiment in comparison.pair.experiments)
    taken = {name for part in parts for name in part["name"]}
    if names := sorted({*before, *after}):
        whole = pd.DataFrame({"baseline": before, "candidate": after}, names, dtype=float)
        whole = whole.assign(
            name=[f"{name} (experiment)" if name in taken else name for name in names],
            change=whole["candidate"] - whole["baseline"],
            baseline_only=whole["candidate"].isna().astype(int),
            candidate_only=whole["baseline"].isna().astype(int),
        )
        parts.append(whole.assign(items=0, safety_lost=0, boolean=False, of_items=False))
    extra = ["moved", "variance", "third", "p"]
    extra += ["baseline_only", "candidate_only", "safety_lost", "boolean", "of_items"]
    if not parts:
        return pd.DataFrame(columns=[*SCORES, *extra, "judged"])
    table = pd.concat(parts, ignore_index=True)
    table = table.reindex(columns=[*SCORES, *extra]).astype({"name": TEXT, "label": TEXT})
    shown = [e.name for e in evaluators if e.direction == "none"]
    marked = [e.name for e in evaluators if e.threshold is not None and e.max_drop is None]
    boolean = table["boolean"].astype(bool)
    undeclared = table["name"][boolean & ~table["name"].isin([e.name for e in evaluators])]
    if len(undeclared):
        marked += restating_scores(comparison.checks, comparison.runs, undeclared)
    gates_as_check = boolean & table["name"].isin(marked)
    judged = ~(table["name"].isin(shown) | gates_as_check)
    p = table["p"].to_numpy(float)
    # Scores that are only shown do not dilute the test of the others.
    adjusted = np.where(judged, holm(np.where(judged, p, np.nan)), holm(p))
    return table.assign(judged=judged, p_adjusted=adjusted)


def score_span(comparison: Comparison, evaluator: Evaluator) -> float:
    """How far one item's score could move.

    Its declared range, where it has one. Else 0 to 1 if all values lie there, or the range that
    was seen; if they are all one value, from 0 to that.
    """
    checks = comparison.checks
    values = checks["value"][checks["check"] == evaluator.name]
    low, high = values.min(), values.max()
    if low >= 0 and high <= 1:
        low, high = 0, 1
    low = low if evaluator.minimum is None else float(evaluator.minimum)
    high = high if evaluator.maximum is None else float(evaluator.maximum)
    return float(high - low or abs(high) or 1)


def score_counts(comparison: Comparison, evaluator: Evaluator) -> list[pd.Series]:
    """For each side, a column of `items`: how many values of a score its mean is taken over."""
    rows = comparison.checks[comparison.checks["check"] == evaluator.name]
    usable = in_range(rows, evaluator)
    return [count_by_item(rows, usable & (rows["side"] == side)) for side in SIDES]


def _of_items(comparison: Comparison) -> pd.DataFrame:
    rows = comparison.item_scores
    keys = [rows["check"], *([rows["label"]] if rows["label"].count() else [])]
    has = {side: rows[side].notna() for side in SIDES}
    one_side = has["baseline"] != has["candidate"]
    others = pd.DataFrame(
        {f"{side}_only": has[side] & one_side for side in SIDES}
        | {"safety_lost": one_side & has["baseline"] & per_row(comparison.items["safety"], rows)}
    )
    table = paired_means(rows, keys).join(others.groupby(keys, dropna=False).sum())
    if not table["items"].all():
        table = table.fillna(rows[list(SIDES)].groupby(keys, dropna=False).mean())
    table = table.reset_index().rename(columns={"check": "name"}).astype({"name": TEXT})
    if "label" in table:
        # Of two labels, one's rise is the other's fall; more are as many tests.
        labels = table.groupby("name")["name"].transform("size")
        table["p"] = (table["p"] * labels.where(labels > 2, 1)).clip(upper=1)
        ranked = table.assign(p=table["p"].round(12)).sort_values(
            ["name", "p", "change"], ascending=[True, True, False]
        )
        table = table.loc[ranked.drop_duplicates("name").index]
    checks = comparison.checks
    graded = checks["check"][
        checks["value"].notna() & (checks["value"] != 0) & (checks["value"] != 1)
    ]
    return table.assign(boolean=~table["name"].isin(graded.unique().tolist()), of_items=True)
