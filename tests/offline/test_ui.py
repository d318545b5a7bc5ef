"""Exports of Opik's web interface."""

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.offline.conftest import MARKS, NO_COST, compared, lost, unevaluated, verify
from tests.offline.ui_export import export_rows, save
from tests.tables.compare import assert_same_frames, values


@pytest.fixture(params=["csv", "json"])
def saved(request, tmp_path):
    return lambda rows, name="compare-2": save(rows, tmp_path / f"{name}.{request.param}")


def rows_of(made, *names, **options):
    ids = (getattr(made, name)["live"].experiment_id for name in names)
    return export_rows(made.server, *ids, **options)


def test_a_comparison_gives_both_sides_with_or_without_ids(made, saved):
    for hidden in ((), ("id",)):
        verdict = compared(saved(rows_of(made, "base", "worse", hidden=hidden)))
        assert (verdict.baseline.name, verdict.candidate.name) == ("base", "worse")
        assert verdict.status == "hold"
        assert verdict.regressions["safety"].tolist() == [True]


def test_a_comparison_is_blocked_until_its_baseline_is_named(made, saved):
    path = saved(rows_of(made, "worse", "base"))
    assert verify(path, data=made.suite).status == "blocked"
    assert compared(path, data=made.suite).status == "hold"
    assert verify(*(ov.load(path, name=name) for name in ("base", "worse"))).status == "hold"


@pytest.mark.parametrize("hidden", [(), ("id",)])
def test_a_comparison_ships_with_the_suite_once_its_figures_are_settled(made, saved, hidden):
    path = saved(rows_of(made, "base", "same", hidden=hidden))
    verdict = compared(path, data=made.suite)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"cost"})
    assert "task_only=False" in verdict.next_step
    assert compared(path, data=made.suite, task_only=False).status == "ship"
    assert compared(path, policy=NO_COST, data=made.suite).status == "ship"
    assert "same experiment" in repr(verify(*(ov.load(path, name="base") for _ in "ab")))


def test_a_slow_judge_does_not_hold_a_release(made, saved):
    rows = [
        row | {"base.duration": 500, "same.duration": 900} for row in rows_of(made, "base", "same")
    ]
    policy = NO_COST | {"latency_p90_max_increase": 0.25}
    verdict = compared(saved(rows), policy=policy, data=made.suite)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"latency"})
    assert compared(saved(rows), policy=policy, task_only=False).status == "hold"


def test_equal_names_carry_the_experiments_ids(made, saved, monkeypatch):
    ids = [forms["live"].experiment_id for forms in (made.base, made.worse)]
    for id in ids:
        monkeypatch.setitem(made.server.experiments[id], "name", "v1.2")
    path = saved(rows_of(made, "worse", "base"))
    verdict = verify(path, policy={"baseline_run_id": ids[0]})
    assert (verdict.baseline.experiment_id, verdict.status) == (ids[0], "hold")
    assert "same experiment" in repr(verify(made.base["live"], ov.load(path, experiment_id=ids[0])))


def test_one_name_may_begin_with_the_other(made, saved, monkeypatch):
    for forms, name in ((made.base, "v1"), (made.worse, "v1.1")):
        monkeypatch.setitem(made.server.experiments[forms["live"].experiment_id], "name", name)
    verdict = compared(saved(rows_of(made, "base", "worse")), "v1")
    assert (verdict.baseline.name, verdict.candidate.name, verdict.status) == ("v1", "v1.1", "hold")


def test_one_run_of_three_does_not_ship_even_with_the_suite(made, saved):
    path = saved(rows_of(made, "steady", "slipping"))
    assert set(values(ov.load(path, name="slipping").checks["passed"])) == {True}
    sides = [ov.load(path, name=name, data=made.repeated) for name in ("steady", "slipping")]
    assert compared(path, "steady", {"min_items": 2}).status == "needs_review"
    assert verify(*sides, policy={"min_items": 2}).status == "insufficient_evidence"


def test_some_of_the_rows_do_not_ship_even_with_the_suite(made, saved):
    rows = [row for row in rows_of(made, "base", "worse") if row["worse.status"] == "passed"]
    sides = (ov.load(saved(rows), name=name, data=made.suite) for name in ("base", "worse"))
    verdict = verify(*sides, policy=NO_COST | {"min_items": 5})
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"completeness"})
    assert "lacks 1 of the suite's items" in verdict.next_step


def test_a_hidden_tags_column_is_a_loss_that_the_suite_makes_good(made, saved):
    path = saved(rows_of(made, "base", hidden=["dataset.tags"]))
    assert "tags" in lost(ov.load(path))
    assert len(ov.load(path, data=made.suite).tags) == 4


@pytest.mark.parametrize("hidden", [["id"], ["id", "dataset.tags", "dataset.meta"]])
def test_rows_without_ids_are_joined_by_their_content(made, saved, hidden):
    with_ids, without = (rows_of(made, "worse", hidden=names) for names in ([], hidden))
    for data in (made.suite, made.base["live"]):
        expected, found = (ov.load(saved(rows), data=data) for rows in (with_ids, without))
        for frame in ("runs", "checks"):
            ours, theirs = (
                getattr(e, frame).sort_values(["item_id"], kind="stable") for e in (found, expected)
            )
            assert ours.to_csv(index=False) == theirs.to_csv(index=False)
        pd.testing.assert_frame_equal(found.items, expected.items)


def test_a_row_that_was_cut_short_is_joined_by_its_other_fields(made, saved):
    rows = rows_of(made, "base", "same", hidden=["id"])
    rows[0]["dataset.question"] = "x" * 10_001
    assert compared(saved(rows), policy=NO_COST, data=made.suite).status == "ship"


def test_a_row_that_matches_no_item_is_not_taken_for_one(made, saved):
    rows = rows_of(made, "base", "same", hidden=["id"])
    rows[0]["dataset.question"] = "Another question"
    verdict = compared(saved(rows), policy=NO_COST, data=made.suite)
    assert verdict.status == "needs_review"
    assert "9 of 10 rows" in repr(verdict)


def test_rows_that_fit_several_items_need_their_ids(saved):
    items = [{"id": id, "input": "Hi", "language": id} for id in ("de", "en")]
    with pytest.raises(ov.VerifyError, match="Show the Item ID column"):
        ov.load(saved([{"dataset.input": "Hi", "status": "passed"}]), data=items)


@pytest.mark.parametrize("duration", [0, "-"])
def test_a_deleted_baseline_trace_is_missing_and_hides_no_regression(made, saved, duration):
    rows = rows_of(made, "base", "worse")
    row = next(row for row in rows if row["worse.status"] == "failed")
    row |= {key: "-" for key in row if key.startswith("base.")} | {"base.duration": duration}
    verdict = compared(saved(rows), policy={"min_items": 5}, data=made.suite)
    assert verdict.runs["error"].isna().all()
    assert (verdict.status, len(verdict.missing)) == ("insufficient_evidence", 1)


def test_a_crash_fails_only_where_the_export_shows_one(made, saved):
    assert compared(saved(rows_of(made, "base", "crashed"))).status == "hold"
    for hidden in ("duration", "output.output"):
        verdict = compared(saved(rows_of(made, "base", "crashed", hidden=[hidden])))
        assert verdict.status == "insufficient_evidence"


def test_results_left_from_an_earlier_run_are_not_the_last_runs(made, saved):
    rows = rows_of(made, "base", "same")
    rows[0]["same.status"] = "-"
    assert compared(saved(rows)).status == "insufficient_evidence"


def test_a_failed_status_is_a_regression_though_its_assertion_is_not_shown(made, saved):
    rows = rows_of(made, "base", "same")
    rows[0]["same.status"] = "failed"
    verdict = compared(saved(rows))
    assert (verdict.status, len(verdict.missing)) == ("hold", 0)
    assert verdict.regressions["assertion"].str.contains("does not show").tolist() == [True]


def test_an_older_export_with_only_a_status_is_judged_by_it(made, saved):
    rows = rows_of(made, "base", "worse")
    rows = [{key: row[key] for key in row if "assertion_" not in key} for row in rows]
    path = saved(rows)
    assert len(compared(path).regressions) == 1
    before, after = (ov.load(path, name=name, data=made.suite) for name in ("base", "worse"))
    assert verify(before, after).status == "hold"
    reverse = verify(after, before, policy=NO_COST)
    assert (reverse.status, unevaluated(reverse)) == ("needs_review", {"completeness"})
    assert "by their ids" in reverse.next_step


def test_scores_gate_and_a_dash_is_no_zero(made, saved):
    assert compared(saved(rows_of(made, "sums", "wrong")), "sums", MARKS).status == "hold"
    verdict = compared(saved(rows_of(made, "sums", "broken")), "sums", MARKS)
    assert (verdict.status, len(verdict.regressions)) == ("insufficient_evidence", 0)
    assert set(verdict.checks["reason"]) == {"Compared."}


def test_only_a_table_can_say_that_an_evaluation_had_one_trial(made, saved):
    paths = [saved(rows_of(made, "sums"), name) for name in "ab"]
    verdict = verify(*(ov.load(path, data=made.dataset) for path in paths), policy=MARKS)
    assert verdict.status == "needs_review"
    assert "runs_per_item" in verdict.next_step
    table = pd.DataFrame(made.dataset.get_items()).assign(tags="", runs_per_item=1)
    assert verify(*(ov.load(path, data=table) for path in paths), policy=MARKS).status == "ship"


def test_a_value_that_opik_cut_short_is_no_difference(made, saved):
    rows = rows_of(made, "same")
    rows[0]["dataset.question"] = "x" * 10_001
    verdict = verify(made.base["live"], ov.load(saved(rows), data=made.suite), policy=NO_COST)
    assert verdict.status == "ship"
    assert "cut short" in repr(verdict)


def test_nested_data_reads_alike_from_csv_and_json(tmp_path):
    data = [
        {"input": [{"role": "user", "content": "Hi"}] * 11, "price": "1.50", "tags": ["a", "b"]},
        {"input": [{"role": "user", "content": "007"}], "price": "2", "tags": []},
        {"input": '{"b": 1, "a": 2}', "price": "-", "tags": "c"},
    ]
    rows = [
        {"id": str(n), **{f"dataset.{key}": item[key] for key in item}, "status": "passed"}
        | {"output.output": {"n": n, "sure": True}}
        for n, item in enumerate(data)
    ]
    assert_same_frames(*(ov.load(save(rows, tmp_path / name)) for name in ("a.csv", "a.json")))


def test_an_export_opened_in_a_spreadsheet_or_pandas_is_still_one(made, tmp_path):
    frame = pd.read_csv(made.worse["ui_csv"], dtype=str)
    frame.rename(columns=lambda name: f" {name.upper()} ").to_csv(tmp_path / "a.csv", sep=";")
    for source in (frame, tmp_path / "a.csv"):
        experiment = ov.load(source, task_only=False)
        assert lost(experiment).keys() == {"items", "runs", "thresholds", "checks"}
        assert experiment.checks["passed"].sum() == 10


def test_retyped_headers_and_a_total_row_lose_no_score(made, tmp_path):
    frame = pd.read_csv(made.wrong["ui_csv"], dtype=str)
    frame.loc[len(frame)] = {"id": "Total", "feedback_scores.exact": "9"}
    frame.columns = frame.columns.str.replace("_", " ")
    assert_same_frames(ov.load(frame), ov.load(made.wrong["ui_json"]))


def test_without_ids_a_total_row_is_told_from_an_item_that_says_total(tmp_path):
    text = "dataset.input,status,duration\nHi,passed,2\nTotal,failed,3\n"
    for ending in ("", "Total,,5\n"):
        (tmp_path / "a.csv").write_text(text + ending)
        assert sorted(ov.load(tmp_path / "a.csv").items["input"]) == ["Hi", "Total"]


def test_accents_that_were_saved_apart_from_their_letters_still_match(saved):
    path = saved([{"dataset.input": "Ou\u0300?", "status": "passed"}])
    items = ov.load(path, data=[{"id": "I1", "input": "Où?"}]).items
    assert items[["item_id", "input"]].to_numpy().tolist() == [["I1", "Où?"]]


def test_a_table_with_a_status_column_is_still_a_table():
    table = pd.DataFrame({"id": ["a"], "passed": [True], "status": ["ok"], "dataset.name": ["x"]})
    assert ov.load(table).info.source == "table"


def test_an_export_without_results_says_which_columns_to_show(made, saved):
    rows = rows_of(made, "sums", hidden=["feedback_scores.exact", "feedback_scores.exact_reason"])
    with pytest.raises(ov.VerifyError, match="Show the score columns"):
        ov.load(saved(rows))
