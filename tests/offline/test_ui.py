"""Exports of Opik's web interface."""

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.offline.conftest import MARKS, unevaluated, verify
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
        verdict = verify(saved(rows_of(made, "base", "worse", hidden=hidden)))
        assert (verdict.baseline.name, verdict.candidate.name) == ("base", "worse")
        assert verdict.status == "hold"
        assert verdict.regressions["safety"].tolist() == [True]


def test_a_comparison_in_the_wrong_order_cannot_ship(made, saved):
    path = saved(rows_of(made, "worse", "base"))
    verdict = verify(path)
    assert verdict.status == "needs_review"
    assert "baseline first" in verdict.next_step
    sides = (ov.load(path, name=name, data=made.suite) for name in ("base", "worse"))
    assert verify(*sides).status == "hold"


def test_a_comparison_ships_once_each_side_has_the_suite(made, saved):
    path = saved(rows_of(made, "base", "same"))
    before, after = (ov.load(path, name=name, data=made.suite) for name in ("base", "same"))
    assert verify(before, after).status == "ship"
    assert "same experiment" in repr(verify(before, ov.load(path, name="base")))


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
    verdict = verify(saved(rows_of(made, "base", "worse")))
    assert (verdict.baseline.name, verdict.candidate.name, verdict.status) == ("v1", "v1.1", "hold")


def test_one_run_of_three_does_not_ship_even_with_the_suite(made, saved):
    path = saved(rows_of(made, "steady", "slipping"))
    assert set(values(ov.load(path, name="slipping").checks["passed"])) == {True}
    sides = [ov.load(path, name=name, data=made.repeated) for name in ("steady", "slipping")]
    assert verify(path, policy={"min_items": 2}).status == "needs_review"
    assert verify(*sides, policy={"min_items": 2}).status == "insufficient_evidence"


def test_some_of_the_rows_do_not_ship_even_with_the_suite(made, saved):
    rows = [row for row in rows_of(made, "base", "worse") if row["worse.status"] == "passed"]
    sides = (ov.load(saved(rows), name=name, data=made.suite) for name in ("base", "worse"))
    verdict = verify(*sides, policy={"min_items": 5})
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"completeness"})
    assert "lacks 1 of the suite's items" in verdict.next_step


def test_a_hidden_tags_column_is_a_loss_that_the_suite_makes_good(made, saved):
    path = saved(rows_of(made, "base", hidden=["dataset.tags"]))
    assert "tags" in ov.load(path).info.losses
    assert len(ov.load(path, data=made.suite).tags) == 4


def test_data_cannot_be_joined_without_ids(made, saved):
    with pytest.raises(ov.VerifyError, match="Show the Item ID column"):
        ov.load(saved(rows_of(made, "base", hidden=["id"])), data=made.suite)


def test_a_crash_fails_only_where_the_export_shows_one(made, saved):
    assert verify(saved(rows_of(made, "base", "crashed"))).status == "hold"
    for hidden in ("duration", "output.output"):
        verdict = verify(saved(rows_of(made, "base", "crashed", hidden=[hidden])))
        assert verdict.status == "insufficient_evidence"


def test_results_left_from_an_earlier_run_are_not_the_last_runs(made, saved):
    rows = rows_of(made, "base", "same")
    rows[0]["same.status"] = "-"
    assert verify(saved(rows)).status == "insufficient_evidence"


def test_a_failed_status_is_a_regression_though_its_assertion_is_not_shown(made, saved):
    rows = rows_of(made, "base", "same")
    rows[0]["same.status"] = "failed"
    verdict = verify(saved(rows))
    assert (verdict.status, len(verdict.missing)) == ("hold", 0)
    assert verdict.regressions["assertion"].str.contains("does not show").tolist() == [True]


def test_an_older_export_with_only_a_status_is_judged_by_it(made, saved):
    rows = rows_of(made, "base", "worse")
    rows = [{key: row[key] for key in row if "assertion_" not in key} for row in rows]
    path = saved(rows)
    assert len(verify(path).regressions) == 1
    before, after = (ov.load(path, name=name, data=made.suite) for name in ("base", "worse"))
    assert verify(before, after).status == "hold"
    reverse = verify(after, before)
    assert (reverse.status, unevaluated(reverse)) == ("needs_review", {"completeness"})
    assert "by their ids" in reverse.next_step


def test_scores_gate_and_a_dash_is_no_zero(made, saved):
    assert verify(saved(rows_of(made, "sums", "wrong")), policy=MARKS).status == "hold"
    verdict = verify(saved(rows_of(made, "sums", "broken")), policy=MARKS)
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
    verdict = verify(made.base["live"], ov.load(saved(rows), data=made.suite))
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
        experiment = ov.load(source)
        assert experiment.info.losses.keys() == {"items", "runs", "thresholds", "checks"}
        assert experiment.checks["passed"].sum() == 10


def test_retyped_headers_and_a_total_row_lose_no_score(made, tmp_path):
    frame = pd.read_csv(made.wrong["ui_csv"], dtype=str)
    frame.loc[len(frame)] = {"id": "Total", "feedback_scores.exact": "9"}
    frame.columns = frame.columns.str.replace("_", " ")
    assert_same_frames(ov.load(frame), ov.load(made.wrong["ui_json"]))


def test_a_table_with_a_status_column_is_still_a_table():
    table = pd.DataFrame({"id": ["a"], "passed": [True], "status": ["ok"], "dataset.name": ["x"]})
    assert ov.load(table).info.source == "table"


def test_an_export_without_results_says_which_columns_to_show(made, saved):
    rows = rows_of(made, "sums", hidden=["feedback_scores.exact", "feedback_scores.exact_reason"])
    with pytest.raises(ov.VerifyError, match="Show the score columns"):
        ov.load(saved(rows))
