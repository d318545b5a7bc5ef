"""People's labels from a table, a field or a score, and the file that the explorer adds to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import locked, user_path, write_whole
from opik_verify_nb.evidence.flag_words import FALSE, TRUE
from opik_verify_nb.evidence.labels import FAIL_WORDS, LABELS, PASS_WORDS
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.sources.files import JsonFile, open_file
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.columns import SPELLINGS, key
from opik_verify_nb.sources.tables.layout import listed
from opik_verify_nb.sources.tables.records import records_sheet
from opik_verify_nb.sources.tables.sheet import Sheet, frame_sheet

FILE_NAME = "opik-judge-labels.csv"
_HEADERS = {
    "item_id": ("item_id", *SPELLINGS["item_id"], "item"),
    "side": ("side", "experiment"),
    "run": ("run",),
    "output_id": ("output_id",),
    # Beside the judge's own `passed`, as in a copy of `v.runs`, the people's column must win.
    "passed": ("human", "human_passed", "human_label", "people", "label", "passed", "pass"),
    "by": ("by", "labeller", "labeler", "annotator"),
    "baseline": ("baseline", "baseline_passed"),
    "candidate": ("candidate", "candidate_passed"),
}
_PASSES = (*TRUE, *PASS_WORDS)
_FAILS = (*FALSE, *FAIL_WORDS)
_UNSURE = (*cells.MISSING, "unsure", "?")
_SHAPE = "Give the columns item_id, side (baseline or candidate) and passed."


@dataclass(frozen=True)
class LabelsFile:
    """The explorer's labels, as CSV."""

    path: Path

    def read(self) -> pd.DataFrame:
        if not self.path.exists():
            return pd.DataFrame(columns=LABELS).astype(TEXT).astype({"passed": "boolean"})
        return _labels(self._sheet(), {})

    def add(self, label: Mapping[str, str]) -> None:
        """Add a row to the file as it is now, which keeps any columns that people gave it."""
        with locked(self.path):
            rows, headers = [], {}
            if self.path.exists():
                sheet = self._sheet().as_text()
                _labels(sheet, {})  # a damaged file is left as it is
                rows, headers = [sheet.frame], _headers(sheet)
            row = {headers.get(name, name): [value] for name, value in label.items()}
            table = pd.concat([*rows, pd.DataFrame(row, dtype=TEXT)])
            write_whole(self.path, table.to_csv(index=False, lineterminator="\n"))

    def _sheet(self) -> Sheet:
        sheet = _sheet(self.path)
        if "output_id" not in _headers(sheet):
            message = f"{self.path.name} has no output_id column, so the explorer did not write it."
            raise VerifyError("bad_labels", message, "Rename it, and pass it to `check_judge`.")
        return sheet


def labels_beside(path: Path) -> LabelsFile:
    return LabelsFile(path.parent / FILE_NAME)


def table_labels(source: Any, pair: Pair) -> pd.DataFrame:
    """The rows of a DataFrame or a file, as `LABELS`. An empty or unsure label is missing."""
    names = {
        name.strip().lower(): side
        for side, own, other in zip(SIDES, pair.experiments, pair.experiments[::-1], strict=True)
        for name in (own.name, own.experiment_id)
        if name and name != other.name
    }
    return _labels(_sheet(source), names)


def field_labels(pair: Pair, name: str, threshold: float | None) -> pd.DataFrame:
    """A label for each run that has the field. Sides may spell its name in different case."""
    parts = []
    for side, experiment in zip(SIDES, pair.experiments, strict=True):
        data = experiment.data.assign(item_id=experiment.items["item_id"])
        for frame in (experiment.runs[["item_id", "run", *experiment.run_data]], data):
            if own := next((n for n in frame if n.casefold() == name.casefold()), None):
                rows = frame.filter(["item_id", "run"]).assign(value=frame[own])
                if "run" not in rows:
                    rows = experiment.runs[["item_id", "run"]].merge(rows, on="item_id")
                parts.append(_of_runs(rows, side, rows["value"], name, threshold))
                break
    return pd.concat(parts, ignore_index=True)


def score_labels(pair: Pair, name: str, threshold: float | None, lower: bool) -> pd.DataFrame:
    """A label for each result of a score or check, of which `lower` values may be the better."""
    rows = pair.checks[pair.checks["check"] == name]
    values = rows["value"].fillna(rows["passed"].astype("float64"))
    if lower:
        values, threshold = 1 - values, None if threshold is None else 1 - threshold
    worded = rows["label"].notna()
    parts = [
        _of_runs(rows[own], rows["side"][own], column[own], name, threshold)
        for own, column in ((~worded, values), (worded, rows["label"]))
    ]
    return pd.concat(parts, ignore_index=True)


def _of_runs(
    rows: pd.DataFrame, side: Any, values: pd.Series, name: str, threshold: float | None
) -> pd.DataFrame:
    if threshold is not None and values.dtype.kind in "if":
        passed = (values >= threshold).astype("boolean").mask(values.isna())
    else:
        passed, unread = _passed(values)
        if unread.any():
            fault = f"`{name}` holds values that are neither a pass nor a fail"
            step = "Turn them into true and false, and pass a table of item_id, side and passed."
            if values.dtype.kind in "if":
                step = "Say which ratings pass, as in `threshold=4` for 4 and above."
            example = str(values[unread].iloc[0])[:60]
            raise VerifyError("bad_labels", f"{fault}, such as {example!r}.", step, f"{fault}.")
    labels = rows[["item_id", "run"]].assign(side=side).reindex(columns=LABELS).astype(TEXT)
    return labels.assign(passed=passed)


def _passed(column: pd.Series) -> tuple[pd.Series, Any]:
    """Each cell as a pass, a fail or missing, and which cells are none of these."""
    passes, fails = cells.among(column, _PASSES), cells.among(column, _FAILS)
    unread = ~(passes | fails | cells.among(column, _UNSURE) | column.isna().to_numpy())
    return pd.Series(pd.arrays.BooleanArray(passes, ~(passes | fails)), column.index), unread


def _sheet(source: Any) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return frame_sheet(source)
    if not isinstance(source, str | os.PathLike):
        message = f"A value of type {type(source).__name__} holds no labels."
        raise VerifyError("bad_labels", message, "Pass a DataFrame, a file, or a field or score.")
    path = user_path(source)
    opened = open_file(path, {name: name for name in ("side", *SIDES)})
    if isinstance(opened, Experiment):
        raise VerifyError("bad_labels", f"{path.name} is a saved experiment, not labels.", _SHAPE)
    return records_sheet(opened.values, path) if isinstance(opened, JsonFile) else opened


def _headers(sheet: Sheet) -> dict[str, str]:
    seen = {key(header): header for header in sheet.frame}
    found = {
        ours: next((seen[key(name)] for name in names if key(name) in seen), None)
        for ours, names in _HEADERS.items()
    }
    return {ours: header for ours, header in found.items() if header}


def _labels(sheet: Sheet, side_names: Mapping[str, str]) -> pd.DataFrame:
    headers, frame = _headers(sheet), sheet.frame
    # Without a side column, each side may have a column of its own.
    by_side = {} if "side" in headers else {s: headers[s] for s in SIDES if s in headers}
    needed = ["item_id"] if by_side else ["item_id", "side", "passed"]
    if lacking := [name for name in needed if name not in headers]:
        fault = f"{sheet.label} has no {' and no '.join(lacking)} column."
        message = f"{fault} Its columns are {listed(list(frame))}."
        raise VerifyError("bad_labels", message, _SHAPE, fault)
    keys = {name: cells.content(frame[headers[name]]).array for name in LABELS if name in headers}
    rows = pd.DataFrame(keys, frame.index).reindex(columns=LABELS).astype(TEXT)
    if not by_side:
        rows["side"] = rows["side"].str.lower().replace({**side_names, **{s: s for s in SIDES}})
        unknown = ~rows["side"].isin(SIDES).to_numpy(bool)
        sheet.refuse(frame[headers["side"]], unknown, "is no side", "Write baseline or candidate.")
    parts = []
    for side, header in (by_side or {"": headers["passed"]}).items():
        passed, unread = _passed(frame[header])
        step = "Write pass or fail, or leave the cell empty."
        sheet.refuse(frame[header], unread, "is neither a pass nor a fail", step)
        parts.append(rows.assign(side=side or rows["side"], passed=passed))
    return pd.concat(parts, ignore_index=True).astype({"side": TEXT})
