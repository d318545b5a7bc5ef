"""The CSV and JSON exports of Opik's web interface, of one experiment or a comparison.

They hold the rows and columns that were on screen, and one run of each item.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from msgspec import Raw

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.outcomes import UNSEEN_FAILURE
from opik_verify_nb.evidence.schema import DATA, TEXT
from opik_verify_nb.sources.opik.collect import OWN
from opik_verify_nb.sources.opik.content import INPUT_FIELDS
from opik_verify_nb.sources.opik.facts import CRASHED
from opik_verify_nb.sources.opik.wire import NO_INPUT, AssertionResult, Row, Run, Score
from opik_verify_nb.sources.opik_offline.rows import offline_experiment
from opik_verify_nb.sources.opik_offline.ui_headers import Headers
from opik_verify_nb.sources.opik_offline.ui_values import from_cells, from_records, listed, shown
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.sheet import Sheet
from opik_verify_nb.sources.values import as_text

Fields = Callable[[Mapping[str, str]], list[dict[str, Any]]]

SOURCE = "opik_ui"
SHOW_IDS = "Show the Item ID column in Opik and export again."
ROW_ID = "row-"  # begins the id of a row that was exported without one
STATUS = "status"  # the check that stands for assertions that are not shown
# With truncation on, the server cuts item data at this length and replaces images.
_CUT_DATA = 10_001
_NAMED_ID = re.compile(r"(.*)\(([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\)")
_TRACED = Raw(b"{}")  # the input of a run that has a trace, which the export does not show
_FIGURES = {"duration": Fact.LATENCY, "total_estimated_cost": Fact.COST}


def read_ui_export(
    sheet: Sheet,
    headers: Headers,
    task_only: bool | None,
    records: Sequence[Mapping[str, Any]] | None = None,
) -> tuple[Experiment, ...]:
    """Every experiment in an export, in the order of its columns. `records` are a JSON file's.

    Its durations and costs include the judge, so they are read only for `task_only=False`.

    Raises:
        VerifyError: It has no results, its rows cannot be told apart, or a cell cannot be read.
    """
    if _ends_in_total(sheet, headers):
        sheet = replace(sheet, frame=sheet.frame.iloc[:-1])
    fields = (
        partial(from_cells, sheet) if records is None else partial(from_records, sheet, records)
    )
    data = fields(headers.data)
    ids = _item_ids(sheet, headers, data)
    experiments = []
    for name, side in headers.sides.items():
        runs = _runs(sheet, side, fields)
        info = _info(sheet, headers, name)
        if task_only is not False:
            info = _without_figures(info, [run for run in runs if run])
        rows: list[Row] = [
            Row(id, content, experiment_items=(run,) if run else ())
            for id, content, run in zip(ids, data, runs, strict=True)
        ]
        experiment = offline_experiment(info, rows)
        experiments.append(experiment if name else _comparable(experiment, headers))
    return tuple(experiments)


def _ends_in_total(sheet: Sheet, headers: Headers) -> bool:
    """Whether the last row is a spreadsheet's sum. Opik writes `-` for no status, not nothing."""
    last = sheet.frame.tail(1)
    if headers.id:
        return bool(cells.among(last[headers.id], ["total"]).any())
    sides = headers.sides.values()
    texts = [side[name] for side in sides for name in side if name.startswith(("status", "output"))]
    is_total = cells.among(last.iloc[:, 0], ["total"]).any()
    return bool(is_total and texts and last[texts].isna().all(axis=None))


def _item_ids(sheet: Sheet, headers: Headers, data: list[dict[str, Any]]) -> list[str]:
    if headers.id:
        ids = cells.trimmed(sheet.frame[headers.id]).rename(headers.id)
        sheet.refuse(ids, ids.isna().to_numpy(), "is no id", "Export it again.")
    else:
        texts = (str(as_text(content)).encode() for content in data)
        hashes = [f"{ROW_ID}{hashlib.sha256(text).hexdigest()[:12]}" for text in texts]
        ids = pd.Series(hashes, sheet.frame.index, TEXT)
    if (again := ids.duplicated().to_numpy()).any():
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label}, row {ids.index[again.argmax()]} cannot be told from an earlier row.",
            "Remove the repeated row." if headers.id else SHOW_IDS,
        )
    return ids.tolist()


def _runs(sheet: Sheet, side: Mapping[str, str], fields: Fields) -> list[Run | None]:
    """Each row's run, if this experiment has one."""
    if not any(name.startswith(("status", "assertion_", "feedback_scores.")) for name in side):
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label} has no column of results or feedback scores.",
            "Show the score columns in Opik and export again.",
        )
    output_headers = {
        name.partition(".")[2] or name: header
        for name, header in side.items()
        if name.startswith("output")
    }
    durations, costs = (_numbers(sheet, side.get(name)) for name in _FIGURES)
    assertions = _assertions(sheet, side)
    # After `evaluate`, a metric that raised leaves the same empty row as a task that did.
    shows_crashes = bool(output_headers) and any(assertions)
    columns = (fields(output_headers), durations, costs, assertions, _scores(sheet, side))
    runs: list[Run | None] = []
    for output, duration, cost, results, scores in zip(*columns, strict=True):
        # A deleted trace has no duration, or one of 0.
        empty, traced = not (output or results or scores), bool(duration)
        run = Run(
            OWN,
            "",
            input=_TRACED if traced else NO_INPUT,
            output=output or None,
            duration=duration,
            total_estimated_cost=cost or None,
            assertion_results=tuple(results),
            feedback_scores=tuple(scores),
            crash=CRASHED if empty and shows_crashes else None,
        )
        runs.append(None if empty and not traced else run)
    return runs


def _without_figures(info: Info, runs: list[Run]) -> Info:
    """Take the whole traces' figures off the runs. What was measured becomes a gap."""
    measured = {
        Fact.LATENCY: any(run.duration for run in runs),
        Fact.COST: any(run.total_estimated_cost for run in runs),
    }
    for run in runs:
        run.duration = run.total_estimated_cost = None
    gaps = (Gap(fact, Remedy.USE_WHOLE_TRACES) for fact, was in measured.items() if was)
    return replace(info, measured="task").with_gaps(*gaps)


def _numbers(sheet: Sheet, header: str | None, *, score: bool = False) -> list[float | None]:
    if header is None:
        return [None] * len(sheet.frame)
    return listed(pd.Series(cells.number_text(sheet, shown(sheet, header), score=score)[0]))


def _texts(sheet: Sheet, header: str | None) -> list[str | None]:
    return listed(shown(sheet, header)) if header else [None] * len(sheet.frame)


def _flags(sheet: Sheet, header: str | None) -> list[bool | None]:
    if header is None:
        return [None] * len(sheet.frame)
    column = shown(sheet, header)
    return listed(pd.Series(cells.flags(sheet, column.mask(cells.among(column, ["skipped"])))))


def _assertions(sheet: Sheet, side: Mapping[str, str]) -> list[list[AssertionResult]]:
    statuses = _flags(sheet, side.get("status"))
    found: list[list[AssertionResult]] = [[] for _ in statuses]
    for key in dict.fromkeys(n.partition(".")[0] for n in side if n.startswith("assertion_")):
        names, reasons = (_texts(sheet, side.get(f"{key}.{part}")) for part in ("name", "reason"))
        results = _flags(sheet, side.get(f"{key}.result"))
        for row, name, passed, reason in zip(found, names, results, reasons, strict=True):
            if name is not None or passed is not None:
                row.append(AssertionResult(name.strip() if name else key, passed, reason))
    if "status" not in side:
        return found
    for row, status in zip(found, statuses, strict=True):
        if status is None:
            # A comparison writes each run over the last, so these are left from another run.
            row.clear()
        elif not row:
            row.append(AssertionResult(STATUS, status))
        elif not status and all(result.passed for result in row):
            row.append(AssertionResult(UNSEEN_FAILURE, False))
    return found


def _scores(sheet: Sheet, side: Mapping[str, str]) -> list[list[Score]]:
    found: list[list[Score]] = [[] for _ in range(len(sheet.frame))]
    for key, header in side.items():
        kind, _, name = key.partition(".")
        is_reason = key.lower().endswith("_reason") and key[: -len("_reason")] in side
        if kind == "feedback_scores" and not is_reason:
            values = _numbers(sheet, header, score=True)
            reasons = _texts(sheet, side.get(f"{key}_reason"))
            for row, value, reason in zip(found, values, reasons, strict=True):
                if value is not None:
                    row.append(Score(name, value, reason))
    return found


def _info(sheet: Sheet, headers: Headers, name: str) -> Info:
    side, with_id = headers.sides[name], _NAMED_ID.fullmatch(name)
    path = str(sheet.path.resolve()) if sheet.path else None
    label = name or (sheet.path.stem if sheet.path else "export")
    lost = [Fact.ITEMS, Fact.THRESHOLDS, Fact.RUNS]
    if any(key.startswith(("status", "assertion_")) for key in side):
        lost.append(Fact.CHECKS)
    if not any(field.partition(".")[0] == "tags" for field in headers.data):
        lost.append(Fact.TAGS)
    hidden = [
        Gap(figure, Remedy.SHOW_COLUMN, {"column": key}, lost=False)
        for key, figure in _FIGURES.items()
        if key not in side
    ]
    return Info(
        name=label,
        source=SOURCE,
        experiment_id=with_id[2] if with_id else None,
        # The sides of a comparison share a file, and are not the same experiment.
        path=f"{path}#{name}" if path and name else path,
        measured="trace",
        data_is_content=True,
        gaps=(*(Gap(fact, Remedy.SUPPLY_SUITE) for fact in lost), *hidden),
    )


def _comparable(experiment: Experiment, headers: Headers) -> Experiment:
    """Without content that is only part of the item's, and so would differ from another form's."""
    experiment = without_cut_values(experiment)
    if any(field.partition(".")[0] in INPUT_FIELDS for field in headers.data):
        return experiment
    # The input would be all the data, of which some columns may be hidden.
    unknown = pd.Series(index=experiment.items.index, dtype=TEXT)
    return replace(experiment, items=experiment.items.assign(input=unknown))


def without_cut_values(experiment: Experiment) -> Experiment:
    """The experiment without the item data that Opik cut short or took an image out of."""
    items = experiment.items
    names = ["input", "expected", *(DATA + name for name in experiment.data)]
    cut = {
        name: truth((text.str.len() == _CUT_DATA) | text.str.contains("[image]", regex=False))
        for name in names
        if (text := items[name]).dtype == TEXT
    }
    if not (count := sum(rows.sum() for rows in cut.values())):
        return experiment
    note = f"{experiment.name}: values that Opik cut short were left out ({count:,})."
    return replace(
        experiment,
        info=experiment.info.with_notes(note),
        items=items.assign(**{name: items[name].mask(rows) for name, rows in cut.items()}),
    )
