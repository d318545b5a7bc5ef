"""The result that Langfuse's `run_experiment` returns."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.http import public_address
from opik_verify_nb.sources.langfuse.identity import fingerprint, local_ids, short_hash
from opik_verify_nb.sources.langfuse.records import (
    Evaluation,
    Failure,
    Item,
    Run,
    assemble,
    timestamp,
)
from opik_verify_nb.sources.langfuse.tracking import Call, recorded_calls, recorded_failures

_NO_DATASET = Gap(Fact.ITEMS, Remedy.SUPPLY_DATASET)


def read_result(result: Any, *, dataset: Any = None) -> Experiment:
    """Read an `ExperimentResult`. Nothing is fetched, so the runs have no cost.

    Args:
        result: What `run_experiment` returned.
        dataset: The `DatasetClient` or the list of items that it ran on. Without it, items that
            the SDK dropped are known only if `track_task` saw them crash.

    Raises:
        VerifyError: It is no result, or the dataset is not the one that ran.
    """
    if not hasattr(result, "item_results"):
        raise VerifyError(
            "unreadable_source",
            f"A Langfuse {type(result).__name__} holds no experiment's results.",
            "Pass what run_experiment returned, or `langfuse:ID` for a stored experiment.",
        )
    name = result.run_name
    calls = recorded_calls(result.experiment_id)
    returned = [each.item for each in result.item_results]
    if dataset is None:
        # A crash is often all that is left of an item.
        seen = {fingerprint(_content(item)) for item in returned}
        crashed = {fingerprint(_content(call.item)): call.item for call in calls if call.error}
        listed = [*returned, *(item for mark, item in crashed.items() if mark not in seen)]
    else:
        listed = _listed(dataset)

    items, by_print = _items(listed)
    counts = Counter({item.id: item.runs or 0 for item in items})
    returned_ids = [by_print.get(fingerprint(_content(item)), "") for item in returned]
    if surplus := (Counter(returned_ids) - counts).total():
        raise VerifyError(
            "unreadable_source",
            f"{surplus:,} of the {len(returned):,} results of {name} are for items that data= "
            "lacks, or holds with other content.",
            "Pass the same dataset or list that run_experiment was given.",
        )
    calls_of = defaultdict(list)
    for call in calls:
        calls_of[by_print.get(fingerprint(_content(call.item)))].append(call)
    results_of = defaultdict(list)
    for item_id, each in zip(returned_ids, result.item_results, strict=True):
        results_of[item_id].append(each)

    runs = [run for i in counts for run in _runs(i, counts[i], results_of[i], calls_of[i])]
    failures = [
        Failure(*failure)
        for trace_id in dict.fromkeys(each.trace_id for each in result.item_results)
        for failure in recorded_failures(result.experiment_id, trace_id)
    ]
    page = public_address(result.experiment_url) if result.experiment_url else ""
    project = page.removesuffix("/experiments/results")
    server, _, project_id = project.rpartition("/project/")
    info = _dataset_info(name, dataset, listed)
    info = replace(
        info,
        experiment_id=result.experiment_id,
        server=server or None,
        project_id=unquote(project_id) or info.project_id,
        items_total=len(items),
    )
    if dataset is None:
        items = [replace(item, runs=None) for item in items]
        info = replace(info, items_total=None, export_complete=False, gaps=(_NO_DATASET,))
    notes = []
    if dropped := len(listed) - len(runs):
        notes.append(
            f"{name}: Langfuse dropped {dropped:,} of {len(listed):,} runs, as it does when a "
            "task raises or an item has no input. ov.track_task records a task's error."
        )
    if not calls:
        notes.append(
            f"{name} has no record from ov.track_task, so an evaluator that raised on every item "
            "would not show."
        )
    return assemble(replace(info, notes=tuple(notes)), items, runs, failures, project or None)


def read_items(dataset: Any) -> Experiment:
    """A `DatasetClient` or a list of items, as an Experiment with no runs."""
    listed = _listed(dataset)
    return assemble(_dataset_info("The dataset", dataset, listed), _items(listed)[0], [], [], None)


def _dataset_info(name: str, dataset: Any, listed: Sequence[Any]) -> Info:
    version, first = getattr(dataset, "version", None), next(iter(listed), None)
    return Info(
        name=name,
        source="langfuse",
        project_id=getattr(dataset, "project_id", None),
        suite_id=getattr(first, "dataset_id", None),
        suite_name=getattr(first, "dataset_name", None),
        suite_version=timestamp(version) if version else None,
    )


def _items(listed: Sequence[Any]) -> tuple[list[Item], dict[str, str]]:
    """Each item once, with a run for each time it is listed; and their ids by fingerprint."""
    contents = [_content(item) for item in listed]
    ids = local_ids(contents, [_input_id(content) for content in contents])
    by_id, counts = dict(zip(ids, contents, strict=True)), Counter(ids)
    items = [Item(id=i, content=content, runs=counts[i]) for i, content in by_id.items()]
    return items, {fingerprint(item.content): item.id for item in items}


def _listed(dataset: Any) -> list[Any]:
    items = dataset if isinstance(dataset, list | tuple) else getattr(dataset, "items", None)
    if not isinstance(items, list | tuple) or not all(
        isinstance(item, dict) or hasattr(item, "dataset_id") for item in items
    ):
        raise VerifyError(
            "unreadable_source",
            f"The dataset is a {type(dataset).__name__} that does not hold Langfuse items.",
            "Pass the dataset from get_dataset, or the list that run_experiment was given.",
        )
    return list(items)


def _content(item: Any) -> dict[str, Any]:
    """An item's fields in the API's spelling. A local item has only those that it was given."""
    if isinstance(item, Mapping):
        return {"expectedOutput" if k == "expected_output" else k: v for k, v in item.items()}
    content = {
        "id": getattr(item, "id", None),
        "input": getattr(item, "input", None),
        "expectedOutput": getattr(item, "expected_output", None),
        "metadata": getattr(item, "metadata", None),
    }
    return _with_references(content) if getattr(item, "media_references", None) else content


def _with_references(value: Any) -> Any:
    """Undo `get_dataset`, which swaps each media reference for an object with an expiring link."""
    if isinstance(value, dict):
        return {key: _with_references(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_with_references(child) for child in value]
    return getattr(value, "reference_string", value)


def _input_id(content: Mapping[str, Any]) -> str:
    """The id that the SDK gives a local item, so that a result pairs with a stored experiment."""
    given = content.get("input")
    try:
        return short_hash(given if isinstance(given, str) else json.dumps(given))
    except (TypeError, ValueError):
        return fingerprint({"input": given})


def _runs(item_id: str, listed: int, results: Sequence[Any], calls: Sequence[Call]) -> list[Run]:
    """One item's runs: those in the result, then the recorded crashes of those dropped."""
    by_trace = defaultdict(list)
    for call in calls:
        by_trace[call.trace_id].append(call)
    if listed > 1 and len(by_trace) == 1:
        # With tracing off, repeats and retries look alike, unless no call is left over.
        ended = [[call] for call in calls] if len(calls) == listed else []
        spare = [attempts for attempts in ended if not attempts[0].error]
        records = [spare.pop(0) if spare else [] for _ in results]
    else:
        records = [by_trace.pop(each.trace_id, []) for each in results]
        ended = list(by_trace.values())
    runs = [
        replace(
            _run(item_id, each.trace_id, attempts),
            output=each.output,
            evaluations=[
                Evaluation(found.name, found.value, found.data_type, found.comment)
                for found in each.evaluations
            ],
        )
        for each, attempts in zip(results, records, strict=True)
    ]
    # A reused run name leaves older calls under the same id, so the newest are taken.
    crashes = [attempts for attempts in reversed(ended) if all(call.error for call in attempts)]
    dropped = crashes[: listed - len(results)]
    return [*runs, *(_run(item_id, attempts[0].trace_id, attempts) for attempts in dropped)]


def _run(item_id: str, trace_id: str | None, attempts: Sequence[Call]) -> Run:
    crashed = bool(attempts) and all(call.error for call in attempts)
    return Run(
        item_id=item_id,
        error=attempts[-1].error if crashed else None,
        # After several calls, nothing shows which one the output came from.
        state_unknown=not crashed and len(attempts) != 1,
        duration_ms=sum(call.duration_ms for call in attempts) if attempts else None,
        attempts=len(attempts) or None,
        trace_id=trace_id if trace_id and trace_id.strip("0") else None,  # zeros: tracing is off
    )
