"""What a click in the explorer does, and what the explorer lets out."""

import json
from types import SimpleNamespace
from unittest import mock

import ipywidgets
import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.views.widget import state
from tests.builders import experiment, item_id, on, suite, verdict
from tests.case import receipts
from tests.views.formats import Reading
from tests.widget.driver import Driver

HOSTILE = "<script>alert(1)</script><img src=//x.test> [x](javascript:1) $5 or $6"


def rich(special, text, **more):
    """Rows with `text` in every place that holds content."""
    fields = dict.fromkeys(("expected", "output", "reason"), text)
    fields |= {"input": lambda n: f"{text} {n}", "rest": "PP", "scores": {"quality": 0.5}}
    fields |= {"data": lambda n: {"area": "ab"[n % 2], "customer": f"{text[:20]}{n % 3}"}}
    return suite(special, **fields | more)


@pytest.fixture(scope="module")
def hold():
    return ov.demo("hold")


def live_widgets():
    return set(ipywidgets.Widget.get_manager_state()["state"])


def test_it_is_a_widget_with_its_verdict_and_a_steady_repr(hold):
    shown = Driver(hold)
    assert isinstance(shown.widget, ipywidgets.DOMWidget)
    assert f"HOLD {hold.reason}" in " ".join(Reading(shown.header.value).text.split())
    assert repr(shown.widget) == repr(hold.widget())
    assert "HOLD" in shown.widget._repr_mimebundle_()["text/plain"]


@pytest.mark.parametrize(
    ("after", "keys", "tab", "ids"),
    [
        ({"special": {3: "F"}}, {}, "overview", ["i03"]),
        ({"special": {4: "?"}}, {}, "overview", ["i04"]),
        ({"cost": on({5: 9}, 1)}, {}, "budgets", ["i05"]),
        ({"special": {1: "F"}}, {"max_regressions": 1, "pass_rate": 0.5}, "slices", ["i01"]),
        ({}, {"min_items": 50}, "overview", [item_id(n) for n in range(12)]),
    ],
)
def test_it_opens_on_what_decided_the_verdict(after, keys, tab, ids):
    fields = {"cost": 1, "data": lambda n: {"area": "ab"[n % 2]}}
    shown = Driver(verdict(suite(**fields), suite(**fields | after), subgroup_key="area", **keys))
    assert (shown.tab, shown.ids) == (tab, ids)


def test_a_criterion_a_bar_a_point_and_a_cell_each_filter_the_table(hold):
    shown, items = Driver(hold), hold.items

    def selected(wanted):
        found = shown.widget.selection.sort_index()
        pd.testing.assert_frame_equal(found, items[wanted], check_index_type=False)
        shown.use("kind", "All")
        return len(found)

    shown.pick("flips", "Regressed, flaky")
    assert selected((items["change"] == "regressed") & items["flaky"]) == 5
    shown.pick("pass_rate", "billing")
    assert selected(items["category"] == "billing") == 20
    shown.use("criterion", "evidence_strength")
    assert selected(items["change"].isin(["fixed", "regressed"])) == 16
    shown.use("tab", "flakiness").pick("flakiness", "3/3 → 1/3")
    assert selected((items["baseline_runs_passed"] == 3) & (items["candidate_runs_passed"] == 1))
    assert len(shown.pick("flakiness", "3/3 → 1/3").pick("flakiness", "3/3 → 1/3").ids) == 120


def test_two_fields_and_a_found_slice_filter_the_table(hold):
    shown, items = Driver(hold).use("tab", "slices"), hold.items
    shown.use("slices.field", "1", "2").pick("groups", "category=refunds &amp; plan=plus")
    assert set(shown.ids) == set(items.query("category == 'refunds' and plan == 'plus'").item_id)
    shown.use("kind", "All").send("slices.load").use("slices.slice", "0")
    assert set(shown.ids) == set(items.query("category == 'refunds'").item_id)


def test_all_of_300_groups_can_be_reached():
    fields = {"size": 600, "data": lambda n: {"shop": f"s{n // 2}"}}
    shown, seen = Driver(verdict(suite(**fields), suite({7: "F"}, **fields))), set()
    shown.use("tab", "slices")
    for page in range(15):
        shown.use("slices.page", "groups", str(page))
        seen |= set(shown.canvas.plots["groups"]["layout"]["yaxis"]["ticktext"][1:])
    assert seen == {f"s{n} (n=2)" for n in range(300)}


def test_the_selection_can_be_observed(hold):
    shown, heard = Driver(hold), []
    shown.widget.observe(lambda _: heard.append(len(shown.widget.selection)), "selected")
    shown.use("kind", "Fixed").use("search", "", "billing")
    assert heard == [9, 3]


def test_the_table_is_sorted_paged_and_searched():
    fields = {"size": 45, "output": on({7: "A Needle (1)"}, "hay")}
    found = verdict(
        suite(cost=1, **fields), suite({30: "F"}, cost=on({9: 3, 2: None}, 1), **fields)
    )
    shown = Driver(found).use("tab", "items").use("kind", "All")

    def page():
        return [int(control["data-key"]) for control in shown.controls("open")]

    assert page() == [30, *range(19)]
    shown.use("page", "items", "2")
    assert page() == [40, 41, 42, 43, 44]
    shown.use("sort", "cost")
    assert (page()[0], shown.ids[-1]) == (9, "i02")
    shown.use("sort", "cost")
    assert shown.ids[-2:] == ["i09", "i02"]
    assert shown.use("search", "", " needle (1").ids == ["i07"]


def test_a_row_opens_and_a_huge_output_is_cut():
    found = verdict(suite(output="old " * 25_000), suite({0: "F"}, output="new " * 25_000))
    shown = Driver(found)
    assert "new new" not in shown.canvas.html
    assert "new new" in shown.use("open", "0").canvas.html
    assert "characters left out" in shown.canvas.html
    assert len(shown.state) < 100_000


def test_slow_analyses_and_other_tabs_wait_until_they_are_wanted(hold):
    with (
        mock.patch("opik_verify_nb.views.explanation.explanation") as explain,
        mock.patch("opik_verify_nb.analysis.slices.search") as search,
        mock.patch("opik_verify_nb.views.charts.figures.budget_plots") as budgets,
    ):
        shown = Driver(hold)
    assert not any(each.called for each in (explain, search, budgets))
    assert hold.explain().sections[0].title in shown.send("overview.load").canvas.html


def test_on_a_large_suite_a_slow_analysis_waits_for_a_click(hold, monkeypatch):
    monkeypatch.setattr(state, "_QUICK_RUNS", 100)
    shown = Driver(hold).use("tab", "slices")
    assert "data-lazy" not in shown.canvas.html
    assert shown.use("slices.load").controls("slices.slice")


def test_two_explorers_of_one_verdict_are_independent(hold):
    first, second = Driver(hold), Driver(hold)
    before = second.state
    first.use("kind", "Fixed").use("tab", "policy").use("policy.set", "max_regressions", "5")
    assert second.state == before


@pytest.mark.parametrize("status", ["ship", "needs_review", "insufficient_evidence", "blocked"])
def test_every_part_of_each_demo_can_be_shown(status):
    assert all(status.replace("_", " ").upper() in s for s in Driver(ov.demo(status)).tour())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("after", [{}, {"rest": "?", "special": {0: "P"}}, {"cost": 1}])
def test_bare_data_says_what_it_lacks(after):
    seen = "".join(Driver(verdict(suite({0: "?"}), suite(**after))).tour())
    for words in ("Each item ran once", "No latency data", "No scores", "No fields to"):
        assert words in seen


def test_a_blocked_verdict_lists_its_mismatches_and_selects_nothing():
    shown = Driver(ov.demo("blocked"))
    assert "refunds-05" in shown.canvas.html
    assert shown.widget.selection.empty
    assert "BLOCKED" in Driver(ov.verify("absent.csv", "other.csv")).header.value


def test_a_case_verdict_has_its_ledger_and_no_release_controls():
    shown = Driver(receipts.verdict(receipts.receipt({"a": 1, "b": 1}, {"a": 1, "b": 0})))
    assert "Reviewed identities" in shown.canvas.html
    assert shown.ids == ["b"]
    assert "policy" not in [control["data-key"] for control in shown.controls("tab")]
    assert all("FAIL" in step for step in shown.tour())


def test_withheld_totals_are_not_drawn():
    document = receipts.receipt({"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 0, "c": 1})
    del document["candidate"]["cases"][-1]
    shown = Driver(receipts.verdict(document))
    for _ in shown.tour():
        assert not shown.canvas.plots
        assert "%" not in Reading(shown.canvas.html).text


def private_verdict(redact):
    def side(special, name, **more):
        rows = [r | {"item_id": f"secret {r['item_id']}"} for r in rich(special, "secret", **more)]
        return experiment(rows, name, config={"prompt": f"secret {name}"})

    after = side({0: "FF", 1: "XX", 2: "PF"}, "new", cost=lambda n: n + 1)
    return verdict(side({}, "old", cost=1), after, redact=redact, subgroup_key="area")


def test_nothing_private_is_in_any_state_or_figure_under_redact():
    assert "secret" in "".join(Driver(private_verdict(False)).tour())
    found = private_verdict(True)
    shown = Driver(found)
    for step in shown.tour():
        assert "secret" not in step
        assert "customer" not in step
    assert "secret" not in "".join(figure.to_json() for figure in found.figures().values())
    assert shown.widget.selection["input"].str.contains("secret").all()


def test_search_tells_nothing_about_hidden_text():
    assert (
        len(Driver(private_verdict(False)).use("kind", "All").use("search", "", "secret").ids) == 12
    )
    shown = Driver(private_verdict(True)).use("kind", "All")
    right, wrong = (shown.use("search", "", guess).state for guess in ("secret", "public"))
    assert right == wrong
    assert len(shown.use("search", "", "#").ids) == 12


def test_hostile_text_stays_text_and_only_web_addresses_become_links():
    links = on({0: "javascript:alert(1)"}, "https://traces.test/1")

    def side(special):
        rows = rich(special, HOSTILE, trace_url=links, tags=HOSTILE, scores={HOSTILE: 1})
        rows = [row | {"item_id": row["item_id"] + HOSTILE} for row in rows]
        config = {HOSTILE: HOSTILE + str(len(special))}
        return experiment(rows, HOSTILE, url="javascript:1", config=config)

    found = verdict(side({}), side({0: "FF", 1: "FF"}), subgroup_key="customer")
    addresses = set()
    for step in Driver(found).tour():
        _, header, canvas = json.loads(step)
        page = Reading(header["value"] + canvas["html"])
        assert not {"script", "img"} & set(page.tags)
        assert HOSTILE[:30] in page.text
        addresses |= set(page.links)
    assert addresses == {"https://traces.test/1"}


def test_using_it_makes_no_widgets_and_closing_it_leaves_none(hold):
    before = live_widgets()
    shown = Driver(hold)
    made = live_widgets()
    list(shown.tour())
    assert live_widgets() == made
    shown.widget.close()
    assert live_widgets() == before


@pytest.mark.parametrize("whole", [True, False])
def test_running_a_cell_again_closes_only_what_it_showed_before(hold, whole):
    def run(cell, execution):
        request = {"metadata": {"cellId": f"{cell}{whole}"}, "header": {"msg_id": execution}}
        with (
            mock.patch("IPython.get_ipython", return_value=SimpleNamespace(parent_header=request)),
            mock.patch("IPython.display.display") as display,
        ):
            if not whole:
                return hold.widget()
            hold._ipython_display_()
        return display.call_args.args[0]

    shown = [run("a", "1"), run("a", "1"), run("b", "2")]
    assert all(explorer.comm for explorer in shown)
    shown.append(run("a", "3"))
    assert [bool(explorer.comm) for explorer in shown] == [False, False, True, True]


def test_plotly_travels_as_one_message_and_never_as_state(hold):
    shown = Driver(hold)
    with mock.patch.object(shown.canvas, "send") as send:
        shown.send("plotly").send("plotly")
    (call,) = send.call_args_list
    assert len(call.args[1][0]) > 10 * len(shown.state)
