"""Every kind of source: how to recognise it, and how to read it.

A new source is its reader and an entry in `SOURCES`. Readers of servers are imported when they
are needed, so that reading a file loads no client.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.sources.files import JsonFile, open_file
from opik_verify_nb.sources.langfuse import links as langfuse_links
from opik_verify_nb.sources.limits import MAX_DEPTH, too_large
from opik_verify_nb.sources.opik import links as opik_links
from opik_verify_nb.sources.opik_offline import recognise as opik_offline
from opik_verify_nb.sources.options import Options
from opik_verify_nb.sources.tables.other_tools import refuse_known_document
from opik_verify_nb.sources.tables.records import records_sheet
from opik_verify_nb.sources.tables.sheet import Sheet, frame_sheet, label_of
from opik_verify_nb.sources.tables.table import read_item_table, read_table

Experiments = Sequence[Experiment]


@dataclass(frozen=True)
class Source:
    """One kind of source.

    Attributes:
        detect: Whether a value may be of this kind. It is quick, and asks no server.
        read: Every experiment in the value; None if a closer look shows another kind.
        read_many: Several values at once, where a server answers for them together.
    """

    detect: Callable[[Any], bool]
    read: Callable[[Any, Options], Experiments | None]
    read_many: Callable[[Sequence[Any], Options], Experiments] | None = None


def read(value: Any, options: Options) -> Experiments:
    """Every experiment that a value holds: two for a compare link or a comparison's export.

    Raises:
        VerifyError: It is no source, or cannot be read.
    """
    try:
        for source in SOURCES:
            if source.detect(value) and (found := source.read(value, options)):
                return found
    except RecursionError:
        label = label_of(getattr(value, "path", value if isinstance(value, Path) else None))
        raise too_large(label, MAX_DEPTH, "levels of nesting") from None
    raise VerifyError(
        "unreadable_source",
        f"A value of type {type(value).__name__} is not a source of results.",
        "Pass a file's path, a pandas DataFrame, or an experiment's id or URL.",
    )


def is_reference(value: Any) -> bool:
    """Whether it is text that is no existing path: an id, a link or a name."""
    # Unlike `Path.exists`, this answers for text that is too long to be a path.
    return isinstance(value, str) and not os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111


def is_address(value: Any) -> bool:
    return is_reference(value) and "://" in value


def is_folder(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isdir(os.path.expanduser(value))  # noqa: PTH111, PTH112


def is_langfuse_object(value: Any) -> bool:
    return type(value).__module__.startswith("langfuse")


def _is_on_langfuse(value: Any) -> bool:
    return is_reference(value) and langfuse_links.experiment_ids(value) is not None


def _is_on_opik(value: Any) -> bool:
    if opik_offline.is_sdk(value, "Experiment"):
        return True
    return is_reference(value) and opik_links.experiment_ids(value) is not None


def _is_a(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


def _read_langfuse_result(result: Any, options: Options) -> Experiments:
    from opik_verify_nb.sources.langfuse.result import read_result

    return [read_result(result, dataset=options.data)]


def _read_langfuse(references: Sequence[str], options: Options) -> Experiments:
    from opik_verify_nb.sources.langfuse.stored import read_experiments

    return read_experiments(references, client=options.client)


def _read_langfuse_name(name: str, options: Options) -> Experiments | None:
    return _read_langfuse([name], options) if is_langfuse_object(options.client) else None


def _read_opik(values: Sequence[Any], options: Options) -> Experiments:
    from opik_verify_nb.sources.opik.live import read_experiments

    references = [value if isinstance(value, str) else value.id for value in values]
    return read_experiments(references, client=options.client, task_only=options.task_only)


def _refuse_address(_: str, __: Options) -> None:
    # An address may hold a key, so it is not quoted.
    raise VerifyError(
        "unreadable_source",
        "The address names no Opik or Langfuse experiment.",
        "Copy the address of the experiment's own page, or pass a downloaded file's path.",
    )


def _read_folder(folder: str | Path, options: Options) -> Experiments:
    """Opik's reports and exported experiments. Any other JSON file is passed over."""
    opened = (open_file(path, {}) for path in opik_offline.result_files(user_path(folder)))
    documents = (file for file in opened if isinstance(file, JsonFile))
    found = [e for file in documents for e in _read_opik_json(file, options) or ()]
    if found := [e for e in found if e.info.source in ("opik_report", "opik_export")]:
        return found
    raise VerifyError(
        "unreadable_source",
        f"{folder} is a folder with no Opik report or exported experiment.",
        "Pass the file that holds the results or, for an Opik suite of this name, its project.",
    )


def _read_file(path: str | Path, options: Options) -> Experiments:
    if isinstance(path, str) and (not path.strip() or "\n" in path or "\0" in path):
        raise VerifyError(
            "unreadable_source",
            "The source is text that is empty or is no path.",
            "Pass the path of the file, not its content.",
        )
    if not isinstance(path, Path):
        return read(user_path(path), options)
    return read(open_file(user_path(path), options.columns), options)


def _read_opik_json(file: JsonFile, options: Options) -> Experiments | None:
    return opik_offline.from_json(file.values, file.path, options.columns, options.task_only)


def _read_records(file: JsonFile, options: Options) -> Experiments:
    if not options.columns:
        refuse_known_document(file.values[0], file.path)
    return read(records_sheet(file.values, file.path), options)


def _read_table(sheet: Sheet, options: Options) -> Experiments:
    return [(read_item_table if options.items_only else read_table)(sheet, options.columns)]


# The first entry that reads a value wins. A file or a DataFrame is opened, and then comes back
# through this list as JSON, a sheet of cells or a saved experiment.
SOURCES = (
    Source(_is_a(Experiment), lambda experiment, _: [experiment]),
    Source(is_langfuse_object, _read_langfuse_result),
    Source(
        _is_on_langfuse, lambda value, options: _read_langfuse([value], options), _read_langfuse
    ),
    Source(_is_on_opik, lambda value, options: _read_opik([value], options), _read_opik),
    Source(is_address, _refuse_address),
    Source(is_reference, _read_langfuse_name),
    Source(is_folder, _read_folder),
    Source(_is_a(str, os.PathLike), _read_file),
    Source(_is_a(pd.DataFrame), lambda frame, options: read(frame_sheet(frame), options)),
    Source(_is_a(JsonFile), _read_opik_json),
    Source(_is_a(JsonFile), _read_records),
    Source(
        _is_a(Sheet),
        lambda sheet, options: opik_offline.from_sheet(sheet, options.columns, options.task_only),
    ),
    Source(_is_a(Sheet), _read_table),
    Source(_is_a(object), lambda value, _: opik_offline.from_object(value)),
)
