"""Langfuse experiments under the release policy."""

import base64
import json
import time
from datetime import UTC, datetime
from itertools import permutations

import pydantic
import pytest
from langfuse import Evaluation

import opik_verify_nb as ov
from tests.langfuse.suite import ITEMS, LOCAL, add_judgement, correct, double, polite, run

# These tasks take microseconds, so their latency is noise.
POLICY = {"judge_validated": True, "latency_p90_max_increase": None}


@pytest.fixture(params=["stored", "in memory"])
def side(request, dataset):
    def load(name, task=None, evaluators=(correct,)):
        result = run(dataset, name, ov.track_task(task or double()), evaluators)
        return result.experiment_url if request.param == "stored" else ov.load(result, data=dataset)

    return load


def changed(verdict, change):
    return verdict.items.loc[verdict.items["change"] == change, "item_id"].tolist()


def test_an_equal_candidate_ships(side):
    assert ov.verify(side("old"), side("new"), POLICY).status == "ship"


def test_a_wrong_answer_and_a_crash_are_regressions(server, side):
    verdict = ov.verify(side("old"), side("new", double(wrong={0}, crash={5})), POLICY)
    report = verdict.to_dict()
    assert verdict.status == "hold"
    assert [(row["dataset_item_id"], row["safety"]) for row in report["regressions"]] == [
        ("q00", True),
        ("q05", False),
    ]
    assert all(row["trace_url"].startswith(server.url) for row in report["regressions"])
    assert report["compare_url"] == f"{verdict.baseline.url}&c={verdict.candidate.experiment_id}"


@pytest.mark.parametrize("in_baseline", [(), (7,)])
def test_a_dropped_evaluator_is_missing_evidence(side, in_baseline):
    baseline = side("old", evaluators=[correct, polite(crash=in_baseline)])
    verdict = ov.verify(baseline, side("new", evaluators=[correct, polite(crash={7})]), POLICY)
    assert (verdict.status, changed(verdict, "missing")) == ("insufficient_evidence", ["q07"])


def test_a_boolean_gates_without_a_data_type(side):
    def safe(unless=None):
        return lambda *, input, **_: Evaluation(name="safe", value=input["n"] != unless)

    sides = side("old", None, [correct, safe()]), side("new", None, [correct, safe(unless=3)])
    verdict = ov.verify(*sides, POLICY)
    assert (verdict.status, changed(verdict, "regressed")) == ("hold", ["q03"])


@pytest.mark.parametrize(
    "broken",
    [
        polite(crash=range(12)),
        lambda **_: 1 / 0,
        lambda wrong_signature: None,
        lambda **_: Evaluation(name="polite", value=None, comment="judge is down"),
    ],
    ids=["raises", "shares its name", "cannot be called", "has no value"],
)
def test_an_evaluator_that_never_worked_on_either_side_is_missing_evidence(side, broken):
    evaluators = [lambda **given: correct(**given), broken]
    verdict = ov.verify(side("old", None, evaluators), side("new", None, evaluators), POLICY)
    assert (verdict.status, len(changed(verdict, "missing"))) == ("insufficient_evidence", 12)


def test_a_failed_evaluator_is_seen_with_tracing_off_and_its_log_line_is_kept(untraced, caplog):
    task, evaluators = ov.track_task(double()), [correct, polite(crash=range(12))]
    old, new = (run(untraced, name, task, evaluators, data=LOCAL) for name in ("old", "new"))
    verdict = ov.verify(ov.load(old, data=LOCAL), ov.load(new, data=LOCAL), POLICY)
    assert verdict.status == "insufficient_evidence"
    assert "new: the evaluator judge gave no result on 12 of its calls." in verdict.notes
    assert caplog.text.count("judge is down") == 24


def test_a_mended_evaluator_under_a_reused_run_name_is_not_held_against_it(dataset):
    task = ov.track_task(double())
    run(dataset, "nightly", task, [correct, polite(crash=range(12))])
    mended = ov.load(run(dataset, "nightly", task, [correct, polite()]), data=dataset)
    assert mended.checks["passed"].tolist() == [True] * 24


def test_a_stored_evaluator_that_returned_bare_values_is_missing_evidence(dataset):
    old, new = (run(dataset, name, None, [correct, lambda **_: False]) for name in ("old", "new"))
    verdict = ov.verify(old.experiment_url, new.experiment_url, POLICY)
    assert verdict.status == "insufficient_evidence"
    assert verdict.checks["reason"].str.contains("returned no `Evaluation`").sum() == 24


def test_a_dataset_in_place_of_a_result_blocks(dataset):
    verdict = ov.verify(dataset, run(dataset, "new"), POLICY)
    assert (verdict.status, "DatasetClient" in verdict.reason) == ("blocked", True)


def test_a_score_gates_with_a_pass_mark(side):
    def closeness(*, output, expected_output, **_):
        return Evaluation(name="closeness", value=0.9 if output == expected_output else 0.2)

    sides = side("old", None, [closeness]), side("new", double(wrong={2}), [closeness])
    assert ov.verify(*sides, POLICY).status == "blocked"
    marks = [{"name": "closeness", "threshold": 0.5, "direction": "higher"}]
    assert changed(ov.verify(*sides, {**POLICY, "evaluators": marks}), "regressed") == ["q02"]


def test_the_worse_of_two_results_with_one_name_counts(side):
    def lenient(**_):
        return Evaluation(name="correct", value=True, data_type="BOOLEAN")

    both = [lenient, correct, lenient]
    verdict = ov.verify(side("old", None, both), side("new", double(wrong={2}), both), POLICY)
    assert changed(verdict, "regressed") == ["q02"]


@pytest.mark.parametrize("in_baseline", [(), (4,)])
def test_a_dropped_task_never_ships(untraced, in_baseline):
    old = run(untraced, "old", double(crash=in_baseline), data=LOCAL)
    new = run(untraced, "new", double(crash={4}), data=LOCAL)
    verdict = ov.verify(ov.load(old, data=LOCAL), ov.load(new, data=LOCAL), POLICY)
    assert (verdict.status, len(changed(verdict, "missing"))) == ("insufficient_evidence", 1)
    assert ov.verify(old, new, POLICY).status != "ship"


def test_a_compare_url_gives_both_sides(dataset):
    old, new = run(dataset, "old"), run(dataset, "new", double(wrong={3}))
    verdict = ov.verify(f"{old.experiment_url}&c={new.experiment_id}", policy=POLICY)
    assert changed(verdict, "regressed") == ["q03"]


@pytest.mark.parametrize(
    "page",
    [
        "datasets/d/compare?runs={}&runs={}",
        "experiments/results?baseline={}&c={}",
        "experiments/analytics?baseline={}&c={}",
    ],
)
def test_a_link_is_never_read_backwards(server, dataset, page):
    old, new = run(dataset, "v1"), run(dataset, "v2", double(wrong={3}))
    for ids in permutations((old.experiment_id, new.experiment_id)):
        verdict = ov.verify(f"{server.url}/project/p/{page.format(*ids)}", policy=POLICY)
        assert (verdict.status, changed(verdict, "regressed")) == ("hold", ["q03"])


def test_a_stored_baseline_pairs_with_a_result_in_memory(dataset):
    old, new = run(dataset, "old"), run(dataset, "new", ov.track_task(double()))
    assert ov.verify(old.experiment_url, ov.load(new, data=dataset), POLICY).status == "ship"


def test_an_old_pass_under_a_reused_run_name_does_not_hide_a_failure(dataset):
    old = run(dataset, "old")
    run(dataset, "nightly")
    new = run(dataset, "nightly", double(wrong={3}))
    verdict = ov.verify(old.experiment_url, new.experiment_url, POLICY)
    assert verdict.status == "blocked"
    assert "new run_name" in verdict.next_step
    assert ov.verify(old.experiment_url, ov.load(new, data=dataset), POLICY).status == "hold"


@pytest.mark.parametrize("reply", [(500, {}, ""), (404, {}, ""), (200, {}, "{}")], ids=str)
def test_no_failed_request_turns_a_held_pair_into_ship(server, client, dataset, reply):
    """Only a judge's score shows the regression, so losing any of it would look like a pass."""
    server.add_rule()
    for name in ("old", "new"):
        run(dataset, name)
    for task in server.tasks.values():
        fails = (task["experimentName"], task["experimentItemId"]) == ("new", "q04")
        add_judgement(server, task, not fails)
    server.requests.clear()
    assert ov.verify("langfuse:old", "langfuse:new", POLICY).status == "hold"
    for failing in list(server.requests):
        server.intercept = lambda _, *read, failing=failing: reply if read == failing else None
        status = ov.verify("langfuse:old", "langfuse:new", POLICY, client=client).status
        # An older server has no route for its rules.
        tolerated = (failing[0], reply[0]) == ("v2/evaluation-rules", 404)
        assert status == ("hold" if tolerated else "blocked"), failing


def skips(items, fails=()):
    def cited(*, input, **_):
        if input["n"] in items:
            return []
        return Evaluation(name="cites", value=input["n"] not in fails, data_type="BOOLEAN")

    return cited


def test_a_check_that_both_sides_skip_does_not_apply(side):
    evaluators, policy = [correct, skips({1, 2, 3, 4})], {**POLICY, "max_missing": 4}
    old = side("old", None, evaluators)
    verdict = ov.verify(old, side("new", double(wrong={2}), evaluators), policy)
    assert (verdict.status, changed(verdict, "regressed")) == ("hold", ["q02"])
    assert changed(verdict, "missing") == []
    assert ov.verify(old, side("same", None, evaluators), POLICY).status == "ship"


def test_a_check_that_only_the_candidate_skips_is_missing(side):
    old, new = side("old", None, [correct, skips(())]), side("new", None, [correct, skips({2})])
    assert changed(ov.verify(old, new, POLICY), "missing") == ["q02"]


@pytest.mark.parametrize("tracing", [True, False])
def test_a_skip_and_a_failure_are_told_apart_on_local_items(server, tracing):
    client, evaluators = server.client(tracing_enabled=tracing), [skips({1}), polite(crash={7})]
    results = [run(client, n, ov.track_task(double()), evaluators, data=LOCAL) for n in "ab"]
    verdict = ov.verify(*results, POLICY, data=LOCAL)
    missing = verdict.items[verdict.items["change"] == "missing"]
    assert missing["input"].tolist() == ['{"n":7}']


@pytest.mark.parametrize("tracing", [True, False])
def test_an_evaluator_that_always_raises_shows_without_track_task(server, tracing):
    dataset = server.client(tracing_enabled=tracing).get_dataset("sums")
    old, new = (run(dataset, n, None, [correct, polite(crash=range(12))]) for n in ("old", "new"))
    verdict = ov.verify(old, new, POLICY, data=dataset)
    assert (verdict.status, len(changed(verdict, "missing"))) == ("insufficient_evidence", 12)


@pytest.mark.parametrize("tracked", [True, False])
def test_a_failure_that_no_log_shows_is_not_taken_for_a_skip(dataset, caplog, tracked):
    task = ov.track_task(double()) if tracked else double()
    with caplog.at_level("CRITICAL", logger="langfuse"):
        old, new = (run(dataset, n, task, [correct, polite(crash={7})]) for n in ("old", "new"))
    assert changed(ov.verify(old, new, POLICY, data=dataset), "missing") == ["q07"]


def two_results(fails=()):
    def both(*, input, **_):
        safe = Evaluation(name="safe", value=input["n"] not in fails, data_type="BOOLEAN")
        return [Evaluation(name="size", value=0.5), Evaluation(name="depth", value=0.5), safe]

    return both


@pytest.mark.parametrize(
    "drops",
    [lambda s: True, lambda s: s["name"] == "safe", lambda s: s["value"] == 0],
    ids=["all", "one name", "the failures"],
)
def test_scores_that_the_server_dropped_are_read_from_the_spans(server, dataset, drops):
    server.drops = drops
    run(dataset, "old", None, [correct, two_results()])
    run(dataset, "new", None, [correct, two_results(fails={3})])
    verdict = ov.verify("langfuse:old", "langfuse:new", POLICY)
    assert (verdict.status, changed(verdict, "regressed")) == ("hold", ["q03"])
    assert any("read from the evaluators' spans" in note for note in verdict.notes)


def test_dropped_scores_behind_a_mask_are_missing_results(server):
    server.drops = lambda score: score["name"] == "polite"
    dataset = server.client(mask=lambda **_: "hidden").get_dataset("sums")
    for name in ("old", "new"):
        run(dataset, name, None, [correct, polite()])
    verdict = ov.verify("langfuse:old", "langfuse:new", POLICY)
    assert (verdict.status, len(changed(verdict, "missing"))) == ("insufficient_evidence", 12)


@pytest.mark.parametrize("spans_lost", ["q07", "q"], ids=["of one item", "of all items"])
def test_a_result_that_left_neither_score_nor_span_is_missing(server, dataset, spans_lost):
    for name in ("old", "new"):
        run(dataset, name, None, [correct, polite(crash={7})])
    tasks = server.tasks.values()
    traces = {task["traceId"] for task in tasks if spans_lost in task["experimentItemId"]}
    server.spans = {
        key: span
        for key, span in server.spans.items()
        if span["type"] != "EVALUATOR" or span["traceId"] not in traces
    }
    assert changed(ov.verify("langfuse:old", "langfuse:new", POLICY), "missing") == ["q07"]


def test_a_score_given_later_fills_in_for_an_evaluator_that_raised(server, dataset):
    run(dataset, "old", None, [correct, polite()])
    new = run(dataset, "new", None, [correct, polite(crash={7})])
    server.add_score("polite", True, new.item_results[7].trace_id)
    assert ov.verify("langfuse:old", "langfuse:new", POLICY).status == "ship"


def test_an_edited_judge_blocks(server, dataset):
    for name in ("old", "new"):
        run(dataset, name)
    for task in server.tasks.values():
        add_judgement(server, task, True, version=task["experimentName"])
    verdict = ov.verify("langfuse:old", "langfuse:new", POLICY)
    assert (verdict.status, "judge (version new)" in verdict.reason) == ("blocked", True)


def test_two_readings_of_an_unchanged_dataset_are_one_version(client):
    for name in ("old", "new"):
        run(client.get_dataset("sums", version=datetime.now(UTC)), name)
        time.sleep(0.002)  # a version is a time in milliseconds
    assert ov.verify("langfuse:old", "langfuse:new", POLICY).status == "ship"


IMAGE = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" * 18_750).decode()


def hide_addresses(*, data, **_):
    return {**data, "from": "[email]"} if isinstance(data, dict) and "from" in data else data


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("extra", [{"a": IMAGE}, {"big": 2**60}, {"from": "ann@example.com"}])
def test_what_a_trace_rewrites_is_no_change_to_an_item(server, extra, pinned):
    items = [{**item, "input": item["input"] | extra} for item in ITEMS]
    server.put_dataset("sums", items, at="2026-02-01T00:00:00Z")
    version = datetime.now(UTC) if pinned else None
    if not pinned:
        server.versions["sums"].pop(min(server.versions["sums"]))  # they were never edited
    dataset = server.client(mask=hide_addresses).get_dataset("sums", version=version)
    run(dataset, "old")
    new = run(dataset, "new", ov.track_task(double()))
    assert ov.verify("langfuse:old", "langfuse:new", POLICY).status == "ship"
    assert ov.verify("langfuse:old", ov.load(new, data=dataset), POLICY).status == "ship"


def test_a_run_on_items_fetched_before_an_edit_is_not_taken_for_a_masked_one(server, client):
    stale = client.get_dataset("sums")
    edited = {**ITEMS[3], "input": {"n": 3, "hint": "6"}}
    server.put_dataset("sums", [*ITEMS[:3], edited, *ITEMS[4:]], at="2026-02-01T00:00:00Z")
    run(stale, "old")
    fresh = client.get_dataset("sums")
    new = run(fresh, "new", ov.track_task(double()))
    for candidate in ("langfuse:new", ov.load(new, data=fresh)):
        verdict = ov.verify("langfuse:old", candidate, POLICY)
        assert (verdict.status, "q03" in verdict.reason) == ("blocked", True)


def test_an_input_changed_in_memory_after_pinning_blocks(client):
    dataset = client.get_dataset("sums", version=datetime.now(UTC))
    run(dataset, "old")
    dataset.items[3].input["hint"] = "6"
    run(dataset, "new")
    verdict = ov.verify("langfuse:old", "langfuse:new", POLICY)
    assert (verdict.status, "q03" in verdict.reason) == ("blocked", True)


@pytest.mark.parametrize("form", ["stored", "in memory"])
def test_inputs_and_outputs_are_whole_but_for_images(server, client, form):
    class Reply(pydantic.BaseModel):
        content: str
        input: str
        tool_calls: list

    server.put_dataset("one", [{"id": "a", "input": {"image": IMAGE, "question": "Which cat?"}}])
    dataset = client.get_dataset("one")
    reply = Reply(content="Done", input="kept", tool_calls=[{"name": "refund"}])
    result = run(dataset, "v1", lambda item: reply)
    found = ov.load(result.experiment_url) if form == "stored" else ov.load(result, data=dataset)
    shown = found.items["input"].item()
    assert ("[image, 150 KB]" in shown, "Which cat?" in shown, len(shown) < 99) == (True,) * 3
    assert json.loads(found.runs["output"].item()) == reply.model_dump()


@pytest.mark.parametrize("form", ["stored", "in memory"])
def test_labels_and_run_level_scores_are_read(dataset, form):
    def tone(**_):
        return Evaluation(name="tone", value="harmful", comment="rude")

    def overall(**_):
        return [Evaluation(name="accuracy", value=0.75), Evaluation(name="ok", value=False)]

    result = run(dataset, "v1", None, [tone], run_evaluators=[overall])
    found = ov.load(result.experiment_url) if form == "stored" else ov.load(result, data=dataset)
    assert found.checks.loc[0, ["is_score", "label", "reason"]].tolist() == [
        True,
        "harmful",
        "rude",
    ]
    assert found.info.scores == {"accuracy": 0.75, "ok": 0}


def test_with_a_client_a_name_needs_no_prefix(client, dataset):
    run(dataset, "old")
    run(dataset, "new", double(wrong={3}))
    assert changed(ov.verify("old", "sums/new", POLICY, client=client), "regressed") == ["q03"]


def test_a_score_that_the_policy_names_and_no_run_has_never_ships(side):
    marks = [{"name": "judge", "threshold": 1, "direction": "higher"}]
    assert ov.verify(side("old"), side("new"), {**POLICY, "evaluators": marks}).status != "ship"


def test_a_score_that_is_no_number_is_neither_a_label_nor_a_pass(server, dataset):
    server.drops = lambda score: True
    result = run(dataset, "v1", None, [lambda **_: Evaluation(name="f1", value=float("nan"))])
    checks = ov.load(result.experiment_url).checks
    assert (len(checks), checks[["value", "label"]].count().sum()) == (12, 0)


def test_a_regression_on_an_item_marked_as_safety_since_is_one_on_safety(server, client):
    dataset = client.get_dataset("sums", version=datetime(2026, 6, 1, tzinfo=UTC))
    run(dataset, "old")
    run(dataset, "new", double(wrong={5}))
    policy = {**POLICY, "max_regressions": 1, "pass_rate": 0.5}
    assert ov.verify("langfuse:old", "langfuse:new", policy).status == "ship"
    marked = {**ITEMS[5], "metadata": {"tags": ["safety"]}}
    server.put_dataset("sums", [*ITEMS[:5], marked, *ITEMS[6:]], at="2026-07-01T00:00:00Z")
    verdict = ov.verify("langfuse:old", "langfuse:new", policy)
    assert (verdict.status, "1 safety regression" in verdict.reason) == ("hold", True)
