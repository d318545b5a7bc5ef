import hashlib
import html
import sys
import time
from collections import Counter
from datetime import datetime

import pytest
from langfuse import Evaluation, Langfuse

import opik_verify_nb as ov
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources import http
from opik_verify_nb.sources.langfuse.result import read_result
from opik_verify_nb.sources.langfuse.stored import read_experiments
from tests.langfuse.suite import ITEMS, LOCAL, correct, double, polite, run
from tests.standins.langfuse import LangfuseStandIn

JUNE = "2026-06-01T00:00:00.000Z"


def read(result, **options):
    [experiment] = read_experiments([f"langfuse:{result.experiment_id}"], **options)
    return experiment


def refusal(reference="langfuse:any", **options):
    with pytest.raises(VerifyError) as raised:
        read_experiments([reference], **options)
    return raised.value


def test_a_stored_experiment_has_its_items_scores_and_links(server, client, dataset):
    result = run(dataset, "v1", double(wrong={3}), metadata={"judge_model": "j1"})
    experiment = read(result, client=client)
    info, runs = experiment.info, experiment.runs
    assert (info.name, info.suite_name, info.suite_id) == ("v1", "sums", "id-sums")
    assert (info.project_id, info.judge_model, info.export_complete) == ("project-1", "j1", True)
    assert info.url == result.experiment_url
    assert info.compare_url.format(baseline=result.experiment_id, candidate="x") == (
        f"{result.experiment_url}&c=x"
    )
    failed = experiment.checks[~experiment.checks["passed"]]
    assert failed[["check", "is_score", "value", "reason"]].values.tolist() == [
        ["correct", False, 0.0, "got -1"]
    ]
    wrong = runs.merge(failed[["item_id", "run"]]).iloc[0]
    assert wrong["item_id"] == "q03"
    assert wrong["trace_url"] == client.get_trace_url(trace_id=result.item_results[3].trace_id)
    assert not runs["state_unknown"].any()
    assert experiment.tags.values.tolist() == [["q00", "safety"]]
    assert experiment.data["size.digits"].tolist() == [1] * 10 + [2] * 2
    text = '{"expectedOutput":2,"input":{"n":1},"metadata":{"size":{"digits":1},"tags":[]}}'
    assert experiment.items["content_sha256"][1] == hashlib.sha256(text.encode()).hexdigest()


def test_a_regressed_item_opens_in_the_compare_view(dataset, tmp_path):
    before, after = run(dataset, "v1"), run(dataset, "v2", double(wrong={3}))
    ov.verify(read(before), read(after)).to_html(page := tmp_path / "report.html")
    assert (
        f"{before.experiment_url}&c={after.experiment_id}&peek=q03"
        f"&peekExperimentId={after.experiment_id}&traceId={after.item_results[3].trace_id}"
    ) in html.unescape(page.read_text(encoding="utf-8"))


def test_half_an_emoji_is_escaped_once(server, dataset):
    result = run(dataset, "v1")
    server.experiments[result.experiment_id] |= {"name": "v1 \ud83d", "metadata": {"p": "\ud83d"}}
    info = read(result).info
    assert (info.name, info.config) == ("v1 \ufffdd83d", {"p": "\ufffdd83d"})
    assert info.notes[0].startswith(f"{info.name} recorded")


def test_stored_and_in_memory_items_agree(dataset):
    result = run(dataset, "v1")
    stored, in_memory = read(result), read_result(result, dataset=dataset)
    # Only a trace shows what the task was given.
    assert stored.items.drop(columns="task_input").equals(
        in_memory.items.drop(columns="task_input")
    )
    assert stored.data.equals(in_memory.data)


def test_cost_and_latency_leave_out_the_judge(server, client):
    def spend(dollars):
        client.start_observation(
            name="llm", as_type="generation", cost_details={"total": dollars}
        ).end()

    def task(*, item):
        spend(0.25)
        with client.start_as_current_observation(name="tool"):
            spend(0.5)
        time.sleep(0.02)

    def judge(**_):
        spend(100)
        time.sleep(0.5)
        return Evaluation(name="fine", value=0.5)

    server.put_dataset("one", ITEMS[:1])
    runs = read(run(client.get_dataset("one"), "v1", task, [judge])).runs
    assert runs["cost"].item() == 0.75
    assert 19 <= runs["duration_ms"].item() < 500


def test_a_crashed_task_is_a_crashed_run_and_an_item_without_input_has_none(server, client):
    server.put_dataset("gaps", [*ITEMS, {"id": "blank"}])
    experiment = read(run(client.get_dataset("gaps"), "v1", double(crash={4})))
    runs = experiment.runs.set_index("item_id")
    assert runs["error"].dropna().to_dict() == {"q04": "model is down"}
    assert runs["cost"].isna().all()
    assert set(experiment.items["item_id"]) - set(runs.index) == {"blank"}


def test_every_page_is_read(server, dataset):
    def many(**_):
        return [Evaluation(name=f"s{n}", value=0.5) for n in range(55)]

    result = run(dataset, "v1", evaluators=[many, correct])
    for number in range(7):
        server.put_dataset(f"other {number}", [])
    server.datasets["sums"] = server.datasets.pop("sums")
    server.page_size = 7
    experiment = read(result)
    assert (len(experiment.items), len(experiment.runs)) == (12, 12)
    assert experiment.items["content_sha256"].notna().all()
    assert len(experiment.checks) == 12 * 56


def test_an_empty_page_with_a_cursor_is_not_the_end(server, dataset):
    result = run(dataset, "v1")
    server.faults["experiment-items"].append((200, {}, '{"data": [], "meta": {"cursor": "0"}}'))
    assert len(read(result).runs) == 12


def test_a_rate_limit_is_waited_out_in_sight(server, dataset, waits, capsys):
    result = run(dataset, "v1")
    server.faults["v3/scores"] += [(429, {"Retry-After": 7}, "{}"), (503, {"Retry-After": 1}, "")]
    assert len(read(result).checks) == 12
    assert waits == [7, 1]
    assert "7 s for Langfuse's rate limit" in capsys.readouterr().err


def test_a_rate_limit_that_stays_ends_the_read(server, waits):
    server.faults["experiments"] += [(429, {"Retry-After": 86400}, "{}")] * 50
    assert "429" in refusal().message
    assert waits == [60] * (http.ATTEMPTS - 1)


def test_a_reused_run_name_is_refused(dataset):
    run(dataset, "nightly")
    again = run(dataset, "nightly", double(wrong={3}))
    assert refusal(again.experiment_url).code == "merged_runs"


@pytest.mark.parametrize(
    "route", ["experiments", "experiment-items", "v3/scores", "v2/observations", "dataset-items"]
)
def test_a_faulty_route_never_gives_part_of_an_experiment(server, dataset, waits, route):
    url = run(dataset, "v1").experiment_url
    for reply, said in [
        ((500, {}, server.secret_key), "HTTP 500"),
        ((404, {}, "{}"), "v4 mode"),
        ((302, {"Location": f"{server.url}/sign-in"}, ""), "HTTP 302"),
        ((200, {}, "<html>Sign in</html>"), "not from its API"),
        ((200, {}, '{"data": [{"id": 1}]}'), "not from its API"),
        ((200, {}, '{"data": [], "meta": {"cursor": "again"}}'), "without end"),
    ]:
        server.faults[route] = [reply] * 9
        error = str(refusal(url))
        assert said in error
        assert server.secret_key not in error


@pytest.mark.parametrize(
    ("route", "edit", "said"),
    [
        ("experiment-items", lambda reply: reply["data"].pop(), "but 11 were sent"),
        ("experiment-items", lambda reply: reply["data"][0].update(endTime=None), "not ended"),
        ("v2/observations", lambda reply: reply["data"].clear(), "not arrived"),
        ("dataset-items", lambda reply: reply["data"].pop(), "but sent 11"),
    ],
)
def test_a_read_that_falls_short_is_refused(server, dataset, route, edit, said):
    url = run(dataset, "v1").experiment_url
    server.edits[route] = edit
    assert said in refusal(url).message


def test_an_experiment_that_grows_during_the_read_is_refused(server, dataset):
    url, counts = run(dataset, "v1").experiment_url, [12, 13]
    server.edits["experiments"] = lambda reply: reply["data"][0].update(itemCount=counts.pop(0))
    assert "changed while" in refusal(url).message


def test_a_slow_server_times_out(server, monkeypatch, waits):
    monkeypatch.setattr(http, "SILENCE_SECONDS", 0.05)
    server.edits["experiments"] = lambda reply: time.sleep(0.2)
    assert "in time" in refusal().message


def test_the_dataset_is_read_at_the_recorded_version(server, client):
    server.put_dataset("sums", [{**ITEMS[0], "expectedOutput": 9}], at="2026-07-01T00:00:00Z")
    dataset = client.get_dataset("sums", version=datetime.fromisoformat(JUNE))
    result = run(dataset, "v1")
    experiment = read(result)
    assert experiment.info.suite_version == JUNE
    assert read_result(result, dataset=dataset).info.suite_version == JUNE
    assert experiment.items["expected"].tolist() == [str(2 * n) for n in range(12)]


def test_an_item_edited_before_an_unpinned_run_keeps_what_it_ran_with(server, dataset):
    server.put_dataset("sums", [{**ITEMS[0], "expectedOutput": 9}, *ITEMS[1:-1]], at=JUNE)
    experiment = read(run(dataset, "v1"))
    assert experiment.items["expected"][0] == "0"
    assert experiment.items["content_sha256"].isna().tolist() == [True, *[False] * 10, True]
    assert not experiment.info.export_complete


def test_local_items_are_read_but_not_known_to_be_complete(client):
    data = [*LOCAL, {**LOCAL[1], "expected_output": 5, "metadata": {"tags": ["safety"]}}]
    result = run(client, "v1", data=data)
    experiment = read(result)
    assert len(experiment.items) == 13
    assert experiment.tags["tag"].tolist() == ["safety"]
    assert list(experiment.info.losses) == ["items"]
    assert experiment.items["content_sha256"].isna().all()
    in_memory = read_result(result, dataset=data)
    assert len(set(experiment.items["item_id"]) & set(in_memory.items["item_id"])) == 11


def test_experiments_inside_one_trace_keep_their_own_scores(client, dataset):
    with client.start_as_current_observation(name="release job"):
        good, bad = run(dataset, "v1"), run(dataset, "v2", double(wrong={1, 2}))
    assert read(good).checks["passed"].tolist().count(True) == 12
    assert read(bad).checks["passed"].tolist().count(True) == 10


@pytest.mark.parametrize("source", ["ANNOTATION", "API"])
def test_a_score_added_to_one_item_is_read_but_not_owed_by_the_others(server, dataset, source):
    result = run(dataset, "v1")
    server.add_score("seen", False, result.item_results[0].trace_id, source=source)
    experiment = read(result)
    seen = experiment.checks.query("check == 'seen'")
    assert (seen["value"].tolist(), seen["is_score"].tolist()) == ([0], [source == "ANNOTATION"])
    assert experiment.info.declared_checks == ()


def test_a_score_on_a_span_inside_the_task_is_the_runs(server, client, dataset):
    def task(*, item):
        with client.start_as_current_observation(name="llm", as_type="generation") as call:
            call.score(name="grounded", value=float(item.id != "q04"), data_type="BOOLEAN")

    checks = read(run(dataset, "v1", task, [])).checks
    assert checks.loc[~checks["passed"], "item_id"].tolist() == ["q04"]


def test_tokens_without_a_price_are_marked(client, dataset):
    def task(*, item):
        price = {} if item.id == "q04" else {"cost_details": {"total": 0.5}}
        usage = {"usage_details": {"input": 9}}
        client.start_observation(name="llm", as_type="generation", **usage, **price).end()

    runs = read(run(dataset, "v1", task)).runs
    assert runs.loc[runs["unpriced"], "item_id"].tolist() == ["q04"]


def test_a_mark_that_the_dataset_gained_since_the_run_is_read(server, client):
    result = run(client.get_dataset("sums", version=datetime.fromisoformat(JUNE)), "v1")
    marked = {**ITEMS[5], "metadata": {"tags": ["safety"]}}
    server.put_dataset("sums", [*ITEMS[:5], marked], at="2026-07-01T00:00:00Z")
    experiment = read(result)
    assert experiment.latest["tags"][[0, 5, 6]].tolist() == ['["Safety"]', '["safety"]', "[]"]
    assert experiment.data["tags"][5] == "[]"


def test_an_evaluator_that_never_worked_is_a_missing_result(dataset):
    experiment = read(run(dataset, "v1", evaluators=[correct, polite(crash=range(12))]))
    broken = experiment.checks.query("check == 'judge'")
    assert broken["passed"].isna().sum() == 12
    assert set(broken["reason"]) == {"judge raised an error: judge is down"}


def test_numbers_that_look_like_booleans_stay_numbers_and_are_pointed_out(dataset):
    experiment = read(run(dataset, "v1", evaluators=[lambda **_: {"name": "ok", "value": 1}]))
    assert experiment.checks["is_score"].all()
    assert any("only 0 and 1" in note for note in experiment.info.notes)


def test_masked_outputs_of_evaluators_are_not_taken_for_failures(server):
    dataset = server.client(mask=lambda **_: "hidden").get_dataset("sums")
    experiment = read(run(dataset, "v1", evaluators=[lambda **_: {"name": "ok", "value": True}]))
    assert set(experiment.checks["check"]) == {"ok"}
    assert any("only 0 and 1" in note for note in experiment.info.notes)


def test_300_items_with_two_untyped_evaluators_fit_the_smallest_plans_minute(server, client):
    def untyped(name):
        return lambda **_: {"name": name, "value": True}

    server.put_dataset("many", [{**ITEMS[1], "id": f"q{n}"} for n in range(300)])
    dataset, evaluators = client.get_dataset("many"), [untyped("a"), untyped("b")]
    old, new = (run(dataset, name, None, evaluators).experiment_id for name in ("old", "new"))
    server.requests.clear()
    assert [len(e.checks.query("passed")) for e in read_experiments([old, new])] == [600, 600]
    asked = Counter(route for route, _ in server.requests)
    # The dataset routes have an allowance of their own, of 100.
    assert asked.pop("dataset-items") + asked.pop("v2/datasets") <= 10
    assert asked.total() <= 30


def test_long_outputs_are_asked_for_in_replies_that_the_cloud_sends(server, dataset):
    read(run(dataset, "v1", lambda item: "x" * 500_000))
    limits = [int(q["limit"]) for _, q in server.requests if q.get("fields") == "core,io"]
    assert len(limits) > 1
    assert max(limits) * 500_000 < 5_000_000


@pytest.mark.parametrize("name", ["nightly", "a, b", "feature/x 1"])
def test_an_experiment_is_found_by_its_name(server, client, dataset, name):
    first = run(dataset, name).experiment_id
    assert read_experiments([f"langfuse:{name}"])[0].experiment_id == first
    server.put_dataset("team/sums", ITEMS)
    second = run(client.get_dataset("team/sums"), name).experiment_id
    found = read_experiments([f"langfuse:sums/{name}", f"langfuse:team/sums/{name}"])
    assert [each.experiment_id for each in found] == [first, second]
    error = refusal(f"langfuse:{name}")
    assert error.code == "several_experiments"
    assert f"team/sums/{name} (id {second})" in error.message


def test_a_link_gives_all_of_its_experiments(dataset):
    a, b, c = (run(dataset, name) for name in "abc")
    link = f"{c.experiment_url}&c={b.experiment_id}&c={a.experiment_id}"
    found = sorted(read_experiments([link]), key=lambda each: each.info.created_at)
    assert [each.name for each in found] == ["a", "b", "c"]


def test_a_pasted_url_does_not_choose_the_server(server, dataset):
    first, second = run(dataset, "v1"), run(dataset, "v2")
    with LangfuseStandIn() as other:
        url = f"{first.experiment_url}&c={second.experiment_id}".replace(server.url, other.url)
        assert [experiment.name for experiment in read_experiments([url])] == ["v1", "v2"]
        assert other.requests == []


def test_an_unknown_experiment_names_the_server_that_was_asked(server):
    assert server.url in refusal().message


def test_without_keys_nothing_is_requested(server, monkeypatch):
    monkeypatch.delenv("LANGFUSE_SECRET_KEY")
    assert "LANGFUSE_SECRET_KEY" in refusal().next_step
    assert "LANGFUSE_SECRET_KEY" in refusal(client=Langfuse()).next_step
    assert "client=" in refusal(client=object()).next_step
    assert server.requests == []


def test_wrong_keys_are_not_repeated(server, monkeypatch):
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-wrong")
    assert "refused the credentials" in refusal().message
    assert "sk-wrong" not in str(refusal())


def test_a_missing_sdk_says_how_to_install_it(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "langfuse", None)
    assert "opik-verify-nb[langfuse]" in refusal().next_step


@pytest.mark.parametrize("address", ["127.0.0.1:3000", "http://[", "http://127.0.0.1:port"])
def test_an_address_that_is_no_url_is_refused(server, monkeypatch, address):
    monkeypatch.setenv("LANGFUSE_BASE_URL", address)
    assert refusal().code == "langfuse_not_configured"
