"""Each check of each item, scored as though it were an item of its own."""

from collections.abc import Sequence

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column, falsity, truth
from opik_verify_nb.evidence.keyed import (
    key_of,
    per_row,
    repeats_last,
    rows_where,
    sum_by,
)
from opik_verify_nb.evidence.outcomes import with_outcomes
from opik_verify_nb.evidence.schema import CHECK_KEYS, SIDES, TEXT

CRASH = "(the task crashed)"


def check_outcomes(items: pd.DataFrame, checks: pd.DataFrame, mask: pd.Series) -> pd.DataFrame:
    """One row per `item_id` in `mask` and `check` with a result there.

    It has each side's `_runs_passed`, `_runs_failed` and `_passed`, and `change` and `flaky`.
    """
    checks = rows_where(checks, per_row(mask, checks) & checks["gates"], [*CHECK_KEYS, "passed"])
    results = {"passed": truth(checks["passed"]), "failed": falsity(checks["passed"])}
    if repeats_last(key_of(checks, CHECK_KEYS)).any():
        # Of two results on one run, a failure wins, and then a missing one.
        checks = sum_by(checks, CHECK_KEYS, other=~results["passed"], failed=results["failed"])
        results = {"passed": truth(checks["other"] == 0), "failed": truth(checks["failed"] > 0)}
    counts = {
        f"{side}_runs_{kind}": flags & (checks["side"].array == side)
        for side in SIDES
        for kind, flags in results.items()
    }
    cells = sum_by(checks, ["item_id", "check"], **counts)
    limits = ("baseline_runs_total", "candidate_runs_total", "runs_needed", "parts")
    return with_outcomes(cells.assign(**{name: per_row(items[name], cells) for name in limits}))


def new_failures(
    items: pd.DataFrame, checks: pd.DataFrame, mask: pd.Series, sides: Sequence[str] = SIDES
) -> pd.DataFrame:
    """Rows of `item_id` and `check` for the new ways in which any item in `mask` fails.

    A check went from always passing on the first of `sides` to always failing on the second, or
    fails more of an item's parts; or the task began to crash, which is the check `CRASH`. A row
    is not `certain` if the check may have turned so, but has no result at all on one side.
    """
    before, after = (f"{side}_runs" for side in sides)
    crashes, earlier = items[f"{after}_crashed"], items[f"{before}_crashed"]
    ran = crashes + earlier == 0
    if len(checks["check"].cat.categories) < 2:
        # An item that fails its one check on both sides has no other way to fail.
        mask = mask & (items["parts"] | ~ran)
    if not mask.any():
        return _failures(items["item_id"][:0], "", True)
    cells = check_outcomes(items, checks, mask)
    (passed, failed), (passes, fails) = (
        (cells[f"{side}_passed"], cells[f"{side}_failed"]) for side in (before, after)
    )
    turned = (failed == 0) & (passes == 0)
    certain = ((turned & (passed > 0)) | cells["parts"]) & (fails > failed)
    broke = certain | (turned & per_row(ran, cells) & (passed + fails > 0))
    found = _failures(
        cells["item_id"][broke], as_text_column(cells["check"][broke]), certain[broke]
    )
    # Where both sides time out now and then, one crash among an item's repeats is no news.
    often = (2 * crashes > items[f"{after}_total"]) | items["parts"] | (not earlier.any())
    crashed = items["item_id"][mask & (earlier == 0) & (crashes > 0) & often]
    if crashed.empty:
        return found
    return pd.concat([found, _failures(crashed, CRASH, True)], ignore_index=True)


def _failures(ids: pd.Series, check: pd.Series | str, certain: pd.Series | bool) -> pd.DataFrame:
    columns = {"item_id": ids, "certain": certain, "check": pd.Series(check, ids.index, TEXT)}
    return pd.DataFrame(columns, copy=False)
