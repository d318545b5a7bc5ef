"""From whatever the user holds to Experiments."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.sources.forms import read_form
from opik_verify_nb.sources.opik import links as opik_links
from opik_verify_nb.sources.opik_offline.recognise import is_sdk, is_suite, result_files
from opik_verify_nb.sources.selection import pick
from opik_verify_nb.sources.supplied import with_identity, with_threshold
from opik_verify_nb.sources.tables.table import read_item_table

_FILE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xls", ".xlsx")


def load(
    source: Any,
    columns: Mapping[str, str] | None = None,
    pass_threshold: int | None = None,
    *,
    data: Any = None,
    client: Any = None,
    task_only: bool | None = None,
    name: str | None = None,
    experiment_id: str | None = None,
    application_ref: str | None = None,
    evaluator_versions: Mapping[str, str] | None = None,
    project_id: str | None = None,
    dataset_id: str | None = None,
    dataset_version: str | None = None,
) -> Experiment:
    """Read one experiment. A file is recognised by its content, not by its name.

    The last six arguments supply what the source does not record, and may not contradict it.

    Args:
        source: A file, a folder of `opik export`, a DataFrame, an Experiment, an experiment's id
            or URL, or an SDK's result.
        columns: A table's own headers by our names, such as `{"item_id": "question"}`.
        pass_threshold: How many runs of an item must pass; it replaces every item's own.
        data: A table, file or Experiment whose item data and tags are joined by item id; or an
            Opik suite or dataset, or its `get_items()`. For a Langfuse result, its dataset.
        client: The SDK client whose server and key to use.
        task_only: What duration and cost cover in Opik. By default the task, without the judge,
            where the source shows it. True insists on that; False takes whole traces.
        name: What reports call the experiment. Of a folder or comparison, the one to read.
        experiment_id: The experiment's id. It too picks one of several.
        application_ref: The version of the application that ran, such as a commit.
        evaluator_versions: Each evaluator's version, by its name.
        project_id: The project's id.
        dataset_id: The id of the suite or dataset.
        dataset_version: Its version.

    Raises:
        VerifyError: The source cannot be read, or holds more than one experiment.
    """
    if _is_langfuse(source):
        experiment = _read_langfuse(source, data)
    else:
        found = read(source, columns=columns, client=client, task_only=task_only)
        # In a folder a name always picks, lest another experiment be read under that name.
        picks = len(found) > 1 or (name is not None and _is_folder(source))
        experiment = pick(found, name, experiment_id) if picks else found[0]
        if data is not None:
            from opik_verify_nb.sources.opik_offline.restore import with_suite

            experiment = with_suite(experiment, _read_items(data, columns or {}, client))
    if pass_threshold is not None:
        experiment = with_threshold(experiment, pass_threshold)
    if name is not None:
        experiment = replace(experiment, info=replace(experiment.info, name=name))
    return with_identity(
        experiment,
        evaluator_versions,
        experiment_id=experiment_id,
        application_ref=application_ref,
        project_id=project_id,
        suite_id=dataset_id,
        suite_version=dataset_version,
    )


def read(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    client: Any = None,
    task_only: bool | None = None,
) -> tuple[Experiment, ...]:
    """Every experiment that a source holds: two for a compare URL or a comparison's export.

    Raises:
        VerifyError: The source cannot be read.
    """
    if isinstance(source, Experiment):
        return (source,)
    if _is_langfuse(source):
        return (_read_langfuse(source, None),)
    if is_sdk(source, "Experiment"):
        source = source.id
    if stored := _read_stored(source, client, task_only):
        return stored
    if not isinstance(columns or {}, Mapping):
        raise VerifyError(
            "bad_option", "columns is not a mapping.", 'Write columns={"item_id": "question"}.'
        )
    mapped = {str(ours): str(theirs) for ours, theirs in (columns or {}).items()}
    return read_form(_as_path(source), mapped, task_only=task_only)


def text_kind(source: Any) -> Literal["langfuse", "opik", "address", "name"] | None:
    """What text that is no existing path stands for: a product's experiments, or anything else."""
    # Unlike `Path.exists`, this answers for text that is too long to be a path.
    if not isinstance(source, str) or os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111
        return None
    from opik_verify_nb.sources.langfuse import links as langfuse_links

    if langfuse_links.experiment_ids(source) is not None:
        return "langfuse"
    if opik_links.experiment_ids(source) is not None:
        return "opik"
    return "address" if "://" in source else "name"


def is_suite_name(source: Any, in_project: bool = False) -> bool:
    """Whether it is a suite's name, and not a file that is missing.

    A suite often shares its name with a folder of code, which is no source of results. Where the
    folder holds results, only `in_project` says that the suite is meant.
    """
    if not isinstance(source, str) or source.lower().endswith(_FILE_ENDINGS):
        return False
    if (kind := text_kind(source)) is not None:
        return kind == "name"
    path = user_path(source)
    if path.name != source or not path.is_dir():
        return False
    tables = (file for file in path.glob("*") if file.suffix.lower() in _FILE_ENDINGS)
    return in_project or not (any(tables) or result_files(path))


def loads_in_parallel(source: Any) -> bool:
    """Whether it is a file that Arrow parses, without the interpreter lock. JSON holds it."""
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""  # noqa: PTH111
    return os.path.isfile(path) and not path.lower().endswith((".json", ".jsonl"))  # noqa: PTH113


def is_one_opik_experiment(source: Any) -> bool:
    return text_kind(source) == "opik" and len(opik_links.experiment_ids(source) or ()) == 1


def _read_stored(source: Any, client: Any, task_only: bool | None) -> tuple[Experiment, ...]:
    """The experiments on a server that `source` names; none if it is no id or link."""
    kind = text_kind(source)
    if kind == "langfuse":
        from opik_verify_nb.sources.langfuse import stored

        return tuple(stored.read_experiments([source], client=client))
    if kind == "opik":
        from opik_verify_nb.sources.opik import live

        return tuple(live.read_experiments([source], client=client, task_only=task_only))
    if kind == "address":
        # An address may hold a key, so it is not quoted.
        raise VerifyError(
            "unreadable_source",
            "The address names no Opik or Langfuse experiment.",
            "Copy the address of the experiment's own page, or pass a downloaded file's path.",
        )
    return ()


def _is_langfuse(source: Any) -> bool:
    return type(source).__module__.startswith("langfuse")


def _read_langfuse(result: Any, dataset: Any) -> Experiment:
    from opik_verify_nb.sources.langfuse.result import read_result

    return read_result(result, dataset=dataset)


def _read_items(data: Any, columns: Mapping[str, str], client: Any) -> Experiment:
    if isinstance(data, Experiment):
        return data
    if _is_langfuse(data):
        message = "A Langfuse dataset is `data` only for the result of `run_experiment`."
        raise VerifyError("bad_option", message, "Leave `data` out.")
    if is_suite(data):
        from opik_verify_nb.sources.opik_offline.suite import read_suite

        return read_suite(data)

    def read_items(sheet: Any, _: Mapping[str, str]) -> Experiment:
        # The mapping was written for the results; it applies here where it fits.
        fitting = {ours: theirs for ours, theirs in columns.items() if theirs in sheet.frame}
        items = read_item_table(sheet, fitting)
        if "data.tags" not in sheet.frame or "tags" in sheet.frame:
            return items
        # What a suite's `to_json()` writes, which is the items' data alone.
        gap = Gap(Fact.ITEM_TAGS, Remedy.ADD_TAGS_COLUMN, lost=False)
        return replace(items, info=items.info.with_gaps(gap))

    found = _read_stored(data, client, False) or read_form(_as_path(data), columns, read_items)
    return found[0] if len(found) == 1 else pick(found, None, None)


def _is_folder(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isdir(_as_path(source))  # noqa: PTH112


def _as_path(source: Any) -> Any:
    if isinstance(source, str) and (not source.strip() or "\n" in source or "\0" in source):
        raise VerifyError(
            "unreadable_source",
            "The source is text that is empty or is no path.",
            "Pass the path of the file, not its content.",
        )
    if isinstance(source, str | os.PathLike):
        return user_path(source)
    return source
