"""Which of Opik's offline forms a value is. Each `from_` function gives None for anything else.

The readers are imported only once a form is found, since they bring the live reader with them.
"""

from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.opik_offline.ui_headers import find_headers
from opik_verify_nb.sources.options import Columns
from opik_verify_nb.sources.tables.records import records_sheet
from opik_verify_nb.sources.tables.sheet import Sheet

Found = tuple[Experiment, ...] | None

_SUITES = ("Dataset", "DatasetVersion", "TestSuite", "TestSuiteVersion")
_RESULTS = ("TestSuiteResult", "EvaluationResult", "EvaluationResultOnDictItems")
# From an experiment's own folder up to the one in which `opik export` was told to write.
_LAYOUTS = (
    "",
    "experiments/",
    "*/experiments/",
    "projects/*/experiments/",
    "*/projects/*/experiments/",
)


def is_sdk(source: Any, *classes: str) -> bool:
    """Whether it is of one of these classes of the SDK, told without importing it."""
    return type(source).__module__.startswith("opik.") and type(source).__name__ in classes


def is_suite(source: Any) -> bool:
    """A suite or dataset, or the list of its `get_items()`."""
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(item, dict) and "id" in item for item in source)
    return is_sdk(source, *_SUITES)


def from_object(source: Any) -> Found:
    if is_sdk(source, *_RESULTS):
        from opik_verify_nb.sources.opik_offline.result import read_result

        return (read_result(source),)
    return _from_report(source, None)


def from_json(values: list[Any], path: Path, columns: Columns, task_only: bool | None) -> Found:
    if len(values) == 1 and (
        found := _from_report(values[0], path) or _from_export(values[0], path, task_only)
    ):
        return found
    records = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    # One row tells the form, which spares a long table the search for every header.
    if not records or not isinstance(records[0], dict) or _maps_results(columns):
        return None
    if find_headers(path.name, list(records[0])) is None:
        return None
    from opik_verify_nb.sources.opik_offline.ui import read_ui_export

    sheet = records_sheet([records], path)
    headers = find_headers(path.name, list(dict.fromkeys(key for row in records for key in row)))
    return read_ui_export(sheet, headers, task_only, records) if headers else None


def from_sheet(sheet: Sheet, columns: Columns, task_only: bool | None) -> Found:
    if _maps_results(columns) or not (headers := find_headers(sheet.label, list(sheet.frame))):
        return None
    from opik_verify_nb.sources.opik_offline.ui import read_ui_export

    return read_ui_export(sheet.as_text(), headers, task_only)


def result_files(folder: Path) -> list[Path]:
    """The experiment files under an export's folder; else the folder's own JSON files."""
    for layout in _LAYOUTS:
        if found := sorted(folder.glob(f"{layout}experiment_*.json")):
            return found
    return sorted(folder.glob("*.json"))


def _from_report(document: Any, path: Path | None) -> Found:
    if not (isinstance(document, dict) and {"suite_passed", "items"} <= document.keys()):
        return None
    from opik_verify_nb.sources.opik_offline.report import read_report

    return (read_report(document, path),)


def _from_export(document: Any, path: Path, task_only: bool | None) -> Found:
    if not (isinstance(document, dict) and {"experiment", "items"} <= document.keys()):
        return None
    from opik_verify_nb.sources.opik_offline.export import read_export

    return (read_export(document, path, task_only),)


def _maps_results(columns: Columns) -> bool:
    """Whoever names the column of results has a table of their own."""
    return any(str(ours).lower().startswith(("passed", "score.")) for ours in columns)
