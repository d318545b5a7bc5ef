"""Each item's mean of each score, on both sides."""

from collections.abc import Sequence

import pandas as pd

from opik_verify_nb.evidence.grading import Evaluator, in_range
from opik_verify_nb.evidence.keyed import key_of, rows_where
from opik_verify_nb.evidence.schema import RUN_KEYS, SIDES, TEXT

# Past this many, labels are free text, and the rarer ones are counted as one.
MOST_LABELS, OTHER_LABEL = 20, "(other)"


def item_scores(checks: pd.DataFrame, evaluators: Sequence[Evaluator]) -> pd.DataFrame:
    """One row per `item_id` and `check` that is a score, with each side's mean over its runs.

    A categorical score has a row for each `label`, with the share of the runs that got it. A
    side's mean is missing where no run has a value within its evaluator's range.
    """
    is_score = checks["is_score"]
    if not is_score.any():
        none = {name: checks[name][:0] for name in ("item_id", "check", "label")}
        return pd.DataFrame(none | dict.fromkeys(SIDES, 0.0))
    scores = rows_where(checks, is_score, ["side", "item_id", "check", "value", "exact", "label"])
    for evaluator in evaluators:
        if evaluator.minimum is not None or evaluator.maximum is not None:
            own = scores[scores["check"] == evaluator.name]
            scores = scores.drop(own.index[own["value"].notna() & ~in_range(own, evaluator)])
    parts = [_means(scores, scores["value"], None)]
    for _, rows in scores.dropna(subset="label").groupby("check"):
        common = rows["label"].value_counts().sort_index().nlargest(MOST_LABELS).index
        labels = rows["label"].where(rows["label"].isin(common), OTHER_LABEL)
        parts += [
            _means(rows, (labels == each).astype(float), each) for each in sorted(set(labels))
        ]
    parts = [part for part in parts if len(part)] or parts[:1]
    return pd.concat(parts, ignore_index=True) if parts[1:] else parts[0]


def restating_scores(checks: pd.DataFrame, runs: pd.DataFrame, names: pd.Series) -> list[str]:
    """Those of `names` that are 1 on every run that passed and 0 on every run that failed."""
    decided = runs[runs["passed"].notna() & runs["error"].isna()]
    passed = decided["passed"].astype(float).set_axis(key_of(decided, RUN_KEYS))
    scores = checks[checks["is_score"] & checks["check"].isin(names)]
    agrees = scores["value"] == key_of(scores, RUN_KEYS).map(passed)
    agreed = agrees.groupby(scores["check"]).sum()
    return agreed.index[agreed == len(decided)].tolist() if len(decided) else []


def _means(scores: pd.DataFrame, values: pd.Series, label: str | None) -> pd.DataFrame:
    # Summed in order of size, so that the order of the rows cannot move the last digit.
    values = values.dropna().sort_values()
    scores = scores[["side", "item_id", "check"]].loc[values.index]
    cell = key_of(scores, ["check", "item_id"])
    sides = pd.DataFrame({side: values.where(scores["side"].array == side) for side in SIDES})
    means = sides.groupby(cell).mean().astype("float64")
    # Rounding must not make equal means of different values differ.
    means["candidate"] = means["candidate"].mask(
        (means["candidate"] - means["baseline"]).abs() <= 1e-12 * means["baseline"].abs(),
        means["baseline"],
    )
    first = ~cell.duplicated()
    rows = scores.loc[first, ["item_id", "check"]].set_axis(cell[first]).reindex(means.index)
    labels = pd.Series(label, means.index, TEXT)
    return rows.assign(label=labels, **means).reset_index(drop=True)
