"""An inconclusive case policy shows no aggregate figure, through any analysis."""

import pandas as pd

import opik_verify_nb as ov


def side(name, scores):
    rows = {
        "item_id": range(8),
        "input": list("abcdefgh"),
        "score.acc": scores,
        "topic": [*"xy"] * 4,
    }
    return ov.load(
        pd.DataFrame(rows),
        experiment_id=name,
        application_ref=name,
        evaluator_versions={"acc": "1"},
        project_id="p",
        dataset_id="d",
        dataset_version="v1",
    )


def verdict(last_score):
    baseline = side("old", [1.0] * 8)
    mark = {"minimum": 0, "maximum": 1, "threshold": 0.5, "direction": "higher"}
    policy = ov.draft_manifest(baseline, critical=[]) | {
        "mode": "all-required",
        "baseline_run_id": "old",
        "baseline_review_ref": "review-1",
        "evaluators": [{"name": "acc", "version": "1"} | mark],
    }
    return ov.verify(baseline, side("new", [0, 1, 0, 1, 0, 1, 0, last_score]), policy, redact=False)


def test_complete_evidence_is_analysed():
    result = verdict(1.0)
    assert result.status == "fail"
    assert list(result.by("topic").candidate_rate) == [0, 1]
    assert "100% → 50%" in repr(result.explain())


def test_one_missing_score_withholds_every_rate():
    result = verdict(None)
    assert result.status == "inconclusive"
    assert result.by("topic").empty and result.find_slices().empty
    assert "%" not in repr(result.explain())
    assert set(result.evidence.values()) == {None}
    assert result.to_dict()["candidate"]["pass_rate"] is None
