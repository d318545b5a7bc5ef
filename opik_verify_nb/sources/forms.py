"""Tell the forms of results apart by their content. A new form is one more branch here."""

import codecs
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.guardian.document import without_collection
from opik_verify_nb.sources.limits import MAX_BYTES, MAX_DEPTH, check_limit, too_large
from opik_verify_nb.sources.opik_offline import recognise as opik_forms
from opik_verify_nb.sources.tables.delimited import delimited_sheet
from opik_verify_nb.sources.tables.records import json_values, records_sheet
from opik_verify_nb.sources.tables.sheet import Sheet, frame_sheet, label_of
from opik_verify_nb.sources.tables.table import read_table

Columns = Mapping[str, str]
Experiments = tuple[Experiment, ...]
TableReader = Callable[[Sheet, Columns], Experiment]

_JSON_START = re.compile(rb'\s*((#|//).*\n\s*)?(\{\s*["}]|\[\s*[\[{\]])')
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_form(
    source: Any, columns: Columns, plain: TableReader = read_table, *, task_only: bool | None = None
) -> Experiments:
    """Every experiment in a path or an object. `plain` reads a table that is no other form."""
    try:
        is_path = isinstance(source, Path)
        found = _open_path(source, columns, task_only) if is_path else _open_object(source)
        if isinstance(found, Sheet):
            return opik_forms.from_sheet(found, columns) or (plain(found, columns),)
        return found
    except RecursionError:
        label = label_of(source if isinstance(source, Path) else None)
        raise too_large(label, MAX_DEPTH, "levels of nesting") from None


def _open_object(source: Any) -> Experiments | Sheet:
    if isinstance(source, pd.DataFrame):
        return frame_sheet(source)
    if found := opik_forms.from_object(source):
        return found
    raise VerifyError(
        "unreadable_source",
        f"A value of type {type(source).__name__} is not a source of results.",
        "Pass a file's path, a pandas DataFrame, or an experiment's id or URL.",
    )


def _open_path(path: Path, columns: Columns, task_only: bool | None) -> Experiments | Sheet:
    try:
        if path.is_dir():
            return _open_folder(path, task_only)
        check_limit(path.name, path.stat().st_size, MAX_BYTES, "bytes")
        return _open_file(path.read_bytes(), path, columns, task_only)
    except FileNotFoundError:
        raise VerifyError(
            "unreadable_source",
            f"There is no file at {path}.",
            "Check the path and the working folder, or pass an experiment's id or URL.",
        ) from None
    except OSError as error:
        raise VerifyError(
            "unreadable_source",
            f"{path.name[:200]} cannot be read: {error.strerror}.",
            "Check the path and the file's permissions.",
        ) from error
    except UnicodeError:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} is not UTF-8 text, Parquet or a workbook.",
            'Save it as UTF-8 ("CSV UTF-8" in Excel), and unpack it if it is compressed.',
        ) from None


def _open_folder(path: Path, task_only: bool | None) -> Experiments:
    """The reports or exported experiments in a folder, oldest first."""
    opened = (_open_path(file, {}, task_only) for file in opik_forms.result_files(path))
    read = (e for each in opened if not isinstance(each, Sheet) for e in each)
    found = [e for e in read if e.info.source in ("opik_report", "opik_export")]
    if not found:
        raise VerifyError(
            "unreadable_source",
            f"{path} is a folder with no Opik report or exported experiment.",
            "Pass the file that holds the results or, for an Opik suite of this name, its project.",
        )
    if len(found) > 1:
        found.sort(key=_date)
        first = found[0].info
        note = f"The folder's experiments are listed by date; {first.name} is the oldest."
        found[0] = replace(found[0], info=first.with_notes(note))
    return tuple(found)


def _date(experiment: Experiment) -> pd.Timestamp:
    date = pd.to_datetime(experiment.info.created_at or "", utc=True, errors="coerce")
    if pd.isna(date):
        raise VerifyError(
            "unreadable_source",
            f"{experiment.name} has no date, so the folder's experiments cannot be put in order.",
            "Pass the files themselves, the baseline first.",
        )
    return date


def _open_file(
    content: bytes, path: Path, columns: Columns, task_only: bool | None
) -> Experiments | Sheet:
    if content.startswith(b"PAR1"):
        from opik_verify_nb.sources.tables.parquet import open_parquet

        return open_parquet(content, path)
    if content.startswith(_WORKBOOK_STARTS):
        from opik_verify_nb.sources.tables.workbook import workbook_sheet

        return workbook_sheet(content, path, columns)
    content = content.removeprefix(codecs.BOM_UTF8)
    if not content or content.isspace():
        raise VerifyError("unreadable_source", f"{path.name} is empty.", "Export it again.")
    if _JSON_START.match(content):
        return _open_json(content, path, columns, task_only)
    return delimited_sheet(content, path, columns)


@without_collection()
def _open_json(
    content: bytes, path: Path, columns: Columns, task_only: bool | None
) -> Experiments | Sheet:
    values = json_values(content, path)
    return opik_forms.from_json(values, path, columns, task_only) or records_sheet(values, path)
