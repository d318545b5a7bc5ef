"""`max_drop` on the pass rate, on subgroups and on score means."""

import re

import pytest
from scipy.stats import binomtest

from tests.builders import criteria, failed, on, suite, verdict

LOOSE = {"max_regressions": None}


def failing(numbers, letters="F"):
    return dict.fromkeys(numbers, letters)


@pytest.mark.parametrize(("size", "status"), [(20, "insufficient_evidence"), (99, "ship")])
def test_no_flips_prove_a_margin_only_on_enough_items(size, status):
    result = verdict(suite(size=size), suite(size=size), max_drop=0.03)
    exact = binomtest(0, size, alternative="less").proportion_ci().high
    assert result.status == status
    assert criteria(result)["pass_rate"]["observed"]["low"] == pytest.approx(-exact)


@pytest.mark.parametrize("lost", [1, 2, 5, 12])
def test_the_bound_is_close_to_the_exact_one_where_items_only_regress(lost):
    result = verdict(suite(size=200), suite(failing(range(lost)), size=200), max_drop=0.03)
    exact = binomtest(lost, 200, alternative="less").proportion_ci().high
    assert criteria(result)["pass_rate"]["observed"]["low"] == pytest.approx(-exact, abs=0.003)


@pytest.mark.parametrize(
    ("lost", "status"), [(1, "ship"), (3, "insufficient_evidence"), (10, "hold")]
)
def test_a_fall_passes_is_unproven_or_holds(lost, status):
    after = suite(failing(range(lost)), size=100)
    assert verdict(suite(size=100), after, max_drop=0.05, **LOOSE).status == status


def test_runs_count_though_no_item_flips():
    sides = suite(size=40, rest="PPP"), suite(size=40, rest="PPF")
    assert verdict(*sides, max_drop=0.1, review_unstable=False).status == "hold"


def test_the_size_in_the_next_step_settles_it_and_is_priced():
    step = verdict(suite(size=20, cost=0.01), suite(size=20, cost=0.01), max_drop=0.03).next_step
    items, runs, cost = re.search(
        r"(\d+) items of 1 run \((\d+) runs, about \$(.*)\)", step
    ).groups()
    assert (int(runs), float(cost)) == (2 * int(items), pytest.approx(int(runs) * 0.01))
    assert verdict(suite(size=int(items)), suite(size=int(items)), max_drop=0.03).status == "ship"


def test_a_baseline_that_mostly_crashed_proves_no_margin():
    before = suite(failing(range(20), "PXX"), size=30, rest="PPP")
    result = verdict(before, suite(size=30, rest="PPP"), max_drop=0.15)
    assert result.status == "insufficient_evidence"


def test_a_floor_still_applies():
    sides = [suite(failing(range(50)), size=100) for _ in range(2)]
    assert verdict(*sides, max_drop=0.05, pass_rate=0.5).status == "ship"
    assert verdict(*sides, max_drop=0.05, pass_rate=0.6).status == "hold"


def test_safety_has_no_tolerance_and_a_null_limit_shows():
    fields = {"size": 100, "tags": on({0: "safety"})}
    result = verdict(suite(**fields), suite({0: "F"}, **fields), max_drop=0.2, **LOOSE)
    assert failed(result) == ["safety"]
    assert "`max_regressions: null`" in criteria(result)["regressions"]["note"]


@pytest.mark.parametrize(
    ("group", "lost", "status"),
    [(40, 2, "ship"), (40, 12, "hold"), (5, 3, "needs_review"), (6, 3, "ship"), (3, 2, "ship")],
)
def test_a_subgroup_fails_only_past_the_margin_and_noise(group, lost, status):
    fields = {"size": 300, "data": lambda n: {"topic": "a" if n < group else "b"}}
    sides = suite(**fields), suite(failing(range(lost)), **fields)
    assert verdict(*sides, max_drop=0.1, subgroup_key="topic", **LOOSE).status == status


@pytest.mark.parametrize("value", [0, 1, 3, "3%", -0.1])
def test_a_max_drop_that_is_no_share_blocks(value):
    result = verdict(suite(), suite(), max_drop=value)
    assert result.status == "blocked" and "max_drop: 0.0" in result.next_step


def scored(size, shift=0.0, **fields):
    return suite(size=size, rest="-", scores=lambda n: {"f1": 0.5 + n % 4 / 10 + shift}, **fields)


@pytest.mark.parametrize(
    ("size", "shift", "direction", "status"),
    [
        (100, -0.01, "higher", "ship"),
        (20, 0, "higher", "insufficient_evidence"),
        (100, -0.1, "higher", "hold"),
        (100, -0.1, "lower", "ship"),
        (100, 0.1, "lower", "hold"),
    ],
)
def test_a_suite_of_scores_alone_gates_on_means(size, shift, direction, status):
    limit = {"name": "f1", "direction": direction, "max_drop": 0.05}
    tags = on({0: "safety"})
    result = verdict(scored(size, tags=tags), scored(size, shift, tags=tags), evaluators=[limit])
    assert result.status == status
    for name in ("regressions", "pass_rate", "safety"):
        assert criteria(result)[name]["state"] == "not_applicable"
        assert "no item passes or fails" in criteria(result)[name]["note"]


F1 = [{"name": "f1", "direction": "higher", "max_drop": 0.03}]


def test_losing_the_runs_that_failed_does_not_prove_a_margin():
    def against(letters, others="PPP"):
        before = suite(failing(range(100, 154), others), size=200, rest="PPP")
        after = suite(failing(range(54), letters), size=200, rest="PPP")
        return verdict(before, after, max_drop=0.03, **LOOSE)

    assert against("PPF").status == "hold"
    lost = against("PP?")
    assert lost.status == "insufficient_evidence" and "Run the candidate again" in lost.next_step
    both = against("PP?", others="PP?")
    assert both.status == "insufficient_evidence" and "baseline and the candidate" in both.next_step


@pytest.mark.parametrize(
    ("lost", "filled"),
    [
        (("PFF", "PP?"), ("PFF", "PPF")),
        (("PF?", "PFF"), ("PFP", "PFF")),
        (("XX?", "?FF"), ("PPP", "FFF")),
    ],
)
def test_the_lower_bound_is_that_of_the_worst_results_that_could_be_missing(lost, filled):
    def low(letters):
        sides = (suite(failing(range(9), each), size=100, rest="PPP") for each in letters)
        return criteria(verdict(*sides, max_drop=0.5, **LOOSE))["pass_rate"]["observed"]["low"]

    assert low(lost) == pytest.approx(low(filled))


def test_missing_results_alone_hold_nothing():
    def against(letters):
        after = suite(
            failing(range(12), "PPF") | failing(range(12, 40), letters), size=200, rest="PPP"
        )
        return verdict(suite(size=200, rest="PPP"), after, max_drop=0.05, review_unstable=False)

    assert (against("PPP").status, against("PP?").status) == ("ship", "insufficient_evidence")


def test_a_regression_counts_though_the_baseline_lacks_another_check():
    before = suite(size=200, checks=lambda n: {"a": True, "b": None if n < 18 else True})
    after = suite(size=200, checks=lambda n: {"a": n >= 18, "b": True})
    result = verdict(before, after, max_drop=0.03, **LOOSE)
    assert criteria(result)["pass_rate"]["observed"]["change"] == pytest.approx(-18 / 200)
    assert result.status == "hold"


def with_values(value, runs=1, rest="-", **fields):
    """200 items, where `value(item, run)` is the score or None."""
    rows = suite(size=200, rest=rest * runs, **fields)
    values = (value(*divmod(n, runs)) for n in range(len(rows)))
    return [row | {"scores": {"f1": each}} for row, each in zip(rows, values, strict=True)]


@pytest.mark.parametrize("rest", "-P")
@pytest.mark.parametrize(
    ("runs", "items", "status"),
    [(1, 1, "ship"), (1, 18, "insufficient_evidence"), (3, 54, "insufficient_evidence")],
)
def test_losing_the_worst_scores_does_not_prove_a_margin(rest, runs, items, status):
    before = with_values(lambda *_: 0.9, runs, rest)
    after = with_values(lambda n, run: None if n < items and not run else 0.9, runs, rest)
    result = verdict(before, after, evaluators=F1)
    assert result.status == status
    assert status == "ship" or "Run the candidate again" in result.next_step
    assert status == "ship" or "lacks 9% of f1's values" in result.reason


@pytest.mark.parametrize("rest", "-P")
def test_a_score_that_neither_side_has_on_an_item_is_not_missing(rest):
    sides = (with_values(lambda n, _: 0.9 if n < 120 else None, 3, rest) for _ in "ab")
    assert criteria(verdict(*sides, evaluators=F1))["scores"]["state"] == "passed"


def test_a_limit_on_a_score_of_few_items_is_not_met_when_the_baseline_loses_it():
    def against(before):
        sides = (
            with_values(lambda n, _, v=v: v if n < 18 else None, rest="P") for v in (before, 0.1)
        )
        return verdict(*sides, evaluators=F1).status

    assert (against(0.9), against(None)) == ("hold", "needs_review")


@pytest.mark.parametrize(("direction", "usual"), [("higher", 4), ("lower", 1)])
def test_a_missing_score_is_bounded_only_by_a_range_that_is_known(direction, usual):
    before = with_values(lambda n, _: usual + n % 2, rest="P")
    after = with_values(lambda n, _: usual + n % 2 if n else None, rest="P")
    limit = {"name": "f1", "direction": direction, "max_drop": 0.2}
    unbounded = verdict(before, after, evaluators=[limit])
    assert unbounded.status == "insufficient_evidence" and "`minimum`" in unbounded.next_step
    assert (
        verdict(before, after, evaluators=[limit | {"minimum": 1, "maximum": 5}]).status == "ship"
    )


@pytest.mark.filterwarnings("ignore:overflow encountered in reduceat")
@pytest.mark.parametrize(("evaluators", "runs"), [([], 1), (F1, 3)])
@pytest.mark.parametrize("values", [(1.7e308, -1.7e308), (1.7e308, 1.6e308), (1e150, 0.5)])
def test_scores_too_large_to_average_are_named(values, evaluators, runs):
    sides = (with_values(lambda n, _, v=v: v / (1 + n % 2), runs, "P") for v in values)
    result = verdict(*sides, evaluators=evaluators)
    assert result.status == "insufficient_evidence" and "too large to average" in result.reason
    assert result.scores["change"].isna().all()
    assert "too large" in result.to_markdown() + repr(result.explain())


def test_a_declared_range_leaves_out_a_huge_score():
    after = with_values(lambda n, _: 0.9 if n else 1e308, rest="P")
    limit = F1[0] | {"minimum": 0, "maximum": 1}
    assert (
        verdict(with_values(lambda *_: 0.9, rest="P"), after, evaluators=[limit]).status == "ship"
    )


def test_a_safety_item_may_lack_no_value_of_a_limited_score():
    fields = {"runs": 3, "tags": on({0: "safety"})}
    after = with_values(lambda n, run: 0.9 if n or run else None, **fields)
    result = verdict(with_values(lambda *_: 0.9, **fields), after, evaluators=F1)
    assert result.status == "insufficient_evidence" and "1 safety item" in result.reason


def test_in_a_suite_of_scores_the_side_that_crashed_is_the_one_to_run_again():
    whole = with_values(lambda *_: 0.9)
    crashed = [{"item_id": "i00", "error": "TimeoutError"}, *whole[1:]]
    assert "Run the candidate again" in verdict(whole, crashed, evaluators=F1).next_step
    assert "Run the baseline again" in verdict(crashed, whole, evaluators=F1).next_step
    assert verdict(whole, crashed, evaluators=F1, max_missing=1).status == "ship"
    assert "no item passes" not in verdict(crashed, crashed, evaluators=F1).reason
