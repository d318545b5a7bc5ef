"""How each score moved."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.grading import Evaluator, in_range
from opik_verify_nb.evidence.keyed import count_by_item, key_of, per_row
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.evidence.scores import restating_scores
from opik_verify_nb.gate.paired import LARGEST, holm, paired_means

SCORES = ["name", *SIDES, "change", "change_low", "change_high", "p_adjusted", "label", "items"]
SIGNS = {"higher": 1, "lower": -1}


def score_table(comparison: Comparison, evaluators: Sequence[Evaluator]) -> pd.DataFrame:
    """One row per score: `SCORES`, and what the criterion reads.

    Means are over the `items` that have the score on both sides; if none does, over each side's
    own. A categorical score is shown by the share of the `label` that rose most clearly. A score
    of the whole experiment has no items, interval or p.

    The criterion reads the rest of its `Changes`; `judged`; how many items only one side has, as
    `baseline_only` and `candidate_only`; and how many of those are safety items, as `safety_lost`.
    A score with a value that is `too_large` to average has no figures.
    """
    parts = [_of_items(comparison, evaluators)] if len(comparison.item_scores) else []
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
        whole = whole.assign(items=0, safety_lost=0, boolean=False, of_items=False, too_large=False)
        parts.append(whole)
    extra = ["moved", "variance", "third", "p"]
    extra += ["baseline_only", "candidate_only", "safety_lost", "boolean", "of_items"]
    extra += ["too_large"]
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


def score_range(comparison: Comparison, evaluator: Evaluator) -> tuple[float, float]:
    """The ends that a score is declared to have, else 0 and 1 if all values lie there.

    Any other end is missing: the values that were lost may have been the furthest out.
    """
    low, high = (0, 1) if _values(comparison, evaluator).between(0, 1).all() else (np.nan, np.nan)
    low = low if evaluator.minimum is None else float(evaluator.minimum)
    high = high if evaluator.maximum is None else float(evaluator.maximum)
    return tuple(np.clip([low, high], -LARGEST, LARGEST))


def score_span(comparison: Comparison, evaluator: Evaluator) -> float:
    """How far one item's score could move.

    Its `score_range`, or else the range that was seen; if that is one value, from 0 to that.
    """
    values, ends = _values(comparison, evaluator), score_range(comparison, evaluator)
    low, high = np.where(np.isnan(ends), values.agg(["min", "max"]).clip(-LARGEST, LARGEST), ends)
    return float(high - low or abs(high) or 1)


def score_gaps(comparison: Comparison, evaluator: Evaluator) -> pd.DataFrame:
    """For each of `items`, the values of a score that are `due`, and how many each side lacks.

    A score that neither side has on an item does not apply to it, and so with an item's part.
    """
    rows, items = _rows(comparison, evaluator), comparison.items
    usable, total = in_range(rows, evaluator), items["baseline_runs_total"]
    counts = {side: count_by_item(rows, usable & (rows["side"] == side)) for side in SIDES}
    runs = count_by_item(rows, ~key_of(rows, ["item_id", "run"]).duplicated())
    due = total.where(runs > 0, 0).mask(items["parts"], runs.clip(upper=total))
    due = np.maximum(due, np.maximum(*counts.values()))
    return pd.DataFrame({"due": due} | {side: due - counts[side] for side in SIDES})


def worst_gains(comparison: Comparison, evaluator: Evaluator, gaps: pd.DataFrame) -> pd.Series:
    """Each item's gain with its `score_gaps` at their worst: the candidate's low, the baseline's
    high. It is missing where the score does not apply, or that end of its range is not known.
    """
    rows, sign = _rows(comparison, evaluator), SIGNS[evaluator.direction]
    worst, best = score_range(comparison, evaluator)[::sign]
    signed = rows["value"].where(rows["side"] == "candidate", -rows["value"])
    known = signed.where(in_range(rows, evaluator)).groupby(rows["item_id"], observed=False).sum()
    lost = {"candidate": worst, "baseline": -best}
    filled = sum((gaps[side] * end).where(gaps[side] > 0, 0) for side, end in lost.items())
    return sign * (known.to_numpy() + filled) / gaps["due"].where(gaps["due"] > 0)


def _rows(comparison: Comparison, evaluator: Evaluator) -> pd.DataFrame:
    checks = comparison.checks[["side", "item_id", "run", "check", "value", "exact"]]
    return checks[(checks["check"] == evaluator.name) & checks["value"].notna()]


def _values(comparison: Comparison, evaluator: Evaluator) -> pd.Series:
    checks = comparison.checks
    return checks["value"][checks["check"] == evaluator.name].dropna()


def _too_large(checks: pd.DataFrame, evaluators: Sequence[Evaluator]) -> list[str]:
    """The scores with a value past `LARGEST` that no declared range leaves out."""
    rows = checks.loc[checks["value"].abs() > LARGEST, ["check", "value", "exact"]]
    for evaluator in evaluators if len(rows) else ():
        rows = rows[(rows["check"] != evaluator.name) | in_range(rows, evaluator)]
    return rows["check"].unique().tolist()


def _of_items(comparison: Comparison, evaluators: Sequence[Evaluator]) -> pd.DataFrame:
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
    too_large = table["name"].isin(_too_large(checks, evaluators))
    if too_large.any():
        table.loc[too_large, [*SIDES, "change", "change_low", "change_high", "p"]] = np.nan
    boolean = ~table["name"].isin(graded.unique().tolist())
    return table.assign(boolean=boolean, of_items=True, too_large=too_large)
