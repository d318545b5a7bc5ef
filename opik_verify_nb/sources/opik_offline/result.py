"""What `run_tests` and `evaluate` return."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.opik.collect import OWN
from opik_verify_nb.sources.opik.wire import Row
from opik_verify_nb.sources.opik_offline.origin import trace_links, with_links
from opik_verify_nb.sources.opik_offline.rows import (
    convert,
    offline_experiment,
    without_id,
)

SOURCE = "opik_result"
# `Experiment.get_items`, on which the SDK's exports and rescoring rest, stops here silently.
SDK_RUN_CAP = 10_000


def read_result(result: Any) -> Experiment:
    """Read a `TestSuiteResult` or an `EvaluationResult`."""
    from opik.jsonable_encoder import encode

    is_suite = hasattr(result, "item_results")
    if is_suite:
        tests = [test for item in result.item_results.values() for test in item.test_results]
    else:
        tests = result.test_results
    # The SDK's own encoder, so that an object reads as it does on the server.
    items = _plain_items(tests, is_suite, encode)
    experiment_id = getattr(result, "experiment_id", None)
    name = getattr(result, "experiment_name", None) or experiment_id or "result"
    info = Info(
        name=name,
        source=SOURCE,
        experiment_id=experiment_id,
        suite_name=getattr(result, "suite_name", None),
        suite_id=getattr(result, "dataset_id", None),
        items_total=result.items_total if is_suite else None,
        scores=_experiment_scores(result),
        measured="task",
        data_is_content=True,
        gaps=(*_gaps(tests), Gap(Fact.COST, Remedy.VERIFY_BY_IDS, lost=False)),
    )
    info = with_links(info, getattr(result, "experiment_url", None))
    rows = convert(items, list[Row[Any]], name)
    return offline_experiment(info, rows, trace_url=trace_links(info), inputs_seen=True)


def _plain_items(
    tests: Sequence[Any], is_suite: bool, encode: Callable[[Any], Any]
) -> list[dict[str, Any]]:
    items: dict[str, dict[str, Any]] = {}
    for test in tests:
        case, item = test.test_case, test.test_case.dataset_item
        if case.dataset_item_id not in items:
            # `dataset_item_content` is the task's own copy, with whatever the task added to it.
            data = item.get_content() if item else without_id(case.dataset_item_content)
            policy = item and item.execution_policy
            items[case.dataset_item_id] = {
                "id": case.dataset_item_id,
                "data": encode(data),
                "description": item and item.description,
                "execution_policy": policy and policy.model_dump(),
                "experiment_items": [],
            }
        items[case.dataset_item_id]["experiment_items"].append(_run(test, is_suite, encode))
    return list(items.values())


def _run(test: Any, is_suite: bool, encode: Callable[[Any], Any]) -> dict[str, Any]:
    output, seconds = test.test_case.task_output, test.task_execution_time
    if isinstance(output, dict):
        # The SDK's copy of the input is no part of the output, and is slow to encode.
        output = {name: value for name, value in output.items() if name != "input"}
    results = [
        (score, None if score.scoring_failed else score.value) for score in test.score_results
    ]
    run = {
        "experiment_id": OWN,
        "trace_id": test.test_case.trace_id or "",
        "output": encode(output),
        "duration": None if seconds is None else seconds * 1000,
    }
    if is_suite:
        run["assertion_results"] = [
            {"value": s.name, "passed": None if v is None else bool(v == 1), "reason": s.reason}
            for s, v in results
        ]
    else:
        run["feedback_scores"] = [
            {
                "name": score.name,
                "value": _number(value),
                "reason": None if score.reason is None else str(score.reason),
                "category_name": score.category_name,
            }
            for score, value in results
        ]
    return run


def _experiment_scores(result: Any) -> dict[str, float]:
    scores = getattr(result, "experiment_scores", None) or ()
    values = {score.name: _number(score.value) for score in scores if not score.scoring_failed}
    return {name: v for name, v in values.items() if v is not None and math.isfinite(v)}


def _number(value: Any) -> float | None:
    """A metric may return anything; what is no number is a missing result."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return None


def _gaps(tests: Sequence[Any]) -> list[Gap]:
    """A result that was rescored from the server has no items of its own."""
    rescored = not all(test.test_case.dataset_item for test in tests)
    cut = rescored and len(tests) >= SDK_RUN_CAP
    return [Gap(fact, Remedy.VERIFY_BY_IDS) for fact in (Fact.ITEMS, Fact.RUNS) if cut]
