"""The statistics, against values published with other packages."""

import numpy as np
import pytest

from benchmarks.calibration import FLIP_RATES, coverage
from opik_verify_nb.analysis.statistics import pass_k, sign_test_mid_p, tango_interval
from opik_verify_nb.gate.exact import sign_test
from opik_verify_nb.gate.paired import holm
from tests.builders import suite, verdict


@pytest.mark.parametrize(
    ("fixes", "regressions", "items", "expected", "digits"),
    [
        (6, 16, 161, (-0.1240, -0.0054), 4),  # R's contingencytables
        (3, 0, 3, (-0.1230, 1), 4),
        (1, 7, 21, (-0.517, -0.026), 3),  # R's ratesci
    ],
)
def test_the_interval_is_tangos(fixes, regressions, items, expected, digits):
    assert tuple(tango_interval(fixes, regressions, items).round(digits)) == expected


def test_the_interval_has_width_when_nothing_flips():
    half = 1.959964**2 / (20 + 1.959964**2)
    assert tango_interval(0, 0, 20) == pytest.approx([-half, half])


@pytest.mark.parametrize("items", [10, 20, 50])
def test_the_interval_covers_the_true_change(items):
    assert min(coverage(items, *rates) for rates in FLIP_RATES) >= 0.93


def test_sign_tests_match_contingencytables_and_statsmodels():
    assert sign_test([6, 70, 30], [16, 59, 60]) == pytest.approx(
        [0.052479, 0.378688, 0.00206], abs=1e-6
    )
    assert sign_test_mid_p(6, 16) == pytest.approx(0.034690, abs=1e-6)
    assert [sign_test_mid_p(*flips) for flips in ((0, 0), (2, 2), (0, 3))] == pytest.approx(
        [1, 1, 1 / 8]
    )


def test_holm_matches_statsmodels_and_skips_missing_tests():
    p = np.array([0.001, 0.002, 0.003, 0.004, 0.005, 0.05, 0.06, 0.07, 0.08, 0.09, np.nan])
    expected = [0.01, 0.018, 0.024, 0.028, 0.03, *[0.25] * 5, np.nan]
    assert holm(p[::-1])[::-1] == pytest.approx(expected, nan_ok=True)


def test_pass_k_matches_tau_bench():
    passed = np.repeat(range(5), [14, 12, 10, 4, 10])
    found = [pass_k(passed, np.full(50, 4), k) for k in (1, 2, 3, 4)]
    assert found == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)


def test_evidence_is_candidate_minus_baseline():
    before = suite({0: "F", **dict.fromkeys(range(8, 20), "F")}, size=21)
    after = suite(dict.fromkeys(range(1, 20), "F"), size=21)
    found = verdict(before, after).evidence
    assert found["difference"] == pytest.approx(-6 / 21)
    assert found["difference_interval"] == pytest.approx([-0.517, -0.026], abs=5e-4)
    assert found["run_test_p"] == pytest.approx(found["sign_test_p"])


def test_the_run_test_sees_a_fall_that_flips_no_item():
    found = verdict(suite(rest="PPP"), suite(rest="PPF")).evidence
    assert found["sign_test_p"] == 1
    assert found["run_test_p"] == pytest.approx(2 * 0.5**12)
    assert (found["k"], found["baseline_pass_k"], found["candidate_pass_k"]) == (3, 1, 0)
    assert found["candidate_run_pass_rate"] == pytest.approx(2 / 3)


def test_a_blocked_verdict_has_the_same_keys_with_nulls():
    blocked = verdict(suite(), suite(size=11)).evidence
    assert blocked == dict.fromkeys(verdict(suite(), suite()).evidence)
