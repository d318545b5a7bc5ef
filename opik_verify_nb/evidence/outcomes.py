"""From results to runs, and from runs to items."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Mask, falsity, truth
from opik_verify_nb.evidence.keyed import (
    count_by,
    count_by_item,
    key_of,
    per_row,
    repeats_last,
    rows_where,
    sum_by,
    with_ids,
)
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import CHECK_KEYS, RUN_KEYS, SIDES, TEXT

CHANGES = ("fixed", "regressed", "still_passing", "still_failing", "missing", "unscored")
_CHANGE = pd.CategoricalDtype(CHANGES)
# The Opik SDK files a judge's crash under this name. It is no check of the item's other runs.
_JUDGE_CRASH = "llm_judge"
# Fails a run that a source calls failed without showing why. No other run needs a result for it.
UNSEEN_FAILURE = "(an assertion that the source does not show)"


def own_checks(
    pair: Pair, checks: pd.DataFrame, common: Collection[str], declared: bool
) -> pd.DataFrame:
    """One row per `item_id` and `check` that applies to the item, other than those in `common`.

    A check applies if either side has a row for it there or, if `declared`, the suite says so.
    """
    names, passed = checks["check"], checks["passed"]
    seen = checks["gates"] & ~names.isin(common)
    if _JUDGE_CRASH in names.cat.categories:
        seen &= (names != _JUDGE_CRASH) | passed.notna()
    if UNSEEN_FAILURE in names.cat.categories:
        seen &= (names != UNSEEN_FAILURE) | ~falsity(passed)
    keys = ["item_id", "check"]
    rows = sum_by(checks if seen.all() else rows_where(checks, seen, keys), keys)
    listed = [e.declared for e in pair.experiments] if declared else []
    listed = [with_ids(frame, pair.ids.dtype) for frame in listed if len(frame)]
    if not (listed := [frame[~frame["check"].isin(common)] for frame in listed if len(frame)]):
        return rows
    rows = pd.concat([rows.astype({"check": TEXT}), *listed], ignore_index=True)
    return rows.astype({"check": "category"}).drop_duplicates()


def run_outcomes(runs: pd.DataFrame, checks: pd.DataFrame, due: pd.Series) -> pd.Series:
    """Whether each run passed all of the `due` checks of its item; missing if that is unknown."""
    passed = checks["passed"]
    # A check with two passes on one run counts once.
    once = ~repeats_last(key_of(checks, CHECK_KEYS)).to_numpy()
    kinds = once & truth(passed), falsity(passed), truth(passed.isna() & checks["gates"])
    passes, failures, missing = count_by(runs, checks, RUN_KEYS, *kinds)
    failed = (failures > 0) | runs["error"].notna()
    due = per_row(due, runs)
    complete = (passes == due) & (due > 0) & (missing == 0)
    return pd.Series(_known(~failed.to_numpy(), (failed | complete).to_numpy()), runs.index)


def tally_runs(runs: pd.DataFrame) -> dict[str, pd.Series]:
    """Columns of `items`: each side's runs that passed, failed and crashed."""
    kinds = {
        "passed": truth(runs["passed"]),
        "failed": falsity(runs["passed"]),
        "crashed": runs["error"].notna().to_numpy(),
    }
    sides = {side: runs["side"].array == side for side in SIDES}
    return {
        f"{side}_runs_{kind}": count_by_item(runs, own & rows)
        for side, own in sides.items()
        for kind, rows in kinds.items()
    }


def with_outcomes(tallies: pd.DataFrame, unscored: pd.Series | bool = False) -> pd.DataFrame:
    """Tallies of runs with each side's `_passed`, the `change`, and `flaky`.

    A row fails only if it could not reach `runs_needed` even had every missing run passed. Parts
    are never flaky, and a crash of the baseline, which says nothing of how it answers, is no flake.
    """
    needed, columns = tallies["runs_needed"].to_numpy(), {}
    passes, fails, flaky = [], [], False
    for side in SIDES:
        passed, failed, total = (
            tallies[f"{side}_runs_{kind}"].to_numpy() for kind in ("passed", "failed", "total")
        )
        passes.append(passed >= needed)
        fails.append(total - failed < needed)
        columns[f"{side}_passed"] = _known(passes[-1], passes[-1] | fails[-1])
        crashed = tallies.get("baseline_runs_crashed", 0) if side == "baseline" else 0
        flaky |= (passed > 0) & (failed > np.asarray(crashed))
    kinds = [fails[0] & passes[1], passes[0] & fails[1], passes[0] & passes[1], fails[0] & fails[1]]
    codes = np.select(kinds, range(4), np.where(unscored, 5, 4))
    return tallies.assign(
        **columns,
        change=pd.Categorical.from_codes(codes, dtype=_CHANGE),
        flaky=flaky & ~np.asarray(tallies.get("parts", False)),
    )


def _known(values: Mask, known: Mask) -> pd.arrays.BooleanArray:
    return pd.arrays.BooleanArray(values & known, ~known)


def is_scored(items: pd.DataFrame) -> pd.Series:
    """The rows whose change is known. Rates and flips use these alone."""
    return pd.Series(items["change"].array.codes < CHANGES.index("missing"), items.index)


def passing(items: pd.DataFrame, side: str) -> pd.Series:
    """The scored rows that pass on one side."""
    change, flip = items["change"].array, "regressed" if side == "baseline" else "fixed"
    return pd.Series((change == "still_passing") | (change == flip), items.index)


def is_tested_fix(items: pd.DataFrame) -> pd.Series:
    """The fixes that a test may count: the baseline answered, and did not just crash."""
    return (items["change"] == "fixed") & (items.get("baseline_runs_crashed", 0) == 0)


def runs_scored(items: pd.DataFrame, side: str) -> pd.Series:
    """The runs that passed or failed on one side."""
    return items[f"{side}_runs_passed"] + items[f"{side}_runs_failed"]


def run_tally(passed: pd.Series, total: pd.Series) -> pd.Series:
    """Runs passed, as `2/3`."""
    return passed.astype(TEXT) + "/" + total.astype(TEXT)
