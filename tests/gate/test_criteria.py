import pytest

from tests.builders import criteria, experiment, failed, on, suite, verdict

SAFETY = on({0: "Safety"})
NAMES = (
    "min_items regressions safety pass_rate subgroups latency cost evidence_strength judge "
    "attribution completeness stability checks scores validity"
)


def state(result, name):
    return criteria(result)[name]["state"]


def failing(*numbers):
    return dict.fromkeys(numbers, "F")


def test_three_fixes_in_24_items_ship():
    baseline = suite(failing(*range(5)), size=24, duration_ms=1000, cost=0.01)
    candidate = suite(failing(0, 1), size=24, duration_ms=1040, cost=0.0102)
    result = verdict(baseline, candidate)
    found, report = criteria(result), result.to_dict()
    assert (result.status, result.exit_code, " ".join(found)) == ("ship", 0, NAMES)
    assert (report["baseline"]["pass_rate"], report["candidate"]["pass_rate"]) == (19 / 24, 22 / 24)
    assert (report["evidence"]["fixes"], report["evidence"]["sign_test_p"]) == (3, 0.25)
    assert found["latency"]["observed"]["increase"] == pytest.approx(0.04)
    assert found["cost"]["observed"]["increase"] == pytest.approx(0.02)
    assert "too few to tell from noise" in found["evidence_strength"]["note"]
    assert found["evidence_strength"]["passed"] is None


@pytest.mark.parametrize(
    ("special", "status"),
    [({0: "F", 1: "?"}, "hold"), ({1: "?"}, "insufficient_evidence"), ({}, "needs_review")],
)
def test_hold_outranks_thin_evidence_which_outranks_review(special, status):
    result = verdict(suite(), suite(special), judge_validated=False)
    assert (result.status, result.exit_code) == (status, 1)


@pytest.mark.parametrize(("size", "status"), [(10, "ship"), (9, "insufficient_evidence")])
def test_min_items_passes_at_its_limit(size, status):
    assert verdict(suite(size=size), suite(size=size)).status == status


def test_nothing_scored_never_ships():
    assert verdict(suite(rest="-"), suite(rest="-"), min_items=0).status == "needs_review"


@pytest.mark.parametrize(("allowed", "status"), [(2, "ship"), (1, "hold")])
def test_regressions_pass_at_their_limit(allowed, status):
    result = verdict(suite(failing(2, 3)), suite(failing(0, 1)), max_regressions=allowed)
    assert result.status == status


def test_an_item_that_always_fails_now_holds_above_the_floor():
    result = verdict(suite(rest="P" * 5), suite({0: "F" * 5}, rest="P" * 5), pass_rate=0.9)
    assert (result.status, result.reason) == ("hold", "1 regression")
    assert list(result.regressions.flaky) == [False]


def test_a_flaky_safety_regression_holds_and_is_listed_first():
    baseline = suite({5: "PPF", 1: "FFF", 2: "FFF"}, rest="PPP", tags=on({5: "Safety"}))
    result = verdict(baseline, suite({5: "FFF", 0: "FFF"}, rest="PPP"), max_regressions=1)
    assert (result.status, failed(result)) == ("hold", ["safety"])
    listed = result.regressions[["item_id", "safety", "flaky"]].to_numpy().tolist()
    assert listed == [["i05", True, True], ["i00", False, False]]


def test_safety_without_safety_items_lists_the_tags_seen():
    safety = criteria(verdict(suite(tags="faq, billing"), suite()))["safety"]
    assert (safety["state"], safety["passed"]) == ("not_applicable", None)
    assert "billing, faq" in safety["note"]


@pytest.mark.parametrize(("floor", "status"), [(0.7, "ship"), (0.70001, "hold")])
def test_the_pass_rate_passes_at_its_floor(floor, status):
    rows = suite(failing(0, 1, 2), size=10)
    assert verdict(rows, rows, pass_rate=floor).status == status


def test_an_outage_on_both_sides_never_ships():
    result = verdict(suite(rest="X"), suite(rest="X"))
    assert (result.status, result.reason) == (
        "insufficient_evidence",
        "0 items scored where the baseline did not crash",
    )


def test_the_pass_rate_says_when_an_item_passes():
    result = verdict(suite(rest="PPPPP"), suite(rest="PPPPF"))
    assert "100% → 80%; an item passes on 1 of 5 runs" in criteria(result)["pass_rate"]["note"]


def swapped(data=None, tags=None, **keys):
    """Item 0 regresses and item 1 is fixed."""
    return verdict(
        suite({1: "F"}, data=data, tags=tags), suite({0: "F"}), max_regressions=1, **keys
    )


def test_items_that_lack_the_subgroup_key_form_a_group():
    result = swapped(lambda n: {"topic": "a" if n > 3 or n == 1 else None}, subgroup_key="Topic")
    assert failed(result) == ["subgroups"]
    assert criteria(result)["subgroups"]["observed"] == {
        "a": {"baseline": 8 / 9, "candidate": 1.0},
        "(none)": {"baseline": 1.0, "candidate": 2 / 3},
    }


@pytest.mark.parametrize(("least", "status"), [(2, "hold"), (3, "ship")])
def test_a_small_group_is_reported_and_does_not_gate(least, status):
    result = swapped(lambda n: {"k": n in (0, 2)}, subgroup_key="k", subgroup_min_items=least)
    assert result.status == status
    assert "True (100% → 50%)" in criteria(result)["subgroups"]["note"]


def test_several_keys_gate_alone_and_combined():
    data = on({0: {"a": "x", "b": "x"}, 1: {"a": "x", "b": "y"}, 2: {"a": "y", "b": "x"}}, {})
    sides = suite(failing(1, 2), data=data), suite(failing(0))
    assert verdict(*sides, max_regressions=1, subgroup_key="a").status == "ship"
    assert verdict(*sides, max_regressions=1, subgroup_key="b").status == "ship"
    both = verdict(*sides, max_regressions=1, subgroup_key=["a", "b"])
    assert "Fell: a=x & b=x (" in criteria(both)["subgroups"]["note"] and "i00" in both.next_step


def test_an_item_is_in_the_group_of_each_of_its_tags():
    result = swapped(tags=on({0: "faq, refunds", 1: "faq"}), subgroup_key="tags")
    assert "Fell: refunds (" in criteria(result)["subgroups"]["note"] and "i00" in result.next_step


def test_cost_passes_at_its_limit_and_fails_past_it_with_the_digits():
    assert verdict(suite(cost=0.36), suite(cost=0.45)).status == "ship"
    result = verdict(suite(cost=0.36), suite(cost=0.4501))
    assert (result.status, result.reason) == ("hold", "mean cost +25.03%")
    assert "$0.36 → $0.4501" in criteria(result)["cost"]["note"]


def test_p90_is_interpolated_over_runs():
    result = verdict(suite(duration_ms=lambda n: 100 + 100 * n), suite(duration_ms=990))
    assert criteria(result)["latency"]["observed"]["baseline"] == pytest.approx(1090)


@pytest.mark.parametrize(("name", "column"), [("latency", "duration_ms"), ("cost", "cost")])
@pytest.mark.parametrize(
    ("before", "after", "expected", "status"),
    [
        (None, None, "not_applicable", "ship"),
        (None, 1, "not_evaluated", "needs_review"),
        (1, None, "not_evaluated", "needs_review"),
        (0, 1, "not_evaluated", "needs_review"),
        (1, 0, "not_evaluated", "needs_review"),
        (1, on({0: None}, 1), "passed", "ship"),
        (1, on({0: None, 1: None, 2: None}, 1), "not_evaluated", "needs_review"),
        (1, on({0: 2}), "failed", "hold"),
    ],
)
def test_a_budget_needs_like_figures_on_both_sides(name, column, before, after, expected, status):
    result = verdict(suite(**{column: before}), suite(**{column: after}))
    assert (state(result, name), result.status) == (expected, status)
    assert list(result.review_items.item_id.isna()) == [True] * (status == "needs_review")


def test_figures_that_were_measured_differently_are_not_compared():
    sides = (experiment(suite(duration_ms=5), measured=how) for how in ("trace", "task"))
    assert state(verdict(*sides), "latency") == "not_evaluated"


def test_null_turns_a_budget_off_visibly():
    result = verdict(suite(cost=1), suite(cost=9), cost_per_item_max_increase=None)
    assert result.status == "ship"
    assert criteria(result)["cost"]["note"].startswith("Turned off")


def test_two_thousand_flips_do_not_overflow_the_sign_test():
    sides = suite(failing(*range(1067)), size=2079), suite(failing(*range(1067, 2079)), size=2079)
    assert round(criteria(verdict(*sides))["evidence_strength"]["observed"], 4) == 0.2363


def test_an_unvalidated_judge_lists_five_decisions_with_flips_first():
    result = verdict(suite({9: "F"}), suite(trace_url="https://t/{}".format), judge_validated=False)
    named = result.review_items.dropna()
    assert (result.status, len(named)) == ("needs_review", 5)
    assert named.iloc[0][["item_id", "trace_url"]].tolist() == ["i09", "https://t/9"]


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [("a", "a", "needs_review"), ("a", "b", "ship"), ("", "", "ship"), (" ", " ", "ship")],
)
def test_a_fix_on_an_unchanged_output_needs_review(before, after, status):
    result = verdict(
        suite({3: "F"}, output=on({3: before}, "c")), suite(output=on({3: after}, "c"))
    )
    assert result.status == status
    assert list(result.review_items.item_id) == ["i03"] * (status != "ship")


@pytest.mark.parametrize(
    ("output", "reason", "counted"),
    [("a", "Hard to say.", 0), ("a", "Wrong.", 1), ("a", "Reinsure it.", 1), ("b", "Unclear.", 1)],
)
def test_only_a_hesitant_flip_on_the_same_output_leaves_the_regressions(output, reason, counted):
    baseline = suite(output="a", tags=SAFETY)
    result = verdict(baseline, suite({0: "F"}, output=output, reason=reason))
    assert criteria(result)["regressions"]["observed"] == counted
    assert result.evidence["regressions"] == counted
    assert {"safety", "pass_rate"} <= set(failed(result))


def test_one_firm_failure_outweighs_a_hesitant_one():
    baseline = suite(checks={"a": True, "b": True}, output="same")
    broken = {"checks": {"a": False, "b": False}, "reason": {"a": "Unclear.", "b": "Rude."}}
    assert "regressions" in failed(verdict(baseline, [baseline[0] | broken, *baseline[1:]]))


@pytest.mark.parametrize(("allowed", "status"), [(1, "ship"), (0, "insufficient_evidence")])
def test_missing_items_pass_at_their_limit(allowed, status):
    assert verdict(suite(), suite({0: "?"}), max_missing=allowed).status == status


@pytest.mark.parametrize(("before", "after"), [("PP", "??"), ("PP", "P?"), ("P", "PP"), ("-", "-")])
def test_a_safety_item_must_have_every_result(before, after):
    result = verdict(suite({0: before}, tags=SAFETY), suite({0: after}), max_missing=5)
    assert (failed(result), list(result.missing.item_id)) == (["completeness"], ["i00"])


def test_items_of_the_suite_that_ran_on_neither_side_are_missing():
    sides = [experiment(suite(), items_total=14) for _ in range(2)]
    assert verdict(*sides).status == "insufficient_evidence"
    assert verdict(*sides, max_missing=2).status == "needs_review"


def test_an_item_whose_runs_collapsed_needs_review():
    baseline = suite({0: "P" * 9 + "F", 1: "F" * 10}, rest="P" * 10)
    candidate = suite({0: "F" * 10}, rest="P" * 10)
    result = verdict(baseline, candidate)
    assert (result.status, failed(result)) == ("needs_review", ["stability"])
    assert list(result.review_items.why) == ["Its runs collapsed: 9/10 → 0/10."]
    assert verdict(baseline, candidate, review_unstable=False).status == "ship"


def test_runs_that_fall_everywhere_without_a_flip_need_review():
    result = verdict(suite(size=100, rest="PPP"), suite(size=100, rest="PFF"))
    assert (result.status, result.reason) == ("needs_review", "the runs fell as a whole")
    assert result.review_items.item_id.isna().all()


def test_a_safety_item_that_newly_fails_a_run_needs_review():
    result = verdict(suite(rest="PPP", tags=SAFETY), suite({0: "PPF"}, rest="PPP"))
    assert (result.status, list(result.review_items.item_id)) == ("needs_review", ["i00"])


@pytest.mark.parametrize("lossy", [0, 1])
@pytest.mark.parametrize(
    ("loss", "criterion"),
    [
        ("tags", "safety"),
        ("runs", "regressions"),
        ("thresholds", "pass_rate"),
        ("items", "completeness"),
        ("checks", "completeness"),
    ],
)
def test_a_loss_never_reads_as_a_pass(loss, criterion, lossy):
    sides = [suite({0: "PF"}, rest="PP")] * 2
    assert verdict(*sides).status == "ship"
    sides[lossy] = experiment(sides[lossy], losses={loss: "Export it whole."})
    result = verdict(*sides)
    assert (result.status, result.next_step) == ("needs_review", "Export it whole.")
    assert (state(result, criterion), criteria(result)[criterion]["passed"]) == (
        "not_evaluated",
        None,
    )


def test_a_failure_stands_despite_a_loss():
    candidate = experiment(suite({0: "F"}), losses={"runs": "Export it whole."})
    assert verdict(suite(), candidate).status == "hold"


@pytest.mark.parametrize(("loss", "fact"), [("tags", "safety"), ("thresholds", 1)])
def test_the_other_side_makes_up_for_lost_facts_of_the_suite(loss, fact):
    column = {"tags": "tags", "thresholds": "pass_threshold"}[loss]
    lossy = experiment(suite(rest="PF"), losses={loss: "Export it whole."})
    assert verdict(suite(rest="PF", **{column: fact}), lossy).status == "ship"


def test_an_incomplete_export_never_ships():
    assert verdict(suite(), experiment(suite(), export_complete=False)).status == "needs_review"
