"""The CSV and JSON exports of Opik's web interface, of one experiment or a comparison.

They hold the rows and columns that were on screen, and one run of each item.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.outcomes import UNSEEN_FAILURE
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.opik.content import INPUT_FIELDS
from opik_verify_nb.sources.opik.reading import CRASHED
from opik_verify_nb.sources.opik.wire import AssertionResult, Row, Run, Score
from opik_verify_nb.sources.opik_offline.rows import OWN, rows_experiment
from opik_verify_nb.sources.opik_offline.ui_headers import Headers
from opik_verify_nb.sources.opik_offline.ui_values import from_cells, from_records, listed, shown
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.sheet import Sheet
from opik_verify_nb.sources.values import as_text

Fields = Callable[[Mapping[str, str]], list[dict[str, Any]]]

SOURCE = "opik_ui"
SHOW_IDS = "Show the Item ID column in Opik and export again."
STATUS = "status"  # the check that stands for assertions that are not shown
# With truncation on, the server cuts item data at this length and replaces images.
_CUT_DATA = 10_001
_NAMED_ID = re.compile(r"(.*)\(([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\)")
_FIGURES = {"duration": Fact.LATENCY, "total_estimated_cost": Fact.COST}


def read_ui_export(
    sheet: Sheet, headers: Headers, records: Sequence[Mapping[str, Any]] | None = None
) -> tuple[Experiment, ...]:
    """Every experiment in an export, in the order of its columns. `records` are a JSON file's.

    Raises:
        VerifyError: It has no results, its rows cannot be told apart, or a cell cannot be read.
    """
    if headers.id and cells.among(sheet.frame[headers.id].tail(1), ["total"]).any():
        sheet = replace(sheet, frame=sheet.frame.iloc[:-1])  # a spreadsheet's sum
    fields = (
        partial(from_cells, sheet) if records is None else partial(from_records, sheet, records)
    )
    data = fields(headers.data)
    ids = _item_ids(sheet, headers, data)
    experiments = []
    for name, side in headers.sides.items():
        runs, crashed = _runs(sheet, side, fields)
        rows: list[Row] = [
            Row(id, content, experiment_items=run)
            for id, content, run in zip(ids, data, runs, strict=True)
        ]
        errors = {ids[row]: CRASHED for row in crashed}
        experiment = rows_experiment(_info(sheet, headers, name), rows, errors=errors)
        experiments.append(experiment if name else _comparable(experiment, headers))
    return tuple(experiments)


def _item_ids(sheet: Sheet, headers: Headers, data: list[dict[str, Any]]) -> list[str]:
    if headers.id:
        ids = cells.trimmed(sheet.frame[headers.id]).rename(headers.id)
        sheet.refuse(ids, ids.isna().to_numpy(), "is no id", "Export it again.")
    else:
        texts = (str(as_text(content)).encode() for content in data)
        hashes = [f"row-{hashlib.sha256(text).hexdigest()[:12]}" for text in texts]
        ids = pd.Series(hashes, sheet.frame.index, TEXT)
    if (again := ids.duplicated().to_numpy()).any():
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label}, row {ids.index[again.argmax()]} cannot be told from an earlier row.",
            "Remove the repeated row." if headers.id else SHOW_IDS,
        )
    return ids.tolist()


def _runs(
    sheet: Sheet, side: Mapping[str, str], fields: Fields
) -> tuple[list[tuple[Run, ...]], list[int]]:
    """Each row's run, if this experiment has one, and the rows whose task crashed."""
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
    columns = (
        fields(output_headers),
        durations,
        costs,
        _assertions(sheet, side),
        _scores(sheet, side),
    )
    runs: list[tuple[Run, ...]] = []
    crashed = []
    for row, (output, duration, cost, assertions, scores) in enumerate(zip(*columns, strict=True)):
        run = Run(
            OWN,
            "",
            output=output or None,
            duration=duration,
            total_estimated_cost=cost or None,
            assertion_results=tuple(assertions),
            feedback_scores=tuple(scores),
        )
        silent = not (output or assertions or scores)
        # Only a duration shows that a silent run has a trace, and so that its task crashed.
        runs.append(() if silent and duration is None else (run,))
        if silent and duration is not None and output_headers:
            crashed.append(row)
    return runs, crashed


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
    supply = Remedy.SUPPLY_SUITE
    if name:
        supply = Remedy.SUPPLY_SUITE_BY_SIDE
    if not headers.id:
        supply = Remedy.SHOW_IDS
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
        gaps=(*(Gap(fact, supply) for fact in lost), *hidden),
    )


def _comparable(experiment: Experiment, headers: Headers) -> Experiment:
    """Without content that is only part of the item's, and so would differ from another form's."""

    def whole(column: pd.Series) -> pd.Series:
        if column.dtype != TEXT:
            return column
        cut = truth(column.str.len() == _CUT_DATA) | truth(
            column.str.contains("[image]", regex=False)
        )
        return column.mask(cut)

    content = {name: whole(experiment.items[name]) for name in ("input", "expected")}
    data = experiment.data.assign(**{name: whole(c) for name, c in experiment.data.items()})
    cut = int(experiment.data.count().sum() - data.count().sum())
    cut += sum(experiment.items[name].count() - kept.count() for name, kept in content.items())
    if not any(field.partition(".")[0] in INPUT_FIELDS for field in headers.data):
        # The input would be all the data, of which some columns may be hidden.
        content["input"] = content["input"].mask(np.ones(len(data), bool))
    info = experiment.info
    if cut:
        info = info.with_notes(f"{info.name}: values that Opik cut short were left out ({cut:,}).")
    return replace(
        experiment, info=info, items=experiment.items.assign(**content, **data.add_prefix("data."))
    )
