"""Turn what a source read into an Experiment, by the rules that hold for every source."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_integer_dtype

from opik_verify_nb.evidence.arrays import arrow, find, truth
from opik_verify_nb.evidence.copies import find_copies
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import as_key, as_lists, codes_among
from opik_verify_nb.evidence.schema import (
    BY_PEOPLE,
    CHECK_COLUMNS,
    DATA,
    ITEM_COLUMNS,
    KEYS,
    LATEST,
    RUN_COLUMNS,
    TEXT,
)
from opik_verify_nb.evidence.tags import tag_rows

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
    latest: pd.DataFrame | None = None,
    tags: pd.DataFrame | None = None,
    declared: pd.DataFrame | None = None,
) -> Experiment:
    """Assemble an Experiment. Columns that a source leaves out become missing values.

    `item_id` may be text or categorical in any frame.

    Args:
        info: The experiment's identity.
        items: A row per item, in any order, with a unique `item_id`. Without a `repeats` column,
            every item's rows are repeats.
        runs: A row per run, with its `item_id`. Rows that share an item and a `run` label or a
            `trace_id` are copies. Rows without a label are numbered.
        checks: A row per result, with `check`. A run has no key until it is numbered, so `row`
            says which of `runs` the result belongs to. `by_person` marks people's labels.
        data: Data fields, a row for each of `items`.
        latest: Likewise, any fields and `tags` as the suite's latest version has them.
        tags: Any number of rows per `item_id`, with `tags` as delimited text or a list in JSON.
        declared: Rows of `item_id` (missing for every item) and `check`.

    Raises:
        VerifyError: Copies of a run disagree, a pass threshold is below 1, or a duration or
            cost is above `MAX_FIGURE`.
    """
    key = as_key(items["item_id"])
    ids, order = key.dtype, find(np.arange(len(key)), key.codes.astype(np.int64))
    columns = _conform(items if "repeats" in items else items.assign(repeats=True), ITEM_COLUMNS)
    if (columns["pass_threshold"] < 1).any():
        raise VerifyError(
            "unreadable_source",
            f"{info.name} has a pass threshold below 1, which would pass an item with no run.",
            "Set the pass threshold to 1 or more.",
        )
    declared = _texts(declared, "check", ids)
    common = declared["check"][declared["item_id"].isna()].tolist()
    info = replace(info, declared_checks=tuple(sorted({*info.declared_checks, *common})))
    items = _frame(
        {"item_id": pd.Categorical.from_codes(np.arange(len(order)), dtype=ids)}
        | {name: column.take(order) for name, column in columns.items()}
        | {"tags": as_lists(tag_rows(_texts(tags, "tags", ids)), "tag")}
        | {"declared_checks": as_lists(declared, "check")}
        | {
            f"{prefix}{name}": column.array.take(order)
            for prefix, fields in ((DATA, data), (LATEST, latest))
            for name, column in (() if fields is None else fields.items())
        }
    )

    if checks is not None and "by_person" in checks and checks["by_person"].any():
        info, checks = _with_people_apart(info, checks)
    runs, checks = _tidy_runs(info.name, runs, ids), _tidy_checks(checks)
    copies = find_copies(info.name, runs, checks)
    if copies.any():
        note = f"{info.name}: exact copies of a run were counted once ({copies.sum():,} left out)."
        info = info.with_notes(note)
        runs, checks = runs[~copies], checks[~checks["row"].isin(runs.index[copies])]
    labels = _run_labels(runs)
    runs = runs.drop(columns="run", errors="ignore")
    runs.insert(1, "run", labels)
    rows = runs.index.get_indexer(checks["row"])
    keys = {key: runs[key].array.take(rows) for key in KEYS[:2]}
    checks = _frame(keys | {name: checks[name].array for name in ("check", *CHECK_COLUMNS)})
    runs.index = pd.RangeIndex(len(runs))
    return Experiment(info=info, items=items, runs=runs, checks=checks)


def rename_checks(experiment: Experiment, names: Mapping[str, str]) -> Experiment:
    """The experiment with some of its results under new names, which it does not use yet."""
    renamed = _names(experiment.checks["check"].cat.rename_categories(names))
    return replace(experiment, checks=experiment.checks.assign(check=renamed))


def _with_people_apart(info: Info, checks: pd.DataFrame) -> tuple[Info, pd.DataFrame]:
    """People's labels as scores, under names that no judge's result has."""
    people, names = checks["by_person"].astype(bool), checks["check"].astype(TEXT)
    if people.all():
        return info, checks  # with no other result, people are the judge
    names = names.mask(people & names.isin(names[~people].unique()), names + BY_PEOPLE)
    passed = checks["passed"].astype("boolean")
    return replace(info, people_scores=tuple(sorted(names[people].unique()))), checks.assign(
        check=names,
        is_score=checks["is_score"].astype(bool) | people,
        value=checks["value"].astype("float64").fillna(passed.where(people).astype("float64")),
        passed=passed.mask(people),
    )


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


def _as_ids(column: pd.Series, ids: pd.CategoricalDtype) -> pd.Categorical:
    return pd.Categorical.from_codes(codes_among(column, ids), dtype=ids)


def _texts(frame: pd.DataFrame | None, name: str, ids: pd.CategoricalDtype) -> pd.DataFrame:
    columns = _conform(frame, {"item_id": TEXT, name: TEXT})
    return _frame(columns | {"item_id": _as_ids(pd.Series(columns["item_id"]), ids)})


def _names(column: pd.Series) -> pd.Categorical:
    """Names of checks, with those in use as sorted categories."""
    names = column.astype("category").array
    used = names.categories[np.bincount(names.codes, minlength=len(names.categories)) > 0]
    return names.set_categories(pd.Index(sorted(used), dtype=TEXT))


def _run_labels(runs: pd.DataFrame) -> pd.Categorical:
    """The source's labels. Rows without one get their number within the item."""
    labels = runs.get("run")
    if labels is None or labels.hasnans:
        numbers = runs.groupby(runs["item_id"].array.codes).cumcount()
        if labels is None or labels.isna().all():
            labels = numbers
        elif is_integer_dtype(labels):
            labels = labels.fillna(numbers + labels.max() + 1)
        else:
            labels = labels.astype(TEXT).fillna("(row " + (numbers + 1).astype(TEXT) + ")")
    codes, known = pd.factorize(labels.astype(int if is_integer_dtype(labels) else TEXT), sort=True)
    return pd.Categorical.from_codes(codes, known, ordered=True)


def _tidy_runs(label: str, runs: pd.DataFrame, ids: pd.CategoricalDtype) -> pd.DataFrame:
    columns = {"item_id": _as_ids(runs["item_id"], ids)} | _conform(runs, RUN_COLUMNS)
    if "error" in runs:
        errors = pd.Series(columns["error"])
        columns["error"] = errors.mask(truth(errors.str.strip() == "")).array
    for figure in ("duration_ms", "duration", "cost"):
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
    columns = _conform(checks, {"row": "int64", **CHECK_COLUMNS})
    columns["check"] = _names(pd.Series([], dtype=TEXT) if checks is None else checks["check"])
    errored = np.zeros(len(columns["row"]), bool)
    reasons = arrow(pd.Series(columns["reason"]))
    if reasons.null_count < len(reasons):
        for beginning in JUDGE_FAILURES:
            errored |= pc.starts_with(reasons, beginning).fill_null(False).to_numpy()
    columns["passed"][errored] = pd.NA
    columns["value"][np.isinf(columns["value"]) | errored] = np.nan
    key = columns["row"] * len(columns["check"].categories) + columns["check"].codes
    if (key[1:] >= key[:-1]).all():
        return _frame(columns)
    order = np.argsort(key, kind="stable")
    return _frame({name: column.take(order) for name, column in columns.items()})
