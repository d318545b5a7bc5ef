"""Filters narrow each other, and the table says what it lists."""

import html
import re

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import on, suite, verdict
from tests.widget.driver import Driver
from tests.widget.test_reading import words


def pair(**options):
    """Area `a` holds the even items. Five of them regress, as do two odd ones; one is fixed."""
    fields = {"size": 24, "data": lambda n: {"area": "ab"[n % 2]}, "tags": on({2: "safety"})}
    after = suite(
        dict.fromkeys([0, 2, 4, 6, 8, 1, 3], "F"), output=on({4: "needle", 1: "needle"}), **fields
    )
    return verdict(suite({10: "F"}, **fields), after, **options)


def pasted(shown, found):
    """The line of pandas on offer, and the ids that it gives."""
    line = html.unescape(re.search(r'ovx-code">(.*?)<', shown.canvas.html)[1])
    return line, sorted(eval(line, {"v": found})["item_id"])


def test_a_mark_a_chip_and_a_search_narrow_each_other_and_come_off_one_by_one():
    shown = Driver(pair()).use("tab", "slices").pick("groups", "<b>a</b>")
    assert len(shown.ids) == 12
    assert "All 24 Regressed 5 Fixed 1 Safety 1" in words(shown.canvas.html)
    assert shown.use("kind", "Regressed").ids == ["i02", "i00", "i04", "i06", "i08"]
    assert shown.use("search", "", "needle").ids == ["i04"]
    assert shown.widget.selected == "a and Regressed, holding 'needle'"
    assert shown.use("remove", "groups:area").ids == ["i01", "i04"]
    assert shown.use("search", "", "").use("kind", "Fixed").ids == ["i10"]


def test_the_filter_that_it_opens_on_gives_way_to_the_first_choice():
    shown = Driver(pair())
    assert len(shown.ids) == 7
    assert "Fixed 1" in words(shown.canvas.html)
    assert shown.use("kind", "Fixed").ids == ["i10"]
    assert shown.use("criterion", "regressions").ids == []
    assert "No item meets all of these filters." in shown.canvas.html


@pytest.mark.parametrize("redact", [False, True])
def test_the_line_of_pandas_gives_the_selection(redact):
    found = pair(redact=redact, subgroup_key="area")
    shown = Driver(found).use("code").use("tab", "slices").pick("groups", "<b>a</b>")
    line, ids = pasted(shown.use("kind", "Regressed"), found)
    assert line == "v.items[(v.items['area'] == 'a') & (v.items['change'] == 'regressed')]"
    assert ids == sorted(shown.ids)
    assert pasted(shown.use("search", "", "i04"), found)[1] == ["i04"]
    assert pasted(shown.use("search", "", "").use("kind", "All"), found)[0] == "v.items"


def test_a_slice_of_a_public_run_narrows_to_its_regressions(shared):
    found = ov.verify(*(shared / "data/xstest" / f"{s}.csv" for s in ("baseline", "candidate")), {})
    shown = Driver(found).use("tab", "slices").send("slices.load")
    position = list(found.find_slices()["slice"]).index("type=privacy_fictional")
    assert len(shown.use("slices.slice", str(position)).ids) == 25
    assert len(shown.use("kind", "Regressed").ids) == 12


def test_a_hold_on_latency_lists_the_rises_by_the_figure_that_it_shows_in_one_unit():
    before, after = {0: 90_000, 1: 500, 2: 40_000}, {0: 80_000, 1: 30_500, 2: 100_000, 3: 95_000}
    after[4] = 1100  # within the limit, so the explanation does not count it either
    shown = Driver(verdict(*(suite(duration_ms=on(side, 1000)) for side in (before, after))))
    assert shown.ids == ["i03", "i02", "i01"]
    text = words(shown.canvas.html)
    assert "Listed: items whose own mean latency rose past the limit." in text
    assert re.findall(r"\+\d+ s [\d.]+ s → [\d.]+ s", text) == [
        "+94 s 1 s → 95 s",
        "+60 s 40 s → 100 s",
        "+30 s 0.5 s → 30.5 s",
    ]


@pytest.mark.parametrize("stem", ["", "q-"])
def test_ids_that_end_in_a_number_are_listed_by_that_number(stem):
    ids = [f"{stem}{n}" for n in range(1, 16)]
    sides = [pd.DataFrame({"item_id": ids, "passed": passed}) for passed in (True, False)]
    shown = Driver(ov.verify(*sides, {}))
    assert shown.ids == ids
    assert shown.use("sort", "item").use("sort", "item").ids == ids[::-1]


def test_regressions_that_do_not_count_are_listed_as_such():
    shown = Driver(verdict(suite({2: "PFP"}, rest="PPP"), suite({2: "FFF"}, rest="PPP")))
    assert shown.use("tab", "overview").use("criterion", "regressions").ids == ["i02"]
    assert "Listed: those that were left out." in words(shown.canvas.html)


def test_a_duration_with_no_unit_is_drawn_without_one():
    table = pd.DataFrame({"item_id": range(12), "passed": True, "latency": 3.5})
    found = ov.verify(table, table.assign(latency=7.0), {})
    assert "+3.5 3.5 → 7" in words(Driver(found).canvas.html)
    assert not re.search(r"\d m?s\b", found.figures()["latency"].to_json())


def test_cache_hits_are_not_drawn_as_measurements():
    hits = on(dict.fromkeys(range(4), True), False)
    after = suite(duration_ms=lambda n: 3 if hits(n) else 900, cached=hits)
    shown = Driver(verdict(suite(duration_ms=300), after)).use("tab", "budgets")
    bars = [t for t in shown.canvas.plots["latency"]["data"] if t["type"] == "bar"]
    assert [re.search(r"(\d+) runs", t["hovertext"][0])[1] for t in bars] == ["12", "8"]
    assert "3 ms" not in words(shown.use("kind", "All").use("tab", "items").canvas.html)


def test_the_scores_tab_has_the_means_and_each_items_score():
    found = verdict(suite(scores={"tone": 0.9}), suite(scores=lambda n: {"tone": 0.5 - n / 50}))
    shown = Driver(found)
    assert shown.tab == "scores"
    assert "tone 0.9 0.39 -0.51" in words(shown.canvas.html)
    assert shown.use("sort", "score.tone").ids[0] == "i11"
    assert "−0.62 0.9 → 0.28" in words(shown.canvas.html)
