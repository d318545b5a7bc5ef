"""The smallest files in each of Opik's forms, written without the SDK."""

import json

import pandas as pd
import pytest
from click.testing import CliRunner

import opik_verify_nb as ov
from opik_verify_nb.cli import main
from tests.builders import criteria
from tests.offline.conftest import unevaluated, verify

IDS = [f"I{n}" for n in range(12)]
LATENCY = {"latency_p90_max_increase": 0.25}
RESULTS = {"P": {"passed": True}, "F": {"passed": False}}
RESULTS["?"] = {"passed": False, "scoring_failed": True}


def report(name, first="PPP", *, threshold=2, **fields):
    """A report whose first item has these runs. The other items pass every run."""

    def item(id, letters):
        runs = [
            {
                "input": {"question": f"About {id}", "id": id},
                "output": f"{name} answers",
                "assertions": [{"name": "Is polite", **RESULTS[letter]}],
            }
            for letter in letters
        ]
        policy = {"runs_per_item": len(letters), "pass_threshold": threshold}
        return {"dataset_item_id": id, "execution_policy": policy, "runs": runs}

    items = [item(id, first if id == IDS[0] else "P" * len(first)) for id in IDS]
    head = {"suite_passed": True, "items_total": len(IDS), "experiment_id": name}
    return head | {"experiment_name": name, "items": items, **fields}


def export(home, name, *, traced=IDS, trace=(), spans=(), **record):
    """An export of `evaluate` with trace files for the `traced` items."""
    items = [
        {
            "dataset_item_id": id,
            "trace_id": f"{name}-{id}",
            "dataset_item_data": {"id": id, "input": f"About {id}"},
            "evaluation_task_output": {"output": "Hello"},
            "feedback_scores": [{"name": "exact", "value": 1}],
        }
        for id in IDS
    ]
    experiment = {"id": name, "name": name, "dataset_name": "faq", **record}
    path = write(
        home / "experiments" / f"experiment_{name}.json", experiment=experiment, items=items
    )
    for id in traced:
        write(
            home / f"trace_{name}-{id}.json",
            trace={"id": f"{name}-{id}", **dict(trace)},
            spans=spans,
        )
    return path


def write(path, **document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def scored(*sources, **keys):
    marks = [{"name": "exact", "threshold": 1, "direction": "higher"}]
    return verify(*sources, policy={"evaluators": marks} | LATENCY | keys)


def tags(first):
    return pd.DataFrame({"item_id": IDS, "tags": [first] + [""] * (len(IDS) - 1)})


def test_item_tags_are_not_asked_for_where_they_cannot_matter():
    assert verify(report("a", "PPF"), report("b", "PPF")).status == "ship"
    assert verify(report("a", "FFF"), report("b")).status == "ship"
    no_safety = {"safety_tags": [], "max_missing": 1}
    for runs in ("PPF", "???"):
        assert verify(report("a"), report("b", runs), policy=no_safety).status == "ship"


@pytest.mark.parametrize(
    ("runs", "doubted", "if_safety"),
    [
        ("PFF", {"safety", "stability"}, "hold"),
        ("PPF", {"stability"}, "needs_review"),
        ("PP?", {"completeness"}, "insufficient_evidence"),
    ],
)
def test_an_item_that_opik_may_tag_as_safety_does_not_slip_through(runs, doubted, if_safety):
    sides, policy = (report("a"), report("b", runs)), {"pass_rate": 0.5}
    verdict = verify(*sides, policy=policy)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", doubted)
    assert IDS[0] in verdict.review_items["item_id"].dropna().tolist()
    assert "table of every item's id and tags" in verdict.next_step
    for tag, status in (("safety", if_safety), ("", "ship")):
        assert verify(sides[0], ov.load(sides[1], data=tags(tag)), policy=policy).status == status
    in_data = tags("").rename(columns={"tags": "data.tags"})
    for partial in (tags("")[1:], tags("")[["item_id"]], in_data, ov.load(report("c"))):
        candidate = ov.load(sides[1], data=partial)
        assert verify(sides[0], candidate, policy=policy).status == "needs_review"


def test_a_report_without_thresholds_does_not_pass_one_run_in_three():
    sides = report("a", threshold=None), report("b", "PFF", threshold=None)
    assert "pass_rate" in unevaluated(verify(*sides, policy={"safety_tags": []}))
    assert verify(*sides, pass_threshold=2).status == "hold"


def test_sides_with_other_run_counts_are_told_to_match_them():
    assert "same number of runs" in verify(report("a"), report("b", "PP")).next_step


def test_groups_by_tag_need_opiks_tags_once_an_item_regressed():
    sides = report("a", "P", threshold=1), report("b", "F", threshold=1)
    for side in sides:
        side["items"][1]["runs"][0]["input"] = {"tags": "x", "id": IDS[1]}
    sides[0]["items"][2]["runs"][0]["assertions"][0]["passed"] = False
    policy = {"subgroup_key": "tags", "safety_tags": [], "max_regressions": 1}
    verdict = verify(*sides, policy=policy)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"subgroups"})


def test_what_a_form_lacks_is_saved_with_it(tmp_path):
    saved = ov.load(report("b", "PPF")).save(tmp_path / "b.parquet")
    assert unevaluated(verify(report("a"), saved)) == {"stability"}


def test_a_figure_that_the_form_cannot_hold_does_not_apply_and_says_why(tmp_path):
    verdict = verify(report("a"), report("b"))
    assert verdict.status == "ship"
    assert "does not hold cost" in criteria(verdict)["cost"]["note"]

    (tmp_path / "ui.csv").write_text("id,dataset.input,a.status,b.status\n1,Hi,passed,passed\n")
    sides = (ov.load(tmp_path / "ui.csv", name=name) for name in "ab")
    note = criteria(verify(*sides, policy=LATENCY))["latency"]["note"]
    assert "does not hold latency" in note
    assert "Show the duration column" in note


@pytest.mark.parametrize(
    ("record", "lost"),
    [
        ({}, set()),
        ({"duration": "p50=25.0 p90=79.0 p99=97.9"}, {"latency"}),
        ({"total_estimated_cost_avg": 0.002}, {"cost"}),
    ],
)
def test_figures_that_an_export_left_behind_are_lost(tmp_path, record, lost):
    files = [export(tmp_path, name, traced=(), **record) for name in "ab"]
    verdict = scored(*files)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review" if lost else "ship", lost)
    off = {"latency_p90_max_increase": None, "cost_per_item_max_increase": None}
    assert scored(*files, **off).status == "ship"


def test_some_of_the_trace_files_can_fail_a_budget_but_not_pass_it(tmp_path):
    def exported(name, duration, traced):
        trace = {"duration": duration, "total_estimated_cost": 0.1}
        return export(tmp_path, name, traced=traced, trace=trace)

    baseline = exported("a", 100, IDS[:3])
    verdict = scored(baseline, exported("b", 100, IDS[:3]))
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"latency", "cost"})
    assert "a trace file for every run" in verdict.next_step
    assert scored(baseline, exported("c", 900, IDS[:3])).status == "hold"
    assert scored(exported("d", 100, IDS), exported("e", 100, IDS)).status == "ship"


def scored_trace(home, name, task, judge, **options):
    """An export whose traces hold a task and its scoring, each with these fields."""
    spans = [
        {"id": "T", "name": "task", **task},
        {"id": "S", "name": "metrics_calculation", **judge},
    ]
    trace = {"name": "evaluation_task", "span_count": 2}
    for figure in ("duration", "total_estimated_cost"):
        trace[figure] = task.get(figure, 0) + judge.get(figure, 0)
    return export(home, name, trace=trace, **{"spans": spans} | options)


@pytest.mark.parametrize(
    ("task", "judge", "by_task", "by_trace"),
    [(450, 2000, "hold", "ship"), (300, 4000, "ship", "hold")],
)
def test_budgets_are_the_tasks_unless_whole_traces_are_asked_for(
    tmp_path, task, judge, by_task, by_trace
):
    baseline = scored_trace(tmp_path, "a", {"duration": 300}, {"duration": 2000})
    candidate = scored_trace(tmp_path, "b", {"duration": task}, {"duration": judge})
    assert scored(baseline, candidate).status == by_task
    assert (
        scored(*(ov.load(side, task_only=False) for side in (baseline, candidate))).status
        == by_trace
    )


@pytest.mark.parametrize("spans", [[], [{"id": "T", "name": "task", "duration": 300}]])
def test_traces_that_lack_spans_leave_the_budgets_unevaluated(tmp_path, spans):
    figures = {"duration": 300, "total_estimated_cost": 0.1}
    verdict = scored(
        *(scored_trace(tmp_path, name, figures, figures, spans=spans) for name in "ab")
    )
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"latency", "cost"})
    assert "OPIK_PROJECT_NAME" in verdict.next_step


def test_tokens_without_a_price_are_no_saving(tmp_path):
    judge = {"duration": 1, "total_estimated_cost": 0.1}
    task = {"duration": 300, "usage": {"total_tokens": 100}}
    baseline = scored_trace(tmp_path, "a", task | {"total_estimated_cost": 0.1}, judge)
    candidate = ov.load(scored_trace(tmp_path, "b", task, judge))
    assert candidate.runs["unpriced"].all()
    assert not ov.load(baseline).runs["unpriced"].any()
    assert scored(baseline, candidate).status != "ship"


def test_an_export_records_that_it_ran_chosen_items(tmp_path):
    plan = json.dumps({"resumable": True, "nb_samples": len(IDS), "default_runs_per_item": 1})
    assert ov.load(export(tmp_path, "a", metadata={"_opik_resume": plan})).info.subset
    assert not ov.load(export(tmp_path, "b")).info.subset


def test_a_judge_named_by_a_config_on_one_side_and_by_spans_on_the_other_is_one(tmp_path):
    baseline = export(tmp_path, "a", metadata={"judge_model": "openai/gpt-5-nano"})
    candidate = export(tmp_path, "b")
    for model, status in (("gpt-5-nano-2025-08-07", "ship"), ("gpt-5", "blocked")):
        spans = [{"id": "S", "name": "metrics_calculation", "model": model}]
        write(tmp_path / "trace_b-I0.json", trace={"id": "b-I0"}, spans=spans)
        assert scored(baseline, candidate).status == status


def test_an_exports_config_does_not_hide_the_judge_that_answered(tmp_path):
    config = {"judge_model": "gpt-5-nano"}
    sides = [
        export(tmp_path, name, metadata=config, spans=[{"id": "S", **scoring}])
        for name, model in (("a", "gpt-5-nano"), ("b", "o3"))
        for scoring in [{"name": "metrics_calculation", "model": model}]
    ]
    assert ov.load(sides[1]).info.judge_model == "gpt-5-nano (o3 answered)"
    assert scored(*sides).status == "blocked"


def test_a_name_never_relabels_the_only_experiment_of_a_folder(tmp_path):
    file = export(tmp_path, "v7")
    with pytest.raises(ov.VerifyError, match="none is 'v8'"):
        ov.load(tmp_path, name="v8")
    assert ov.load(tmp_path, name="v7").name == "v7"
    assert ov.load(file, name="before").name == "before"


def test_experiments_of_one_name_are_listed_with_their_ids(tmp_path):
    for day, id in enumerate("ab", 1):
        dated = report(id, experiment_name="v8", generated_at=f"2026-01-0{day}")
        write(tmp_path / f"{id}.json", **dated)
    with pytest.raises(ov.VerifyError, match="'v8' with id a, 'v8' with id b"):
        ov.load(tmp_path, name="v8")


def test_a_folder_is_put_in_order_by_time_and_drops_nothing(tmp_path):
    write(tmp_path / "old.json", **report("old", generated_at="2026-01-01T12:00:00+05:00"))
    write(tmp_path / "new.json", **report("new", "FFF", generated_at="2026-01-01T08:00:00Z"))
    assert verify(tmp_path).status == "hold"
    write(tmp_path / "undated.json", **report("undated"))
    assert "holds 3 experiments" in repr(verify(tmp_path))


def test_a_suite_that_fits_one_report_alone_does_not_ship_the_pair():
    sides = report("a"), report("b")
    for run in (run for side in sides for item in side["items"] for run in item["runs"]):
        run["input"] = "A prompt"
    items = [{"id": id, "question": f"About {id}"} for id in IDS]
    verdict = verify(ov.load(sides[0], data=items[1:]), ov.load(sides[1], data=items))
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"completeness"})
    assert "get_version_view" in verdict.next_step
    assert verify(sides[0], ov.load(sides[1], data=items)).status == "ship"


def test_of_two_unreadable_files_the_baselines_fault_is_reported(tmp_path):
    (tmp_path / "slow.csv").write_text("id,passed\n" + "a,true\n" * 50_000 + "b,perhaps\n")
    (tmp_path / "empty.csv").touch()
    assert verify(tmp_path / "slow.csv", tmp_path / "empty.csv").reason.startswith("slow.csv")


def test_the_command_reads_a_folder_of_reports(tmp_path):
    for day, (name, runs) in enumerate((("a", "PPP"), ("b", "FFF")), 1):
        write(tmp_path / f"{name}.json", **report(name, runs, generated_at=f"2026-01-0{day}"))
    ran = CliRunner().invoke(main, [str(tmp_path), "--json"])
    assert (ran.exit_code, json.loads(ran.output)["status"]) == (1, "hold")
