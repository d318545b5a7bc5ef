"""The real SDK against the stand-in: its writes are verified, and its models fit the replies."""

import pytest

import opik_verify_nb as ov
from tests.standins.opik import JUDGE_MODEL


def test_what_run_tests_writes_is_verified(server, verify):
    import opik

    suite = server.client().create_test_suite(
        "faq",
        global_assertions=["Is correct"],
        global_execution_policy={"runs_per_item": 2, "pass_threshold": 2},
    )
    suite.insert([{"data": {"input": f"q{n}"}, "assertions": ["Is short"]} for n in range(4)])

    def candidate(item):
        item["context"] = "Only this side adds to its input."
        if item["input"] == "q2":
            raise KeyError("no such tool")
        return {"q0": "A wrong answer", "q1": "Unjudgeable"}.get(item["input"], "Fine")

    options = {"model": JUDGE_MODEL, "generate_report": False, "verbose": 0}
    opik.run_tests(suite, lambda item: "Good", **options)
    with pytest.raises(KeyError):
        opik.run_tests(suite, candidate, **options)
    server.client().flush()

    verdict = verify("faq", client=server.client(), task_only=True)
    inputs = verdict.baseline.items.set_index("item_id")["input"]
    assert dict(zip(inputs[verdict.items["item_id"]], verdict.items["change"], strict=True)) == {
        "q0": "regressed",
        "q1": "missing",
        "q2": "regressed",
        "q3": "still_passing",
    }
    assert set(verdict.runs["error"].dropna()) == {"KeyError: 'no such tool'"}
    assert set(verdict.baseline.checks["check"]) == {"Is correct", "Is short"}
    assert set(verdict.baseline.declared["check"]) == {"Is short"}
    assert verdict.baseline.info.declared_checks == ("Is correct",)
    assert verdict.baseline.info.judge_model == "gpt-5-nano"
    whole = ov.load(verdict.baseline.experiment_id, task_only=False).runs["duration_ms"]
    assert (verdict.baseline.runs["duration_ms"] < whole).all()


def test_what_evaluate_writes_is_verified_with_pass_marks(server, verify):
    import opik
    from opik.evaluation.metrics import Equals

    dataset = server.client().create_dataset("sums")
    dataset.insert([{"input": n, "reference": str(n + 1)} for n in range(10)])
    slips = [3]

    def slips_once(item):
        wrong = item["input"] in slips and slips.pop()
        return {"output": "?" if wrong else item["reference"]}

    options = {"trial_count": 2, "task_threads": 1, "verbose": 0}
    ids = [
        opik.evaluate(dataset, task, [Equals(name="exact")], **options).experiment_id
        for task in (lambda item: {"output": item["reference"]}, slips_once)
    ]
    unmarked = verify(*ids)
    assert unmarked.status == "blocked"
    assert "exact" in repr(unmarked)
    marks = [{"name": "exact", "threshold": 1, "direction": "higher"}]
    verdict = verify(*ids, policy={"evaluators": marks, "flaky_policy": "count"})
    assert [regression["input"] for regression in verdict.to_dict()["regressions"]] == ["3"]
    assert verdict.candidate.info.items_total == 10


@pytest.mark.parametrize("metric_name", ["harmless", "moderation"])
def test_a_metric_that_failed_on_both_sides_is_a_missing_result(server, verify, metric_name):
    import opik
    from opik.evaluation.metrics import BaseMetric, Equals, score_result

    class Harmless(BaseMetric):
        def score(self, input, **_):
            if input == 3:
                raise ValueError("The content filter refused it.")
            return score_result.ScoreResult("harmless", 1.0, scoring_failed=input == 4)

    dataset = server.client().create_dataset("sums")
    dataset.insert([{"input": n, "reference": str(n + 1)} for n in range(14)])
    metrics = [Equals(name="exact"), Harmless(metric_name)]
    results = [
        opik.evaluate(dataset, lambda item: {"output": item["reference"]}, metrics, verbose=0)
        for _side in range(2)
    ]
    marks = [{"name": n, "threshold": 1, "direction": "higher"} for n in ("exact", "harmless")]
    for sides in (results, [result.experiment_id for result in results]):
        verdict = verify(*sides, policy={"evaluators": marks, "latency_p90_max_increase": None})
        assert verdict.status != "ship"
        assert set(verdict.items.query("change == 'missing'")["input"]) == {"3", "4"}
        reasons = verdict.checks.query("check == 'harmless'")["reason"]
        assert reasons.str.contains("content filter").sum() == 2


def test_the_stand_ins_replies_fit_the_sdks_models(server):
    from opik.rest_api import types

    ids = server.add_pair({0: "F", 1: "C", 2: "J"})
    replies = []

    def keep_the_whole_reply(request):
        request.query.pop("exclude", None)
        replies.append((request, server.reply(request).body))

    server.intercept = keep_the_whole_reply
    assert ov.verify("support").status == "hold"
    ov.load(ids[0])
    models = {
        "datasets/retrieve": types.DatasetPublic,
        "experiments/items": types.DatasetItemPageCompare,
        "workspaces/versions": None,  # not in every SDK
        "is-alive/ver": None,
        "versions": types.DatasetVersionPagePublic,
        "feedback-scores/names": types.FeedbackScoreNamesPublic,
        "experiments/": types.ExperimentPublic,
        "experiments": types.ExperimentPagePublic,
        "projects": types.ProjectPagePublic,
        "spans": types.SpanPagePublic,
        "traces": types.TracePagePublic,
    }
    used = set()
    for request, body in replies:
        route = next(route for route in models if route in request.path)
        assert not (models[route] and models[route].model_validate(body).model_extra), route
        used.add(route)
    assert used == set(models)
