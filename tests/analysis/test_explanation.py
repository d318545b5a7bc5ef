import gc
import json
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opik_verify_nb as ov
from tests.builders import on, suite, verdict
from tests.case import receipts


def words(result):
    return " ".join(text for part in result.explain().sections for text in part.sentences)


def test_the_demo_is_explained_in_four_parts():
    result = ov.demo("hold")
    assert [part.title for part in result.explain().sections] == [
        "Is it noise?",
        "How close is it?",
        "Where is it?",
        "What would settle it?",
    ]
    assert "But category=refunds fell by more than chance." in words(result)
    assert "It would pass at `max_regressions: 2`." in words(result)
    assert max(map(len, repr(result.explain()).splitlines())) <= 100


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        (suite(), suite(), "No item flipped"),
        (suite(), suite({0: "F"}), "Too few items flipped"),
        (suite(), suite({0: "F"}), "needs repeats or a rerun"),
        (suite(), suite(rest="F"), "fell by more than noise"),
        (suite(rest="PPP"), suite(rest="PPF"), "differs from rerun noise, for the worse"),
        (suite(rest="PPF"), suite(rest="PFP"), "does not differ from rerun noise"),
        (
            suite(dict.fromkeys(range(6), "PFF"), rest="PFF"),
            suite(dict.fromkeys(range(6), "FFF"), rest="PPF"),
            "But the pass rate of items fell",
        ),
        (suite(size=1), suite(size=1, rest="F"), "too few passing runs"),
        (suite(), suite(rest="?"), "No item is scored on both sides"),
        (suite(data={"a": None}), suite({0: "F"}, data={"a": None}), "no field to slice by"),
        (suite(), suite({0: "X"}), "the task crashed on 1"),
        (suite(cost=1), suite(cost=2), "clearly past the limit of +25%"),
    ],
)
def test_each_situation_has_its_sentence(before, after, sentence):
    assert sentence in words(verdict(before, after))


def test_a_quiet_suite_detects_as_few_lost_items_as_the_sign_test_needs():
    assert verdict(suite(size=50), suite(size=50)).explain().detectable_drop == 6 / 50


def test_items_to_rerun_leave_out_a_clear_fall_or_a_known_flake_and_put_safety_first():
    fields = {"rest": "PPP", "pass_threshold": 2, "tags": on({9: "safety"})}
    result = verdict(suite(**fields), suite({0: "FFF", 1: "?FF", 2: "PFF", 9: "P??"}, **fields))
    assert result.explain().rerun[["item_id", "why"]].to_numpy().tolist() == [
        ["i09", "missing"],
        ["i01", "unconfirmed regression"],
    ]


def test_the_checks_that_broke_are_counted_by_regressed_item():
    before = suite(checks={"kind": True, "right": True})
    after = suite(checks=lambda n: {"kind": n != 0, "right": n > 2})
    assert verdict(before, after).explain().checks.to_numpy().tolist() == [
        ["right", 3],
        ["kind", 1],
    ]


def test_content_stays_text_in_a_notebook_and_a_terminal():
    def data(number):
        return {"topic": "<b>$5\n\x1b[2J" if number < 8 else "other"}

    explained = verdict(suite(data=data), suite({8: "P"}, rest="F", data=data)).explain()
    block = explained._repr_markdown_()
    assert "&#60;b&#62;`$5`" in block
    assert not set(block.replace("`$5`", "")) & set("<$\x1b")
    assert "\x1b" not in repr(explained)
    assert not hasattr(explained, "_repr_html_")


def test_redact_hashes_ids_that_are_content():
    fields = {"item_id": lambda n: f"my secret {n}"}
    result = verdict(suite(**fields), suite({0: "F", 1: "?"}, **fields), redact=True)
    assert "secret" not in repr(result.explain()) + result.explain()._repr_markdown_()


def test_a_hypothetical_and_a_blocked_verdict_say_so():
    assert repr(ov.demo().what_if(max_regressions=5).explain()).startswith("HYPOTHETICAL")
    blocked = ov.demo("blocked")
    assert words(blocked) == blocked.next_step
    assert list(blocked.explain().margins) == list(ov.demo().explain().margins)


@pytest.mark.parametrize("after", [{"a": 1, "b": 0}, {"a": 1}, {}])
def test_the_case_policy_is_explained_by_its_own_criteria(after):
    result = receipts.verdict(receipts.receipt({"a": 1, "b": 1}, after))
    assert "required_cases" in list(result.explain().margins["name"])
    assert f"`{'required_cases' if len(after) == 2 else 'coverage'}` fails" in words(result)
    assert result.by("check")["regressions"].sum() == (len(after) == 2)


def test_cached_results_do_not_keep_a_verdict_alive():
    result = ov.demo()
    result.explain(), result.by("check"), result.find_slices()
    pair = weakref.ref(result.baseline)
    del result
    gc.collect()
    assert pair() is None


RUNS = st.lists(st.text("PPFF?X-", min_size=1, max_size=3), min_size=12, max_size=12)


@settings(max_examples=12)
@given(RUNS, RUNS)
def test_any_suite_is_explained_alike_in_any_row_order(before, after):
    fields = {"data": lambda n: {"topic": n % 2}, "duration_ms": lambda n: n * 10.0}
    sides = [suite(dict(enumerate(runs)), **fields) for runs in (before, after)]
    result = verdict(*sides, subgroup_key="topic")
    backwards = verdict(*(rows[::-1] for rows in sides), subgroup_key="topic")
    assert repr(result.explain()) == repr(backwards.explain())
    assert "nan" not in repr(result.explain())
    assert result.by(["check", "topic"]).equals(backwards.by(["check", "topic"]))
    assert json.loads(json.dumps(result.evidence, allow_nan=False)) == result.evidence
