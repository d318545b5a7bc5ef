"""Reruns of only the items in question, and the advice that asks for them."""

import ast
import inspect
from random import Random

import pytest

from tests.builders import experiment, item_id, suite, verdict
from tests.widget.driver import Driver


def only(letters, **fields):
    ids = set(map(item_id, letters))
    return [row for row in suite(letters, size=30, **fields) if row["item_id"] in ids]


def test_each_regression_is_marked_reproduced_or_not():
    sides = suite(), suite({1: "F", 2: "F", 3: "F", 4: "F"})
    v = verdict(
        *sides,
        baseline_reruns=[only({1: "P", 3: "F"})],
        candidate_reruns=[only({1: "F", 2: "P", 3: "F"}, output="from the rerun")],
    )
    assert v.items["reproduced"][1:4].tolist() == [True, False, False]
    assert v.items["reproduced"].isna()[4] and v.rerun_ids == ["i04"]
    assert v.regressions["reruns"].tolist() == ["baseline 1/1, candidate 0/1", ""]
    assert "not reproduced: candidate 1/1" in str(v) and "(3 of 12 items)" in str(v)
    assert v.evidence == verdict(*sides).evidence
    page = Driver(v).use("tab", "review").canvas.html
    assert "reproduced" in page and "from the rerun" in page


def test_items_chosen_for_their_results_are_no_measure_of_noise():
    v = verdict(suite(), suite({1: "F"}), candidate_reruns=[only({1: "P"})])
    assert v.explain().unchanged.empty and len(v.explain().run_tests) == 1


@pytest.mark.parametrize(
    ("rerun", "code"),
    [
        (only({1: "F", 20: "P"}), "different_items"),
        (only({1: "F"}, input="b"), "different_content"),
    ],
)
def test_a_partial_rerun_faces_the_same_blockers(rerun, code):
    sides = suite(input="a"), suite({1: "F"}, input="a")
    v = verdict(*sides, candidate_reruns=[rerun], changed_items="review")
    assert v.to_dict()["error"] == code


def test_advice_does_not_ask_twice_nor_blame_noise_and_names_every_hold():
    sides = suite(), suite({1: "F"})
    first = verdict(*sides)
    assert first.next_step.startswith("Rerun the baseline and the candidate on i01")
    assert "fix the candidate" not in first.next_step and "`pass_rate` holds" in first.next_step
    half = verdict(*sides, baseline_reruns=[only({1: "P"})])
    assert half.next_step.startswith("Rerun the candidate on i01")
    assert "baseline_task" not in repr(half.explain())
    done = verdict(*sides, candidate_reruns=[only({1: "F"})])
    assert done.next_step.startswith("Reruns reproduced i01")
    assert done.explain().rerun.empty and "opik.evaluate" not in repr(done.explain())
    assert "fix the candidate" in verdict(suite(), suite(dict.fromkeys(range(7), "F"))).next_step


@pytest.mark.parametrize(("declared", "runner"), [((), "evaluate"), (("correct",), "run_tests")])
def test_the_lines_fit_the_sdk(declared, runner):
    import opik

    info = {"source": "opik", "suite_name": "it's", "declared_checks": declared}
    v = verdict(experiment(suite(), **info), experiment(suite({1: "F"}), **info))
    code = next(section.code for section in v.explain().sections if section.code)
    calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
    keywords = {k.arg: None for c in calls if ast.unparse(c.func) == "dict" for k in c.keywords}
    (call, _) = (c for c in calls if ast.unparse(c.func) == f"opik.{runner}")
    inspect.signature(getattr(opik, runner)).bind(*call.args, **keywords)
    assert ("ids = ['i01']" in code) == ("dataset_item_ids" in keywords) == (not declared)


@pytest.mark.parametrize("seed", range(5))
def test_following_the_advice_on_unchanged_code_raises_no_gain(seed):
    draw = Random(seed).random

    def run(numbers):
        return only({n: "P" if draw() < 0.7 else "F" for n in numbers})

    sides = run(range(30)), run(range(30))
    first = verdict(*sides)
    asked = [int(name[1:]) for name in first.rerun_ids]
    v = verdict(*sides, baseline_reruns=[run(asked)], candidate_reruns=[run(asked)])
    assert asked and not v.rerun_ids and not v.next_step.startswith("Rerun the")
    assert v.evidence["difference"] == first.evidence["difference"]
