from dataclasses import replace

import pandas as pd
import pytest

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources import load as loading
from opik_verify_nb.sources.load import load
from tests.builders import gaps
from tests.tables.compare import tags_of, values


@pytest.fixture
def lossy():
    table = pd.DataFrame({"id": ["a", "b"], "passed": True, "plan": ["plus", None], "tags": "old"})
    experiment = load(table)
    losses = {"tags": "Pass data.", "thresholds": "Pass pass_threshold."}
    return replace(experiment, info=replace(experiment.info, gaps=gaps(losses), suite_id="s1"))


def test_an_experiment_with_no_options_is_returned_as_it_is(lossy):
    assert load(lossy) is lossy


def test_a_threshold_is_set_on_every_item_and_the_original_stays(lossy):
    experiment = load(lossy, pass_threshold=2)
    assert values(experiment.items["pass_threshold"]) == [2, 2]
    assert list(experiment.info.losses) == ["tags"]
    assert values(lossy.items["pass_threshold"]) == [None, None]


@pytest.mark.parametrize("threshold", [0, 0.8, True, "2"])
def test_a_threshold_that_is_no_count_is_refused(lossy, threshold):
    with pytest.raises(VerifyError, match="counts the runs"):
        load(lossy, pass_threshold=threshold)


@pytest.mark.parametrize("form", ["frame", "file", "experiment"])
def test_data_is_joined_by_id(lossy, form, tmp_path):
    suite = pd.DataFrame(
        {"id": ["z", "b", "a"], "tags": ["x", "Safety", None], "plan": "free", "level": [9, 2, 1]}
    )
    suite.to_csv(tmp_path / "suite.csv")
    data = {"frame": suite, "file": tmp_path / "suite.csv"}
    experiment = load(lossy, data=data.get(form, load(suite.assign(passed=True))))
    assert experiment.data.to_dict("list") == {"level": [1, 2, 9], "plan": ["plus", "free", "free"]}
    assert tags_of(experiment) == [("a", "old"), ("b", "old"), ("b", "safety"), ("z", "x")]
    assert values(experiment.runs["item_id"]) == ["a", "b"]
    assert list(experiment.info.losses) == ["thresholds"]


def test_data_that_lacks_an_item_leaves_its_tags_unknown(lossy):
    experiment = load(lossy, data=pd.DataFrame({"id": ["a"], "tags": ["safety"]}))
    assert "tags" in experiment.info.losses
    assert "lacks 1 of 2 items" in experiment.info.notes[-1]


def test_data_that_cannot_show_tags_leaves_them_unknown(lossy):
    assert "tags" in load(lossy, data=lossy).info.losses
    assert "tags" in load(lossy, data=pd.DataFrame({"id": ["a", "b"], "level": 1})).info.losses


def test_data_of_another_suite_is_refused(lossy):
    with pytest.raises(VerifyError, match="No item"):
        load(lossy, data=pd.DataFrame({"id": ["z"], "tags": ["safety"]}))


def test_what_a_source_does_not_record_can_be_supplied(lossy):
    info = load(
        lossy, name="v2", dataset_id="s1", dataset_version=3, evaluator_versions={"f1": "1"}
    ).info
    assert (info.name, info.suite_id, info.suite_version) == ("v2", "s1", "3")
    assert info.evaluator_versions == {"f1": "1"}


def test_what_a_source_records_cannot_be_contradicted(lossy):
    with pytest.raises(VerifyError, match="dataset_id as 's1', not 's2'"):
        load(lossy, dataset_id="s2")
    with pytest.raises(VerifyError, match="version of 'f1'"):
        load(load(lossy, evaluator_versions={"f1": "1"}), evaluator_versions={"f1": "2"})


def test_a_source_of_two_experiments_is_refused(lossy, monkeypatch):
    monkeypatch.setattr(loading, "read", lambda *_, **__: (lossy, lossy))
    with pytest.raises(VerifyError, match="holds 2 experiments"):
        load(pd.DataFrame())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no-such-file.csv", "no file at no-such-file.csv"),
        ("x" * 5000, "cannot be read"),
        ("", "empty"),
        (3, "type int"),
        (pd.DataFrame(), "no item_id column"),
    ],
    ids=["absent", "long", "empty", "number", "empty frame"],
)
def test_what_is_no_source_is_refused(source, cause):
    with pytest.raises(VerifyError, match=cause) as refusal:
        load(source)
    assert len(refusal.value.message) < 300
