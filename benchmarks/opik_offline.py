"""Each offline form of Opik to an Experiment, at two sizes, beside parsing its files alone.

Run as `python -m benchmarks.opik_offline [ITEMS]`. The results are synthetic.
"""

import json
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import opik_verify_nb as ov
from benchmarks.tables import fastest

Load = Callable[[], ov.Experiment]

RUNS = 3
EXPORT_ITEMS = 3_333  # `opik export` stops at 10,000 runs
UI_ITEMS = 2_000
POLICY = {"runs_per_item": RUNS, "pass_threshold": 2}
ANSWER = "The order was sent, and the refund is due within five days. " * 5


def _id(number: int) -> str:
    return str(uuid.UUID(int=number))


def _data(item: int) -> dict[str, Any]:
    return {"input": f"Where is order {item}?", "topic": f"t{item % 7}", "tags": ["core", "shop"]}


def synthetic_result(items: int) -> Any:
    """A `TestSuiteResult`, of the SDK's own classes."""
    from opik.api_objects.dataset.dataset_item import DatasetItem
    from opik.api_objects.dataset.test_suite.suite_result_constructor import build_suite_result
    from opik.evaluation.evaluation_result import EvaluationResult
    from opik.evaluation.metrics.score_result import ScoreResult
    from opik.evaluation.test_case import TestCase
    from opik.evaluation.test_result import TestResult

    tests = []
    for number in range(items):
        item = DatasetItem(id=_id(number), execution_policy=POLICY, **_data(number))
        given = item.get_content(include_id=True)
        for trial in range(RUNS):
            output = {"input": given, "output": f"{ANSWER}{number}-{trial}"}
            case = TestCase(_id(number * RUNS + trial), item.id, output, given, None, item)
            scores = [
                ScoreResult(name, number % 9 > 0, "It holds.", "suite_assertion")
                for name in ("Is correct", "Is polite")
            ]
            tests.append(TestResult(case, scores, trial, 0.3, 0.5))
    return build_suite_result(EvaluationResult(_id(1), _id(2), "run", tests, None, 1))


def write_export(items: int, home: Path) -> Path:
    from opik.jsonable_encoder import encode

    entries = []
    for item in synthetic_result(items).item_results.values():
        for test in item.test_results:
            case = test.test_case
            results = [{"value": s.name, "passed": s.value} for s in test.score_results]
            entries.append(
                {
                    "dataset_item_id": case.dataset_item_id,
                    "trace_id": case.trace_id,
                    "dataset_item_data": case.dataset_item_content,
                    "evaluation_task_output": case.task_output,
                    "assertion_results": results,
                }
            )
            scoring = {"id": "s", "name": "metrics_calculation", "tags": ["__opik_eval_internal__"]}
            judge = {"id": "j", "parent_span_id": "s", "model": "judge", "input": ANSWER * 20}
            task = {"id": "t", "name": "task", "duration": 300.0}
            spans = [task, scoring | {"output": {"output": encode(test)}}, judge]
            whole = {"id": case.trace_id, "input": case.dataset_item_content, "duration": 800.0}
            trace = {"trace": whole | {"span_count": len(spans)}, "spans": spans}
            _write(trace, home / f"trace_{case.trace_id}.json")
    header = {"id": _id(1), "created_at": "2026-05-01", "trace_count": len(entries)}
    _write({"experiment": header, "items": entries}, home / "experiments" / "experiment_1.json")
    return home


def ui_rows(items: int) -> list[dict[str, Any]]:
    run = {"output.output": ANSWER, "duration": 812.4, "status": "passed"}
    for number in (1, 2):
        parts = {"name": f"Check {number}", "result": "passed", "reason": "It holds."}
        run |= {f"assertion_{number}.{part}": text for part, text in parts.items()}
    return [
        {"id": _id(item), **{f"dataset.{key}": value for key, value in _data(item).items()}, **run}
        for item in range(items)
    ]


def _write(value: Any, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def _parse(path: Path) -> None:
    for file in path.rglob("*.json") if path.is_dir() else [path]:
        json.loads(file.read_bytes())


def forms(items: int, share: int, home: Path) -> Iterator[tuple[str, Load, Callable[[], object]]]:
    """Each form at one `share` of its size, with the least that reading it could take."""
    result = synthetic_result(items // share)
    yield "result", partial(ov.load, result), result.to_report_dict
    rows = ui_rows(min(items, UI_ITEMS) // share)
    for name, path in (
        ("report", _write(result.to_report_dict(), home / "report.json")),
        ("export", write_export(min(items, EXPORT_ITEMS) // share, home / "export")),
        ("UI JSON", _write(rows, home / "ui.json")),
    ):
        yield name, partial(ov.load, path), partial(_parse, path)
    table = pd.DataFrame(rows).drop(columns="dataset.tags")
    table.assign(**{"dataset.tags.0": "core", "dataset.tags.1": "shop"}).to_csv(home / "ui.csv")
    yield "UI CSV", partial(ov.load, home / "ui.csv"), partial(pd.read_csv, home / "ui.csv")
    suite = [{"id": _id(item), **_data(item)} for item in range(len(rows))]
    path = _write(
        [{k: v for k, v in row.items() if k != "id"} for row in rows], home / "no_ids.json"
    )
    yield "UI JSON joined by content", partial(ov.load, path, data=suite), partial(_parse, path)


def main() -> None:
    os.environ.update(OPIK_SENTRY_ENABLE="false", OPIK_ANALYTICS_ENABLE="false")
    items = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    quarter: dict[str, float] = {}
    for share in (4, 1):
        with tempfile.TemporaryDirectory() as home:
            for name, load, floor in forms(items, share, Path(home)):
                runs, cpu = len(load().runs), fastest(load)[1]
                growth = cpu / quarter.setdefault(name, cpu)
                if share == 1:
                    print(
                        f"{name:25} {runs:7,} runs {cpu:6.2f} s CPU, "
                        f"{cpu / fastest(floor)[1]:4.1f}x parsing alone, {growth:.1f}x a quarter"
                    )


if __name__ == "__main__":
    main()
