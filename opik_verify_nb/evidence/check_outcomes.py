"""Each check of each item, scored as though it were an item of its own."""

from collections.abc import Sequence

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column
from opik_verify_nb.evidence.keyed import count_by_item, key_of, lookup, of_items, repeats_last
from opik_verify_nb.evidence.outcomes import with_outcomes
from opik_verify_nb.evidence.schema import CHECK_KEYS, SIDES, TEXT

CRASH = "(the task crashed)"


def check_outcomes(items: pd.DataFrame, checks: pd.DataFrame) -> pd.DataFrame:
    """One row per `check` with a result on any of `items`, which are rows of a comparison's.

    It has each side's `_runs_passed`, `_runs_failed` and `_passed`, and `change` and `flaky`.
    """
    checks = of_items(checks[[*CHECK_KEYS, "passed", "gates"]], count_by_item(items) > 0)
    checks = checks[checks["gates"]]
    results = pd.DataFrame(
        {"passed": checks["passed"].fillna(False), "failed": ~checks["passed"].fillna(True)}
    ).astype(bool)
    if (twice := repeats_last(key := key_of(checks, CHECK_KEYS))).any():
        # Of two results on one run, a failure wins, and then a missing one.
        results = results.groupby(key).transform("sum").assign(size=key.map(key.value_counts()))
        results = results.assign(passed=results["passed"] == results.pop("size")).gt(0)
        checks, results = checks[~twice], results[~twice]
    counts = pd.DataFrame(
        {
            f"{side}_runs_{kind}": flags & (checks["side"] == side)
            for side in SIDES
            for kind, flags in results.items()
        }
    )
    cell = key_of(checks, ["item_id", "check"])
    first = ~cell.duplicated()
    cells = checks.loc[first, ["item_id", "check"]].set_axis(cell[first])
    cells = counts.groupby(cell).sum().join(cells).reset_index(drop=True)
    limits = ("baseline_runs_total", "candidate_runs_total", "runs_needed", "parts")
    cells = with_outcomes(cells.assign(**{n: lookup(items, n, cells, ["item_id"]) for n in limits}))
    return cells.assign(flaky=cells["flaky"] & ~cells["parts"])


def new_failures(
    items: pd.DataFrame, checks: pd.DataFrame, mask: pd.Series, sides: Sequence[str] = SIDES
) -> pd.DataFrame:
    """Rows of `item_id` and `check` for the new ways in which any item in `mask` fails.

    A check went from always passing on the first of `sides` to always failing on the second, or
    fails more of an item's parts; or the task began to crash, which is the check `CRASH`. A row
    is not `certain` if the check may have turned so, but has no result at all on one side.
    """
    before, after = (f"{side}_runs" for side in sides)
    never_crashed = not items[f"{before}_crashed"].any()
    if (items := items[mask]).empty:
        return items[["item_id"]].assign(check=pd.array([], TEXT), certain=True)
    cells = check_outcomes(items, checks)
    (passed, failed), (passes, fails) = (
        (cells[f"{side}_passed"], cells[f"{side}_failed"]) for side in (before, after)
    )
    no_crash = lookup(
        items.assign(ran=items[f"{before}_crashed"] + items[f"{after}_crashed"] == 0),
        "ran",
        cells,
        ["item_id"],
    )
    turned = (failed == 0) & (passes == 0)
    certain = ((turned & (passed > 0)) | cells["parts"]) & (fails > failed)
    broke = cells.assign(certain=certain)[certain | (turned & no_crash & (passed + fails > 0))]
    crashes, earlier = items[f"{after}_crashed"], items[f"{before}_crashed"]
    # Where both sides time out now and then, one crash among an item's repeats is no news.
    often = (2 * crashes > items[f"{after}_total"]) | items["parts"] | never_crashed
    crashed = items.loc[(earlier == 0) & (crashes > 0) & often, ["item_id"]]
    found = broke[["item_id", "certain"]].assign(check=as_text_column(broke["check"]))
    if crashed.empty:
        return found
    return pd.concat(
        [found, crashed.assign(check=CRASH, certain=True).astype({"check": TEXT})],
        ignore_index=True,
    )
