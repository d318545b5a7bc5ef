"""Scores that people left in Langfuse."""

import pytest

import opik_verify_nb as ov
from tests.langfuse.suite import double, run

POLICY = {"judge_validated": True, "latency_p90_max_increase": None}


@pytest.mark.parametrize("name", ["human", "correct"])
def test_annotations_check_the_judge_and_are_no_check(server, dataset, name):
    before, after = (run(dataset, side, double(wrong={3})) for side in ("v1", "v2"))
    for result in after.item_results[2:6]:
        server.add_score(name, True, result.trace_id, source="ANNOTATION")
    result = ov.verify(*(f"langfuse:{r.experiment_id}" for r in (before, after)), POLICY)
    assert result.status == "ship", result.reason
    for found in (result.check_judge(), result.check_judge(name)):
        assert (found.agreement, found.disagreements["item_id"].tolist()) == (0.75, ["q03"])
