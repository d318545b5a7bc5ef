"""Rows into an Experiment by the live reader's own steps, so that every form agrees with it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import pandas as pd

from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.opik import assemble
from opik_verify_nb.sources.opik.columns import Columns
from opik_verify_nb.sources.opik.versions import Plan
from opik_verify_nb.sources.opik.wire import Row

T = TypeVar("T")

OWN = ""  # the `experiment_id` of every run, since the rows hold one experiment


def rows_experiment(
    info: Info,
    rows: Sequence[Row],
    *,
    plan: Plan | None = None,
    errors: Mapping[str, str] | None = None,
    trace_url: Callable[[pd.Series], pd.Series] | None = None,
    inputs_seen: bool = False,
) -> Experiment:
    """The Experiment that `rows` hold. It empties their `experiment_items`.

    Args:
        info: The experiment's identity.
        rows: The items with their runs. A run without a trace has "" as its id.
        plan: The policy for runs that carry none.
        errors: Why a task crashed, by the run's trace id or, without one, its item's id.
        trace_url: Makes links from trace ids.
        inputs_seen: Whether the form shows what each task was really given.

    Raises:
        VerifyError: There is no row, or runs contradict each other.
    """
    if not rows:
        raise VerifyError(
            "unreadable_source", f"{info.name} holds no item.", "Run or export it again."
        )
    columns = Columns([OWN], compare_inputs=inputs_seen)
    columns.add(sorted(rows, key=lambda row: row.id, reverse=True))  # the server's order
    side = columns.sides[OWN]
    runs, checks = side.frames()
    items = assemble.item_frames(columns.rows)
    content = items.content.assign(**assemble.item_policies(info.name, items, runs, plan or Plan()))
    if inputs_seen:
        content["task_input"] = assemble.task_inputs(
            runs, np.arange(len(content)), side.task_inputs
        )
    runs["trace_id"] = runs["trace_id"].replace("", pd.NA)
    if trace_url:
        runs["trace_url"] = trace_url(runs["trace_id"])
    if errors:
        item_ids = pd.Series(content["item_id"].array.take(runs["item"].to_numpy()))
        runs["error"] = runs["trace_id"].fillna(item_ids).map(errors).astype(TEXT)
    runs["state_unknown"] = ~runs.pop("has_trace").to_numpy()
    if content["pass_threshold"].hasnans and not info.gap(Fact.THRESHOLDS):
        info = info.with_gaps(Gap(Fact.THRESHOLDS, Remedy.SUPPLY_SUITE_OR_THRESHOLD))
    return build_experiment(
        info.with_gaps(Gap(Fact.ITEM_TAGS, Remedy.SUPPLY_ITEM_TAGS, lost=False)),
        items=content,
        runs=runs.drop(columns=list(assemble.POLICY_FIELDS)),
        checks=checks,
        data=items.data,
        tags=items.tags,
        declared=assemble.declared_checks(items, plan or Plan()),
    )


def without_id(data: Mapping[str, Any] | None) -> dict[str, Any]:
    """An item's data without the id that the SDK adds to it."""
    return {name: value for name, value in (data or {}).items() if name != "id"}


def shaped(value: Any, shape: type[T], label: str) -> T:
    """A JSON value as `shape`.

    Raises:
        VerifyError: It has another shape. The message gives the place and quotes no content.
    """
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise VerifyError(
            "unreadable_source",
            f"{label} is not as Opik wrote it: {error}.",
            "Use the file as it was saved, or export it again.",
        ) from None
