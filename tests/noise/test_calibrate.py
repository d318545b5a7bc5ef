"""`calibrate` and `plan`, against fresh runs and against the gate itself."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.integrate import quad
from scipy.stats import binom, norm

import opik_verify_nb as ov
from benchmarks.calibration import experiments
from benchmarks.noise import VALIDATED, Suite, means_alone
from opik_verify_nb.cli import main
from tests.builders import experiment, on, suite, verdict


def tossed(runs, items=60, repeats=1, flaky=20, **figures):
    """Experiments in which the first items are a coin toss, and the rest pass."""
    chance = np.where(np.arange(items) < flaky, 0.5, 1)[:, None]
    return experiments(np.random.default_rng(0).random((runs, items, repeats)) < chance, **figures)


def notes(found):
    return " ".join(found.notes)


def test_the_current_policy_is_held_as_often_as_coin_tosses_give():
    found = ov.calibrate(tossed(12), VALIDATED | {"max_regressions": 5, "pass_rate": 0})
    assert found.rates.loc[("current", 0), "hold"] == pytest.approx(
        binom.sf(5, 20, 1 / 4), abs=0.07
    )
    assert found.rates.sum(axis=1).tolist() == pytest.approx([1] * len(found.rates))


def test_a_proposal_ships_fresh_runs_and_stops_a_drop_as_stated():
    rng, noisy = np.random.default_rng(0), Suite(100, 3, 0.8)
    found = ov.calibrate(noisy.run(rng, [0]), VALIDATED)
    rates = found.rates.loc["proposed"]
    assert found.fits and rates["hold"][0] <= 0.05 and rates["ship"][0] >= 0.8
    for drop in (0, 0.1):
        seen = (noisy.statuses(rng, found.policy, 30, drop) == "ship").mean()
        assert seen == pytest.approx(rates["ship"][drop], abs=0.15)


def test_a_larger_allowance_gives_a_stricter_policy_and_other_keys_are_kept():
    runs, policy = tossed(4), {"min_items": 30, "safety_tags": ["pii"]}
    loose, strict = (ov.calibrate(runs, policy, rate).policy for rate in (0.01, 0.3))
    assert strict.max_drop < loose.max_drop and strict.max_regressions < loose.max_regressions
    assert (strict.min_items, strict.safety_tags, strict.judge_validated) == (30, ("pii",), False)


def test_a_steady_suite_keeps_the_strict_policy():
    found = ov.calibrate(tossed(2, flaky=0), {})
    assert found.policy == ov.Policy() and not found.policy_diff
    assert "No item both passed and failed" in notes(found)
    assert "taken as met: `judge`" in notes(found) and found.fits


@pytest.mark.parametrize("runs", [2, 4])
def test_a_flake_that_no_run_showed_is_allowed_for(runs):
    # Under Jeffreys' prior, with a flaky item's chance uniform, the count of regressions is
    # negative binomial. Each is an item that `runs` runs did not show as flaky.
    unseen = quad(lambda p: p * (1 - p) * (p**runs + (1 - p) ** runs), 0, 1)[0] / (
        1 - 2 / (runs + 1)
    )
    steady = [experiment(suite(dict.fromkeys(range(200), "F"), size=400)) for _ in range(runs)]
    found = ov.calibrate(steady, VALIDATED)
    assert found.rates.loc[("current", 0), "hold"] == pytest.approx(
        1 - (1 + unseen) ** -0.5, abs=0.025
    )


def test_a_small_suite_is_told_what_size_would_do():
    found = ov.calibrate(tossed(4, items=20), VALIDATED)
    assert "too small" in notes(found)
    assert f"{found.sizes['items'][0]} items of" in notes(found)


@pytest.mark.parametrize(("drift", "least"), [(1, None), (1.4, 0.4)])
def test_a_budget_is_loosened_only_where_noise_trips_it(drift, least):
    times = np.random.default_rng(1).lognormal(6, 0.05, (2, 200, 1)) * [[[1]], [[drift]]]
    found = ov.calibrate(tossed(2, 200, flaky=0, duration_ms=times), {})
    policy, limit = found.policy, found.policy.latency_p90_max_increase
    assert ("A real rise below that would be missed" in notes(found)) == bool(least)
    assert limit > least if least else limit == 0.25
    assert policy.cost_per_item_max_increase == 0.25


@pytest.mark.parametrize(
    ("figure", "name", "factors"),
    [
        ("duration_ms", "latency", (1, 3.5)),
        ("cost", "cost", (3.5, 1)),
        ("cost", "cost", (1, 1, 1, 1, 3.5)),
    ],
)
def test_runs_on_different_set_ups_raise_no_budget_and_do_not_fit(figure, name, factors):
    values = np.random.default_rng(1).lognormal(6, 0.05, (len(factors), 200, 1))
    runs = tossed(len(factors), 200, flaky=0, **{figure: values * np.reshape(factors, (-1, 1, 1))})
    found = ov.calibrate(runs, {})
    assert not found.fits and found.policy == ov.Policy()
    assert found.sentence.startswith("These runs differ too much")
    assert f"The {name} of one run is 3." in found.notes[0]
    key = found.notes[0].split("`")[1].removesuffix(": null")
    assert ov.calibrate(runs, {key: None}).fits


def test_a_proposal_allows_for_results_that_are_missing():
    whole, gaps = (Suite(200, 3, 0.95, share) for share in (0, 0.02))
    rng, policy = np.random.default_rng(0), VALIDATED | {"max_missing": 20}
    strict, wide = (ov.calibrate(each.run(rng, [0, 0]), policy) for each in (whole, gaps))
    assert wide.policy.max_drop - strict.policy.max_drop == pytest.approx(0.02, abs=0.012)
    seen = (gaps.statuses(rng, wide.policy, 20) == "ship").mean()
    assert seen == pytest.approx(wide.rates.loc[("proposed", 0), "ship"], abs=0.2)


def test_runs_are_read_as_history_reads_them(tmp_path):
    runs = tossed(3)
    files = [run.save(tmp_path / f"run-{n}.parquet") for n, run in enumerate(runs)]
    expected = ov.calibrate(runs, {}).to_dict()
    for source in (tmp_path, {"a": files[0], "b": files[1:]}):
        assert ov.calibrate(source, {}).to_dict() == expected
    shown = CliRunner().invoke(main, ["calibrate", str(tmp_path), "--last", "2", "--json"])
    assert json.loads(shown.stdout)["rates"] == ov.calibrate(runs[1:]).to_dict()["rates"]
    (tmp_path / "run-3.parquet").write_text("cut short")
    with pytest.raises(ov.VerifyError, match="run-3"):
        ov.calibrate(tmp_path, {})


def test_a_flaky_safety_item_is_named_and_never_excused():
    runs = [experiment(suite({0: run}, size=40, tags=on({0: "safety"}))) for run in "PFPF"]
    found = ov.calibrate(runs, VALIDATED)
    assert not found.fits and "Held by `safety`" in next(n for n in found.notes if "No limits" in n)
    assert ov.verify(runs[0], runs[1], found.policy).status == "hold"


def test_runs_of_different_code_are_called_out():
    runs = [experiment(suite(size=40)), experiment(suite(dict.fromkeys(range(15), "F"), size=40))]
    found = ov.calibrate(runs, {})
    assert "differ by more than chance" in found.notes[0] and not found.fits


def test_a_suite_of_scores_gets_a_max_drop_that_fits_its_noise():
    rng = np.random.default_rng(0)
    runs = [
        pd.DataFrame({"item_id": range(400), "score.f1": rng.normal(0.5, 0.1, 400)}) for _ in "abc"
    ]
    found = ov.calibrate(runs, VALIDATED | {"evaluators": [{"name": "f1", "direction": "higher"}]})
    errors = float(found.policy.evaluators[0].max_drop) / (0.1 * np.sqrt(2 / 400))
    assert norm.ppf(0.95) + norm.ppf(0.8) < errors < 4.5
    assert found.measure == "f1" and "a drop of 0.1 in f1" in found.sentence
    assert "current policy blocks" in notes(found)
    with pytest.raises(ov.VerifyError, match="pass mark"):
        ov.calibrate(runs, {})


@pytest.mark.parametrize(
    ("runs", "options", "words"),
    [
        ([], {}, "no runs"),
        (tossed(1), {}, "runs most items once"),
        (tossed(1) * 2, {}, "same experiment"),
        (tossed(2), {"false_hold": 5}, "false_hold"),
        ([experiment(suite(scores={"f1": value})) for value in (1e150, 0.5)], {}, "too large"),
    ],
)
def test_what_cannot_be_calibrated_says_why(runs, options, words):
    with pytest.raises(ov.VerifyError, match=words):
        ov.calibrate(runs, {}, **options)


def test_the_command_saves_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [str(run.save(f"{n}.parquet")) for n, run in enumerate(tossed(3))]
    policy = tmp_path / "policy.yaml"
    policy.write_text(written := "# Ours.\nmin_items: 20\n")
    call = ["calibrate", *files, "--policy", str(policy)]
    shown = CliRunner().invoke(main, [*call, "--plot", "plot.png"])
    assert shown.exit_code == 0 and "holds unchanged code" in shown.stdout
    assert policy.read_text() == written and (tmp_path / "plot.png").read_bytes()[1:4] == b"PNG"
    proposed = json.loads(CliRunner().invoke(main, [*call, "--json", "--save"]).stdout)["policy"]
    assert policy.read_text().startswith(written)
    assert ov.verify(*files[:2], policy).policy.values == proposed
    assert CliRunner().invoke(main, ["calibrate", files[0]]).exit_code == 2


def test_a_plan_agrees_with_the_normal_formula_and_is_priced():
    sides = tossed(2, items=400, repeats=4, flaky=400, cost=np.full((2, 400, 4), 0.01))
    found = ov.verify(*sides, {}).plan(drop=0.03)
    # Two sides of coin tosses: each run adds a variance of 1/2.
    expected = (norm.ppf(0.95) + norm.ppf(0.8)) ** 2 * 0.5 / 0.03**2
    assert (found["items"] * found["runs_per_item"] / expected).between(0.9, 1.25).all()
    assert found["cost"].tolist() == pytest.approx(found["items"] * found["runs_per_item"] * 0.02)
    assert found["cost"].is_monotonic_increasing and (found["power"] >= 0.8).all()


def test_a_planned_size_has_its_power():
    rng = np.random.default_rng(0)
    row = ov.verify(*Suite(200, 3, 0.8).run(rng, [0, 0]), {}).plan(0.1).iloc[0]
    planned = Suite(int(row["items"]), int(row["runs_per_item"]), 0.8)
    held = planned.statuses(rng, means_alone(0.1), 50, 0.1) == "hold"
    assert held.mean() == pytest.approx(row["power"], abs=0.15)


@pytest.mark.parametrize("options", [{"drop": 3}, {"drop": 0}, {"drop": "3%"}, {"score": "f1"}])
def test_a_plan_for_no_possible_drop_is_refused(options):
    with pytest.raises(ov.VerifyError):
        verdict(suite(), suite()).plan(**options)


def test_a_suite_that_passes_nothing_has_nothing_to_plan_for():
    with pytest.raises(ov.VerifyError, match="No run passes"):
        verdict(suite(rest="F"), suite(rest="F")).plan()


def test_four_trials_of_one_agent_are_no_longer_held(shared):
    trials = [ov.load(path) for path in sorted((shared / "data" / "tau-airline").glob("*.csv"))]
    policy = ov.calibrate(trials, VALIDATED).policy
    assert [ov.verify(*pair, policy).status for pair in permutations(trials, 2)].count("hold") <= 1


def test_a_real_fall_in_similarity_holds(shared):
    folder = shared / "data" / "azure-rag" / "prompts"
    result = ov.verify(
        folder / "refinedprompt_2.jsonl",
        folder / "generalprompt_1.jsonl",
        {"evaluators": [{"name": "gpt_similarity", "direction": "higher", "max_drop": 0.1}]},
        columns={"item_id": ["question", "truth"], "score.gpt_similarity": "gpt_similarity"},
    )
    assert result.status == "hold" and "gpt_similarity" in result.reason
