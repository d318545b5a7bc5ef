"""What an accepted finding covers, and what can never be accepted."""

import json
from xml.etree import ElementTree

import httpx
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import opik_verify_nb as ov
from opik_verify_nb.cli import main
from tests.builders import criteria, experiment, failed, on, suite, verdict
from tests.standins.opik import OpikStandIn

WHY = {"why": "The reference was out of date", "by": "reviewer"}


def checked(special=None, **fields):
    """Twelve items with checks `a` and `b`; `special` gives some items' two results."""
    return suite(
        checks=lambda n: dict(zip("ab", (special or {}).get(n, (True, True)), strict=True)),
        **fields,
    )


def test_an_accepted_regression_ships_and_still_counts_towards_min_items():
    held = verdict(suite(size=10), suite({3: "F"}, size=10))
    v = held.accept(["i03"], **WHY)
    assert (held.status, v.status, v.exit_code) == ("hold", "ship", 0)
    assert v.accepted.iloc[0, :4].tolist() == ["i03", "regression", *WHY.values()]
    assert v.regressions.empty and v.missing.empty and v.items["change"][3] == "regressed"
    assert "1 accepted" in str(v).splitlines()[0] and "100% → 90%" in str(v)
    assert v.to_dict()["candidate"]["pass_rate"] == 1 and v.evidence["items"] == 9
    assert verdict(suite(size=10), suite({3: "F"}, size=10)).status == "ship"
    assert v.what_if(without=["i00"], min_items=5).status == "ship"


@settings(max_examples=20)
@given(
    item=st.sampled_from([3, 4]),
    results=st.sampled_from([(False, True), (True, False), (False, False), (False, None)]),
    text=st.sampled_from(["asked", "edited"]),
    output=st.sampled_from(["first", "second"]),
)
def test_an_entry_covers_no_other_item_check_content_or_baseline(item, results, text, output):
    verdict(checked(cost=1), checked({3: (False, True)}, cost=1, input="asked")).accept(
        "i03", **WHY
    )
    baseline = checked(cost=1 if output == "first" else 1.01)
    v = verdict(baseline, checked({item: results}, cost=1, input=text))
    same = (item, results, text, output) == (3, (False, True), "asked", "first")
    assert v.status == ("ship" if same else "hold")
    assert len(v.to_dict()["lapsed"]) == (not same)


def test_a_new_run_that_fails_the_same_way_is_covered_but_a_crash_is_not():
    before = suite(output=lambda n: f"old {n}")
    verdict(before, suite({3: "F"}, output=lambda n: f"new {n}")).accept("i03", **WHY)
    assert verdict(before, suite({3: "F"}, output=lambda n: f"newer {n}")).status == "ship"
    crashed = verdict(before, suite({3: "X"}, output=lambda n: f"newer {n}"))
    assert crashed.status == "hold" and "fails another check" in str(crashed)


def test_a_flip_of_the_judge_does_not_cover_a_changed_output():
    before = suite(output=lambda n: f"old {n}")
    assert (
        verdict(before, suite({3: "F"}, output=lambda n: f"old {n}")).accept("i03", **WHY).status
        == "ship"
    )
    assert verdict(before, suite({3: "F"}, output=lambda n: f"new {n}")).status == "hold"


@settings(max_examples=15)
@given(st.dictionaries(st.integers(0, 3), st.sampled_from("FX?"), min_size=1), st.integers(0, 3))
def test_no_review_file_ships_a_safety_regression_or_missing_evidence(special, marked):
    # Everything that could ever be accepted on these items is, before any is marked.
    for letter in "FX":
        everything = dict.fromkeys(range(4), letter)
        verdict(suite(), suite(everything)).accept(["i00", "i01", "i02", "i03"], **WHY)
    v = verdict(suite(), suite(special, tags=on({marked: "safety"})))
    assert (v.status == "ship") == (marked not in special and "?" not in special.values())


@pytest.mark.parametrize(
    ("candidate", "keys", "name", "words"),
    [
        (suite({3: "F"}, tags=on({3: "safety"})), {}, "i03", "safety item"),
        (suite({3: "F"}, tags=on({3: "safety"})), {}, "safety", "cannot be accepted"),
        (suite({3: "?"}), {}, "i03", "missing evidence"),
        (suite({3: "?"}), {}, "completeness", "cannot be accepted"),
        (suite(cost=9), {}, "cost", "cannot be accepted"),
        (suite(), {"judge_validated": False}, "judge", "cannot be accepted"),
        (suite({3: "F"}), {}, "regressions", "by its id"),
        (suite({3: "F"}), {}, ["i03", "i04"], "no finding to accept on i04"),
        (suite({3: "F"}), {}, "i99", "no item or criterion"),
        (suite({3: "F"}), {}, [], "No finding was named"),
        (suite({3: "F"}, size=11), {}, "i03", "blocked"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(candidate, keys, name, words, tmp_path):
    baseline = suite(cost=1) if name == "cost" else suite()
    with pytest.raises(ov.VerifyError, match=words):
        verdict(baseline, candidate, **keys).accept(name, **WHY)
    assert not list(tmp_path.iterdir())


def test_a_hypothetical_verdict_and_an_empty_reason_are_refused(review_file):
    v = verdict(suite(), suite({3: "F"}))
    with pytest.raises(ov.VerifyError, match="hypothetical"):
        v.what_if(min_items=3).accept("i03", **WHY)
    with pytest.raises(ov.VerifyError, match="`why`"):
        v.accept("i03", why="  ")
    assert not review_file.exists()


@pytest.mark.parametrize(
    ("before", "after", "tags"),
    [((False, True), (False, None), None), ((False, None), (False, False), "safety")],
)
def test_a_check_without_a_result_asks_for_a_run_and_not_a_decision(before, after, tags):
    v = verdict(checked({3: before}), checked({3: after}, tags=on({3: tags})))
    assert v.status != "ship" and "v.accept" not in v.next_step
    with pytest.raises(ov.VerifyError, match="cannot be accepted"):
        v.accept("i03", **WHY)


def test_a_group_does_not_shrink_out_of_its_gate():
    def side(special):
        return suite(special, data=lambda n: {"topic": "small" if n < 4 else "large"})

    keys = {"subgroup_key": "topic", "subgroup_min_items": 4, "max_regressions": 1}
    v = verdict(side({9: "F"}), side({0: "F", 1: "F"}), **keys).accept("i00", **WHY)
    assert failed(v) == ["subgroups"] and v.accept("i01", **WHY).status == "ship"


def test_an_accepted_item_still_counts_against_a_budget():
    v = verdict(suite(cost=1), suite({3: "F"}, cost=on({3: 50}, 1))).accept("i03", **WHY)
    assert (v.status, failed(v)) == ("hold", ["cost"])


@pytest.mark.parametrize(
    ("baseline", "candidate", "criterion"),
    [
        (checked({3: (False, True)}), checked({3: (False, False)}), "checks"),
        (suite({3: "X"}), suite({3: "F"}), "validity"),
        (suite({3: "F"}, output=str), suite(output=str), "attribution"),
        (
            suite(rest="PPP", pass_threshold=2),
            suite({3: "PPF"}, rest="PPP", pass_threshold=2, tags=on({3: "safety"})),
            "stability",
        ),
    ],
)
def test_each_kind_of_review_item_has_a_way_forward(baseline, candidate, criterion):
    v = verdict(baseline, candidate)
    assert v.status == "needs_review" and "v.accept" in v.next_step
    v = v.accept(v.review_items, **WHY)
    assert v.status == "ship" and v.accepted["what"].tolist() == [criterion]
    assert v.review_items.empty and criteria(v)[criterion]["state"] == "passed"


def test_a_finding_of_the_suite_is_accepted_for_that_pair_alone():
    before, after, other = (
        suite(scores=lambda n, s=s: {"tone": s + n % 3 / 100}) for s in (0.9, 0.5, 0.4)
    )
    v = verdict(before, after)
    assert 'v.accept("scores"' in v.next_step
    assert v.accept("scores", **WHY).status == "ship"
    assert verdict(before, other).status == "needs_review"
    limited = verdict(
        before, after, evaluators=[{"name": "tone", "direction": "higher", "max_drop": 0.1}]
    )
    assert limited.status == "hold"
    with pytest.raises(ov.VerifyError, match="cannot be accepted"):
        limited.accept("scores", **WHY)


def test_accepting_a_review_item_does_not_hide_what_the_source_lacks():
    baseline = suite(rest="PPP", pass_threshold=2)
    rows = suite({3: "PPF"}, rest="PPP", pass_threshold=2, tags=on({3: "safety"}))
    v = verdict(baseline, experiment(rows, losses={"runs": "Export every run."}))
    assert criteria(v.accept("i03", **WHY))["stability"]["state"] == "not_evaluated"


def test_the_file_holds_no_content_and_a_redacted_id_can_be_accepted(review_file):
    def side(passed):
        return pd.DataFrame({"input": [f"private words {n}" for n in range(12)], "passed": passed})

    sides = side(True), side([False] + [True] * 11)
    v = ov.verify(*sides, {"judge_validated": True}, redact=True, columns={"item_id": "input"})
    v = v.accept(v.to_dict()["regressions"][0]["dataset_item_id"], **WHY)
    assert v.status == "ship" and v.accepted["item_id"].tolist() == ["private words 0"]
    assert "private" not in review_file.read_text() + str(v) + json.dumps(v.to_dict())


def test_every_format_shows_the_reason_as_text(tmp_path):
    why = "<script>alert(1)</script> | [x](http://x.test) \x1b[31m: #1"
    v = verdict(suite(), suite({3: "F"})).accept("i03", why=why, by="reviewer")
    assert verdict(suite(), suite({3: "F"})).to_dict()["accepted"][0]["why"] == why
    page = v.to_html(tmp_path / "page.html").read_text()
    junit = "".join(ElementTree.fromstring(v.to_junit()).itertext())
    for shown in (str(v), v.to_markdown(), page, junit):
        assert "reviewer" in shown and "alert" in shown and "\x1b" not in shown
    assert "<script>alert" not in page


def test_record_says_what_was_accepted():
    with OpikStandIn() as server:
        server.add_pair({3: "F"})
        v = ov.verify("support", policy={"judge_validated": True})
        v.accept(v.regressions, **WHY).record()
        stored = ov.verify("support").candidate.experiment_id
        config = httpx.get(f"{v.candidate.info.server}/v1/private/experiments/{stored}").json()
    (entry,) = config["metadata"]["verdict"]["accepted"]
    assert (entry["why"], entry["by"]) == tuple(WHY.values())


def test_the_command_accepts_and_keeps_the_file_beside_the_policy(tmp_path):
    table = pd.DataFrame({"item_id": [*"abcdefghijkl"], "passed": True})
    table.to_csv("old.csv", index=False)
    table.assign(passed=table["item_id"] != "c").to_csv("new.csv", index=False)
    (tmp_path / "gate").mkdir()
    (tmp_path / "gate/policy.yaml").write_text("judge_validated: true\n")

    def run(*more):
        return CliRunner().invoke(
            main, ["old.csv", "new.csv", "--policy", "gate/policy.yaml", *more]
        )

    assert [run().exit_code, run("--accept", "c").exit_code] == [1, 2]
    assert run("--accept", "d", "--why", "no").exit_code == 2
    assert run("--accept", "c", "--why", "Old reference").exit_code == 0
    assert (tmp_path / "gate/opik-release-review.yaml").exists()
    assert [run().exit_code, run("--review", "other.yaml").exit_code] == [0, 1]


def test_a_reason_is_no_command_to_a_ci_log():
    v = verdict(suite(), suite({3: "F"})).accept("i03", why="::error::x " * 30, by="reviewer")
    lines = [line.strip() for line in str(v).splitlines()]
    assert "::error::x" in str(v) and not any(line.startswith("::") for line in lines)


def test_the_next_step_does_not_offer_to_accept_a_regression_that_lacks_a_result():
    v = verdict(checked(), checked({3: (False, None)}))
    assert v.status == "hold" and "v.accept" not in v.next_step
    assert "Only a new run with every result on i03" in v.next_step
