"""The manual's recipes, on synthetic results in the shape that each tool writes."""

import json
import re
from pathlib import Path

import pytest

from tests.tables.builders import results
from tests.tables.compare import values

PAGE = Path(__file__).parents[2] / "docs" / "tables.md"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(code, names)

    def run(name, documents, *arguments):
        Path("log.json").write_text("\n".join(map(json.dumps, documents)))
        return names[name]("log.json", *arguments)

    return run


def test_inspect(recipe):
    def sample(id, epoch, **more):
        shared = {"input": "2+2?", "target": "4", "metadata": {"topic": "sums"}}
        return {"id": id, "epoch": epoch, "output": {"completion": "4"}, **shared, **more}

    samples = [
        sample(1, 1, scores={"includes": {"value": "C"}}, working_time=0.5),
        sample(1, 2, scores={"includes": {"value": "I"}}, working_time=0.7),
        sample(2, 1, scores={}, error={"message": "RuntimeError('down')"}),
    ]
    experiment = recipe("from_inspect", [{"samples": samples}], "includes")
    assert results(experiment, "passed") == {"passed": [True, False, None]}
    assert values(experiment.runs["error"]) == [None, None, "RuntimeError('down')"]
    assert values(experiment.runs["duration_ms"]) == [500, 700, None]
    assert values(experiment.items["repeats"]) == [True, True]
    assert values(experiment.data["metadata.topic"]) == ["sums", "sums"]


def test_promptfoo(recipe):
    def result(question, failure, error=None, column=0):
        return {
            "promptIdx": column,
            "vars": {"q": question},
            "testCase": {"assert": [{"type": "contains", "value": "4"}]},
            "success": not failure,
            "failureReason": failure,
            "error": error,
            "latencyMs": 20,
            "namedScores": {} if failure == 2 else {"sum": 1 - failure},
        }

    found = [result("a", 0), result("a", 1, "Expected 4"), result("b", 2, "timeout")]
    document = {"results": {"results": [*found, result("a", 0, column=1)]}}
    experiment = recipe("from_promptfoo", [document])
    assert values(experiment.runs["run"]) == [0, 1, 0]
    assert values(experiment.runs["error"]) == [None, None, "timeout"]
    assert results(experiment, "passed")["passed"] == [True, False, False]
    assert results(experiment, "value")["sum"] == [1, 0, None]


def test_lm_evaluation_harness(recipe):
    samples = [
        {
            "doc_id": id,
            "doc": {"q": id},
            "target": "4",
            "resps": [["4"]],
            "filter": name,
            "acc": acc,
        }
        for name, id, acc in [
            ("strict", 0, 0.0),
            ("strict", 1, 0.0),
            ("loose", 0, 1.0),
            ("loose", 1, 0.0),
        ]
    ]
    experiment = recipe("from_lm_eval", samples, "acc")
    assert len(experiment.runs) == 2
    assert results(experiment, "passed") == {"loose": [True, False], "strict": [False, False]}
