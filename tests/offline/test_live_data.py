"""What an experiment from the server adds to an offline form, as the other side or as `data`."""

import opik_verify_nb as ov
from tests.builders import criteria
from tests.offline.conftest import MARKS, NO_COST, opik_export, unevaluated, verify
from tests.offline.ui_export import export_rows, save
from tests.standins.opik import JUDGE_MODEL


def test_a_flaky_regression_on_an_item_tagged_only_in_opik_does_not_ship(made, tmp_path):
    suite = made.server.add_suite("tagged", runs_per_item=3, pass_threshold=2)
    suite.items[suite.item_ids[0]]["tags"] = ["safety"]
    ids = suite.add_experiment("t1", {1: "FFF"}), suite.add_experiment("t2", {0: "PFF"})
    whole = made.server.client().get_test_suite("tagged")
    before, after = (ov.load(opik_export(n, tmp_path / n), data=whole) for n in ("t1", "t2"))
    verdict = verify(before, after)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"safety", "stability"})

    saved = ov.load(ids[0]).save(tmp_path / "t1.parquet")
    for sides in (ids, (ids[0], after), (saved, after), (before, ov.load(after, data=saved))):
        assert verify(*sides).status == "hold"


def test_an_unfinished_experiment_does_not_show_that_every_item_is_there(made, tmp_path):
    suite = made.server.add_suite("cut")
    ids = [suite.add_experiment(name) for name in ("c1", "c2")]
    for id in ids:
        made.server.runs[id].pop()
    path = save(export_rows(made.server, *ids), tmp_path / "cut.csv")
    sides = (ov.load(path, name=name, data=ids[0]) for name in ("c1", "c2"))
    verdict = verify(*sides, policy=NO_COST)
    assert verdict.status == "needs_review"
    assert "lacks 1 of the suite's items" in verdict.next_step


def test_hidden_assertions_do_not_ship_on_a_score(made, tmp_path):
    suite = made.server.add_suite("hidden")
    ids = suite.add_experiment("h1"), suite.add_experiment("h2", {0: "F"})
    rows = [
        {"id": row["id"], "a.feedback_scores.exact": 1, "b.feedback_scores.exact": 1}
        for row in export_rows(made.server, *ids)
    ]
    path = save(rows, tmp_path / "scores.csv")
    sides = (ov.load(path, name=name, data=ids[0]) for name in "ab")
    assert verify(*sides, policy=MARKS).status == "needs_review"


def test_a_server_and_a_result_in_memory_both_measure_the_task(made):
    id, candidate = made.base["live"].experiment_id, made.same["result"]
    policy = {"latency_p90_max_increase": 0.25}
    assert unevaluated(verify(id, candidate, policy=policy)) == set()
    whole = verify(id, candidate, policy=policy, task_only=False)
    assert criteria(whole)["latency"]["state"] == "not_evaluated"


def test_the_suite_restores_what_a_csv_export_spells_in_another_way(made, tmp_path):
    items = [
        {"input": [{"content": "42", "name": None}], "flag": "true", "size": "2.5"},
        {"input": "One\r\ntwo", "flag": "false", "size": "3"},
    ]
    suite, policy = made.server.add_suite("spelled", items), NO_COST | {"min_items": 2}
    before, after = (suite.add_experiment(name) for name in ("s1", "s2"))
    rows, whole = export_rows(made.server, after), made.server.client().get_test_suite("spelled")
    path = save(rows, tmp_path / "s2.csv")
    assert "data=suite" in verify(before, path, policy=policy).next_step
    assert verify(before, ov.load(path, data=whole), policy=policy).status == "ship"

    rows[0]["dataset.size"] = "4"
    edited = ov.load(save(rows, path), data=whole)
    assert verify(before, edited, policy=policy).status == "blocked"


def test_a_description_is_no_part_of_an_item_that_has_no_input_field(made):
    import opik

    suite = made.server.client().create_test_suite("described", global_assertions=["Is correct"])
    suite.insert([{"data": {"text": "Hello"}, "description": "A greeting."}])
    options = {"model": JUDGE_MODEL, "generate_report": False, "verbose": 0}
    before, after = (
        opik.run_tests(suite, lambda item: "Hi", experiment_name=name, **options)
        for name in ("d1", "d2")
    )
    made.server.client().flush()
    policy = {"min_items": 1, "cost_per_item_max_increase": None}
    verdict = verify(before.experiment_id, after.to_report_dict(), policy=policy)
    assert verdict.status == "ship"
    assert verdict.baseline.items["input"].tolist() == ['{"text":"Hello"}']
    assert verdict.baseline.data["description"].tolist() == ["A greeting."]
