import asyncio
import hashlib
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import tenacity
from langfuse import Evaluation

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.langfuse.result import read_result
from opik_verify_nb.sources.langfuse.tracking import track_task
from tests.langfuse.suite import ITEMS, LOCAL, double, run


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def load(client, data, task=lambda item: "out", **options):
    return read_result(run(client, "v1", task, data=data, **options), dataset=data)


def test_a_dropped_task_is_an_item_without_a_run(dataset):
    result = run(dataset, "v1", double(crash={4}))
    experiment = read_result(result, dataset=dataset)
    assert set(experiment.items["item_id"]) - set(experiment.runs["item_id"]) == {"q04"}
    assert experiment.runs["state_unknown"].all()
    assert experiment.runs["duration_ms"].isna().all()
    assert (experiment.info.export_complete, experiment.url) == (True, result.experiment_url)
    assert "dropped 1 of 12" in experiment.info.notes[0]
    assert "nothing shows that every evaluator ran" in experiment.info.notes[1]


def test_without_the_dataset_completeness_is_not_established(dataset):
    info = read_result(run(dataset, "v1")).info
    assert not info.export_complete
    assert "data=dataset" in info.losses["items"]


def test_a_result_in_which_every_task_failed_keeps_its_items(untraced):
    result = run(untraced, "v1", double(crash=range(12)), data=LOCAL)
    assert len(read_result(result, dataset=LOCAL).items) == 12
    assert read_result(result).items.empty


@pytest.mark.parametrize("tracing", [True, False])
@pytest.mark.parametrize("form", ["sync", "async", "returns a coroutine"])
def test_a_tracked_task_records_its_end(server, tracing, form):
    plain = double(crash={4})

    async def slow(*, item):
        await asyncio.sleep(0.02)
        return plain(item=item)

    task = {"sync": plain, "async": slow}.get(form, lambda item: slow(item=item))
    dataset = server.client(tracing_enabled=tracing).get_dataset("sums")
    result = run(dataset, "v1", track_task(task))
    for supplied in (dataset, None):
        runs = read_result(result, dataset=supplied).runs.set_index("item_id")
        assert runs["error"].dropna().to_dict() == {"q04": "RuntimeError: model is down"}
        assert runs["output"]["q05"] == "10"
        assert runs["attempts"].tolist() == [1] * 12
        assert not runs["state_unknown"].any()
        assert (runs["duration_ms"] > (0 if form == "sync" else 15)).all()
        assert runs["trace_url"].notna().tolist() == [tracing] * 12


def test_a_retried_task_counts_its_attempts_and_is_not_a_clean_success(untraced):
    faults = [TimeoutError(), TimeoutError()]

    @tenacity.retry(stop=tenacity.stop_after_attempt(3))
    @track_task
    async def task(*, item):
        if item["input"]["n"] == 0 and faults:
            raise faults.pop()
        return "out"

    runs = load(untraced, LOCAL[:2], task).runs
    assert runs[["attempts", "state_unknown"]].values.tolist() == [[3, True], [1, False]]
    assert runs["error"].isna().all()


def test_a_crash_that_other_code_hides_is_still_a_crash(untraced):
    def forgiving(*, item):
        try:
            return track_task(double(crash={0}))(item=item)
        except RuntimeError:
            return "sorry"

    assert load(untraced, LOCAL[:2], forgiving).runs["error"].notna().tolist() == [True, False]


def test_results_under_one_run_name_keep_their_own_records(dataset):
    first = run(dataset, "nightly", track_task(double(crash={1})))
    second = run(dataset, "nightly", track_task(double(crash={2})))
    for result, crashed in ((first, "q01"), (second, "q02")):
        runs = read_result(result, dataset=dataset).runs
        assert runs.dropna(subset="error")["item_id"].tolist() == [crashed]
        assert runs["attempts"].tolist() == [1] * 12


@pytest.mark.parametrize("tracing", [True, False])
def test_an_item_listed_three_times_has_three_runs(server, tracing):
    tasks = [double(), double(crash={0}), double()]
    task = track_task(lambda item: tasks.pop()(item=item))
    experiment = load(server.client(tracing_enabled=tracing), LOCAL[:1] * 3, task)
    assert experiment.items["runs_per_item"].tolist() == [3]
    assert experiment.runs["error"].notna().tolist() == [False, False, True]
    assert not experiment.runs["state_unknown"].any()


def test_items_that_share_only_their_input_are_not_repeats(untraced):
    data = [{"input": "q"}, {"input": "q", "expected_output": 1}, {"input": "q", "context": "c"}]
    assert load(untraced, data).items["runs_per_item"].tolist() == [1, 1, 1]


def test_a_local_item_is_named_and_hashed_by_the_fields_it_has(untraced):
    data = [{"input": "q", "expected_output": None, "metadata": {"guardian_case_id": "c1"}}]
    items = load(untraced, [*data, {"input": "r"}]).items.set_index("item_id")
    assert items["content_sha256"].to_dict() == {
        "c1": sha256('{"expectedOutput":null,"input":"q","metadata":{"guardian_case_id":"c1"}}'),
        sha256("r")[:16]: sha256('{"input":"r"}'),
    }


def test_media_is_hashed_by_its_reference(server, untraced):
    reference = "@@@langfuseMedia:type=image/png|id=m1|source=bytes@@@"
    media = {"mediaId": "m1", "contentType": "image/png", "contentLength": 1}
    media |= {"url": f"{server.url}/m1", "urlExpiry": "2026-01-01T00:00:00Z"}
    found = {"field": "input", "jsonPath": "$['image']", "referenceString": reference}
    item = {"id": "a", "input": {"image": reference}}
    server.put_dataset("pictures", [{**item, "mediaReferences": [{**found, "media": media}]}])
    dataset = untraced.get_dataset("pictures")
    assert dataset.items[0].input["image"] != reference
    experiment = read_result(run(dataset, "v1", lambda item: "cat"), dataset=dataset)
    text = f'{{"expectedOutput":null,"input":{{"image":"{reference}"}},"metadata":null}}'
    assert experiment.items["content_sha256"].item() == sha256(text)


def test_content_without_a_hash_is_still_read(untraced):
    data = [
        {"input": date(2027, 1, 1), "metadata": {"weight": np.float32(0.5)}},
        {"input": {1: "a", "b": 2}, "metadata": "plain text"},
        {"input": 2**70, "metadata": {"cut": {"text": "\ud83d"}}},
        {"id": "a", "input": "q", "metadata": {"guardian_case_id": "b"}},
    ]
    experiment = load(untraced, data, track_task(lambda item: "half an emoji \ud83d"))
    assert len(experiment.runs) == 4
    assert experiment.items["content_sha256"].isna().all()
    assert all("no content hash" in note for note in experiment.info.notes)
    assert experiment.data["weight"].dropna().tolist() == [0.5]


@pytest.mark.parametrize(
    ("value", "data_type", "is_score", "passed", "number"),
    [
        (True, None, False, True, 1),
        (np.False_, None, False, False, 0),
        (1, "BOOLEAN", False, True, 1),
        (0.5, "BOOLEAN", False, None, 0.5),
        ("true", "BOOLEAN", False, None, None),
        (None, "BOOLEAN", False, None, None),
        (1, None, True, None, 1),
        (Decimal("0.25"), None, True, None, 0.25),
        (float("nan"), None, True, None, None),
        ("1", None, True, None, None),
        (1, "CATEGORICAL", True, None, None),
    ],
)
def test_only_a_boolean_can_pass(untraced, value, data_type, is_score, passed, number):
    evaluation = Evaluation(name="e", value=value, data_type=data_type)
    checks = load(untraced, LOCAL[:1], evaluators=[lambda **_: evaluation]).checks
    found = [None if pd.isna(v) else v for v in checks.loc[0, ["is_score", "passed", "value"]]]
    assert found == [is_score, passed, number]


def test_a_repeated_name_keeps_every_result(untraced):
    results = [Evaluation(name="e", value=value) for value in (True, False, None)]
    checks = load(untraced, LOCAL[:1], evaluators=[lambda **_: results]).checks
    assert checks["passed"].tolist() == [True, False, pd.NA]
    assert not checks["is_score"].any()


def test_another_dataset_is_refused(server, untraced):
    result = run(untraced.get_dataset("sums"), "v1")
    server.put_dataset("sums", [{**ITEMS[0], "expectedOutput": 9}, *ITEMS[1:]])
    for wrong, said in [
        (untraced.get_dataset("sums"), "1 of the 12"),
        ([], "12 of the 12"),
        ("sums", "does not hold"),
        ({"input": 1}, "does not hold"),
    ]:
        with pytest.raises(VerifyError, match=said):
            read_result(result, dataset=wrong)


def test_different_items_with_one_id_are_refused(untraced):
    with pytest.raises(VerifyError, match="Different items"):
        load(untraced, [{"id": "a", "input": "q"}, {"id": "a", "input": "r"}])
