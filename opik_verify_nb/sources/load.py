"""From whatever the user holds to an Experiment."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.item_data import with_data, with_unrun_items
from opik_verify_nb.sources.item_ids import with_ids_from
from opik_verify_nb.sources.opik_offline.recognise import is_suite
from opik_verify_nb.sources.options import Columns, Options
from opik_verify_nb.sources.overrides import with_identity, with_threshold
from opik_verify_nb.sources.registry import is_folder, is_langfuse_object, read
from opik_verify_nb.sources.selection import pick


def load(
    source: Any,
    columns: Columns | None = None,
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
            `item_id` may be a list. On any other source it names `input`, `expected` or data
            fields, which then identify the items.
        pass_threshold: How many runs of an item must pass; it replaces every item's own.
        data: A table, file or Experiment whose item data and tags are joined by item id; or an
            Opik suite or dataset, or its `get_items()`. For a Langfuse result, its dataset.
            Items that it lists and a table lacks are missing results.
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
    options = Options(
        columns=columns or {},
        pass_threshold=pass_threshold,
        data=data,
        client=client,
        task_only=task_only,
    )
    found = read(source, options)
    # In a folder a name always picks, lest another experiment be read under that name.
    picks = len(found) > 1 or (name is not None and is_folder(source))
    experiment = pick(found, name, experiment_id) if picks else found[0]
    experiment = apply_options(
        experiment, read_data(options) if joins_data(source) else None, options
    )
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


def joins_data(source: Any) -> bool:
    """Whether `data=` is joined after reading. A Langfuse result's reader takes it itself."""
    return not is_langfuse_object(source)


def read_data(options: Options) -> Experiment | None:
    """The items in `data=`, if it was given."""
    data = options.data
    if data is None:
        return None
    if is_langfuse_object(data):
        message = "A Langfuse dataset is `data` only for the result of `run_experiment`."
        raise VerifyError("bad_option", message, "Leave `data` out.")
    if is_suite(data):
        from opik_verify_nb.sources.opik_offline.suite import read_suite

        return read_suite(data)
    found = read(data, replace(options, data=None, task_only=False, items_only=True))
    return found[0] if len(found) == 1 else pick(found, None, None)


def apply_options(experiment: Experiment, suite: Experiment | None, options: Options) -> Experiment:
    """The experiment with `suite`, which is `data=` as read, and the caller's ids and threshold."""
    fields = options.columns.get("item_id")
    if suite is not None:
        if experiment.info.private_ids or suite.info.private_ids:
            # One of them no longer has the source's own ids to join by.
            experiment, suite = with_ids_from(experiment, fields), with_ids_from(suite, fields)
        experiment = _joined(experiment, suite)
    experiment = with_ids_from(experiment, fields)
    if options.pass_threshold is not None:
        experiment = with_threshold(experiment, options.pass_threshold)
    return experiment


def _joined(experiment: Experiment, suite: Experiment) -> Experiment:
    if experiment.info.source == "table":
        return with_data(with_unrun_items(experiment, suite), suite)
    from opik_verify_nb.sources.opik_offline.restore import with_suite

    return with_suite(experiment, suite)
