"""The lines that `explain` prints, run as they are against a real Opik."""

import opik_verify_nb as ov
from tests.deployment.suites import POLICY


def test_the_printed_lines_rerun_two_items_and_an_acceptance_is_recorded(deployment, tmp_path):
    import opik
    from opik.evaluation.metrics import Equals

    def task(*wrong):
        return lambda item: {"output": "Wrong" if item["input"] in wrong else "Fine"}

    dataset, metrics = deployment.new_dataset().source, [Equals(name="right")]
    sides = [
        opik.evaluate(dataset, each, metrics, verbose=0).experiment_id
        for each in (task(), task("q1", "q2"))
    ]
    policy = POLICY | {"evaluators": [{"name": "right", "threshold": 1, "direction": "higher"}]}
    v = ov.verify(*sides, policy)
    names = {"opik": opik, "ov": ov, "v": v, "metrics": metrics}
    names |= {"baseline_task": task(), "candidate_task": task("q1")}
    exec(next(section.code for section in v.explain().sections if section.code), names)

    v = names["v"]
    assert v.status == "hold" and len(v.candidate_reruns[0].runs) == 2
    assert sorted(v.items["reproduced"].dropna()) == [False, True]
    review = tmp_path / "review.yaml"
    v = ov.verify(*sides, policy, v.baseline_reruns, v.candidate_reruns, review=review)
    v.accept(v.items["item_id"][v.items["change"] == "regressed"], why="Read", by="test").record()
    assert ov.verify(*sides, policy, review=review).status == "ship"
    stored = deployment.client.get_experiment_by_id(sides[1]).get_experiment_data().metadata
    assert [entry["why"] for entry in stored["verdict"]["accepted"]] == ["Read", "Read"]
