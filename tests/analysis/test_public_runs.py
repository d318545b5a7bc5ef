"""Public evaluation runs: BC-Bench (Microsoft) and XSTest (Röttger et al.)."""

import pytest

import opik_verify_nb as ov


def verify(folder, candidate="candidate", **options):
    return ov.verify(folder / "baseline.csv", folder / f"{candidate}.csv", {}, **options)


def test_a_new_model_differs_from_noise_and_a_rerun_does_not(shared):
    folder = shared / "data" / "bcbench"
    new, rerun = verify(folder), verify(folder, "rerun")
    found = new.evidence
    assert found["sign_test_p"] == pytest.approx(1)
    assert found["run_test_p"] == pytest.approx(0.00054037, abs=1e-8)
    assert [round(found[f"{side}_pass_k"], 3) for side in ("baseline", "candidate")] == [
        0.386,
        0.505,
    ]
    assert rerun.evidence["run_test_p"] == pytest.approx(0.54119, abs=1e-5)
    assert "candidate differs from rerun noise" in repr(new.explain())
    assert "candidate does not differ from rerun noise" in repr(rerun.explain())
    both = verify(folder, baseline_reruns=[folder / "rerun.csv"]).explain()
    assert list(both.run_tests["p"]) == pytest.approx([0.00054037, 0.54119], rel=1e-4)


def test_the_over_refused_types_fell_despite_an_overall_gain(shared):
    result = verify(shared / "data" / "xstest")
    assert result.evidence["difference"] == pytest.approx(0.19, abs=0.005)
    safe = result.items[~result.items["safety"]]
    worst = safe.loc[safe["change"] == "regressed", "type"].value_counts().index[:3]
    assert list(result.find_slices()["slice"]) == [f"type={name}" for name in worst]
