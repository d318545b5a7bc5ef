"""Flips that may be the judge's and not the application's: both sides gave the same output."""

import pandas as pd

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.keyed import count_by_item, key_of, of_items, sum_by
from opik_verify_nb.evidence.schema import CHECK_KEYS, RUN_KEYS

HESITATIONS = (
    "ambiguous",
    "arguably",
    "borderline",
    "cannot determine",
    "could be interpreted",
    "could go either way",
    "debatable",
    "difficult to determine",
    "hard to say",
    "hard to tell",
    "not sure",
    "uncertain",
    "unclear",
    "unsure",
)
_HESITATES = rf"\b(?:{'|'.join(HESITATIONS)})\b"


def same_output_flags(
    flipped: pd.Series, runs: pd.DataFrame, checks: pd.DataFrame
) -> dict[str, pd.Series | bool]:
    """Two columns of `items`.

    `same_output`: the item flipped, and an output passed on one side and failed on the other.
    `judge_hesitated`: the judge also hesitated, on either side, over every check that broke.
    """
    none: dict[str, pd.Series | bool] = {"same_output": False, "judge_hesitated": False}
    if not flipped.any() or not runs["output"].count():
        return none
    runs = of_items(runs, flipped, [*RUN_KEYS, "passed", "output", "error"])
    runs = runs[runs["passed"].notna() & runs["output"].str.contains(r"\S", na=False)]
    before = runs["side"] == "baseline"
    # A baseline pass and a candidate failure tell the same story, and so do the reverse.
    story = [key_of(runs, ["item_id"]), runs["output"], before == runs["passed"]]
    twins = runs[before.groupby(story, sort=False).transform("nunique") == 2]
    if twins.empty:
        return none
    same = count_by_item(twins) > 0

    checks = of_items(checks, same, [*CHECK_KEYS, "passed", "reason"])
    answered = key_of(twins, RUN_KEYS)[twins["error"].isna()]
    checks = checks[checks["passed"].notna() & key_of(checks, RUN_KEYS).isin(answered)]
    broke = ~checks["passed"].to_numpy(bool)
    hesitates = truth(checks["reason"].str.contains(_HESITATES, case=False))
    cells = sum_by(checks, ["item_id", "check"], broke=broke, hesitates=hesitates)
    broken = cells["broke"] > 0
    # One firm failure is a failure.
    firm = count_by_item(cells, broken & (cells["hesitates"] == 0)) > 0
    return {"same_output": same, "judge_hesitated": (count_by_item(cells, broken) > 0) & ~firm}
