"""An experiment file of `opik export`, with whatever was exported beside it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import NEXT_STEPS, Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.opik.collect import OWN
from opik_verify_nb.sources.opik.facts import CRASHED, judge_name
from opik_verify_nb.sources.opik.versions import RESUME_KEY, Plan, config_of, plan_of
from opik_verify_nb.sources.opik.wire import (
    NO_INPUT,
    TEST_SUITE,
    AssertionResult,
    ExecutionPolicy,
    Named,
    Record,
    Row,
    Run,
    Score,
    Version,
)
from opik_verify_nb.sources.opik_offline.result import SDK_RUN_CAP
from opik_verify_nb.sources.opik_offline.rows import (
    convert,
    offline_experiment,
    without_id,
)
from opik_verify_nb.sources.opik_offline.trace_files import TraceFile, read_trace
from opik_verify_nb.sources.values import as_text

_UNKNOWN_SIZE = 2**31


class _Entry(Struct, gc=False):
    dataset_item_id: str
    trace_id: str
    evaluation_task_output: Any
    dataset_item_data: dict[str, Any] | None = None
    assertion_results: tuple[AssertionResult, ...] | None = None
    feedback_scores: tuple[Score, ...] | None = None


class _Header(Record):
    dataset_id: str = ""  # not exported
    # Aggregates lag, so these only show that there were figures.
    duration: Any = None
    total_estimated_cost: float | None = None
    total_estimated_cost_avg: float | None = None


class _Export(Struct):
    experiment: _Header
    items: list[_Entry]


class _Dataset(Struct):
    """The suite's latest version on the day of the export, without item ids."""

    items: list[Raw]
    dataset: Named | None = None
    # `opik export dataset` writes these in place of `dataset`.
    id: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.dataset:
            self.id, self.name = self.dataset.id, self.dataset.name


def read_export(document: dict[str, Any], path: Path, task_only: bool | None) -> Experiment:
    """Read an experiment file, and the traces and dataset of its project's folder.

    Raises:
        VerifyError: A file is damaged, or `task_only=True` finds no task span for a run.
    """
    export, home = convert(document, _Export, path.name), path.resolve().parents[0].parent
    record, entries = export.experiment, export.items
    traces = [read_trace(home, entry.trace_id, task_only) for entry in entries]
    if task_only and any(trace and trace.facts.duration_ms is None for trace in traces):
        raise VerifyError(
            "unreadable_source",
            f"The export of {record.label} lacks task spans, so the task cannot be measured "
            "apart from its judge.",
            NEXT_STEPS[Remedy.EXPORT_SPANS],
        )
    rows = [_row(entry, trace, record.label) for entry, trace in zip(entries, traces, strict=True)]
    runs = [row.experiment_items[0] for row in rows]
    dataset = _dataset(home, record.dataset_name)
    plan, is_suite = _plan(record, entries, dataset)
    # Only the scoring span shows an assertion that was due and gave no result.
    scoring_seen = all(
        run.crash or (trace and trace.scoring) for run, trace in zip(runs, traces, strict=True)
    )
    gaps = _gaps(record, entries, plan, checks_lost=is_suite and not scoring_seen)
    gaps += _lost_figures(record, entries, traces)
    info = replace(
        _info(record, traces).with_gaps(*gaps),
        path=str(path.resolve()),
        project_id=project.id if (project := _side_file(home / "project.json", Named)) else None,
        suite_id=dataset.id if dataset else None,
        items_total=None if any(gap.fact is Fact.ITEMS for gap in gaps) else plan.items_total,
        measured="trace" if task_only is False else "task",
    )
    inputs_seen = all(run.input != NO_INPUT for run in runs if run.output is not None)
    return offline_experiment(info, _merged(rows), plan=plan, inputs_seen=inputs_seen)


def _row(entry: _Entry, trace: TraceFile | None, name: str) -> Row:
    run: Run[Any] = Run(
        OWN,
        entry.trace_id,
        output=entry.evaluation_task_output,
        assertion_results=entry.assertion_results,
        feedback_scores=entry.feedback_scores,
    )
    row = Row(entry.dataset_item_id, without_id(entry.dataset_item_data), experiment_items=(run,))
    if trace is None:  # It may have been deleted, so a run with no output is missing, not failed.
        return row
    run.input, run.crash = trace.input, _crash(entry, trace)
    run.duration, run.total_estimated_cost = trace.facts.duration_ms, trace.facts.cost
    run.unpriced = trace.facts.unpriced
    if trace.scoring:
        item = trace.scoring.test_case.dataset_item or {}
        row.description = as_text(item.get("description"))
        run.execution_policy = convert(item.get("execution_policy") or {}, ExecutionPolicy, name)
        _add_unsent(run, trace)
    return row


def _crash(entry: _Entry, trace: TraceFile) -> str | None:
    """The SDK stores no output for a run that raised, whether in the task or in a metric."""
    if entry.evaluation_task_output is not None:
        return None
    if trace.raised:
        return trace.facts.crash
    return None if entry.assertion_results or entry.feedback_scores else CRASHED


def _add_unsent(run: Run, trace: TraceFile) -> None:
    """The SDK uploads no result that failed to score, so the run would seem to need none."""
    sent = {result.value for result in run.assertion_results or ()}
    sent |= {score.name for score in run.feedback_scores or ()}
    for result in trace.scoring.score_results if trace.scoring else ():
        if result.name in sent:
            continue
        reason = result.reason if result.scoring_failed else "The result did not reach Opik."
        if result.is_assertion:
            missing = AssertionResult(result.name, None, reason)
            run.assertion_results = (*(run.assertion_results or ()), missing)
        else:
            run.feedback_scores = (*(run.feedback_scores or ()), Score(result.name, None, reason))


def _merged(rows: Sequence[Row]) -> list[Row]:
    """One row per item, from one per run."""
    runs: dict[str, list[Run]] = {}
    first: dict[str, Row] = {}
    for row in rows:
        runs.setdefault(row.id, []).extend(row.experiment_items)
        kept = first.setdefault(row.id, row)
        kept.description = kept.description or row.description
    return [msgspec.structs.replace(first[id], experiment_items=tuple(runs[id])) for id in first]


def _side_file(path: Path, shape: type[Any]) -> Any:
    """A file that only adds facts. Where it cannot be read, they count as lost."""
    with suppress(OSError, ValueError, msgspec.MsgspecError):
        return msgspec.json.decode(path.read_bytes(), type=shape)
    return None


def _dataset(home: Path, name: str | None) -> _Dataset | None:
    files = (_side_file(path, _Dataset) for path in home.glob("datasets/dataset_*.json"))
    named = [dataset for dataset in files if dataset and dataset.name == name]
    return named[0] if len(named) == 1 else None


def _plan(record: Record, entries: list[_Entry], dataset: _Dataset | None) -> tuple[Plan, bool]:
    """What should have run, and whether `run_tests` ran it, which the file does not say."""
    scored = RESUME_KEY in record.settings or any(entry.feedback_scores for entry in entries)
    is_suite = not scored or any(entry.assertion_results for entry in entries)
    completed = msgspec.structs.replace(
        record,
        evaluation_method=TEST_SUITE if is_suite else None,
        dataset_version_summary=Version(
            items_total=len(dataset.items) if dataset else _UNKNOWN_SIZE
        ),
    )
    return plan_of(completed, []), is_suite


def _gaps(record: Record, entries: list[_Entry], plan: Plan, *, checks_lost: bool) -> list[Gap]:
    gaps = []
    counted = record.trace_count or 0
    if len(entries) < counted or (len(entries) == SDK_RUN_CAP != counted):
        values: dict[str, str | int] = {
            "name": record.label,
            "count": len(entries),
            "cap": SDK_RUN_CAP,
        }
        gaps += [Gap(fact, Remedy.LOAD_BY_ID, values) for fact in (Fact.ITEMS, Fact.RUNS)]
    elif plan.items_total not in (None, len({entry.dataset_item_id for entry in entries})):
        # The dataset file may be of another version, so its size alone proves no gap.
        gaps.append(Gap(Fact.ITEMS, Remedy.SUPPLY_SUITE))
    if checks_lost:
        gaps.append(Gap(Fact.CHECKS, Remedy.SUPPLY_SUITE))
    if not all(without_id(entry.dataset_item_data) for entry in entries):
        gaps.append(Gap(Fact.TAGS, Remedy.SUPPLY_SUITE))
    return gaps


def _lost_figures(
    record: _Header, entries: list[_Entry], traces: list[TraceFile | None]
) -> list[Gap]:
    """What was measured and left behind. A run with an output has a trace on the server."""
    answered = [
        trace
        for entry, trace in zip(entries, traces, strict=True)
        if entry.evaluation_task_output is not None
    ]
    if None in answered:
        remedy = Remedy.EXPORT_TRACES
    elif any(trace and trace.lacks_task_figures for trace in answered):
        remedy = Remedy.EXPORT_SPANS
    else:
        return []
    costs = [record.total_estimated_cost, record.total_estimated_cost_avg]
    measured = {
        Fact.LATENCY: record.duration is not None or any(traces),
        Fact.COST: any(costs) or any(trace and trace.has_cost for trace in traces),
    }
    return [Gap(figure, remedy) for figure, was in measured.items() if was]


def _info(record: Record, traces: list[TraceFile | None]) -> Info:
    config = config_of(record)
    judges = {model for trace in traces if trace for model in trace.facts.judges}
    version = None
    with suppress(KeyError, TypeError, ValueError):
        version = as_text(json.loads(record.settings[RESUME_KEY])["dataset_version_name"])
    figures = () if any(traces) else (Fact.LATENCY, Fact.COST)
    notes = {
        "have no trace file, so their duration, cost and any crash": traces.count(None),
        "were exported without their spans, so the judge's model and failures": sum(
            trace.lacks_spans for trace in traces if trace
        ),
    }
    return Info(
        name=record.label,
        source="opik_export",
        experiment_id=record.id,
        created_at=record.created_at and record.created_at.replace(" ", "T", 1),
        status=record.status,
        suite_name=record.dataset_name,
        suite_version=version,
        judge_model=judge_name(as_text(config.get("judge_model") or None), judges),
        config=config,
        data_is_content=True,
        gaps=tuple(Gap(figure, Remedy.EXPORT_TRACES, lost=False) for figure in figures),
        notes=tuple(
            f"{record.label}: {count:,} of {len(traces):,} runs {what} are not known."
            for what, count in notes.items()
            if count
        ),
    )
