"""The tables behind the charts, the figures and the picture."""

import io
import json

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

import opik_verify_nb as ov
from opik_verify_nb.analysis import charts, distributions
from opik_verify_nb.evidence.pair import pair_up
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY
from opik_verify_nb.gate.decide import decide
from opik_verify_nb.gate.decision import Context
from tests.builders import on, suite, verdict
from tests.case import receipts
from tests.views.formats import picture


def decided(found):
    return decide(pair_up(found.baseline, found.candidate), found.policy, Context())


def behind(chart, row):
    mask = chart.members(row)
    return list(mask.index[mask])


def members(chart):
    return {label: behind(chart, row) for row, label in enumerate(chart.table["label"])}


def test_flips_keep_flaky_items_apart():
    found = verdict(
        suite({0: "FF", 3: "FF"}, rest="PP", pass_threshold=2),
        suite({1: "FF", 2: "PF", 3: "FF", 4: "P?"}, rest="PP", pass_threshold=2),
    )
    chart = charts.flips(decided(found).comparison)
    assert {label: items for label, items in members(chart).items() if items} == {
        "Fixed, not flaky": [0],
        "Regressed, not flaky": [1],
        "Regressed, flaky": [2],
        "Still failing, not flaky": [3],
        "Missing, not flaky": [4],
    }
    assert list(chart.table["items"]) == [len(items) for items in members(chart).values()]
    assert chart.facts["still_passing"] == 7


def test_of_many_groups_those_that_fell_are_drawn_and_the_rest_are_counted():
    fields = {"size": 600, "data": lambda n: {"shop": f"s{n // 2}"}}
    found = verdict(suite(**fields), suite({598: "F", 599: "F", 400: "F"}, **fields))
    chart = charts.rate_changes(decided(found), ["shop"], most=5)
    assert list(chart.table["label"][:3]) == ["All items", "s299", "s200"]
    assert list(chart.table["change"][:3]) == pytest.approx([-3 / 600, -1, -0.5])
    assert (len(chart.table), chart.facts["left_out"]) == (6, 295)
    assert list(found.items["item_id"][members(chart)["s200"]]) == ["i400", "i401"]


def test_a_missing_run_is_not_drawn_as_a_failed_one():
    found = verdict(suite(rest="PPP"), suite({0: "P??", 1: "PFF"}, rest="PPP"))
    chart = charts.run_grid(decided(found).comparison)
    assert members(chart) == {
        "Runs passed: 3/3 → 1/3": [1],
        "Runs passed: 3/3 → 3/3": list(range(2, 12)),
    }
    assert chart.facts["left_out"] == 1


def test_items_with_unlike_run_counts_are_drawn_by_share():
    before, after = suite({0: "PPPPP"}, rest="PP"), suite({0: "PPPPF", 1: "PF", 2: "FF"}, rest="PP")
    found = members(charts.run_grid(decided(verdict(before, after)).comparison))
    assert found.pop("Runs passed: all → all") == list(range(3, 12))
    assert found == {
        "Runs passed: all → none": [2],
        "Runs passed: all → up to ½": [1],
        "Runs passed: all → most": [0],
    }


@pytest.mark.parametrize("slowest", [900, 900_000])
def test_every_run_that_measured_a_duration_is_in_one_bin(slowest):
    durations = {0: 0, 1: None, 2: slowest}
    found = verdict(suite(duration_ms=200), suite(duration_ms=on(durations, 300)))
    chart = distributions.distribution(decided(found), LATENCY)
    assert chart.facts["log"] == (slowest > 900)
    assert chart.facts["limit"] == 250
    # The run that took no time is a cache hit, which leaves nine of 300 ms and the slowest.
    assert chart.facts["candidate"] == pytest.approx(300 + (slowest - 300) / 10)
    candidate = chart.table[(chart.table["side"] == "candidate") & (chart.table["runs"] > 0)]
    assert sorted(np.concatenate([behind(chart, row) for row in candidate.index])) == [
        *range(2, 12),
    ]
    assert behind(chart, candidate.index[-1]) == [2]
    assert candidate["share"].sum() == pytest.approx(1)


def test_no_limit_is_drawn_for_a_gate_that_is_off():
    found = verdict(suite(cost=1), suite(cost=2), cost_per_item_max_increase=None)
    assert distributions.distribution(decided(found), COST).facts["limit"] is None


def test_movers_go_both_ways():
    found = verdict(suite(cost=5), suite(cost=on({3: 9, 4: 1, 5: 6}, 5)))
    comparison = decided(found).comparison
    table = distributions.movers(comparison, distributions.item_means(comparison, COST)).table
    assert table.to_numpy().tolist() == [["i03", 5, 9], ["i05", 5, 6], ["i04", 5, 1]]


def test_a_rise_past_a_ceiling_is_a_change_for_the_worse():
    mark = {"name": "toxicity", "threshold": 0.2, "direction": "lower"}
    after = {0: 0.2001, 1: 0.2, 2: 0.9}
    found = verdict(
        suite(scores={"toxicity": 0.1}),
        suite(scores=lambda n: {"toxicity": after.get(n, 0.1)}),
        evaluators=[mark],
    )
    chart = distributions.scores(decided(found).comparison, "toxicity")
    worse = [behind(chart, row) for row in chart.table.index[chart.table["move"] < 0]]
    assert worse == [[0], [2]]
    assert chart.table["items"].sum() == 12


def test_only_the_figures_that_apply_are_given():
    assert list(verdict(suite(), suite({0: "F"})).figures()) == ["flips", "pass_rate"]
    assert list(ov.demo().figures()) == [
        *("flips", "pass_rate", "flakiness", "latency", "latency_movers"),
        *("cost", "cost_movers", "score.helpfulness"),
    ]


def test_figures_of_a_hypothetical_verdict_say_so():
    figures = verdict(suite(), suite()).what_if(min_items=1).figures()
    assert all("hypothetical" in figure.layout.title.text for figure in figures.values())


def test_nothing_is_drawn_of_a_blocked_verdict_or_of_withheld_totals():
    document = receipts.receipt({"a": 1, "b": 1}, {"a": 1, "b": 1})
    del document["candidate"]["cases"][-1]
    for found in (ov.demo("blocked"), receipts.verdict(document)):
        assert (found.figures(), picture(found)) == ({}, None)


def test_figures_do_not_grow_with_the_suite():
    def side(seed, size):
        draw = np.random.default_rng(seed).random
        numbers = {"cost": lambda _: draw(), "scores": lambda _: {"s": draw()}}
        return suite(size=size, data=lambda n: {"shop": f"s{n % 500}"}, **numbers)

    def length(size):
        found = verdict(side(0, size), side(1, size), subgroup_key="shop")
        return sum(len(figure.to_json()) for figure in found.figures().values())

    assert length(12_000) < 1.1 * length(4000) < 120_000


def test_names_cannot_become_links_styles_or_maths():
    name = '<a href="//x.test">$5 or $6'
    rows = suite(data=lambda n: {name: name * (n % 2)}, scores={name: 1}, cost=1)
    after = [row | {"cost": 2} for row in rows]
    rows[0]["item_id"] = after[0]["item_id"] = "<a href=x>$1$"
    figures = verdict(rows, after, subgroup_key=name).figures()
    drawn = json.dumps([figure.to_plotly_json() for figure in figures.values()])
    assert "&lt;a href=x&gt;&#36;1&#36;" in drawn
    assert "<a" not in drawn
    assert "$" not in drawn


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (suite(size=1, duration_ms=5), suite(size=1, duration_ms=5)),
        (suite(rest="PP"), suite({0: "PF"}, rest="PP")),
        (suite(cost=0.5), suite(rest="P")),
        (suite({0: "P"}, rest="?"), suite({1: "P"}, rest="?")),
        (suite(data={"k": "日本語 $\\frac$"}), suite({0: "F"}, data={"k": "日本語 $\\frac$"})),
    ],
)
def test_thin_or_odd_data_is_drawn_without_a_warning(before, after):
    found = verdict(before, after, subgroup_key="k" if "data" in before[0] else None)
    assert imread(io.BytesIO(picture(found))).std() > 0.05
    assert all(figure.to_json() for figure in found.figures().values())


def test_the_picture_ignores_the_users_matplotlib_settings():
    found = verdict(suite(), suite({0: "F"}))
    plain = picture(found)
    with matplotlib.rc_context({"figure.facecolor": "black", "font.size": 30}):
        assert picture(found) == plain
