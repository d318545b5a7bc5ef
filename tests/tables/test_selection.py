"""Which of a link's, folder's or export's two experiments is the baseline."""

import re

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources.selection import as_given, order_pair
from tests.builders import experiment, suite

MONDAY, TUESDAY = "2026-03-02T09:00:00Z", "2026-03-03T09:00:00Z"


def side(name, date=None, rows=None, **info):
    return experiment(rows or suite(), name, created_at=date, **info)


def refusal_of(*found, pinned=None, source=None):
    with pytest.raises(ov.VerifyError) as raised:
        order_pair(found, pinned, source)
    return raised.value


@pytest.mark.parametrize("step", [1, -1])
def test_the_older_is_the_baseline_in_whatever_order_they_are_listed(step):
    # As text, the older date sorts last.
    found = [side("v1", "2026-03-02T10:00:00+02:00"), side("v2", MONDAY)]
    chosen = order_pair(found[::step], None)
    assert (chosen.baseline.name, chosen.by_date) == ("v1", True)
    assert "older experiment, v1" in chosen.notes[0]


@pytest.mark.parametrize("pinned", ["v2", "id-2"])
def test_the_baseline_may_be_named_by_its_name_or_id(pinned):
    chosen = order_pair([side("v1", MONDAY), side("v2", TUESDAY, experiment_id="id-2")], pinned)
    assert (chosen.baseline.name, chosen.by_date) == ("v2", False)


def test_a_pinned_baseline_that_is_neither_is_refused():
    assert refusal_of(side("v1"), side("v2"), pinned="v0").code == "unreviewed_baseline"


@pytest.mark.parametrize(
    ("older", "newer"), [("candidate", "v2"), ("v1", "myBaseline"), ("new-prompt", "old-prompt")]
)
def test_names_that_say_the_opposite_block(older, newer):
    assert "names say the opposite" in refusal_of(side(older, MONDAY), side(newer, TUESDAY)).message


@pytest.mark.parametrize(
    ("older", "newer"), [("candidate-1", "candidate-2"), ("new-prompt", "v2"), ("baseline", "pr-7")]
)
def test_other_names_do_not_block(older, newer):
    assert order_pair([side(newer, TUESDAY), side(older, MONDAY)], None).baseline.name == older


@pytest.mark.parametrize("dates", [(None, None), (MONDAY, None), (MONDAY, MONDAY)])
def test_sides_that_dates_cannot_order_block_with_both_calls(dates):
    found = [
        side(name, date, source="langfuse", experiment_id=name)
        for name, date in zip("ab", dates, strict=True)
    ]
    assert re.findall("`(ov.*?)`", refusal_of(*found).next_step) == [
        'ov.verify("langfuse:a", "langfuse:b")',
        'ov.verify("langfuse:b", "langfuse:a")',
    ]


def test_the_calls_for_a_file_pick_each_side_by_name():
    found = [side(name, path="/exports/both.csv") for name in "ab"]
    call = 'ov.verify(ov.load("both.csv", name="b"), ov.load("both.csv", name="a"))'
    assert call in refusal_of(*found, source="both.csv").next_step


def test_sides_whose_traces_alternate_ran_at_the_same_time():
    def traced(start):
        return suite(trace_id=lambda n: f"019a0000-{start + 2 * n:04x}-7000-8000-{n:012}")

    first = side("a", MONDAY, traced(0))
    assert "same time" in refusal_of(first, side("b", TUESDAY, traced(1))).message
    assert order_pair([first, side("b", TUESDAY, traced(100))], None).by_date


def test_two_arguments_are_taken_as_given_with_a_note_if_the_candidate_is_older():
    older, newer = side("v1", MONDAY), side("v2", TUESDAY)
    assert as_given(older, newer).notes == ()
    assert "v1, is older" in as_given(newer, older).notes[0]
