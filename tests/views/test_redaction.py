"""What `redact` keeps out of displays, and what the frames in memory keep."""

import json
import pickle

import pytest

import opik_verify_nb as ov
from tests.builders import experiment, on, suite, verdict
from tests.views.formats import FORMATS, details

ESCAPE = "\x1b[2J"


def private(**options):
    def side(special, name):
        rows = suite(
            special,
            size=40,
            rest="PP",
            item_id=lambda n: f"secret{n:02}@mail.test",
            input=lambda n: f"secret question {n}",
            output=f"secret {name}",
            reason="secret reason",
            data=lambda n: {"customer": f"secret{n // 20}", "area": f"area{n // 20}"},
        )
        rows = [row | {"run": f"secret-{'ab'[n % 2]}"} for n, row in enumerate(rows)]
        return experiment(rows, name, config={"prompt": f"secret {name}"})

    after = side(dict.fromkeys(range(12), "FF") | {30: "??"}, "new")
    reruns = [side({39: "FF"}, "again")]
    return verdict(side({}, "old"), after, baseline_reruns=reruns, subgroup_key="AREA", **options)


def shown(frame):
    return repr(frame) + frame._repr_html_()


DISPLAYS = FORMATS | {
    "details": details,
    "dict": lambda v: json.dumps(v.to_dict()),
    "words": lambda v: v.reason + v.next_step + v.criteria.to_json(),
    "explanation": lambda v: repr(v.explain()) + v.explain().margins.to_json(),
    "by": lambda v: shown(v.by("customer")),
    "by two": lambda v: shown(v.by(["area", "customer"])),
    "by function": lambda v: shown(v.by(lambda items: items["input"])),
    "what if": lambda v: repr(v.what_if(without="secret00@mail.test")),
    "pickled": lambda v: repr(pickle.loads(pickle.dumps(v))),
}


@pytest.fixture(scope="module")
def whole():
    return private()


@pytest.fixture(scope="module")
def redacted():
    return private(redact=True)


@pytest.mark.parametrize("display", DISPLAYS.values(), ids=DISPLAYS)
def test_no_display_shows_content(display, whole, redacted):
    assert "secret" in display(whole)
    assert "secret" not in display(redacted)


def test_slices_of_hidden_fields_are_in_the_frame_and_not_in_its_display():
    fields = {"size": 40, "data": lambda n: {"customer": f"secret{n // 20}"}}
    after = suite(dict.fromkeys(range(12), "F"), **fields)
    slices = verdict(suite(**fields), after, redact=True).find_slices()
    assert list(slices["slice"]) == ["customer=secret0"]
    assert "secret" not in shown(slices)
    assert "Redacted" in repr(slices)


def test_the_subgroup_key_is_still_shown(redacted):
    assert "area0" in repr(redacted.by("area"))


def test_the_frames_and_the_digest_are_those_of_the_whole_verdict(whole, redacted):
    for name in ("items", "runs", "checks", "regressions", "missing"):
        assert getattr(redacted, name).equals(getattr(whole, name))
    assert redacted.by("customer").equals(whole.by("customer"))
    assert (
        whole.to_junit().split('"digest"')[1][:80] == redacted.to_junit().split('"digest"')[1][:80]
    )


def test_a_regression_links_the_same_run_as_in_the_whole_report():
    after = suite({0: "FF"}, rest="PP")
    after[0] |= {"reason": "z", "trace_url": "https://t.test/1"}
    after[1] |= {"reason": "a", "trace_url": "https://t.test/2"}
    for redact in (False, True):
        (row,) = verdict(suite(rest="PP"), after, redact=redact).to_dict()["regressions"]
        assert row["trace_url"] == "https://t.test/2"


def test_a_crash_is_still_a_crash():
    found = verdict(suite(), suite(error=on({0: "secret"})), redact=True)
    (row,) = found.to_dict()["regressions"]
    assert (row["assertion"], row["reason"]) == ("(the task crashed)", None)
    assert "The task crashed." in details(found)


def test_a_load_error_quotes_no_cell(tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.csv")]
    for path in paths:
        path.write_text("item_id,passed\na,secret\nb,false\n")
    assert "secret" in repr(ov.verify(*paths, {}))
    assert "secret" not in repr(ov.verify(*paths, {}, redact=True))


def test_terminal_escapes_in_ids_and_groups_are_spelled_out():
    fields = {"item_id": lambda n: f"{ESCAPE}{n}", "data": lambda n: {"g": f"{ESCAPE}{n // 20}"}}
    after = suite(dict.fromkeys(range(12), "F"), size=40, **fields)
    found = verdict(suite(size=40, **fields), after, subgroup_key="g")
    notes = " ".join(found.criteria["note"])
    for text in (found.next_step, notes, repr(found.by("g")), repr(found.find_slices())):
        assert "\x1b" not in text
        assert "\\x1b[2J" in text
    assert found.by("g")["group"][0] == f"{ESCAPE}0"


def test_a_printed_frame_spells_out_terminal_escapes_and_keeps_its_values():
    named = {"item_id": lambda n: f"\x1b[2J{n}"}
    result = verdict(suite(**named), suite({0: "F"}, **named))
    for frame in (result.items, result.runs, result.checks, result.regressions):
        assert "\x1b" not in repr(frame)
        assert frame["item_id"].iloc[0] == "\x1b[2J0"
