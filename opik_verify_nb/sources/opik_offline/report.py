"""The JSON report that `run_tests` saves in `opik_test_suite_reports/`."""

from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec import Struct

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.sources.opik.collect import OWN
from opik_verify_nb.sources.opik.wire import AssertionResult, ExecutionPolicy, Row, Run
from opik_verify_nb.sources.opik_offline.origin import trace_links, with_links
from opik_verify_nb.sources.opik_offline.rows import (
    convert,
    offline_experiment,
    without_id,
)
from opik_verify_nb.sources.values import content_text

SOURCE = "opik_report"


class _Assertion(Struct, gc=False):
    name: str
    passed: bool
    scoring_failed: bool = False
    reason: str | None = None


class _Run(Struct, gc=False):
    """Its own `passed` is not read: the SDK passes a run that nothing checked."""

    assertions: tuple[_Assertion, ...]
    input: Any = None
    output: Any = None
    trace_id: str | None = None
    task_execution_time_seconds: float | None = None


class _Item(Struct, gc=False):
    dataset_item_id: str
    runs: tuple[_Run, ...]
    execution_policy: ExecutionPolicy


class _Report(Struct):
    items: list[_Item]
    items_total: int
    experiment_id: str
    experiment_name: str | None = None
    experiment_url: str | None = None
    suite_name: str | None = None
    generated_at: str | None = None


def read_report(document: dict[str, Any], path: Path | None) -> Experiment:
    """Read a report, or the dict of `to_report_dict()`.

    Raises:
        VerifyError: A field is lacking or of the wrong kind, or items were taken out.
    """
    label = path.name if path else "The report"
    report = convert(document, _Report, label)
    found = len({item.dataset_item_id for item in report.items})
    if found != report.items_total:
        raise VerifyError(
            "unreadable_source",
            f"{label} counts {report.items_total:,} items but holds {found:,}.",
            "Use the report as `run_tests` saved it, or run the suite again.",
        )
    in_order = next(iter(document)) == "suite_passed"
    echoes = [_echoed_data(item, in_order) for item in report.items]
    rows = [_row(item, data) for item, data in zip(report.items, echoes, strict=True)]
    tagless = any(not data and not row.tags for row, data in zip(rows, echoes, strict=True))
    name = report.experiment_name or (path.stem if path else report.experiment_id)
    info = Info(
        name=storable(name),
        source=SOURCE,
        experiment_id=report.experiment_id,
        path=str(path.resolve()) if path else None,
        created_at=report.generated_at,
        suite_name=report.suite_name,
        items_total=report.items_total,
        measured="task",
        data_is_content=in_order and all(echoes),
        gaps=(
            *([Gap(Fact.TAGS, Remedy.SUPPLY_SUITE)] if tagless else []),
            Gap(Fact.COST, Remedy.VERIFY_BY_IDS, lost=False),
        ),
    )
    info = with_links(info, report.experiment_url)
    experiment = offline_experiment(info, rows, trace_url=trace_links(info))
    return experiment if all(echoes) else _with_run_inputs(experiment, report)


def _echoed_data(item: _Item, in_order: bool) -> dict[str, Any]:
    """The item's data, where the task's `input` is the dict that the SDK handed to it.

    That dict ends with the id, so what follows is the task's own addition, unless some other
    tool has put the keys in another order.
    """
    given = item.runs[0].input if item.runs else None
    if not isinstance(given, dict) or given.get("id") != item.dataset_item_id:
        return {}
    if not in_order:
        return without_id(given)
    return dict(takewhile(lambda field: field[0] != "id", given.items()))


def _row(item: _Item, data: dict[str, Any]) -> Row:
    given = item.runs[0].input if item.runs else None
    passed_on = not data and isinstance(given, dict) and given.get("tags") is not None
    return Row(
        id=item.dataset_item_id,
        data=data,
        tags=(given["tags"],) if passed_on else None,  # type: ignore[index]
        execution_policy=item.execution_policy,
        experiment_items=tuple([_run(run, item.execution_policy) for run in item.runs]),
    )


def _run(run: _Run, policy: ExecutionPolicy) -> Run:
    seconds = run.task_execution_time_seconds
    return Run(
        OWN,
        run.trace_id or "",
        output="" if run.output is None else {"output": run.output},
        duration=None if seconds is None else seconds * 1000,
        execution_policy=policy,
        assertion_results=tuple(
            [
                AssertionResult(
                    each.name, None if each.scoring_failed else each.passed, each.reason
                )
                for each in run.assertions
            ]
        ),
    )


def _with_run_inputs(experiment: Experiment, report: _Report) -> Experiment:
    """An `input` of the task's own making may be the prompt under test, so it is run data."""
    inputs = {run.trace_id: content_text(run.input) for item in report.items for run in item.runs}
    inputs.pop(None, None)
    given = pd.array([inputs.get(id) for id in experiment.runs["trace_id"].fillna("")], TEXT)
    return replace(experiment, runs=experiment.runs.assign(**{"run.input": given}))
