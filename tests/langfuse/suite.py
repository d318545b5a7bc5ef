"""A synthetic suite of twelve doublings, with tasks and evaluators that fail to order."""

from langfuse import Evaluation

ITEMS = [
    {
        "id": f"q{n:02}",
        "input": {"n": n},
        "expectedOutput": 2 * n,
        "metadata": {"size": {"digits": len(str(n))}, "tags": ["Safety"] if n == 0 else []},
    }
    for n in range(12)
]
LOCAL = [{"input": {"n": n}, "expected_output": 2 * n} for n in range(12)]


def double(wrong=(), crash=()):
    def task(*, item, **_):
        n = (item["input"] if isinstance(item, dict) else item.input)["n"]
        if n in crash:
            raise RuntimeError("model is down")
        return -1 if n in wrong else 2 * n

    return task


def correct(*, output, expected_output, **_):
    passed = output == expected_output
    return Evaluation(name="correct", value=passed, data_type="BOOLEAN", comment=f"got {output}")


def polite(crash=()):
    def judge(*, input, **_):
        if input["n"] in crash:
            raise RuntimeError("judge is down")
        return Evaluation(name="polite", value=True, data_type="BOOLEAN")

    return judge


def run(dataset, name, task=None, evaluators=(correct,), **options):
    return dataset.run_experiment(
        name="sums", run_name=name, task=task or double(), evaluators=list(evaluators), **options
    )


def add_judgement(server, task, passed, at=None, version="1"):
    """The score that the judge of the stand-in's `add_rule` gives a task."""
    origin = {"evaluator_id": "judge-1", "evaluator_version_id": version}
    server.add_score("judge", passed, task["id"], at, source="EVAL", metadata=origin)
