import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opik_verify_nb as ov
from opik_verify_nb.views.word_diff import word_diff
from tests.builders import suite, verdict
from tests.views.formats import Reading, details


def detail(before, after):
    return details(verdict(before, after), [0])


def marked(tag, html):
    return [text.strip() for text in re.findall(f"<{tag} [^>]*>(.*?)</{tag}>", html)]


def test_it_shows_the_item_both_outputs_and_every_run():
    item = {"rest": "PP", "input": "How long?", "expected": "Sixty", "data": {"plan": "plus"}}
    before = suite(output="You have 60 days.", reason="Agrees", **item)
    after = suite({0: "FF"}, output="You have 30 days.", reason="Differs", **item)
    for number, row in enumerate(before + after):
        row["trace_url"] = f"https://t.test/{number}"
    html = detail(before, after)
    found = Reading(html)
    for part in ("i00", "regressed", "How long?", "Sixty", "plan: plus", "Agrees", "Differs"):
        assert part in found.text
    assert found.links == [f"https://t.test/{number}" for number in (0, 1, 24, 25)]
    assert (marked("del", html), marked("ins", html)) == (["60"], ["30"])


def test_the_outputs_compared_are_those_that_decided_the_item():
    after = suite({0: "PFF"}, rest="PPP", pass_threshold=2, output="It is red")
    after[1]["output"] = after[2]["output"] = "It is blue"
    html = detail(suite(rest="PPP", pass_threshold=2, output="It is red"), after)
    assert marked("ins", html) == ["blue"]
    assert "needs 2 of 3 runs" in html


def test_turns_are_parts_and_the_failing_one_is_compared_with_itself():
    turns = pd.DataFrame({"item_id": "chat", "input": ["Hello", "Days?"], "passed": True})
    before = turns.assign(output=["Hi there", "It is 60 days"])
    after = turns.assign(output=["Hi there", "It is 30 days"], passed=[True, False])
    html = details(ov.verify(before, after, {}), [0])
    assert "1 of 2 parts passed" in html and "every part must pass" in html
    assert "Run " not in html
    assert (marked("del", html), marked("ins", html)) == (["60"], ["30"])


@pytest.mark.parametrize("redact", [False, True])
def test_each_reruns_runs_are_shown(redact):
    again = [suite(reason="Right this time"), suite({0: "F"}, reason="Wrong again")]
    found = verdict(suite(), suite({0: "F"}), candidate_reruns=again, redact=redact)
    text = " ".join(Reading(details(found, [0])).text.split())
    assert re.search("Candidate.*Rerun 1 1 of 1 run passed.*Rerun 2 0 of 1 run passed", text)
    assert ("Right this time" in text, "Wrong again" in text) == (not redact, not redact)


def test_a_missing_result_names_the_check():
    assert "No result for: correct" in detail(suite(), suite({0: "?"}))


def test_an_absent_run_is_counted():
    assert "2 runs missing" in detail(suite(rest="PPP"), suite({0: "P"}, rest="PPP"))


def test_a_change_at_the_end_of_a_100_kb_output_is_shown_in_bounded_space():
    text = " ".join(f"w{number}" for number in range(16_000))
    html = detail(suite(size=1, output=text + " yes"), suite(size=1, output=text + " no"))
    assert (marked("del", html), marked("ins", html)) == (["yes"], ["no"])
    assert "the same on both sides]" in html
    assert len(html) < 50_000


def test_many_runs_are_capped_and_the_deciding_one_is_kept():
    after = suite(size=1, rest="F" * 29 + "P")
    after[-1]["reason"] = "The one that passed"
    html = detail(suite(size=1, rest="P" * 30), after)
    assert "10 more runs left out" in html
    assert "The one that passed" in html


def test_unrelated_texts_are_not_marked():
    assert word_diff("a b c d e f g h i j", "k l m n o p q r s t") is None


texts = st.text("ab .\n_漢", max_size=30)


@given(texts, texts)
def test_a_diff_loses_no_text_and_leaves_the_same_words_unmarked(before, after):
    if sides := word_diff(before, after):
        assert ["".join(text for text, _ in side) for side in sides] == [before, after]
        old, new = ("".join(text for text, changed in side if not changed) for side in sides)
        assert "".join(old.split()) == "".join(new.split())
