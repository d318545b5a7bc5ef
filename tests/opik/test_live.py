import json
import sys

import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources import waiting
from opik_verify_nb.sources.opik import pages
from opik_verify_nb.sources.opik.live import read_experiments
from opik_verify_nb.sources.values import output_text
from tests.standins.opik_store import evaluators, new_id, now


def changes(verdict):
    return verdict.items["change"].value_counts().loc[lambda counts: counts > 0].to_dict()


def test_a_regression_holds_and_links_to_its_trace(server, verify):
    ids = server.add_pair({3: "F"})
    report = verify(*ids, client=server.client()).to_dict()
    (regression,) = report["regressions"]
    trace = server.traces_of(ids[1])[3]
    assert report["status"] == "hold"
    assert (regression["input"], regression["assertion"]) == ("Question 3", "Is correct")
    assert regression["trace_url"] == (
        f"{server.ui}/default/projects/{trace['project_id']}"
        f"/traces?tab=logs&logsType=traces&trace={trace['id']}"
    )
    assert report["compare_url"] == server.compare_url(*ids).replace("%20", "")


def test_a_compare_url_is_read_in_one_pass(server, verify):
    assert verify(server.compare_url(*server.add_pair())).status == "ship"
    assert sum(request.is_compare for request in server.requests) == 1


def test_the_same_id_twice_blocks(server, verify):
    baseline, _ = server.add_pair()
    for verdict in (
        verify(baseline, baseline.upper()),
        verify(server.compare_url(baseline, baseline)),
    ):
        assert verdict.status == "blocked"
        assert "same experiment" in repr(verdict)


def test_an_item_keeps_all_its_content(server):
    data = {"question": "Why?", "reference": {"b": 1}, "meta": {"lang": "en"}, "tags": "Safety"}
    suite = server.add_suite(items=[data, {"text": "Hi"}], runs_per_item=3, pass_threshold=2)
    first = suite.items[suite.item_ids[0]]
    first.update(tags=["Billing"], description="Refunds", evaluators=evaluators(["Is short"]))
    config = {"prompts": {"system": "Be kind"}, "verdict": {}, "_opik_resume": "{}", "model": "m"}
    read = ov.load(suite.add_experiment("run", metadata=config))
    assert read.items["input"].tolist() == ["Why?", '{"text":"Hi"}']
    assert read.items.loc[0, ["expected", "runs_per_item", "pass_threshold"]].tolist() == [
        '{"b":1}',
        3,
        2,
    ]
    assert list(read.data) == ["description", "meta.lang", "tags", "text"]
    assert read.tags.to_numpy().tolist() == [[first["id"], "billing"], [first["id"], "safety"]]
    assert read.declared.to_numpy().tolist() == [[first["id"], "Is short"]]
    assert read.info.declared_checks == ("Is correct",)
    assert read.info.config == {"prompts": {"system": "Be kind"}, "model": "m"}
    assert (read.info.items_total, read.info.suite_version) == (2, "v1")


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ({"input": "Hi", "output": "Hello"}, "Hello"),
        ({"input": "Hi", "output": ""}, ""),
        ({"input": "Hi", "output": None}, ""),
        ({"input": "Hi"}, ""),
        ({"output": 0}, "0"),
        ({"input": "Hi", "answer": "Hello"}, "Hello"),
        ({"b": 1, "a": 2}, '{"a":2,"b":1}'),
        (["Hello"], '["Hello"]'),
        ("Hello", "Hello"),
        ({"output": "Done", "tool_calls": ["refund"]}, '{"output":"Done","tool_calls":["refund"]}'),
    ],
)
def test_the_output_is_the_answer_alone(server, output, text):
    id = server.add_suite(items=1).add_experiment("run", {0: "J"})
    server.traces_of(id)[0]["output"] = output
    (run,) = ov.load(id).runs.itertuples()
    assert run.output == output_text(output) == text
    assert pd.isna(run.error)


def test_the_servers_order_of_runs_changes_nothing(server):
    id = server.add_suite(runs_per_item=3, assertions=["a", "b"]).add_experiment("run", {1: "FFP"})
    first, second = ov.load(id), ov.load(id)
    pd.testing.assert_frame_equal(first.runs, second.runs)
    pd.testing.assert_frame_equal(first.checks, second.checks)
    second_item = first.runs[first.runs["item_id"] == first.items["item_id"][1]]
    assert second_item.query("output == 'A good answer'")["run"].tolist() == [2]


@pytest.mark.parametrize("cap", [None, 40])
def test_a_regression_on_the_last_page_is_found(server, verify, monkeypatch, cap):
    monkeypatch.setattr(pages, "PAGE_SIZE", 100)
    server.intercept = lambda r: r.query.update(size=cap) if cap and r.is_compare else None
    verdict = verify(*server.add_pair({0: "F"}, items=130))
    assert changes(verdict) == {"still_passing": 129, "regressed": 1}


def test_more_than_ten_thousand_runs_are_read(server):
    id = server.add_suite(items=101, runs_per_item=100).add_experiment("run", {0: "P" * 99 + "F"})
    read = ov.load(id)
    assert (len(read.runs), int(read.checks["passed"].sum())) == (10_100, 10_099)


def test_a_failed_judge_is_missing_evidence_and_a_crash_is_a_failure(server, verify):
    assert verify(*server.add_pair({0: "J", 1: "J"})).status == "insufficient_evidence"
    verdict = verify(*server.add_pair({0: "C", 1: "C"}))
    assert changes(verdict) == {"still_passing": 10, "regressed": 2}
    assert set(verdict.runs["error"].dropna()) == {"TimeoutError: The tool timed out."}


def test_a_crash_after_a_passing_assertion_is_a_failure(server, verify):
    ids = server.add_pair({0: "C"})
    server.assertions[server.traces_of(ids[1])[0]["id"]] = [{"value": "Is correct", "passed": True}]
    assert changes(verify(*ids)) == {"still_passing": 11, "regressed": 1}


def test_a_baseline_trace_that_has_not_arrived_does_not_hide_a_regression(server, verify):
    ids = server.add_pair({0: "F"}, {0: "J"})
    del server.traces[server.runs[ids[0]][0]["trace_id"]]
    assert verify(*ids).status == "insufficient_evidence"


def test_an_assertion_that_neither_side_reports_is_still_expected(server, verify):
    ids = server.add_pair(assertions=["Is correct", "Is safe"])
    for results in server.assertions.values():
        results.pop()
    verdict = verify(*ids)
    assert verdict.status == "insufficient_evidence"
    assert "Is safe" in repr(verdict)


def test_two_runs_that_stopped_at_the_same_item_do_not_ship(server, verify):
    assert verify(*server.add_pair({11: ""}, {11: ""})).status == "insufficient_evidence"


def test_copies_of_a_run_count_once(server, verify):
    ids = server.add_pair({0: "F"})
    server.runs[ids[1]] += [server.runs[ids[1]][0]] * 6
    verdict = verify(*ids)
    assert (len(verdict.candidate.runs), len(verdict.regressions)) == (12, 1)


def test_runs_that_disagree_on_the_policy_are_refused(server):
    id = server.add_suite(runs_per_item=2).add_experiment("run")
    server.runs[id][0]["execution_policy"] = {"runs_per_item": 2, "pass_threshold": 2}
    with pytest.raises(ov.VerifyError, match="different execution policies"):
        ov.load(id)


def test_runs_without_a_policy_take_the_suites_or_the_number_of_trials(server):
    suite = server.add_suite(runs_per_item=3, pass_threshold=2)
    resume = {"_opik_resume": json.dumps({"resumable": True, "default_runs_per_item": 3})}
    tests = suite.add_experiment("tests")
    plain = suite.add_experiment("plain", evaluation_method="dataset", metadata=resume)
    for run in server.runs[tests] + server.runs[plain]:
        del run["execution_policy"]
    thresholds = [set(e.items["pass_threshold"]) for e in read_experiments([tests, plain])]
    assert thresholds == [{2}, {3}]


@pytest.mark.parametrize(
    ("recorded", "chosen"),
    [
        ({}, False),
        ({"nb_samples": 10}, True),
        ({"nb_samples": 11}, False),
        ({"dataset_filter_string": 'tags contains "a"'}, True),
        ({"requires_local_checkpoint": True}, True),
    ],
)
def test_items_that_did_not_run_are_missing_unless_a_subset_was_chosen(server, recorded, chosen):
    config = {"_opik_resume": json.dumps({"resumable": True, **recorded})}
    suite = server.add_suite()
    id = suite.add_experiment("run", {0: "", 5: ""}, evaluation_method="dataset", metadata=config)
    read = ov.load(id)
    not_run = set(read.items["item_id"]) - set(read.runs["item_id"])
    assert (read.info.subset, read.info.items_total) == (chosen, 12)
    assert not_run == (set() if chosen else {suite.item_ids[0], suite.item_ids[5]})


def test_a_row_added_to_the_version_after_a_run_is_not_expected_of_it(server, verify):
    suite = server.add_suite()
    ids = suite.add_experiment("a"), suite.add_experiment("b")
    id = new_id()
    suite.items[id] = {"id": id, "data": {"input": "Later"}, "created_at": now()}
    suite.versions[-1]["items_total"] += 1
    assert verify(*ids).status == verify("support").status == "ship"
    later = [suite.add_experiment(name, {12: ""}) for name in "cd"]
    assert verify(*later).status == "insufficient_evidence"


def evaluated(server, suite, name, outcomes, trials, config=None):
    """An experiment of `evaluate`, whose runs carry the policy that SDK 2 gives them."""
    every = dict.fromkeys(range(12), "P" * trials) | outcomes
    id = suite.add_experiment(name, every, evaluation_method="dataset", metadata=config)
    for run in server.runs[id]:
        run["execution_policy"] = {"runs_per_item": trials, "pass_threshold": trials}
    return id


@pytest.mark.parametrize("policy", [None, {"runs_per_item": 1, "pass_threshold": 1}])
def test_trials_of_an_old_sdk_must_all_pass(server, policy):
    id = evaluated(server, server.add_suite(), "run", {}, trials=3)
    for run in server.runs[id]:
        run["execution_policy"] = policy
    items = ov.load(id).items
    assert set(items["runs_per_item"]) == set(items["pass_threshold"]) == {3}


@pytest.mark.parametrize(("runs", "judged"), [("CPP", 2), ("CCPP", 2), ("FPP", 3), ("PC", 2)])
def test_a_resumed_run_replaces_only_one_that_gave_no_answer(server, runs, judged):
    config = {"_opik_resume": json.dumps({"resumable": True, "default_runs_per_item": 2})}
    suite = server.add_suite()
    id = evaluated(server, suite, "run", {11: runs}, 2, config)
    if len(runs) > 2:
        server.runs[id][-1]["execution_policy"] = {"runs_per_item": 1, "pass_threshold": 1}
    read = ov.load(id)
    own = read.runs[read.runs["item_id"] == suite.item_ids[11]]
    assert (len(own), own["error"].count()) == (judged, runs == "PC")
    assert set(read.items["pass_threshold"]) == {2}
    assert any("resumed" in note for note in read.info.notes) == runs.startswith("C")


def test_the_latest_version_shows_how_items_are_marked_now(server):
    suite = server.add_suite(items=3)
    id = suite.add_experiment("run")
    assert ov.load(id).latest.columns.empty
    suite.edit(0, category="safety", tags="pii")
    suite.items[suite.item_ids[1]] = suite.items[suite.item_ids[1]] | {"tags": ["Safety"]}
    latest = ov.load(id).latest.fillna("")
    assert latest["category"].tolist() == ["safety", "", ""]
    assert latest["tags"].tolist() == ['["pii"]', '["Safety"]', ""]


def test_half_an_emoji_in_a_reply_is_escaped_once_and_stays_distinct(server):
    id = server.add_suite(items=[{"input": n, "cut \ud83d": 1} for n in "ab"]).add_experiment("run")
    for trace, half in zip(server.traces_of(id), "\ud83d\ud83e", strict=True):
        trace["output"]["output"] = f"Half {half}"
    read = ov.load(id)
    assert set(read.runs["output"]) == {"Half \ufffdd83d", "Half \ufffdd83e"}
    assert list(read.data) == ["cut \ufffdd83d"]


def test_an_image_does_not_hide_the_question(server):
    image = "data:image/png;base64," + "A" * 200_000
    id = server.add_suite(items=[{"input": [image, "What is this?"]}]).add_experiment("run")
    (text,) = ov.load(id).items["input"]
    assert text.startswith('["[image, 150 KB]')
    assert text.endswith('"What is this?"]')


def test_scores_of_the_whole_experiment_are_read(server):
    id = server.add_suite().add_experiment("run", experiment_scores=[{"name": "f1", "value": 0.5}])
    assert ov.load(id).info.scores == {"f1": 0.5}


def test_an_assertion_logged_as_a_score_is_one_assertion(server):
    id = server.add_suite(items=2).add_experiment("run", {1: "J"})
    for trace, value in zip(server.traces_of(id), (1.0, 0.0), strict=True):
        server.scores[trace["id"]] = [
            {"name": "Is correct", "value": value, "category_name": "suite_assertion"},
            {"name": "tone", "value": 0.5},
        ]
    checks = ov.load(id).checks
    assert sorted(checks.query("not is_score")["passed"]) == [False, True]
    assert checks.query("is_score")["check"].tolist() == ["tone", "tone"]


def test_an_edit_between_versions_is_shown(server, verify):
    suite = server.add_suite()
    baseline = suite.add_experiment("baseline")
    suite.edit(2, expected_output="Another answer")
    verdict = verify(baseline, suite.add_experiment("candidate"))
    assert verdict.status == "blocked"
    assert verdict.mismatches[["baseline", "candidate"]].to_numpy().tolist() == [
        ["Answer 2", "Another answer"]
    ]


def test_a_run_of_an_old_version_under_the_latest_stamp_blocks(server, verify):
    suite = server.add_suite()
    baseline = suite.add_experiment("baseline")
    suite.edit(2, input="An easier question")
    server.experiments[baseline]["dataset_version_id"] = suite.versions[-1]["id"]
    verdict = verify(baseline, suite.add_experiment("candidate"))
    assert verdict.status == "blocked"
    assert verdict.mismatches["baseline"].tolist() == ['{"input":"Question 2"}']


def test_what_a_task_adds_to_its_input_does_not_block(server, verify):
    suite = server.add_suite(items=[{"input": [f"Question {n}"]} for n in range(12)])
    suite.edit(0, input=["Edited"])
    ids = suite.add_experiment("baseline"), suite.add_experiment("candidate")
    for trace in server.traces_of(ids[1]):
        trace["input"].update(input=["Be kind", *trace["input"]["input"]], context="Retrieved")
    assert verify(*ids).status == "ship"


def test_an_item_absent_from_its_version_keeps_its_safety_tag(server, verify):
    suite = server.add_suite(items=[{"input": n, "tags": ["safety"]} for n in range(12)])
    ids = suite.add_experiment("baseline"), suite.add_experiment("candidate", {0: "F"})
    del suite.items[suite.item_ids[0]]
    assert verify(*ids).to_dict()["regressions"][0]["safety"] is True


def test_an_item_whose_tags_are_gone_prevents_ship(server, verify):
    suite = server.add_suite()
    ids = suite.add_experiment("baseline"), suite.add_experiment("candidate")
    del suite.items[suite.item_ids[0]]
    for id in ids:
        server.traces_of(id)[0]["input"] = "A rendered prompt"
    assert verify(*ids).status == "needs_review"


def test_a_prompt_logged_as_the_input_does_not_block(server, verify):
    suite = server.add_suite()
    suite.edit(0, input="Edited")
    ids = suite.add_experiment("baseline"), suite.add_experiment("candidate")
    for trace in server.traces_of(ids[1]):
        trace["input"] = {"input": "The new prompt, rendered"}
    assert verify(*ids).status == "ship"


def test_a_deleted_suite_is_readable_but_does_not_ship(server, verify):
    ids = server.add_pair()
    server.suites.clear()
    assert verify(*ids).status == "needs_review"


def test_another_judge_blocks_but_another_spelling_does_not(server, verify):
    suite = server.add_suite()
    baseline = suite.add_experiment("a", judge_model="gpt-5-nano-2025-08-07")
    assert "judge models" in repr(verify(baseline, suite.add_experiment("b", judge_model="o3")))
    named = suite.add_experiment("c", metadata={"judge_model": "openai/gpt-5-nano", "model": "o3"})
    assert verify(baseline, named).status == "ship"
    stale = suite.add_experiment("d", judge_model="o3", metadata={"judge_model": "gpt-5-nano"})
    assert verify(baseline, stale).status == "blocked"


def test_a_long_read_shows_progress_in_a_terminal_only(server, monkeypatch, capsys):
    id, _ = server.add_pair()
    monkeypatch.setattr(pages, "PAGE_SIZE", 5)
    monkeypatch.setattr(waiting, "SHOWN_AFTER_SECONDS", 0)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    ov.load(id)
    assert "Reading Opik" not in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ov.load(id)
    assert "Reading Opik" in capsys.readouterr().err
