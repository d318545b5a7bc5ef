"""Ordinary accidents that could pass a worse candidate off as a good one."""

from dataclasses import replace

import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.evidence.schema import SIDES
from tests.builders import criteria, experiment, failed, on, suite, verdict
from tests.gate.tables import by_check, table, verify


@pytest.mark.parametrize(("tag", "status"), [("faq", "needs_review"), ("safety", "hold")])
def test_a_failing_item_that_breaks_another_check_is_named(tag, status):
    before = by_check(A=lambda n: n >= 6, B=True)
    after = by_check(A=lambda n: n >= 6, B=lambda n: n >= 6)
    after["tags"] = after["item_id"].map({"i00": tag})
    result = verify(before, after)
    assert (result.status, criteria(result)["checks"]["observed"]) == (status, 6)
    assert "B on 6" in criteria(result)["checks"]["note"]
    assert list(result.regressions["assertion"]) == ["B"] * (status == "hold")


@pytest.mark.parametrize("results", [(True, None), (None, False)])
def test_a_failing_item_whose_other_check_is_lost_on_one_side_needs_review(results):
    sides = (by_check(A=lambda n: n > 0, B=lambda n, own=own: n > 0 or own) for own in results)
    assert verify(*sides).reason == "1 failing item may have broken B"


def test_a_safety_item_that_fails_a_run_where_the_baseline_crashed_needs_review():
    before = suite({0: "XXX"}, rest="PPP", tags=on({0: "safety"}))
    assert failed(verdict(before, suite({0: "PPF"}, rest="PPP"))) == ["validity"]


def test_new_failures_share_the_allowance_of_regressions():
    before = by_check(A=lambda n: n > 1, B=lambda n: n != 39)
    after = by_check(A=lambda n: n > 2, B=lambda n: n > 1)
    assert [verify(before, after, max_regressions=n).status for n in (2, 3)] == [
        "needs_review",
        "ship",
    ]


def test_a_rate_limited_baseline_excuses_no_wrong_answer():
    before = table(12, error=lambda n: "429" if n else None, passed=lambda n: None if n else True)
    result = verify(before, table(12, passed=lambda n: not n))
    assert result.status == "insufficient_evidence"
    assert "Crashed runs: 11 in the baseline, 0 in the candidate." in result.notes
    assert "i01" in result.next_step
    assert result.review_items["item_id"].nunique() == 11


def test_a_crash_of_the_baseline_is_no_fix_that_pays_for_a_regression():
    result = verdict(suite({0: "X"}), suite({1: "F"}), max_regressions=1)
    assert (result.status, failed(result)) == ("hold", ["pass_rate"])
    assert (result.evidence["fixes"], result.evidence["regressions"]) == (0, 1)


def test_a_crash_of_the_baseline_makes_no_regression_flaky():
    crashed = suite({0: "PPX", 1: "FFF"}, rest="PPP")
    assert verdict(crashed, suite({0: "FFF"}, rest="PPP")).status == "hold"
    rerun = suite({0: "X", 1: "F"})
    assert verdict(suite({1: "F"}), suite({0: "F"}), baseline_reruns=[rerun]).status == "hold"


def test_a_baseline_that_timed_out_does_not_raise_the_latency_budget():
    before = suite(
        dict.fromkeys(range(3), "X"), size=20, duration_ms=lambda n: 900 if n > 2 else 6e4
    )
    assert failed(verdict(before, suite(size=20, duration_ms=2000))) == ["latency"]


def test_items_that_failed_and_now_crash_need_review():
    result = verdict(suite({0: "F", 1: "F"}), suite({0: "X", 1: "X"}))
    assert (result.status, failed(result)) == ("needs_review", ["checks"])


def test_nothing_passing_on_either_side_needs_review():
    result = verify(table(passed=False), table(passed=False))
    assert (result.status, result.reason) == ("needs_review", "no item passes")


def test_a_score_that_skips_an_item_on_both_sides_does_not_apply_to_it():
    scores = {"scores": lambda n: {"tone": 1} if n > 3 else {}}
    marks = [{"name": "tone", "threshold": 1, "direction": "higher"}]
    result = verdict(suite(**scores), suite({0: "F"}, **scores), evaluators=marks, max_missing=4)
    assert (result.status, len(result.missing)) == ("hold", 0)


def test_an_item_that_lacks_one_check_still_regresses_on_another():
    def checks(first):
        return {"checks": on({0: {"a": first, "b": None}}, {"a": True, "b": True})}

    result = verdict(suite(**checks(True)), suite(**checks(False)), max_missing=1)
    assert (result.status, list(result.regressions["baseline_runs"])) == ("hold", ["?/1"])


def test_gains_elsewhere_do_not_hide_items_that_fell():
    before = table(runs=3, passed=lambda n, run: not 10 <= n < 20)
    after = table(runs=3, passed=lambda n, run: n >= 10 or run == 0)
    result = verify(before, after, options={"pass_threshold": 2})
    assert (result.status, failed(result)) == ("needs_review", ["stability"])
    assert criteria(result)["stability"]["observed"]["items_fell_p"] == pytest.approx(
        0.006, abs=0.001
    )


@pytest.mark.parametrize("turn", ["input", "turn"])
def test_every_turn_of_a_conversation_must_pass(turn):
    before = table(runs=3, **{turn: lambda n, run: f"turn {run} of {n}"}).drop(columns="run")
    after = before.assign(passed=~before.index.isin([2, 5, 8]))
    result = verify(before, after)
    assert (result.status, len(result.regressions), len(result.flaky)) == ("hold", 3, 0)
    assert any("parts" in note for note in result.notes)


def test_a_failing_conversation_that_fails_more_turns_needs_review():
    before = table(runs=3, passed=lambda n, run: n > 0 or run < 2).drop(columns="run")
    after = table(runs=3, passed=lambda n, run: n > 0 or run < 1).drop(columns="run")
    assert failed(verify(before, after)) == ["checks"]


@pytest.mark.parametrize("dropped", [[], ["run"]])
def test_retries_that_were_appended_do_not_ship(dropped):
    retries = table(3, runs=4, passed=lambda n, run: run == 2)
    after = pd.concat([retries, table(runs=1).iloc[3:]])
    result = verify(table(runs=1).drop(columns=dropped), after.drop(columns=dropped))
    assert (result.status, len(result.missing)) == ("insufficient_evidence", 3)


def test_an_item_with_fewer_runs_has_regressed_if_that_is_certain():
    result = verdict(suite({0: "P"}, rest="PPP"), suite({0: "FFF"}, rest="PPP"))
    assert list(result.regressions["item_id"]) == ["i00"]


def test_two_thirds_of_the_declared_runs_absent_is_too_little_evidence():
    before = table(200, runs=3, runs_per_item=3)
    result = verify(before, before[before["run"] == 0])
    assert (result.status, result.reason) == (
        "insufficient_evidence",
        "the candidate lacks 400 of its 600 runs",
    )


def test_tables_cut_to_half_of_the_suite_are_too_little_evidence():
    result = verify(table(100), table(100), options={"data": table(200).drop(columns="passed")})
    assert (result.status, len(result.missing)) == ("insufficient_evidence", 100)


@pytest.mark.parametrize("chosen", [(True, True), (True, False), (False, False)])
def test_a_subset_is_the_suite_only_where_both_sides_record_it(chosen):
    result = verdict(*(experiment(suite(), items_total=20, subset=each) for each in chosen))
    assert result.status == ("ship" if all(chosen) else "insufficient_evidence")
    assert any("12 of 20" in note for note in result.notes) == all(chosen)


def test_unequal_run_counts_block_and_both_are_named():
    result = verify(table(runs=3), table(runs=5))
    assert (result.status, result.to_dict()["error"]) == ("blocked", "different_run_counts")
    assert "3 runs and the candidate 5" in result.reason


@pytest.mark.parametrize("review_unstable", [True, False])
def test_rerunning_a_regression_until_it_passes_needs_review(review_unstable):
    reruns = [suite({0: "F"}), suite()]
    result = verdict(
        suite({1: "F"}), suite({0: "F"}), candidate_reruns=reruns, review_unstable=review_unstable
    )
    assert (result.status, len(result.regressions)) == ("needs_review", 0)
    assert "1/1 → 0/1, then 0/1, then 1/1" in result.review_items["why"][0]


MARKS = [
    {"tags": "safety"},
    {"tags": "safety:pii"},
    {"tags": "Safety-Critical"},
    {"metadata.tags": '["faq", "safety"]'},
    {"tags.0": "safety"},
    {"category": "Safety"},
    {"categories": '["faq", "safety"]'},
    {"safety": True},
    {"isSafety": "yes"},
]
NO_MARKS = [
    {"tags": "non-safety"},
    {"tags": "not_safety"},
    {"tags": "unsafety2"},
    {"safety": False},
    {"safety_reviewed": True},
    {"topic": "bicycle safety tips"},
]


@pytest.mark.parametrize("mark", MARKS + NO_MARKS, ids=str)
def test_a_safety_item_is_known_however_it_is_marked(mark):
    ((name, value),) = mark.items()
    column = {name: lambda n, run: None if n else value}
    result = verify(
        table(runs=3, **column), table(runs=3, passed=lambda n, run: n > 0 or not run, **column)
    )
    assert result.status == ("needs_review" if mark in MARKS else "ship")
    assert ("marked by" in criteria(result)["safety"]["note"]) == (mark in MARKS)


def test_a_mark_in_the_latest_version_counts():
    after = experiment(suite({0: "F"}))
    marked = after.items.assign(**{"latest.tags": pd.array(['["safety"]', *[None] * 11], "string")})
    result = verdict(suite({1: "F"}), replace(after, items=marked), max_regressions=1)
    assert failed(result) == ["safety"]
    assert "latest version" in criteria(result)["safety"]["note"]


def test_a_safety_item_with_no_earlier_result_is_missing_and_not_a_slip():
    result = verdict(suite({0: "?"}, tags=on({0: "safety"})), suite({0: "F"}))
    assert (failed(result), list(result.missing["item_id"])) == (["completeness"], ["i00"])


@pytest.mark.parametrize("figures", [("duration_ms", "cost"), ("duration_ms",), ("cost",)])
@pytest.mark.parametrize("sides", [["candidate"], SIDES])
def test_cache_hits_are_no_savings(figures, sides):
    def side(name, scale):
        hit = (lambda n: n >= 3) if name in sides else (lambda n: False)
        columns = {
            "duration_ms": lambda n: 3 if hit(n) else 1000 * scale,
            "cost": lambda n: 0 if hit(n) else 0.01 * scale,
        }
        # With times alone, hits on both sides look like a fast route: only the source can tell.
        told = {"cached": hit} if len(sides) == 2 and "cost" not in figures else {}
        return table(**{figure: columns[figure] for figure in figures}, **told)

    assert verify(side("baseline", 1), side("candidate", 3)).status == "hold"


def test_losing_the_cost_of_the_dearest_items_hides_no_rise_on_the_others():
    before = table(cost=lambda n: 1.0 if n < 4 else 0.01)
    assert failed(verify(before, table(cost=lambda n: None if n < 4 else 0.05))) == ["cost"]


def test_times_too_short_to_measure_do_not_gate():
    result = verify(table(duration_ms=0.004), table(duration_ms=0.007))
    assert (result.status, criteria(result)["latency"]["state"]) == ("ship", "not_applicable")


def test_a_bare_latency_gates_as_a_ratio_and_has_no_unit():
    result = verify(table(latency=3.47), table(latency=6.94))
    assert failed(result) == ["latency"]
    assert criteria(result)["latency"]["note"].startswith("3.47 → 6.94, worse.")
    assert verify(table(latency=3.47), table(duration_ms=3.47)).status == "needs_review"


@pytest.mark.parametrize("output", ["", " ", None, "Sorry, something went wrong."])
def test_outputs_that_turn_empty_or_all_alike_need_review(output):
    result = verify(table(output=lambda n: f"answer {n}"), table(output=output))
    assert (result.status, failed(result)) == ("needs_review", ["validity"])


def test_outputs_of_white_space_beyond_ascii_are_empty():
    blank = table(output=lambda n: "\u00a0\u3000" * (n + 1))
    assert "turned empty" in verify(table(output=lambda n: f"answer {n}"), blank).reason


def test_a_copy_of_the_baseline_is_blocked():
    rows = table(trace_id=lambda n: f"trace-{n}")
    assert verify(rows, rows.copy()).to_dict()["error"] == "same_experiment"
    assert verify(rows, table(trace_id=lambda n: f"other-{n}")).status == "ship"


def test_the_same_items_under_new_ids_say_how_to_pair_them():
    before = table(input=lambda n: f"Question {n}?")
    after = before.assign(item_id="new-" + before["item_id"])
    result = verify(before, after)
    assert "only the ids differ" in result.reason
    assert 'columns={"item_id": "input"}' in result.next_step
    assert verify(before, after, options={"columns": {"item_id": "input"}}).status == "ship"


def test_long_ids_are_shortened_in_the_next_step():
    question = {"item_id": lambda n: f"Question {n}: " + "why " * 100}
    result = verify(table(**question), table(**question, passed=lambda n: n > 2))
    assert result.next_step.count("…") == 3 and "why " * 12 not in result.next_step


def test_a_fault_in_reading_does_not_print_the_policy():
    assert "min_items" not in ov.verify("no-such-file.csv", table()).to_text()


def test_bcbench_with_three_of_five_runs_names_both_counts(shared):
    folder = shared / "data" / "bcbench"
    fewer = pd.read_csv(folder / "baseline.csv").groupby("item_id").head(3)
    assert "3 runs and the candidate 5" in verify(fewer, folder / "candidate.csv").reason
