"""Pages of rows into Arrow columns, so that no Python object per run outlives its page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from opik_verify_nb.evidence.arrays import Ints
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.http import decode
from opik_verify_nb.sources.opik.content import AS_STORED, answer_text, task_input
from opik_verify_nb.sources.opik.wire import (
    NO_INPUT,
    Answer,
    AssertionResult,
    ExecutionPolicy,
    Row,
    Run,
    Score,
)

_STRING = pa.large_string()
_NO_POLICY = ExecutionPolicy()
_RUNS = pa.schema(
    {
        "item": pa.int64(),
        "trace_id": _STRING,
        "output": _STRING,
        "duration_ms": pa.float64(),
        "cost": pa.float64(),
        "has_trace": pa.bool_(),
        "runs_per_item": pa.int64(),
        "pass_threshold": pa.int64(),
    }
)
_CHECKS = pa.schema(
    {
        "row": pa.int64(),
        "check": pa.dictionary(pa.int32(), pa.string()),
        "is_score": pa.bool_(),
        "passed": pa.bool_(),
        "value": pa.float64(),
        "reason": _STRING,
    }
)


@dataclass
class Side:
    """One experiment's runs so far. `item` is a position in `Columns.rows`."""

    runs: list[pa.Table] = field(default_factory=lambda: [_RUNS.empty_table()])
    checks: list[pa.Table] = field(default_factory=lambda: [_CHECKS.empty_table()])
    count: int = 0
    task_inputs: dict[int, str] = field(default_factory=dict)  # only where not `AS_STORED`

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The runs, and their checks."""
        runs, checks = (
            pa.concat_tables(pages).to_pandas(types_mapper={_STRING: TEXT}.get, use_threads=False)
            for pages in (self.runs, self.checks)
        )
        return runs, checks


class Columns:
    """Collects the pages of one comparison.

    Attributes:
        rows: The items, without their runs.
        sides: The runs of each experiment, by its id.
        repeated: Whether an item came in more than one row.
    """

    def __init__(self, experiment_ids: Iterable[str], *, compare_inputs: bool):
        self.rows: list[Row] = []
        self.sides = {id: Side() for id in experiment_ids}
        self.repeated = False
        self._positions: dict[str, int] = {}
        self._compare_inputs = compare_inputs

    def add(self, page: Sequence[Row]) -> None:
        positions = [self._place(row) for row in page]
        if self._compare_inputs or not all(row.data for row in page):
            for item, row in zip(positions, page, strict=True):
                self._add_inputs(item, row)
        # Opik gives runs no order and no number. Trace ids begin with the time.
        runs = [run for row in page for run in sorted(row.experiment_items, key=_trace_id)]
        items = np.repeat(positions, [len(row.experiment_items) for row in page])
        for id, side in self.sides.items():
            is_own = [run.experiment_id == id for run in runs]
            own = list(compress(runs, is_own))
            side.runs.append(_run_table(items[np.array(is_own, bool)], own))
            side.checks.extend(_check_tables(own, side.count))
            side.count += len(own)
        for row in page:
            row.experiment_items = ()

    def _place(self, row: Row) -> int:
        position = self._positions.setdefault(row.id, len(self.rows))
        if position == len(self.rows):
            self.rows.append(row)
        else:
            self.repeated = True
        return position

    def _add_inputs(self, item: int, row: Row) -> None:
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
            if text != AS_STORED and (side := self.sides.get(run.experiment_id)):
                side.task_inputs[item] = min(text, side.task_inputs.get(item, text))


_trace_id = attrgetter("trace_id")


def _table(schema: pa.Schema, *columns: Any) -> pa.Table:
    arrays = [pa.array(values, kind) for values, kind in zip(columns, schema.types, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def _run_table(items: Ints, runs: list[Run]) -> pa.Table:
    policies = [run.execution_policy or _NO_POLICY for run in runs]
    return _table(
        _RUNS,
        items,
        [run.trace_id for run in runs],
        [
            run.output.output if type(run.output) is Answer else answer_text(run.output)
            for run in runs
        ],
        [run.duration for run in runs],
        [run.total_estimated_cost for run in runs],
        [
            run.output is not None or run.duration is not None or run.input != NO_INPUT
            for run in runs
        ],
        [policy.runs_per_item for policy in policies],
        [policy.pass_threshold for policy in policies],
    )


def _check_tables(runs: list[Run], first_row: int) -> Iterable[pa.Table]:
    for run in runs:
        if run.feedback_scores:
            _sort_out_scores(run, run.feedback_scores)
    rows = np.arange(first_row, first_row + len(runs))

    assertions = [run.assertion_results or () for run in runs]
    if flat := [result for results in assertions for result in results]:
        yield _table(
            _CHECKS,
            rows.repeat(list(map(len, assertions))),
            [result.value for result in flat],
            np.zeros(len(flat), bool),
            [result.passed for result in flat],
            np.full(len(flat), np.nan),
            [result.reason for result in flat],
        )
    scores = [run.feedback_scores or () for run in runs]
    if scored := [score for results in scores for score in results]:
        yield _table(
            _CHECKS,
            rows.repeat(list(map(len, scores))),
            [score.name for score in scored],
            np.ones(len(scored), bool),
            [None] * len(scored),
            [score.value for score in scored],
            [score.reason for score in scored],
        )


def _sort_out_scores(run: Run, scores: tuple[Score, ...]) -> None:
    """An assertion may be logged as a score, instead or as well. It counts once, as itself."""
    results = list(run.assertion_results or ())
    asserted = {result.value for result in results}
    kept = []
    for score in scores:
        if score.name in asserted:
            continue
        if score.category_name == "suite_assertion":
            passed = None if score.value is None else score.value >= 1
            results.append(AssertionResult(score.name, passed, score.reason))
        else:
            kept.append(score)
    run.assertion_results, run.feedback_scores = tuple(results), tuple(kept)
