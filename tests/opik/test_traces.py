"""What only traces and spans show, and what they correct in the rows."""

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources import waiting
from opik_verify_nb.sources.opik import rescoring, search, traces
from tests.standins.opik import Reply
from tests.standins.opik_store import JUDGE_TAG, new_id, now

EXACT = {"evaluators": [{"name": "exact", "threshold": 1, "direction": "higher"}]}


def figures(experiment):
    return experiment.runs[["duration_ms", "cost"]].drop_duplicates().to_numpy().tolist()


def searches(server):
    return [request for request in server.requests if request.path in ("spans", "traces")]


def span_searches(server):
    return sum(r.path == "spans" and "trace_id" in r.query["filters"] for r in server.requests)


def scored_pair(server):
    ids = server.add_pair()
    for trace in server.traces:
        server.scores[trace] = [{"name": "exact", "value": 1.0}]
    server.cache(*ids)
    return ids


def test_budgets_are_the_tasks_by_default(server, verify):
    suite = server.add_suite()
    ids = suite.add_experiment("a", task_ms=300), suite.add_experiment("b", task_ms=450)
    verdict, whole = verify(*ids), verify(*ids, task_only=False)
    assert (verdict.status, figures(verdict.candidate)) == ("hold", [[450, 0.001]])
    assert (whole.status, figures(whole.candidate)) == ("ship", [[950, 0.003]])


def test_a_plain_pair_takes_one_search_for_spans_and_no_list_of_its_traces(server, verify):
    verify(*server.add_pair())
    assert span_searches(server) == 1
    assert not any("experiment" in request.query["filters"] for request in searches(server))


def test_one_search_gives_a_small_pair_the_whole_traces_that_samples_give(
    server, verify, monkeypatch
):
    suite = server.add_suite()
    ids = suite.add_experiment("a"), suite.add_experiment("b", {2: "C", 5: "J"}, task_cost=None)
    sampled = verify(*ids, task_only=False)
    server.requests.clear()
    monkeypatch.setattr(traces, "FEW_RUNS", 24)
    whole = verify(*ids, task_only=False)
    assert span_searches(server) == 1
    assert whole.runs.equals(sampled.runs)
    assert whole.candidate.info == sampled.candidate.info


def test_a_trace_stands_in_only_if_no_scoring_ran_inside_it(server, verify):
    ids = server.add_pair()
    server.spans.clear()
    assert "task_only=False" in verify(*ids).next_step
    assert verify(*ids).status == "needs_review"
    for trace in server.traces.values():
        trace["name"] = "uploaded"
    verdict = verify(*ids)
    assert (verdict.status, set(verdict.runs["duration_ms"])) == ("ship", {800})
    assert verify(*ids, task_only=True).status == "blocked"


def test_a_slow_run_whose_task_span_is_lost_does_not_ship(server, verify):
    ids = server.add_pair()
    lost = next(id for id, span in reversed(server.spans.items()) if span["name"] == "task")
    del server.spans[lost]
    assert verify(*ids).status == "needs_review"


@pytest.mark.parametrize("task_only", [None, False])
def test_a_model_without_a_price_is_marked(server, task_only):
    suite = server.add_suite()
    priced, unpriced = suite.add_experiment("a"), suite.add_experiment("b", task_cost=None)
    assert not ov.load(priced, task_only=task_only).runs["unpriced"].any()
    assert ov.load(unpriced, task_only=task_only).runs["unpriced"].all()


@pytest.mark.parametrize("task_only", [None, False])
def test_scoring_that_raised_is_a_missing_result_whatever_the_exception(server, verify, task_only):
    ids = server.add_pair(dict.fromkeys(range(40), "F"), dict.fromkeys(range(30), "J"), items=40)
    error = {"exception_type": "KeyError"}
    aborted = {trace["id"] for trace in server.traces_of(ids[0])[:30]}
    for id in aborted:
        server.traces[id] |= {"output": None, "error_info": error}
    for span in server.spans.values():
        if span["trace_id"] in aborted and JUDGE_TAG in span.get("tags", ()):
            span["error_info"] = error
    verdict = verify(*ids, task_only=task_only)
    assert (verdict.runs["error"].count(), len(verdict.missing)) == (0, 30)


@pytest.mark.parametrize("cached", ["before", "after", "never"])
def test_deleted_traces_are_missing_results(server, verify, cached):
    ids = scored_pair(server)
    server.assertions.clear()
    server.cache(*ids)
    for trace in server.traces_of(ids[0])[:5]:
        del server.traces[trace["id"]], server.scores[trace["id"]]
    if cached == "after":
        server.cache(*ids)
    if cached == "never":
        server.cached.clear()
    read = ov.load(ids[0])
    assert (read.runs["state_unknown"].sum(), read.runs["error"].count()) == (5, 0)
    assert (read.checks["value"].count(), read.runs["duration_ms"].count()) == (7, 7)


def test_deleting_every_trace_does_not_hide_another_judge(server, verify):
    suite = server.add_suite()
    ids = suite.add_experiment("a"), suite.add_experiment("b", judge_model="o3")
    for trace in server.traces_of(ids[1]):
        del server.traces[trace["id"]]
    server.spans = {id: s for id, s in server.spans.items() if s["trace_id"] in server.traces}
    off = {"latency_p90_max_increase": None, "cost_per_item_max_increase": None}
    assert verify(*ids, policy=off).status != "ship"


def test_scores_are_the_traces_and_not_the_cached_rows(server, verify):
    ids = scored_pair(server)
    lowered, removed, *_ = (trace["id"] for trace in server.traces_of(ids[1]))
    server.scores[lowered] = [{"name": "exact", "value": 0.0}]
    server.scores[removed] = []
    verdict = verify(*ids, policy=EXACT)
    assert (verdict.status, len(verdict.regressions), len(verdict.missing)) == ("hold", 1, 1)


def test_a_first_score_behind_the_cache_is_seen(server):
    id, _ = server.add_pair()
    server.cache(id)
    server.scores[server.runs[id][0]["trace_id"]] = [{"name": "tone", "value": 0.25}]
    assert ov.load(id).checks["value"].dropna().tolist() == [0.25]


def test_runs_that_the_cached_rows_lack_are_waited_for_within_a_bound(server, verify, monkeypatch):
    ids = scored_pair(server)
    server.cached[ids[1]].pop()
    monkeypatch.setattr(waiting, "SETTLE_SECONDS", 0)
    assert "still arriving" in repr(verify(*ids))
    monkeypatch.setattr(waiting, "SETTLE_SECONDS", 60)
    monkeypatch.setattr(waiting, "pause", lambda seconds, why: server.cache(*ids))
    assert verify(*ids).status == "ship"


@pytest.mark.parametrize("task_only", [None, False])
@pytest.mark.parametrize("late", [1, 3])
def test_a_run_that_was_cached_during_a_pause_is_not_taken_for_whole(
    server, verify, monkeypatch, late, task_only
):
    items = [{"input": f"Question {n}", "tags": ["safety"]} for n in range(12)]
    ids = server.add_pair({11: "PPF"}, items=items, runs_per_item=3, pass_threshold=2)
    whole = verify(*ids, task_only=task_only).status
    server.cache(*ids)
    del server.cached[ids[1]][-late:]  # and Opik's count of the runs agrees
    monkeypatch.setattr(waiting, "pause", lambda seconds, why: server.cache(*ids))
    verdict = verify(*ids, task_only=task_only)
    assert (verdict.status, whole, len(verdict.candidate.runs)) == ("needs_review",) * 2 + (36,)


def test_rows_that_vanish_during_a_wait_are_asked_for_again(server, verify, monkeypatch):
    ids = scored_pair(server)
    server.cached[ids[1]].pop()
    empty, waits = Reply(200, {"content": [], "total": 0}), []

    def pause(seconds, why):
        waits.append(seconds)
        server.cache(*ids)

    server.intercept = lambda request: empty if request.is_compare and len(waits) == 1 else None
    monkeypatch.setattr(waiting, "pause", pause)
    assert verify(*ids).status == "ship"
    assert len(waits) == 2


def judge_again(
    server, runs, model, *, check="Is correct", passed=True, failed=False, project=None
):
    """Log what `evaluate_experiment` does, in the shape that a real Opik serves it."""
    result = {"name": check, "category_name": "suite_assertion", "scoring_failed": failed}
    for run in runs:
        if not failed:
            others = [each for each in server.assertions[run["id"]] if each["value"] != check]
            server.assertions[run["id"]] = [*others, {"value": check, "passed": passed}]
        logged = {"test_case": {"trace_id": run["id"]}, "score_results": [result]}
        trace = {"id": new_id(), "name": "metrics_calculation", "start_time": now()}
        trace["project_id"] = server.project_id(project) if project else run["project_id"]
        server.traces[trace["id"]] = trace | {"output": {"output": logged}}
        top = trace | {"id": new_id(), "trace_id": trace["id"]}
        call = top | {"id": new_id(), "name": "llm", "parent_span_id": top["id"], "model": model}
        server.spans |= {top["id"]: top, call["id"]: call}


@pytest.mark.parametrize(
    ("first_judge", "again", "judges"),
    [
        ("gpt-5-nano", [(12, "o3", {})], "o3"),
        ("gpt-5-nano", [(5, "o3", {})], "gpt-5-nano, o3"),
        ("gpt-5-nano", [(12, "o3", {"check": "Is short"})], "gpt-5-nano, o3"),
        ("gpt-5-nano", [(12, "o3", {"failed": True})], "gpt-5-nano"),
        ("o3", [(12, "gpt-4o", {}), (12, "gpt-5-nano", {})], "gpt-5-nano"),
    ],
)
def test_the_judge_is_whoever_gave_the_results_that_stand(
    server, verify, monkeypatch, first_judge, again, judges
):
    monkeypatch.setattr(rescoring, "CACHE_SECONDS", -60)
    suite = server.add_suite()
    ids = suite.add_experiment("a"), suite.add_experiment("b", judge_model=first_judge)
    for runs, model, options in again:
        judge_again(server, server.traces_of(ids[1])[:runs], model, **options)
    assert ov.load(ids[1]).info.judge_model == judges
    assert verify(*ids).status == ("ship" if judges == "gpt-5-nano" else "blocked")


def log_a_trace(server, project, at):
    id = new_id()
    server.traces[id] = {"id": id, "project_id": server.project_id(project), "start_time": at}


def test_a_judge_that_was_logged_to_any_other_project_is_found(server, verify, monkeypatch):
    monkeypatch.setattr(rescoring, "CACHE_SECONDS", -60)
    log_a_trace(server, "idle", "2020-01-01T00:00:00Z")
    ids = server.add_pair()
    judge_again(server, server.traces_of(ids[1]), "o3", project="a colleague's")
    log_a_trace(server, "production", now())
    assert "judge models" in repr(verify(*ids))
    searched = {request.query.get("project_name") for request in searches(server)}
    assert searched == {None, "Default Project", "a colleague's", "production"}

    server.intercept = lambda request: Reply(403) if request.path == "projects" else None
    assert verify(*ids).status == "blocked"


def test_a_busy_workspace_does_not_use_up_the_searches(server, verify):
    ids = server.add_pair()
    for number in range(40):
        log_a_trace(server, f"service {number}", now())
    assert verify(*ids).status == "ship"
    assert len(searches(server)) == 2 + rescoring.MAX_OTHER_PROJECTS


def test_a_config_does_not_hide_a_second_judge(server, verify):
    suite, config = server.add_suite(), {"judge_model": "openai/gpt-5-nano"}
    ids = [suite.add_experiment(name, metadata=config) for name in "ab"]
    *_, last_call = server.spans.values()
    last_call["model"] = "o3"
    assert ov.load(ids[1]).info.judge_model == "openai/gpt-5-nano (o3 also answered)"
    assert verify(*ids).status == "blocked"


def test_first_assertions_behind_the_cache_are_waited_for(server, verify, monkeypatch):
    ids = scored_pair(server)
    server.assertions.clear()
    server.cache(*ids)
    server.experiments[ids[0]]["assertion_scores"] = None
    server.experiments[ids[1]]["assertion_scores"] = None
    judge_again(server, server.traces_of(ids[1]), "gpt-5-nano", passed=False)
    monkeypatch.setattr(waiting, "SETTLE_SECONDS", 0)
    assert "still arriving" in repr(verify(*ids, policy=EXACT))


@pytest.mark.parametrize("project", [None, "a colleague's"])
def test_assertions_that_were_just_judged_again_are_waited_for(
    server, verify, monkeypatch, project
):
    ids = server.add_pair()
    server.cache(*ids)
    judge_again(server, server.traces_of(ids[1])[:1], "gpt-5-nano", passed=False, project=project)
    assert len(ov.load(ids[0]).runs) == 12  # the other experiment has nothing to wait for

    def a_minute_passes(seconds, why):
        server.cache(*ids)
        monkeypatch.setattr(rescoring, "CACHE_SECONDS", -60)

    monkeypatch.setattr(waiting, "pause", a_minute_passes)
    assert verify(*ids).status == "hold"


@pytest.mark.parametrize("task_only", [None, False])
def test_the_judge_is_found_in_traces_of_any_length(server, verify, monkeypatch, task_only):
    monkeypatch.setattr(search, "SEARCH_SIZE", 700)
    suite = server.add_suite(items=10)
    ids = suite.add_experiment("a"), suite.add_experiment("b", judge_model="o3")
    for task in [span for span in server.spans.values() if span["name"] == "task"]:
        steps = (task | {"id": new_id(), "parent_span_id": task["id"]} for _ in range(220))
        server.spans |= {step["id"]: step for step in steps}
    assert "judge models" in repr(verify(*ids, task_only=task_only))


def test_spans_logged_during_the_read_hide_none_of_ours(server, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SIZE", 12)
    id, _ = server.add_pair()
    last = server.traces_of(id)[-1]

    def log_another(request):
        span = {"id": new_id(), "trace_id": last["id"], "project_id": last["project_id"]}
        server.spans[span["id"]] = span

    server.intercept = lambda request: log_another(request) if request.path == "spans" else None
    assert figures(ov.load(id)) == [[300, 0.001]]


def test_traffic_in_a_long_pause_is_not_asked_for(server):
    id, _ = server.add_pair()
    run = server.runs[id][0]
    recent, old = run["trace_id"], f"019{run['trace_id'][3:]}"
    run["trace_id"] = old
    server.traces[old] = server.traces.pop(recent) | {"id": old}
    for span in server.spans.values():
        span["trace_id"] = span["trace_id"].replace(recent, old)
    assert figures(ov.load(id)) == [[300, 0.001]]
    assert span_searches(server) == 2


def test_at_most_thirty_searches_are_made_in_a_minute(server, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_SIZE", 6)
    id, waits = server.add_suite(items=33).add_experiment("run"), []
    monkeypatch.setattr(waiting, "pause", lambda seconds, why: waits.append(len(searches(server))))
    ov.load(id)
    assert waits[0] == 30


@pytest.mark.parametrize("release", ["1.10.5", "2.1.24"])
def test_traces_are_found_in_a_project_that_the_record_does_not_name(server, verify, release):
    server.release, server.interface = release, None
    suite = server.add_suite()
    ids = suite.add_experiment("a"), suite.add_experiment("b", task_ms=450)
    project = server.experiments[ids[0]].pop("project_id")
    server.experiments[ids[1]]["project_id"] = server.project_id("another")
    verdict = verify(*ids)
    assert (verdict.status, figures(verdict.candidate)) == ("hold", [[450, 0.001]])
    assert verdict.runs["trace_url"].str.contains(f"/projects/{project}/traces").all()


@pytest.mark.parametrize(
    ("release", "interface", "in_project"),
    [("2.1.24", "version_2", True), ("2.1.24", "version_1", False), ("1.10.5", None, False)],
)
def test_links_fit_the_ui_and_open_an_item(server, release, interface, in_project):
    server.release, server.interface = release, interface
    info = ov.load(server.add_pair()[0]).info
    home = f"{server.ui}/default" + f"/projects/{info.project_id}" * in_project
    assert info.item_url.format(baseline="A", candidate="B", item="I") == (
        f"{home}/experiments/{info.suite_id}/compare?experiments=%5B%22A%22%2C%22B%22%5D&row=I"
    )
