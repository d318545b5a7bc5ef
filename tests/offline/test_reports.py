"""Reports of `run_tests`, and results in memory."""

import copy
import json
import shutil
import subprocess
import sys
from base64 import b64decode
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.offline.conftest import unevaluated, verify
from tests.tables.compare import assert_same_frames


def report_of(forms):
    return json.loads(forms["report"].read_text(encoding="utf-8"))


def runs_of(report):
    return [run for item in report["items"] for run in item["runs"]]


def run_again(forms):
    """The same results as another experiment, with traces of its own."""
    report = report_of(forms) | {"experiment_id": "another"}
    for run in runs_of(report):
        run["trace_id"] += "-again"
    return report


def test_a_run_without_assertions_is_not_the_pass_that_the_sdk_calls_it(made):
    report = report_of(made.same)
    runs_of(report)[4].update(assertions=[], passed=True)
    verdict = verify(made.base["report"], report, policy={"min_items": 5})
    assert verdict.status == "insufficient_evidence"
    assert verdict.items["change"].value_counts()["missing"] == 1


@pytest.mark.parametrize("form", ["result", "report", "export"])
def test_a_judge_that_failed_on_both_sides_leaves_the_item_missing(made, form):
    first = ov.load(made.unjudged[form])
    again = run_again(made.unjudged)
    verdict = verify(first, again, policy={"min_items": 5})
    assert verdict.status == "insufficient_evidence"
    assert first.checks["reason"].str.startswith("LLM infrastructure error").sum() == 1


def test_a_failed_scoring_is_missing_whatever_its_reason(made):
    report = report_of(made.base)
    runs_of(report)[0]["assertions"][0].update(scoring_failed=True, passed=False, reason="Odd.")
    assert ov.load(report).checks["passed"].isna().sum() == 1


def test_a_task_that_returns_its_own_input_loses_tags_and_blocks_nothing(made):
    again = run_again(made.steady)
    for run in runs_of(again):
        run["input"] = "Another prompt"
    policy = {"min_items": 2}
    verdict = verify(made.steady["report"], again, policy=policy)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"safety"})
    assert "data=suite" in verdict.next_step
    assert set(verdict.runs["run.input"]) == {"q0", "q1", "Another prompt"}

    ids = verdict.items["item_id"]
    for data in (
        made.repeated,
        made.repeated.get_items(),
        pd.DataFrame({"item_id": ids, "tags": ""}),
    ):
        sides = (ov.load(side, data=data) for side in (made.steady["report"], again))
        assert verify(*sides, policy=policy).status == "ship"


def test_an_item_edited_between_two_reports_blocks(made):
    edited = report_of(made.same)
    runs_of(edited)[0]["input"]["meta"]["lang"] = "fr"
    verdict = verify(made.base["report"], edited)
    assert verdict.status == "blocked"
    assert verdict.mismatches["field"].tolist() == ["data.meta.lang"]


def test_sorted_keys_do_not_turn_the_tasks_additions_into_a_difference(made):
    sides = [json.loads(json.dumps(report_of(f), sort_keys=True)) for f in (made.base, made.same)]
    verdict = verify(*sides)
    assert verdict.status == "ship"
    assert verdict.items["safety"].sum() == 2


def test_the_suite_undoes_a_reply_that_the_task_appended_to_the_messages(made):
    sides = [report_of(made.base), report_of(made.same)]
    for reply, report in zip(("Hello", "Hi"), sides, strict=True):
        for run in runs_of(report):
            run["input"]["question"] = ["Ask", reply]
    items = made.suite.get_items()
    for item in items:
        item["data"]["question"] = ["Ask"]
    blocked = verify(*sides)
    assert blocked.status == "blocked"
    assert "data=suite" in blocked.next_step
    assert verify(*(ov.load(side, data=items) for side in sides)).status == "ship"


def test_a_report_with_an_item_taken_out_is_refused(made):
    report = report_of(made.worse)
    del report["items"][0]
    with pytest.raises(ov.VerifyError, match="counts 10 items but holds 9"):
        ov.load(report)


def test_links_lead_to_the_server_without_credentials(made):
    report = report_of(made.base)
    report["experiment_url"] = report["experiment_url"].replace("://", "://user:secret@")
    experiment = ov.load(report)
    assert "secret" not in repr(experiment.info)
    assert ov.load(experiment.url).experiment_id == report["experiment_id"]
    link = urlsplit(experiment.runs["trace_url"][0])
    query = parse_qs(link.query)
    assert query["trace_id"] == [experiment.runs["trace_id"][0]]
    assert b64decode(query["path"][0]).decode() == made.server.url + "/"
    assert ov.load(report | {"experiment_url": "javascript:x/a/experiments/b/compare"}).url is None


def test_a_verdict_on_results_in_memory_can_be_recorded(made):
    verify(made.steady["result"], made.slipping["result"]).record()
    record = made.server.experiments[made.slipping["live"].experiment_id]
    assert record["metadata"]["verdict"]["status"] == "hold"


def test_half_an_emoji_is_read_wherever_it_stands(made, tmp_path):
    report, cut = report_of(made.base), "Cut \ud83d"
    report["experiment_name"] = cut
    run = runs_of(report)[0]
    run["output"] = run["input"]["question"] = cut
    run["assertions"][0].update(name=cut, reason=cut)
    (tmp_path / "cut.json").write_text(json.dumps(report))
    found = ov.load(tmp_path / "cut.json")
    texts = (
        found.runs["output"],
        found.items["input"],
        found.checks["check"],
        found.checks["reason"],
    )
    for column in (*texts, [found.name]):
        assert "Cut \ufffdd83d" in list(column)


def test_a_result_keeps_tool_calls_and_the_scores_of_the_whole_experiment(made):
    from opik.evaluation.metrics.score_result import ScoreResult

    result = copy.deepcopy(made.sums["result"])
    for test in result.test_results:
        test.test_case.task_output = {"input": "?", "output": "Done", "tool_calls": ["refund"]}
    result.experiment_scores = [ScoreResult("f1", 0.5), ScoreResult("x", 0, scoring_failed=True)]
    experiment = ov.load(result)
    assert set(experiment.runs["output"]) == {'{"output":"Done","tool_calls":["refund"]}'}
    assert experiment.info.scores == {"f1": 0.5}


def test_an_image_in_a_report_is_named_and_the_question_after_it_is_kept(made):
    report = report_of(made.base)
    picture = "data:image/png;base64," + "A" * 200_000
    runs_of(report)[0]["input"]["question"] = runs_of(report)[0]["output"] = f"{picture} What?"
    experiment = ov.load(report)
    for column in (experiment.items["input"], experiment.runs["output"]):
        assert column.str.fullmatch(r"\[image, 150 KB\]#\w+ What\?").sum() == 1


def test_a_folder_of_reports_is_read_by_date_and_picked_from_by_name(made, tmp_path):
    shutil.copy(made.base["report"], tmp_path / "z.json")
    shutil.copy(made.worse["report"], tmp_path / "a.json")
    verdict = verify(tmp_path)
    assert (verdict.baseline.name, verdict.status) == ("base", "hold")
    with pytest.raises(ov.VerifyError, match="'worse', 'base'"):
        ov.load(tmp_path)
    assert_same_frames(ov.load(tmp_path, name="worse"), ov.load(made.worse["report"]))


def test_work_on_files_does_not_import_opik(made):
    paths = [str(made.base[form]) for form in ("report", "export", "ui_csv", "ui_json")]
    code = (
        "import sys, opik_verify_nb as ov; [ov.load(path) for path in sys.argv[1:]];"
        "print(*{'opik', 'litellm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True).strip() == ""
