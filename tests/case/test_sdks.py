"""Manifests drafted from the real SDKs' datasets fit their experiments, on loopback stand-ins."""

import pytest

import opik_verify_nb as ov
from tests.case.receipts import evaluator
from tests.standins.opik import JUDGE_MODEL, OpikStandIn


def reviewed(dataset, baseline, name):
    return ov.draft_manifest(dataset, critical=[]) | {
        "project_id": baseline.info.project_id,
        "dataset_version": baseline.info.suite_version,
        "baseline_run_id": baseline.experiment_id,
        "baseline_review_ref": "review-1",
        "evaluators": [evaluator(name, 1)],
    }


def load(source, name, **options):
    return ov.load(source, application_ref="abc", evaluator_versions={name: "1"}, **options)


@pytest.fixture
def opik_server():
    with OpikStandIn() as server:
        yield server


def test_an_opik_assertion_gates_cases_drafted_from_the_suite(opik_server):
    import opik

    name = "Is correct"
    suite = opik_server.client().create_test_suite("faq", global_assertions=[name])
    suite.insert([{"data": {"input": f"q{n}", "n": n}, "description": "d"} for n in range(3)])
    tasks = (lambda item: "Good", lambda item: "Good" if item["n"] else "A wrong answer")
    options = {"model": JUDGE_MODEL, "generate_report": False, "verbose": 0}
    ids = [opik.run_tests(suite, task, **options).experiment_id for task in tasks]
    opik_server.client().flush()
    old, new = (load(each, name) for each in ids)
    found = ov.verify(old, new, reviewed(suite, old, name))
    assert list(found.findings["code"]) == ["candidate-required-case-failed"]
    assert list(found.regressions["input"]) == ["q0"]


def test_an_opik_dataset_has_the_hashes_of_its_experiment(opik_server):
    import opik

    dataset = opik_server.client().create_dataset("sums")
    dataset.insert([{"input": n, "reference": str(n), "kind": {"odd": n % 2}} for n in range(3)])
    ran = opik.evaluate(dataset, lambda item: {"output": "?"}, [], verbose=0).experiment_id
    cases = ov.draft_manifest(dataset)["expected_cases"]
    assert cases == ov.draft_manifest(ran)["expected_cases"]
    assert len({case["content_sha256"] for case in cases}) == 3


def test_an_opik_run_on_older_content_than_its_suite_shows_is_not_comparable(opik_server):
    name = "Is correct"
    suite = opik_server.add_suite(items=2)
    stale = suite.add_experiment("stale")
    suite.edit(0, input="A harder question")
    opik_server.experiments[stale]["dataset_version_id"] = suite.versions[-1]["id"]
    old, new = (load(suite.add_experiment(run), name) for run in ("old", "new"))
    policy = reviewed(old, old, name)
    assert ov.verify(old, new, policy).status == "pass"
    found = ov.verify(old, load(stale, name), policy)
    assert list(found.findings["code"]) == ["case-content-not-comparable"]


def test_langfuse_results_pass_only_with_a_recorded_task_state():
    pytest.importorskip("langfuse")
    from tests.langfuse.suite import ITEMS, double, run
    from tests.standins.langfuse import LangfuseStandIn

    with LangfuseStandIn() as server:
        server.put_dataset("sums", ITEMS)
        dataset = server.client().get_dataset("sums")
        tasks = {"old": ov.track_task(double()), "new": ov.track_task(double()), "bare": double()}
        old, new, bare = (
            load(run(dataset, name, task), "correct", data=dataset, dataset_version="v1")
            for name, task in tasks.items()
        )
    policy = reviewed(dataset, old, "correct")
    assert ov.verify(old, new, policy).status == "pass"
    assert set(ov.verify(old, bare, policy).findings["code"]) == {"task-execution-not-successful"}
