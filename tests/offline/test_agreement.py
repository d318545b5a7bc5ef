"""One experiment gives the same frames and the same verdict through every form."""

from itertools import product

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.offline.conftest import MARKS, lost, verify
from tests.tables.compare import assert_same_frames, tags_of

SUITE_FORMS = ["live", "saved", "result", "report", "export", "ui_csv", "ui_json"]
WHOLE_FORMS = ["live", "saved", "result", "export"]
# The columns that a form does not hold, or measures in its own way.
UNLIKE = {
    "result": ["duration_ms", "cost", "trace_url"],
    "report": ["duration_ms", "cost", "trace_url", "task_input", "run.input"],
    "export": ["trace_url"],
    "ui_csv": ["duration_ms", "cost", "trace_id", "trace_url", "task_input"],
    "ui_json": ["duration_ms", "cost", "trace_id", "trace_url", "task_input"],
}


def assert_agrees(live, other, unlike, frames=("items", "data", "tags", "runs", "checks")):
    for name in frames:
        ours, theirs = (
            getattr(e, name).drop(columns=unlike, errors="ignore") for e in (other, live)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, obj=name)


@pytest.mark.parametrize("form", UNLIKE)
def test_a_suite_run_has_the_live_frames(made, form):
    policy = ["runs_per_item", "pass_threshold"] if form.startswith("ui") else []
    experiment = ov.load(made.worse[form])
    assert_agrees(made.worse["live"], experiment, [*UNLIKE[form], *policy, "declared_checks"])
    assert sorted(tag for _, tag in tags_of(experiment)) == ["core", "core", "safety", "safety"]


@pytest.mark.parametrize("form", UNLIKE)
def test_the_suite_restores_policy_and_declared_checks(made, form):
    experiment = ov.load(made.worse[form], data=made.suite)
    frames = ("items", "data", "tags", "runs", "checks", "declared")
    assert_agrees(made.worse["live"], experiment, UNLIKE[form], frames)
    assert lost(experiment).keys() == ({"latency", "cost"} if "ui" in form else set())


@pytest.mark.parametrize("form", ["result", "report", "export"])
def test_repeated_runs_have_the_live_frames(made, form):
    experiment = ov.load(made.slipping[form], data=made.repeated if form == "report" else None)
    assert_agrees(made.slipping["live"], experiment, [*UNLIKE[form], "declared_checks"])
    assert experiment.items["pass_threshold"].tolist() == [2, 2]


@pytest.mark.parametrize("form", ["result", "export"])
def test_an_evaluation_has_the_live_frames_and_needs_every_trial(made, form):
    experiment = ov.load(made.wrong[form])
    assert_agrees(made.wrong["live"], experiment, UNLIKE[form])
    assert set(experiment.items["pass_threshold"]) == {2}
    assert lost(experiment) == {}


@pytest.mark.parametrize("form", UNLIKE)
def test_each_form_survives_saving(made, form, tmp_path):
    experiment = ov.load(made.unjudged[form])
    restored = ov.load(experiment.save(tmp_path / "saved.parquet"))
    assert_same_frames(experiment, restored)
    assert lost(restored) == lost(experiment)


@pytest.mark.parametrize(
    ("name", "status"), [("same", "ship"), ("worse", "hold"), ("unjudged", "insufficient_evidence")]
)
def test_any_two_forms_reach_the_live_verdict(made, name, status):
    def loaded(forms):
        return {f: ov.load(forms[f], data=made.suite if "ui" in f else None) for f in SUITE_FORMS}

    before, after = loaded(made.base), loaded(getattr(made, name))
    policy = {"cost_per_item_max_increase": None, "min_items": 5}
    found = {
        forms: verify(before[forms[0]], after[forms[1]], policy=policy).status
        for forms in product(SUITE_FORMS, repeat=2)
    }
    assert found == dict.fromkeys(found, status)


@pytest.mark.parametrize("form", WHOLE_FORMS)
@pytest.mark.parametrize(
    ("name", "status"), [("wrong", "hold"), ("broken", "insufficient_evidence")]
)
def test_scores_gate_and_a_failed_metric_is_missing(made, form, name, status):
    verdict = verify(made.sums[form], getattr(made, name)[form], policy=MARKS | {"min_items": 5})
    assert verdict.status == status
    assert verdict.items.set_index("input")["change"].ne("still_passing").idxmax() == "3"


@pytest.mark.parametrize("form", ["saved", "result", "report", "export"])
def test_one_experiment_in_two_forms_is_blocked_as_the_same(made, form):
    verdict = verify(made.base["live"], made.base[form])
    assert verdict.status == "blocked"
    assert "same experiment" in repr(verdict)


@pytest.mark.parametrize("form", ["result", "report", "export"])
def test_identity_is_that_of_the_live_experiment(made, form):
    live, info = made.base["live"].info, ov.load(made.base[form]).info
    for fact in ("name", "experiment_id", "suite_name", "suite_id", "items_total"):
        assert getattr(info, fact) == getattr(live, fact), fact
    assert info.measured == "task"
    assert info.judge_model == ("gpt-5-nano" if form == "export" else None)


@pytest.mark.parametrize(
    ("task_only", "measured"), [(None, "task"), (True, "task"), (False, "trace")]
)
def test_an_export_measures_what_the_server_does(made, task_only, measured):
    live = ov.load(made.base["live"].experiment_id, task_only=task_only)
    exported = ov.load(made.base["export"], task_only=task_only)
    assert_agrees(live, exported, ["trace_url", "declared_checks"])
    assert exported.info.measured == measured


@pytest.mark.parametrize("form", ["ui_csv", "ui_json"])
def test_a_ui_export_has_the_figures_of_whole_traces_when_they_are_asked_for(made, form):
    live = ov.load(made.base["live"].experiment_id, task_only=False)
    exported = ov.load(made.base[form], data=made.suite, task_only=False)
    assert_agrees(live, exported, ["trace_id", "trace_url", "task_input"])
    assert (exported.info.measured, lost(exported)) == ("trace", {})


@pytest.mark.parametrize("form", ["export", "ui_csv", "ui_json"])
def test_a_metric_that_raised_in_the_baseline_is_no_crash_and_hides_no_regression(made, form):
    baseline = ov.load(made.aborted[form])
    assert baseline.runs["error"].isna().all()
    verdict = verify(baseline, made.wrong[form], policy=MARKS | {"min_items": 5})
    assert verdict.status == "insufficient_evidence"
    assert verdict.items.query("change == 'missing'")["input"].tolist() == ["3"]


def test_the_sdks_experiment_object_is_read_from_the_server(made):
    experiment = made.server.client().get_experiment_by_id(made.base["live"].experiment_id)
    assert_same_frames(ov.load(experiment), made.base["live"])
