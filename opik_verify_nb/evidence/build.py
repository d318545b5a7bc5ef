"""Turn what a source read into an Experiment, by the rules that hold for every source."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Ints, arrow, text_column, truth
from opik_verify_nb.evidence.copies import drop_copies
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import (
    CHECK_COLUMNS,
    ITEM_COLUMNS,
    RUN_COLUMNS,
    TEXT,
    Experiment,
    Info,
)
from opik_verify_nb.evidence.tags import tidy_tags

# How the Opik SDK's judge begins a reason when it could not judge.
JUDGE_FAILURES = (
    "LLM infrastructure error",
    "Failed to parse model output",
    "Model returned no output",
)


def build_experiment(
    info: Info,
    *,
    items: pd.DataFrame,
    runs: pd.DataFrame,
    checks: pd.DataFrame | None = None,
    data: pd.DataFrame | None = None,
    tags: pd.DataFrame | None = None,
    declared: pd.DataFrame | None = None,
) -> Experiment:
    """Assemble an Experiment. Columns that a source leaves out become missing values.

    Args:
        info: The experiment's identity.
        items: A row per item, in any order, with a unique `item_id`.
        runs: A row per run, with `item`, a position in `items`. Rows that share an item and a
            `run` label or a `trace_id` are copies. Without `run`, an item's rows are numbered.
        checks: A row per result, with `row`, a position in `runs`, and `check`.
        data: Data fields, aligned with `items`.
        tags: Any number of rows per `item`, with `tags` as delimited text or a list in JSON.
        declared: Rows of `item` (-1 for every item) and `check`.

    Raises:
        VerifyError: Copies of a run disagree, or a pass threshold is below 1.
    """
    items = _conform(items, ITEM_COLUMNS)[list(ITEM_COLUMNS)]
    if truth(items["pass_threshold"] < 1).any():
        raise VerifyError(
            "unreadable_source",
            f"{info.name} has a pass threshold below 1, which would pass an item with no run.",
            "Set the pass threshold to 1 or more.",
        )
    order = pc.sort_indices(arrow(items["item_id"])).to_numpy().astype(np.int64)
    items = items.take(order).reset_index(drop=True)
    data = pd.DataFrame(index=items.index) if data is None else data
    # The extra slot keeps -1, "every item", as it is.
    moved = np.full(len(order) + 1, -1)
    moved[order] = np.arange(len(order))

    runs = _conform(_renumber(runs, moved), RUN_COLUMNS)
    runs["item_id"] = items["item_id"].array.take(runs["item"].to_numpy())
    runs["error"] = runs["error"].mask(truth(runs["error"].str.strip() == ""))
    for figure in ("duration_ms", "cost"):
        runs[figure] = runs[figure].where(np.isfinite(runs[figure]) & (runs[figure] >= 0))
    runs, checks, copies = drop_copies(info.name, runs, _tidy_checks(checks))
    if copies:
        note = f"{info.name}: exact copies of a run were counted once ({copies:,} left out)."
        info = replace(info, notes=(*info.notes, note))
    if "run" not in runs:
        runs["run"] = runs.groupby("item").cumcount()
    ours = ["item", "item_id", "run", *RUN_COLUMNS]

    return Experiment(
        info=info,
        items=items,
        data=data.take(order).reset_index(drop=True),
        tags=tidy_tags(_renumber(_conform(tags, {"item": "int64", "tags": TEXT}), moved)),
        runs=runs[[*ours, *(column for column in runs if column not in ours)]],
        checks=checks,
        declared=_renumber(_conform(declared, {"item": "int64", "check": TEXT}), moved)
        .drop_duplicates()
        .sort_values(["item", "check"], ignore_index=True),
    )


def _conform(frame: pd.DataFrame | None, columns: Mapping[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame() if frame is None else frame.reset_index(drop=True)
    typed = {
        name: frame[name].astype(dtype) if name in frame else _absent(len(frame), dtype)
        for name, dtype in columns.items()
    }
    return frame.assign(**typed)


def _absent(length: int, dtype: Any) -> pd.Series:
    if dtype == TEXT:
        return text_column(pa.nulls(length, pa.large_string()))
    if dtype == "bool":
        return pd.Series(np.zeros(length, bool))
    return pd.Series(index=pd.RangeIndex(length), dtype=dtype)


def _renumber(frame: pd.DataFrame, moved: Ints) -> pd.DataFrame:
    return frame.assign(item=moved[frame["item"].to_numpy(np.int64)])


def _tidy_checks(checks: pd.DataFrame | None) -> pd.DataFrame:
    checks = _conform(checks, CHECK_COLUMNS)[list(CHECK_COLUMNS)]
    names = checks["check"].cat.remove_unused_categories()
    names = names.cat.rename_categories(names.cat.categories.astype(TEXT))
    checks["check"] = names.cat.reorder_categories(names.cat.categories.sort_values())
    errored = np.zeros(len(checks), bool)
    for beginning in JUDGE_FAILURES:
        errored |= truth(checks["reason"].str.startswith(beginning))
    checks["passed"] = checks["passed"].mask(errored)
    checks["value"] = checks["value"].where(np.isfinite(checks["value"]) & ~errored)
    key = checks["row"] * len(names.cat.categories) + checks["check"].cat.codes
    if key.is_monotonic_increasing:
        return checks
    return checks.take(np.argsort(key.to_numpy(), kind="stable")).reset_index(drop=True)
