"""Failures that a person saw, in a score they left, and that the judge's results do not show."""

from collections.abc import Sequence

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.labels import FAIL_WORDS, declared_as, label_scores
from opik_verify_nb.evidence.schema import SIDES


def overruled(comparison: Comparison, evaluators: Sequence[Evaluator]) -> pd.DataFrame:
    """Two masks of `items`, from people's yes-or-no scores, where 0 fails unless declared better.

    `failed`: people failed the candidate, more than they did the baseline or with no word on it.
    `regressed`: they did label the baseline.
    """
    masks = pd.DataFrame(False, comparison.items.index, ["failed", "regressed"])
    for name in label_scores(comparison.pair):
        declared = declared_as(name, evaluators)
        direction = declared.direction if declared else "higher"
        rows = comparison.checks[comparison.checks["check"] == name]
        rows = rows[rows["value"].notna() | rows["label"].notna()]
        if direction == "none" or not rows["value"].dropna().between(0, 1).all():
            continue
        fails = rows["value"] == int(direction == "lower")
        fails |= rows["label"].str.lower().isin(FAIL_WORDS)
        before, after = (
            count_by_item(rows[fails & (rows["side"] == side)])
            / count_by_item(rows[rows["side"] == side])
            for side in SIDES
        )
        masks["failed"] |= after > before.fillna(0)
        masks["regressed"] |= after > before
    # The other criteria have the judge's own regressions, but none sees an item that it fails on
    # both sides, where only people can tell that the baseline was right.
    masks["failed"] &= comparison.items["candidate_passed"].fillna(True).astype(bool)
    masks["failed"] |= masks["regressed"]
    masks.loc[comparison.regressed] = False
    return masks
