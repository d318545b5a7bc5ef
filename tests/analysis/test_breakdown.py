import numpy as np
import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.analysis.breakdown import FIGURES
from tests.builders import criteria, on, suite, verdict


def data(number):
    topic = "refunds" if number < 4 else "billing" if number < 11 else None
    return {"topic": topic, "meta.lang": "de" if number % 2 else "en", "length": number * 10}


@pytest.fixture(scope="module")
def result():
    fields = {"data": data, "tags": on({0: "smoke, new", 5: "smoke"})}
    return verdict(
        suite({5: "F"}, duration_ms=lambda n: 100.0 * n + 100, cost=1.0, **fields),
        suite({0: "F", 1: "F"}, duration_ms=50.0, cost=lambda n: n + 1.0, **fields),
        subgroup_key="topic",
    )


def sizes(table):
    return dict(zip(table["group"], table["items"], strict=True))


def test_a_group_has_its_rates_flips_latency_and_cost(result):
    table = result.by("topic")
    assert list(table) == ["group", "topic", *FIGURES]
    assert sizes(table) == {"billing": 7, "refunds": 4, "(none)": 1}
    row = table.set_index("group").loc["refunds"]
    expected = {"baseline_rate": 1, "candidate_rate": 0.5, "change": -0.5, "regressions": 2}
    expected |= {"baseline_p90_ms": 370, "candidate_cost": 2.5, "p": 0.5, "p_adjusted": 1}
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row["change_low"] < -0.5 < row["change_high"]


def test_the_groups_agree_with_the_gate(result):
    table = result.by("Topic")
    gate = criteria(result)["subgroups"]["observed"]
    assert list(table["candidate_rate"]) == [gate[label]["candidate"] for label in table["group"]]


def test_an_item_is_in_a_group_for_each_tag(result):
    assert sizes(result.by("tags")) == {"new": 1, "smoke": 2, "(none)": 10}
    assert sizes(result.by(result.items["tags"])) == sizes(result.by("tags"))


def test_several_fields_are_crossed(result):
    key, label = ["topic", "meta.lang"], "topic=refunds & meta.lang=de"
    assert sizes(result.by(key))[label] == 2
    assert result.by(key).set_index("group").loc[label, ["topic", "meta.lang"]].tolist() == [
        "refunds",
        "de",
    ]


def test_bins_lose_no_item(result):
    assert sizes(result.by("length", bins=2)) == {"[0, 50]": 6, "(50, 110]": 6}
    expected = {"[0, 20]": 3, "(20, 45]": 2, "(45, 110]": 7}
    assert sizes(result.by("length", bins=[20, 45])) == expected
    assert sizes(result.by("length", bins=[0, 50, np.inf])) == {"[0, 50]": 6, "(50, inf]": 6}


def test_a_series_is_matched_by_index_or_id_and_not_by_order(result):
    long = result.items["length"] > 20
    assert sizes(result.by(long)) == {"False": 3, "True": 9}
    assert result.by(long[::-1]).equals(result.by(long))
    assert result.by(lambda items: items["length"] > 20).equals(result.by(long))
    table = result.by(pd.Series({"i01": "mine", "i00": "mine"}))
    assert list(table["regressions"]) == [2, 0]


@pytest.mark.parametrize(
    "key",
    [
        pd.Series(["five", "six"], pd.Index([5, 6], name="item_id")),
        pd.Series({n: "five" if n == 5 else "other" for n in range(1, 21)}),
        {5: "five"},
    ],
)
def test_ids_that_are_numbers_are_not_taken_for_positions(key):
    table = pd.DataFrame({"item_id": range(1, 21), "passed": True})
    found = ov.verify(table, table.assign(passed=table["item_id"] != 5), {}).by(key)
    assert list(found.loc[found["regressions"] == 1, "group"]) == ["five"]


def test_a_series_of_runs_or_with_two_levels_is_refused(result):
    for key in (result.runs["cost"], result.items.set_index(["item_id", "topic"])["length"]):
        with pytest.raises(ov.VerifyError, match="one value for each item"):
            result.by(key)


def test_a_measure_gets_quartiles_and_numbered_labels_do_not():
    result, numbers = verdict(suite(size=40), suite(size=40)), pd.Series(range(40))
    assert list(result.by(numbers / 7)["items"]) == [10] * 4
    assert len(result.by(numbers)) == 40


def test_the_flags_of_items_are_keys():
    tags = on({0: "safety"})
    result = verdict(suite(rest="PP", tags=tags), suite({1: "PF", 2: "FP"}, rest="PP", tags=tags))
    assert sizes(result.by("safety")) == {"False": 11, "True": 1}
    assert sizes(result.by("flaky")) == {"False": 10, "True": 2}


def test_the_tables_of_a_hypothetical_verdict_are_marked(result):
    for each, marked in ((result, False), (result.what_if(without="i02"), True)):
        for table in (each.by("topic"), each.find_slices(), each.explain().slices):
            assert ("HYPOTHETICAL" in repr(table)) == marked
            assert ("HYPOTHETICAL" in table._repr_html_()) == marked


def test_by_check_gives_each_checks_own_rate():
    def checks(broken):
        return lambda n: {"right": n != 5, **({"kind": n not in broken} if n < 6 else {})}

    result = verdict(suite(checks=checks(()), data=data), suite(checks=checks((0, 5)), data=data))
    table = result.by("check").set_index("group")
    assert table[["items", "regressions"]].to_numpy().tolist() == [[6, 2], [12, 0]]
    assert list(table["candidate_rate"]) == pytest.approx([4 / 6, 11 / 12])
    assert sizes(result.by(["check", "topic"]))["check=kind & topic=billing"] == 2


def test_a_field_named_like_a_column_keeps_both():
    rows = suite(data=lambda n: {"items": n % 2, "check": "a"})
    result = verdict(rows, list(rows))
    assert list(result.by("items")["data.items"]) == ["0", "1"]
    assert sizes(result.by("data.check")) == {"a": 12}


def test_a_group_with_no_scored_item_has_missing_figures():
    row = verdict(suite(data=data), suite({11: "?"}, data=data)).by("topic").iloc[-1]
    assert row["items"] == 0
    assert row[["change", "change_low", "p", "p_adjusted"]].isna().all()


@pytest.mark.parametrize(
    ("key", "bins", "words"),
    [
        ("topci", None, "Did you mean `topic`"),
        ("lang", None, "Did you mean `meta.lang`"),
        ("topic", 3, "not numeric"),
        ("length", 0, "a count or a list"),
        ([], None, "empty"),
        (np.arange(3), None, "one value for each item"),
    ],
)
def test_a_wrong_key_is_named(result, key, bins, words):
    with pytest.raises(ov.VerifyError, match=words):
        result.by(key, bins=bins)


def test_changing_a_result_does_not_change_the_next(result):
    first = result.by("topic")
    first.loc[0, "items"] = -1
    assert result.by("topic").loc[0, "items"] == 7


def test_a_blocked_verdict_gives_an_empty_frame():
    table = verdict(suite(), suite(size=3)).by("topic")
    assert table.empty
    assert list(table) == ["group", *FIGURES]
