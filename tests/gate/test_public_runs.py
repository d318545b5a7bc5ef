"""Public evaluation runs, against figures that were computed without this library."""

import json

import pytest

import opik_verify_nb as ov
from tests.builders import criteria, failed

EXPECTED = [
    "axi-github/expected.json",
    "axi-github/expected_mcp.json",
    "bcbench/expected.json",
    "bcbench/expected_rerun.json",
    "xstest/expected.json",
]


def verify(shared, name, candidate="candidate.csv", **keys):
    folder = shared / "data" / name
    return ov.verify(folder / "baseline.csv", folder / candidate, {"judge_validated": True} | keys)


def test_every_file_of_expected_figures_is_listed(shared):
    found = (shared / "data").glob("*/expected*.json")
    assert sorted(f"{path.parent.name}/{path.name}" for path in found) == EXPECTED


@pytest.mark.parametrize("name", EXPECTED)
def test_the_figures_are_the_expected_ones(shared, name):
    expected = json.loads((shared / "data" / name).read_text())
    result = verify(shared, name.split("/")[0], expected["files"]["candidate"])
    items, found, report = result.items, criteria(result), result.to_dict()

    def ids(mask):
        return sorted(items.item_id[mask])

    regressed = items.change == "regressed"
    assert ids(items.change == "fixed") == expected["fixes"]
    assert ids(regressed) == expected["regressions"]
    assert ids(items.flaky) == expected["flaky"]
    assert ids(regressed & items.safety) == expected["safety_regressions"]
    assert found["regressions"]["observed"] == len(expected["regressions_not_flaky"])
    assert report["evidence"]["items"] == expected["items_compared"]
    assert report["evidence"]["sign_test_p"] == pytest.approx(
        expected["sign_test_p"], abs=0, rel=1e-9
    )
    for side in ("baseline", "candidate"):
        figures = expected[side]
        assert report[side]["pass_rate"] == pytest.approx(figures["pass_rate_among_compared"])
        assert items[f"{side}_runs_passed"].sum() == figures["runs_passed"]
        for criterion, key in (("latency", "p90_duration_ms"), ("cost", "mean_cost_per_run")):
            if expected["baseline"][key] and expected["candidate"][key]:
                assert found[criterion]["observed"][side] == pytest.approx(figures[key])
            else:
                assert found[criterion]["passed"] is None
    for key, groups in expected["subgroups"].items():
        subgroups = criteria(result.what_if(subgroup_key=key))["subgroups"]
        assert subgroups["passed"] is not bool(expected["subgroups_fallen"][key])
        assert subgroups["observed"] == {
            group: {side: tally["passed"] / tally["scored"] for side, tally in sides.items()}
            for group, sides in groups.items()
        }


def test_bcbench_is_held_on_latency(shared):
    result = verify(shared, "bcbench")
    assert (result.status, failed(result)) == ("hold", ["latency"])


@pytest.mark.parametrize(
    ("candidate", "p"), [("candidate.csv", 0.00054037), ("rerun.csv", 0.54119)]
)
def test_the_runs_tell_a_new_model_from_a_rerun(shared, candidate, p):
    found = verify(shared, "bcbench", candidate).evidence
    assert found["run_test_p"] == pytest.approx(p, rel=1e-4)


def test_changed_answer_keys_block_mmlu_pro_until_they_are_left_out(shared):
    result = verify(shared, "mmlu-pro")
    assert result.status == "blocked"
    assert "expected" in result.reason
    assert result.what_if(without=result.mismatches).status == "hold"
