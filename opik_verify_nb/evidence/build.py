"""Turn what a source read into an Experiment, by the rules that hold for every source."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from opik_verify_nb.evidence.arrays import Ints, arrow, truth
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
# The range of a duration or cost. Within it, every sum and ratio of them is finite.
MIN_FIGURE, MAX_FIGURE = 1e-18, 1e18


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
        VerifyError: Copies of a run disagree, a pass threshold is below 1, or a duration or
            cost is above `MAX_FIGURE`.
    """
    order = pc.sort_indices(arrow(items["item_id"]).combine_chunks()).to_numpy().astype(np.int64)
    # The extra slot keeps -1, "every item", as it is.
    moved = np.full(len(order) + 1, -1)
    moved[order] = np.arange(len(order))
    columns = {name: column.take(order) for name, column in _conform(items, ITEM_COLUMNS).items()}
    if (columns["pass_threshold"] < 1).any():
        raise VerifyError(
            "unreadable_source",
            f"{info.name} has a pass threshold below 1, which would pass an item with no run.",
            "Set the pass threshold to 1 or more.",
        )

    runs, checks, copies = drop_copies(
        info.name, _tidy_runs(info.name, runs, columns["item_id"], moved), _tidy_checks(checks)
    )
    if copies:
        note = f"{info.name}: exact copies of a run were counted once ({copies:,} left out)."
        info = info.noted(note)
    if "run" not in runs:
        runs.insert(2, "run", _number_runs(runs["item"].to_numpy()))

    index = pd.RangeIndex(len(order))
    fields = {} if data is None else {name: data[name].array.take(order) for name in data}
    return Experiment(
        info=info,
        items=_frame(columns),
        data=pd.DataFrame(fields or None, index=index, copy=False),
        tags=tidy_tags(*_by_item(tags, "tags", moved)),
        runs=runs,
        checks=checks,
        declared=_tidy_declared(*_by_item(declared, "check", moved)),
    )


def rename_checks(experiment: Experiment, names: Mapping[str, str]) -> Experiment:
    """The experiment with some of its results under new names, which it does not use yet."""
    checks = experiment.checks
    renamed = checks.assign(check=checks["check"].cat.rename_categories(names))
    return replace(experiment, checks=_tidy_checks(renamed))


def _conform(frame: pd.DataFrame | None, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Each of `columns` as a new array of its type. Bare arrays spare pandas' cost per step."""
    if frame is None:
        return {name: _absent(0, dtype) for name, dtype in columns.items()}
    return {
        name: frame[name].array.astype(dtype) if name in frame else _absent(len(frame), dtype)
        for name, dtype in columns.items()
    }


def _absent(length: int, dtype: Any) -> Any:
    if dtype in ("bool", "int64"):
        return np.zeros(length, dtype)
    if dtype is TEXT:
        return TEXT.__from_arrow__(pa.nulls(length, pa.large_string()))
    return pd.array(np.full(length, np.nan), "float64").astype(dtype)


def _frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(columns, copy=False)


def _by_item(frame: pd.DataFrame | None, text: str, moved: Ints) -> tuple[Ints, ExtensionArray]:
    columns = _conform(frame, {"item": "int64", text: TEXT})
    return moved[columns["item"]], columns[text]


def _number_runs(item: Ints) -> Ints:
    """Each row's position among the rows of its item."""
    order, counts = np.argsort(item, kind="stable"), np.bincount(item)
    numbers = np.empty_like(item)
    numbers[order] = np.arange(len(item)) - np.repeat(np.cumsum(counts) - counts, counts)
    return numbers


def _tidy_declared(item: Ints, checks: ExtensionArray) -> pd.DataFrame:
    codes, names = pd.factorize(checks, sort=True)
    item, codes = np.divmod(np.unique(item * len(names) + codes), max(len(names), 1))
    return _frame({"item": item, "check": names.take(codes)})


def _tidy_runs(label: str, runs: pd.DataFrame, ids: ExtensionArray, moved: Ints) -> pd.DataFrame:
    item = moved[runs["item"].to_numpy(np.int64)]
    columns = {"item": item, "item_id": ids.take(item)}
    if "run" in runs:
        columns["run"] = runs["run"].array.copy()
    columns |= _conform(runs, RUN_COLUMNS)
    if "error" in runs:
        errors = pd.Series(columns["error"])
        columns["error"] = errors.mask(truth(errors.str.strip() == "")).array
    for figure in ("duration_ms", "cost"):
        values = columns[figure]
        values[(values < 0) | (values == np.inf)] = np.nan
        values[values < MIN_FIGURE] = 0
        if (values > MAX_FIGURE).any():
            raise VerifyError(
                "unreadable_source",
                f"{label} has a {figure} above {MAX_FIGURE:g}, which is no measurement.",
                "Correct it, or leave it empty.",
            )
    return _frame(columns | {name: runs[name].array.copy() for name in runs if name not in columns})


def _tidy_checks(checks: pd.DataFrame | None) -> pd.DataFrame:
    columns = _conform(checks, CHECK_COLUMNS)
    codes, names = columns["check"].codes, columns["check"].categories.tolist()
    used = sorted(compress(names, np.bincount(codes, minlength=len(names))))
    places = {name: place for place, name in enumerate(used)}
    codes = np.array([places.get(name, -1) for name in names], np.int64)[codes]
    columns["check"] = pd.Categorical.from_codes(codes, pd.Index(used, dtype=TEXT), validate=False)

    errored = np.zeros(len(codes), bool)
    reasons = arrow(pd.Series(columns["reason"]))
    if reasons.null_count < len(reasons):
        for beginning in JUDGE_FAILURES:
            errored |= pc.starts_with(reasons, beginning).fill_null(False).to_numpy()
    columns["passed"][errored] = pd.NA
    columns["value"][np.isinf(columns["value"]) | errored] = np.nan

    key = columns["row"] * len(used) + codes
    if (key[1:] >= key[:-1]).all():
        return _frame(columns)
    order = np.argsort(key, kind="stable")
    return _frame({name: column.take(order) for name, column in columns.items()})
