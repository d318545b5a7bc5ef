"""Pages of rows into Arrow columns, so that no Python object per run outlives its page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from opik_verify_nb.evidence.arrays import Ints
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.sources.http import decode
from opik_verify_nb.sources.opik.content import AS_STORED, task_input
from opik_verify_nb.sources.opik.wire import (
    ASSERTION_CATEGORY,
    NO_INPUT,
    Answer,
    AssertionResult,
    ExecutionPolicy,
    Row,
    Run,
    Score,
)
from opik_verify_nb.sources.values import content_text, output_text

OWN = ""  # the `experiment_id` of every run, where the rows hold one experiment

_STRING = pa.large_string()
_PERSON = "ui"
_NO_POLICY = ExecutionPolicy()
_RUNS = pa.schema(
    {
        "item_id": _STRING,
        "trace_id": _STRING,
        "output": _STRING,
        "duration_ms": pa.float64(),
        "cost": pa.float64(),
        "error": _STRING,
        "unpriced": pa.bool_(),
        "has_trace": pa.bool_(),
        "runs_per_item": pa.int64(),
        "pass_threshold": pa.int64(),
    }
)
_CHECKS = pa.schema(
    {
        "row": pa.int64(),
        "check": pa.dictionary(pa.int32(), pa.string()),
        "logged_as_score": pa.bool_(),
        "is_score": pa.bool_(),
        "passed": pa.bool_(),
        "value": pa.float64(),
        "reason": _STRING,
        "by_person": pa.bool_(),
    }
)


@dataclass(frozen=True, kw_only=True)
class Collected:
    """One experiment's records, ready for `assemble`.

    Attributes:
        rows: The items, without their runs. One that no run names was not run.
        runs: A row per run, with the columns of `_RUNS`. An item's runs are oldest first.
        checks: A row per result. `row` is a label in the index of `runs`.
        task_inputs: By item id, what a task was given that is not the item as stored. None if
            the source does not show what tasks were given.
    """

    rows: Sequence[Row]
    runs: pd.DataFrame
    checks: pd.DataFrame
    task_inputs: Mapping[str, str] | None


def collect(rows: Sequence[Row], *, inputs_seen: bool = False) -> Collected:
    """The rows of one experiment, whose `experiment_items` it empties.

    Args:
        rows: The items. Every run has `OWN` as its `experiment_id`, and "" for no trace id.
        inputs_seen: Whether each run's `input` is what its task was really given.
    """
    collector = Collector([OWN], compare_inputs=inputs_seen)
    collector.add(rows)
    found = collector.collected(OWN)
    task_inputs = found.task_inputs if inputs_seen else None
    return replace(found, rows=list(collector.rows.values()), task_inputs=task_inputs)


def with_scores(collected: Collected, scores: Sequence[Sequence[Score] | None]) -> Collected:
    """The records with other feedback scores, which are given for each run in turn."""
    asserted = collected.checks[~collected.checks["logged_as_score"]]
    kept = _table(_CHECKS, *(asserted[name].astype(object) for name in _CHECKS.names))
    return replace(collected, checks=_frame([kept, _score_table(np.arange(len(scores)), scores)]))


@dataclass
class _Tables:
    """One experiment's runs so far."""

    runs: list[pa.Table] = field(default_factory=lambda: [_RUNS.empty_table()])
    checks: list[pa.Table] = field(default_factory=lambda: [_CHECKS.empty_table()])
    count: int = 0
    task_inputs: dict[str, str] = field(default_factory=dict)


class Collector:
    """Takes the pages of one comparison of any number of experiments.

    Attributes:
        rows: The items by id, without their runs.
        repeated: Whether an item came in more than one row.
    """

    def __init__(self, experiment_ids: Iterable[str], *, compare_inputs: bool):
        self.rows: dict[str, Row] = {}
        self.repeated = False
        self._tables = {id: _Tables() for id in experiment_ids}
        self._compare_inputs = compare_inputs

    def add(self, page: Sequence[Row]) -> None:
        for row in page:
            self.repeated |= row.id in self.rows
            self.rows.setdefault(row.id, row)
            if self._compare_inputs or not row.data:
                self._add_inputs(row)
        # Opik gives runs no order and no number. Trace ids begin with the time.
        runs = [run for row in page for run in sorted(row.experiment_items, key=_trace_id)]
        items = [row.id for row in page for _ in row.experiment_items]
        for id, tables in self._tables.items():
            is_own = [run.experiment_id == id for run in runs]
            own = list(compress(runs, is_own))
            tables.runs.append(_run_table(list(compress(items, is_own)), own))
            rows = np.arange(tables.count, tables.count + len(own))
            tables.checks.append(_assertion_table(rows, [run.assertion_results for run in own]))
            tables.checks.append(_score_table(rows, [run.feedback_scores for run in own]))
            tables.count += len(own)
        for row in page:
            row.experiment_items = ()

    def collected(self, experiment_id: str) -> Collected:
        """One experiment's runs, and the items that it ran."""
        tables = self._tables[experiment_id]
        runs, checks = _frame(tables.runs), _frame(tables.checks)
        rows = [self.rows[id] for id in runs["item_id"].unique().tolist()]
        return Collected(rows=rows, runs=runs, checks=checks, task_inputs=tables.task_inputs)

    def _add_inputs(self, row: Row) -> None:
        # Neighbours mostly have the same input, which is then looked at once.
        written, text = NO_INPUT, AS_STORED
        for run in (
            row.experiment_items if row.data else sorted(row.experiment_items, key=_trace_id)
        ):
            if run.input != written:
                written, given = run.input, decode(run.input, object, product="Opik")
                # Only the SDK logs the item as the input. Others log the prompt under test.
                if not isinstance(given, dict) or given.get("id") != row.id:
                    text = AS_STORED
                    continue
                # An item that is not in this version has no data, but its tags must still count.
                row.data = row.data or {name: given[name] for name in given if name != "id"}
                text = task_input(row.data, given)
            if text != AS_STORED and (tables := self._tables.get(run.experiment_id)):
                tables.task_inputs[row.id] = min(text, tables.task_inputs.get(row.id, text))


_trace_id = attrgetter("trace_id")


def _table(schema: pa.Schema, *columns: Any) -> pa.Table:
    return pa.Table.from_arrays(
        list(map(_array, columns, schema.types, strict=True)), schema=schema
    )


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:
        return pa.array(storable(values), kind)


def _frame(tables: list[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(types_mapper={_STRING: TEXT}.get, use_threads=False)


def _run_table(items: list[str], runs: list[Run]) -> pa.Table:
    policies = [run.execution_policy or _NO_POLICY for run in runs]
    return _table(
        _RUNS,
        items,
        [run.trace_id or None for run in runs],
        [
            content_text(run.output.output)
            if type(run.output) is Answer
            else output_text(run.output)
            for run in runs
        ],
        [run.duration for run in runs],
        [run.total_estimated_cost for run in runs],
        [run.crash for run in runs],
        [run.unpriced for run in runs],
        # Cached rows give a deleted trace a duration of 0.
        [
            run.output is not None or bool(run.duration or run.crash) or run.input != NO_INPUT
            for run in runs
        ],
        [policy.runs_per_item for policy in policies],
        [policy.pass_threshold for policy in policies],
    )


def _assertion_table(rows: Ints, results: Sequence[Sequence[AssertionResult] | None]) -> pa.Table:
    flat = [result for own in results if own for result in own]
    return _table(
        _CHECKS,
        rows.repeat([len(own or ()) for own in results]),
        [result.value for result in flat],
        np.zeros(len(flat), bool),
        np.zeros(len(flat), bool),
        [result.passed for result in flat],
        np.full(len(flat), np.nan),
        [result.reason for result in flat],
        np.zeros(len(flat), bool),
    )


def _score_table(rows: Ints, scores: Sequence[Sequence[Score] | None]) -> pa.Table:
    """An assertion may be logged as a score, under a category of its own."""
    scores = [own and [part for score in own for part in _by_author(score)] for own in scores]
    flat = [score for own in scores if own for score in own]
    values = np.array([score.value for score in flat], float)
    asserted = np.array([score.category_name == ASSERTION_CATEGORY for score in flat], bool)
    return _table(
        _CHECKS,
        rows.repeat([len(own or ()) for own in scores]),
        [score.name for score in flat],
        np.ones(len(flat), bool),
        ~asserted,
        pa.array(values >= 1, mask=~asserted | np.isnan(values)),
        np.where(asserted, np.nan, values),
        [score.reason for score in flat],
        [score.source == _PERSON for score in flat],
    )


def _by_author(score: Score) -> Sequence[Score]:
    """Each author's own value if a person is among them, since Opik averages it with a judge's."""
    authors = (score.value_by_author or {}).values()
    if len(authors) < 2 or all(each.source != _PERSON for each in authors):
        return (score,)
    return [Score(score.name, a.value, a.reason, a.category_name, a.source) for a in authors]
