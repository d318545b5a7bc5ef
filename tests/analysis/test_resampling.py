"""The simulations, against slower routes that share none of their arithmetic."""

import numpy as np
import pytest

import opik_verify_nb as ov
from benchmarks.calibration import experiments
from opik_verify_nb.analysis import resampling
from tests.builders import on, suite, verdict


def hold_rates(result):
    return result.explain().unchanged.set_index("name")["hold_rate"]


def test_a_real_regression_is_not_passed_off_as_noise():
    broken = {0: "FFF", 1: "FFF", 2: "FFF", 3: "PPF"}
    result = verdict(suite({3: "PPF"}, rest="PPP"), suite(broken, rest="PPP"))
    # The flaky item alone fails three runs once in 27. Three more coin tosses would add 25%.
    assert hold_rates(result)["any"] == pytest.approx(1 / 27, abs=0.03)
    assert "less 3 items that went from all runs passing" in " ".join(
        repr(result.explain()).split()
    )


def test_a_few_repeated_items_give_no_hold_rate():
    why = verdict(suite({0: "PP"}), suite({0: "PP", 1: "F"})).explain()
    assert why.unchanged.empty
    assert "needs repeats of most items" in " ".join(repr(why).split())


def test_figures_that_a_real_change_inflates_say_so():
    def words(rest):
        why = verdict(suite({0: "PPF"}, rest="PPP"), suite({0: "PFF"}, rest=rest)).explain()
        return " ".join(repr(why).split())

    assert "A real change can inflate them" in words("PFF")
    caution = "counts the present change as noise"
    assert caution in words("PFF") and caution not in words("PPP")


def test_a_detected_drop_is_not_called_undetectable():
    why = repr(verdict(suite(), suite(rest="F")).explain())
    assert "fell by more than noise" in why and "too few passing" not in why


def test_a_rerun_gives_the_noise_where_the_candidate_really_fell():
    rerun = suite({0: "F"}, size=100)
    result = verdict(suite(size=100), suite(size=100, rest="F"), baseline_reruns=[rerun])
    # One flip in a hundred items: the candidate is as likely to lose that item as to gain it.
    assert 0.15 < hold_rates(result)["pass_rate"] < 0.35


def test_one_slow_run_holds_unchanged_code_half_of_the_time():
    slow = suite(size=4, rest="PP", duration_ms=on({0: 900}, 100))
    found = hold_rates(verdict(slow, suite(size=4, rest="PP", duration_ms=100)))
    assert found["latency"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("items", "approximate"), [(60, False), (1500, True)])
def test_ratio_intervals_match_a_plain_bootstrap_over_items(items, approximate):
    rng = np.random.default_rng(3)
    values = rng.lognormal(0, 0.5, (2, items, 1)) * rng.lognormal(0, 0.1, (2, items, 3))
    sides = experiments(values > 0, duration_ms=values, cost=values)
    found = ov.verify(*sides, policy={}).explain().ratios.set_index("name")
    drawn = values[:, rng.integers(0, items, (1000, items))].reshape(2, 1000, -1)
    for name, figure in {"latency": np.quantile(drawn, 0.9, 2), "cost": drawn.mean(2)}.items():
        low, high = np.quantile(figure[1] / figure[0], [0.025, 0.975])
        interval = found.loc[name, ["ratio_low", "ratio_high"]].tolist()
        assert interval == pytest.approx([low, high], abs=0.12 * (high - low))
        assert found.loc[name, "approximate"] == approximate


def test_too_few_items_give_no_interval():
    size = resampling.FEWEST_ITEMS - 1
    found = verdict(suite(size=size, cost=1), suite(size=size, cost=2)).explain().ratios
    assert found.loc[0, "ratio"] == 2
    assert np.isnan(found.loc[0, "ratio_low"])
