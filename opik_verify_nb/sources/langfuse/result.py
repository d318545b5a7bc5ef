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
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.sources.http import public_address
from opik_verify_nb.sources.langfuse.identity import fingerprint, local_ids, short_hash
from opik_verify_nb.sources.langfuse.records import (
    Evaluation,
    Item,
    Run,
    assemble,
    failure_notes,
    is_boolean,
    missing_results,
    timestamp,
    with_run_scores,
)
from opik_verify_nb.sources.langfuse.tracking import (
    Call,
    Failure,
    Place,
    recorded_calls,
    recorded_failures,
)

_NO_DATASET = Gap(Fact.ITEMS, Remedy.SUPPLY_DATASET)
_NO_TRACE = "0" * 32  # every trace's id, with tracing off
_SKIPPED_OR_RAISED = "Its evaluator raised or skipped the item. ov.track_task records which."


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
    traces = {each.trace_id for each in result.item_results}
    failures = [f for f in recorded_failures(result.experiment_id) if f.place.trace_id in traces]
    local = any(isinstance(item, Mapping) for item in listed)
    sdk_ids: dict[str, str | None] = {i.id: _input_id(i.content) if local else i.id for i in items}
    sdk_ids |= {i: made[0].place.sdk_item_id for i, made in calls_of.items() if i and made}
    watched = bool(calls) and all(call.errors_logged for call in calls)
    runs = _with_missing_results(runs, sdk_ids, failures, watched)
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
    notes = failure_notes(name, Counter(failure.evaluator for failure in failures))
    if dropped := len(listed) - len(runs):
        notes.append(
            f"{name}: Langfuse dropped {dropped:,} of {len(listed):,} runs, as it does when a "
            "task raises or an item has no input. ov.track_task records a task's error."
        )
    if not watched:
        notes.append(
            f"{name} has no record from ov.track_task with the SDK's errors logged, so nothing "
            "shows that every evaluator ran."
        )
    info = with_run_scores(info.with_notes(*notes), _evaluations(result.run_evaluations))
    return assemble(info, items, runs, project or None)


def read_items(dataset: Any) -> Experiment:
    """A `DatasetClient` or a list of items, as an Experiment with no runs."""
    listed = _listed(dataset)
    return assemble(_dataset_info("The dataset", dataset, listed), _items(listed)[0], [], None)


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
        return short_hash(storable(given) if isinstance(given, str) else json.dumps(given))
    except TypeError, ValueError:
        return fingerprint({"input": given})


def _runs(item_id: str, listed: int, results: Sequence[Any], calls: Sequence[Call]) -> list[Run]:
    """One item's runs: those in the result, then the recorded crashes of those dropped."""
    by_trace = defaultdict(list)
    for call in calls:
        by_trace[call.place.trace_id].append(call)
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
            evaluations=_evaluations(each.evaluations),
        )
        for each, attempts in zip(results, records, strict=True)
    ]
    # A reused run name leaves older calls under the same id, so the newest are taken.
    crashes = [attempts for attempts in reversed(ended) if all(call.error for call in attempts)]
    dropped = crashes[: listed - len(results)]
    return [*runs, *(_run(item_id, attempts[0].place.trace_id, attempts) for attempts in dropped)]


def _run(item_id: str, trace_id: str | None, attempts: Sequence[Call]) -> Run:
    crashed = bool(attempts) and all(call.error for call in attempts)
    return Run(
        item_id=item_id,
        error=attempts[-1].error if crashed else None,
        # After several calls, nothing shows which one the output came from.
        state_unknown=not crashed and len(attempts) != 1,
        duration_ms=sum(call.duration_ms for call in attempts) if attempts else None,
        attempts=len(attempts) or None,
        trace_id=None if trace_id == _NO_TRACE else trace_id,
    )


def _evaluations(returned: Sequence[Any]) -> list[Evaluation]:
    return [Evaluation(str(e.name), e.value, e.data_type, e.comment) for e in returned]


def _with_missing_results(
    runs: Sequence[Run],
    sdk_ids: Mapping[str, str | None],
    failures: Sequence[Failure],
    watched: bool,
) -> list[Run]:
    """The runs, with a missing result wherever an evaluator raised or may have.

    Args:
        runs: The runs, with the results that the SDK kept.
        sdk_ids: The SDK's own id for each item.
        failures: The calls of evaluators that are known to have raised.
        watched: Whether those are all. If so, an evaluator with no result skipped the item.
    """
    found = [each for run in runs for each in run.evaluations]
    names, booleans = {e.name for e in found}, {e.name for e in found if is_boolean(e)}
    # Among runs that share a place, a failure belongs to the one with the fewest results.
    judged = [row for row, run in enumerate(runs) if not run.error]
    judged.sort(key=lambda row: len(runs[row].evaluations))
    rows_at = defaultdict(list)
    for row in judged:
        rows_at[Place(runs[row].trace_id or _NO_TRACE, sdk_ids[runs[row].item_id])].append(row)
    failed, seen = defaultdict(list), Counter[tuple[Place | None, str]]()
    for failure in failures if judged else ():
        place = failure.place if failure.place in rows_at else None
        rows = rows_at[place] if place else judged
        failed[rows[seen[place, failure.evaluator] % len(rows)]].append(failure)
        seen[place, failure.evaluator] += 1

    completed = list(runs)
    for row in judged:
        own = {each.name for each in runs[row].evaluations}
        absent, raised = names - own, failed[row]
        missing = [] if watched or raised else missing_results(booleans - own, _SKIPPED_OR_RAISED)
        if raised:
            # The log names the function and not its results. One that never worked has no other.
            unnamed = [f.evaluator for f in raised] if len(raised) > len(absent) else []
            why = "; ".join(f"{f.evaluator} raised {f.error}" for f in raised)
            missing = missing_results({*absent, *unnamed}, why)
        completed[row] = replace(runs[row], evaluations=[*runs[row].evaluations, *missing])
    return completed
