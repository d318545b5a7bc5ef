"""Folders of `opik export`, whole and in part."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources.opik_offline import export
from tests.offline.conftest import lost, opik_export, unevaluated, verify


def experiment_file(folder):
    return next(folder.rglob("experiment_*.json"))


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.fixture
def alone(tmp_path):
    """An experiment file without its folder."""
    return lambda forms: shutil.copy(experiment_file(forms["export"]), tmp_path)


def test_any_level_of_the_folder_names_the_experiment(made):
    file = experiment_file(made.base["export"])
    for path in (file, *file.parents[:5]):
        experiment = ov.load(path)
        assert (experiment.name, lost(experiment)) == ("base", {})


def test_a_folder_with_two_experiments_takes_the_older_as_the_baseline(made, tmp_path):
    for name in ("worse", "base"):
        opik_export(name, tmp_path)
    verdict = verify(tmp_path)
    assert (verdict.baseline.name, verdict.status) == ("base", "hold")
    assert "The older experiment" in repr(verdict)


def test_a_crash_fails_its_run_with_the_exception(made):
    verdict = verify(made.base["export"], made.crashed["export"])
    assert verdict.status == "hold"
    assert verdict.runs["error"].dropna().tolist() == ["KeyError: 'no such tool'"]


def test_a_silent_run_without_its_trace_hides_no_regression_as_a_failure(made, alone):
    verdict = verify(alone(made.crashed), made.same["export"], policy={"min_items": 5})
    assert verdict.status == "insufficient_evidence"
    assert "fixed" not in set(verdict.items["change"])


def test_the_experiment_file_alone_ships_only_with_the_suite(made, alone):
    files = alone(made.base), alone(made.same)
    verdict = verify(*files)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"completeness"})
    assert "no trace file" in repr(verdict)
    assert verify(*(ov.load(file, data=made.suite) for file in files)).status == "ship"
    listed = made.suite.get_items()
    verdict = verify(*(ov.load(file, data=listed) for file in files))
    assert verdict.status == "needs_review"
    assert "lacks the suite's own assertions" in verdict.next_step


def test_an_unknown_threshold_does_not_pass_one_run_in_three(made, alone):
    files, policy = (alone(made.steady), alone(made.slipping)), {"min_items": 2}
    assert {"regressions", "pass_rate"} <= unevaluated(verify(*files, policy=policy))
    assert verify(*files, policy=policy, pass_threshold=2).status == "hold"
    sides = (ov.load(file, data=made.repeated) for file in files)
    assert verify(*sides, policy=policy).status == "hold"


def test_a_suite_changed_after_the_run_restores_nothing(made, alone, monkeypatch):
    version = made.server.suites[made.repeated.id].versions[-1]
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    monkeypatch.setitem(version, "created_at", tomorrow.isoformat())
    monkeypatch.setitem(version, "execution_policy", {"runs_per_item": 3, "pass_threshold": 1})
    experiment = ov.load(alone(made.slipping), data=made.repeated)
    assert experiment.items["pass_threshold"].isna().all()
    assert "get_version_view" in lost(experiment)["thresholds"]


def test_a_suite_with_other_content_gives_only_its_tags(made, alone):
    items = made.suite.get_items()
    items[0]["data"] |= {"question": "Reworded", "tags": "new"}
    experiment = ov.load(alone(made.base), data=items)
    assert "items" in lost(experiment)
    assert "new" in set(experiment.tags["tag"])
    assert "Reworded" not in set(experiment.items["input"])


def test_a_dataset_file_of_a_later_version_adds_nothing_and_proves_nothing(made, copied):
    home = copied(made.same["export"])
    later = {"question": "New", "tags": ["safety"]}
    edit(next(home.glob("datasets/*.json")), lambda dataset: dataset["items"].insert(0, later))
    verdict = verify(made.base["export"], home)
    assert (verdict.status, unevaluated(verdict)) == ("needs_review", {"completeness"})
    assert verdict.items["safety"].sum() == 2
    assert verify(made.base["export"], ov.load(home, data=made.suite)).status == "ship"


@pytest.mark.parametrize("counted", [None, 25_000])
def test_an_export_that_stopped_at_the_cap_cannot_ship(made, copied, monkeypatch, counted):
    monkeypatch.setattr(export, "SDK_RUN_CAP", 10)
    home = copied(made.same["export"])
    edit(experiment_file(home), lambda file: file["experiment"].update(trace_count=counted))
    verdict = verify(made.base["export"], home)
    assert verdict.status == "needs_review"
    assert "by its id" in verdict.next_step


def test_a_result_that_never_reached_the_server_is_missing_on_both_sides(made, copied):
    def lose(file):
        for run in file["items"]:
            run["assertion_results"] = [
                result for result in run["assertion_results"] if result["value"] != "Is short"
            ]

    homes = [copied(forms["export"]) for forms in (made.base, made.same)]
    for home in homes:
        edit(experiment_file(home), lose)
    assert verify(*homes, policy={"min_items": 5}).status == "insufficient_evidence"


def test_an_unfinished_experiment_is_blocked(made, copied):
    home = copied(made.same["export"])
    edit(experiment_file(home), lambda file: file["experiment"].update(status="running"))
    assert "not finished" in repr(verify(made.base["export"], home))


def test_traces_exported_as_csv_give_only_whole_durations(made, tmp_path):
    folder = opik_export("sums", tmp_path, "--format", "csv")
    for path in folder.rglob("trace_*.csv"):
        assert len(path.read_text().splitlines()) > 1
    assert "latency" in lost(ov.load(folder))
    live = ov.load(made.sums["live"].experiment_id, task_only=False)
    durations = ov.load(folder, task_only=False).runs["duration_ms"]
    assert durations.tolist() == live.runs["duration_ms"].tolist()
    with pytest.raises(ov.VerifyError, match="lacks task spans"):
        ov.load(folder, task_only=True)


def test_a_suite_that_cannot_be_fetched_is_a_plain_error(made, monkeypatch):
    def refuse():
        raise ConnectionError("authorization: a-key")

    monkeypatch.setattr(made.suite, "get_items", refuse)
    with pytest.raises(ov.VerifyError, match="could not fetch") as raised:
        ov.load(made.base["report"], data=made.suite)
    assert "a-key" not in str(raised.value)
