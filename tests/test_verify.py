"""`verify` on frames as users build them."""

import copy
import json
import pickle

import pandas as pd
import pytest

import opik_verify_nb as ov

POLICY = {"judge_validated": True}


def table(failing=(), **columns):
    passed = [int(number not in failing) for number in range(12)]
    return pd.DataFrame({"item_id": range(12), "passed": passed, **columns})


def mark(name):
    return [{"name": name, "threshold": 0.5, "direction": "higher"}]


@pytest.mark.parametrize("name", ["BLEU", "bleu", "Bleu", "score.bleu"])
def test_an_evaluator_finds_its_score_in_any_letter_case(name):
    before = table(**{"score.BLEU": 0.9, "score.a": 1})
    after = table(**{"score.BLEU": [0.1] + [0.9] * 11, "score.a": 1}).rename(columns=str.upper)
    verdict = ov.verify(before, after, POLICY | {"evaluators": mark(name)}, [before.copy()])
    supposed = ov.verify(before, after, POLICY).what_if(evaluators=mark(name))
    for each in (verdict, supposed):
        assert each.regressions[["item_id", "assertion"]].to_numpy().tolist() == [["0", name]]
        assert each.missing.empty


def test_scores_that_differ_only_in_case_are_not_guessed_between():
    sides = [table(**{"score.F1": 0.9, "score.f1": value}) for value in (0.9, 0.1)]
    statuses = [
        ov.verify(*sides, POLICY | {"evaluators": mark(name)}).status
        for name in ("F1", "f1", "score.f1")
    ]
    assert statuses == ["needs_review", "hold", "blocked"]
    lacking = sides[0].drop(columns="score.F1")
    assert len(ov.verify(sides[0], lacking, POLICY | {"evaluators": mark("F1")}).missing) == 12


@pytest.mark.parametrize("figure", ["cost", "duration_ms"])
@pytest.mark.parametrize(
    ("before", "after", "status"),
    [(1e308, 1e308, "blocked"), (5e-324, 1, "needs_review"), (100, 1e18, "hold")],
)
def test_extreme_figures_give_strict_json(figure, before, after, status):
    verdict = ov.verify(table(**{figure: before}), table(**{figure: after}), POLICY)
    assert json.loads(json.dumps(verdict.to_dict(), allow_nan=False))["status"] == status


@pytest.mark.parametrize("expected", [[number / 2 for number in range(12)], [True, False] * 6])
def test_a_frame_has_the_same_content_as_its_own_csv_file(expected, tmp_path):
    table(expected=expected).to_csv(path := tmp_path / "before.csv")
    assert ov.verify(path, table(expected=expected), POLICY).status == "ship"
    assert len(ov.verify(path, table(expected=expected[::-1]), POLICY).mismatches) == 12


@pytest.mark.parametrize("write", [dict, str])
def test_tags_may_be_a_mapping(write):
    tags = [{"safety": True, "team": "bots"}, {"safety": False}, {"kind": "safety"}] * 4
    tags = list(map(write, tags))
    verdict = ov.verify(table([1], tags=tags), table([0], tags=tags), {"max_regressions": 1})
    assert verdict.status == "hold"
    safety = verdict.items.set_index("item_id")["safety"]
    assert safety[["0", "1", "2"]].tolist() == [True, False, True]


def test_reruns_may_come_from_a_generator_or_be_none():
    reruns = (rerun for rerun in [table([3])])
    verdict = ov.verify(table(), table(), POLICY, baseline_reruns=reruns, candidate_reruns=None)
    assert verdict.flaky["item_id"].tolist() == ["3"]


def test_a_numeric_id_does_not_read_as_a_count():
    assert "on item 3," in ov.verify(table(), table([3]), POLICY).next_step


def test_a_policy_in_the_home_of_no_user_blocks():
    verdict = ov.verify(table(), table(), "~no-such-user/policy.yaml")
    assert verdict.to_dict()["error"] == "bad_policy"


def test_a_report_may_be_written_under_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    text = ov.verify(table(), table(), POLICY).to_markdown("~/verdict.md")
    assert (tmp_path / "verdict.md").read_text(encoding="utf-8") == text


def test_a_verdict_survives_pickling_and_copying():
    verdict = ov.verify(table(cost=1), table([3], cost=1), POLICY)
    for again in (pickle.loads(pickle.dumps(verdict)), copy.deepcopy(verdict)):
        assert again.to_dict() == verdict.to_dict()
        assert again.what_if(without=[3]).status == "ship"
