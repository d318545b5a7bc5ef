import os
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opik_verify_nb.evidence import store
from opik_verify_nb.evidence.build import MAX_FIGURE, build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.demo import demo_inputs
from opik_verify_nb.sources.load import load
from opik_verify_nb.sources.values import data_frame
from tests.tables.compare import assert_same_frames, tags_of, values

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1.parquet"

_TEXT = st.none() | st.text(max_size=5)
_VALUE = _TEXT | st.booleans() | st.integers(-9, 9) | st.floats(allow_nan=False)


@st.composite
def experiments(draw):
    def rows(columns, most=5):
        records = draw(st.lists(st.tuples(*columns.values()), max_size=most))
        return pd.DataFrame(records, columns=list(columns), dtype=object)

    ids = draw(st.lists(st.text(max_size=3), min_size=1, max_size=4, unique=True))
    item = st.sampled_from(ids)
    costs = st.floats().filter(lambda cost: not MAX_FIGURE < cost < float("inf"))
    runs = rows({"item_id": item, "output": _TEXT, "cost": costs, "trace_url": _TEXT})
    check = {
        "row": st.integers(0, max(len(runs) - 1, 0)),
        "check": st.text(max_size=2),
        "passed": st.none() | st.booleans(),
        "value": st.floats(),
        "reason": _TEXT,
    }
    record = st.dictionaries(st.text(max_size=2), _VALUE, max_size=3)
    info = Info(name=draw(st.text()), source="opik", config=draw(record), notes=("a",))
    return build_experiment(
        info,
        items=pd.DataFrame({"item_id": ids, "input": [draw(_TEXT) for _ in ids]}),
        runs=runs,
        checks=rows(check, 5 if len(runs) else 0),
        data=data_frame([draw(record) for _ in ids]),
        tags=rows({"item_id": item, "tags": _TEXT}),
        declared=rows({"item_id": item | st.none(), "check": st.text(max_size=2)}),
    )


def assert_restored(experiment, path):
    restored = load(experiment.save(path))
    assert_same_frames(restored, experiment)
    assert restored.info == replace(experiment.info, path=str(path.resolve()))


@given(experiments())
def test_any_experiment_is_restored_whole(tmp_path, experiment):
    assert_restored(experiment, tmp_path / "saved.parquet")


def test_frames_that_span_many_batches_are_restored(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BATCH", 4)
    assert_restored(demo_inputs("hold")[1], tmp_path / "new folder" / "saved.parquet")


def test_a_key_that_was_logged_in_the_config_is_not_saved(tmp_path):
    demo = demo_inputs("hold")[1]
    config = {"llm": {"apiKey": "hunter2", "max_tokens": 5}, "urls": ["https://me:hunter2@db"]}
    path = replace(demo, info=replace(demo.info, config=config)).save(tmp_path / "saved.parquet")
    assert b"hunter2" not in path.read_bytes()
    assert load(path).info.config == {
        "llm": {"apiKey": "(secret)", "max_tokens": 5},
        "urls": ["https://(secret)@db"],
    }


def test_a_file_of_format_1_still_opens():
    experiment = load(FORMAT_1)
    assert values(experiment.items["item_id"]) == ["007", "b", "never-run"]
    assert values(experiment.items["pass_threshold"]) == [2, None, 1]
    assert values(experiment.data["level"]) == [1, None, 3]
    assert tags_of(experiment) == [("007", "safety"), ("007", "smoke")]
    assert values(experiment.runs["trace_url"]) == ["http://localhost:5173/t/1", None, None]
    assert values(experiment.runs["error"]) == [None, None, "Timeout"]
    assert values(experiment.runs["seed"]) == [11, 12, 13]
    assert values(experiment.checks["check"]) == ["Is polite", "f1", "Is polite"]
    assert values(experiment.checks["passed"]) == [True, None, False]
    assert values(experiment.checks["exact"]) == [None, "0.79999999999999999", None]
    assert experiment.info.declared_checks == ("Is polite",)
    assert experiment.info.config == {"model": "demo-model", "stop": ["\n"]}
    assert experiment.info.losses == {"runs": "Read it from the server."}


@given(st.data())
def test_a_cut_or_damaged_file_is_refused(read, data):
    content = bytearray(FORMAT_1.read_bytes())
    place = data.draw(st.sampled_from(range(len(content))))
    with pytest.raises(VerifyError):
        read(content[:place])
    content[place] ^= data.draw(st.integers(1, 255))
    with pytest.raises(VerifyError):
        read(content)


def test_a_later_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    experiment = load(FORMAT_1)
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT", store.FORMAT + 1)
        path = experiment.save(tmp_path / "later.parquet")
    with pytest.raises(VerifyError, match="Upgrade"):
        load(path)


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = load(FORMAT_1).save(tmp_path / "saved.parquet")
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(VerifyError, match="No space left"):
        load(FORMAT_1, name="other").save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_another_kind_of_file_is_not_overwritten(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("id,passed\na,true\n")
    with pytest.raises(VerifyError, match="not a saved experiment"):
        load(path).save(path)
    assert path.read_text() == "id,passed\na,true\n"


def test_turns_that_format_1_took_for_repeats_are_parts():
    experiment = load(FORMAT_1.with_name("format-1-turns.parquet"))
    assert values(experiment.items["repeats"]) == [False, True]


def test_a_file_of_format_2_still_opens():
    experiment = load(FORMAT_1.with_name("format-2.parquet"))
    items, runs, checks = experiment.items, experiment.runs, experiment.checks
    assert values(items["item_id"]) == ["007", "chat", "never-run"]
    assert values(items["repeats"]) == [True, False, None]
    assert tags_of(experiment) == [("007", "safety")]
    assert values(experiment.data["level"].sort_values()) == ["low", "high", None]
    assert values(experiment.data["asked"]) == [pd.Timestamp("2026-01-02"), None, None]
    assert values(runs["run"]) == ["0/1", "1/1", "0/1", "0/2"]
    assert values(runs["error"]) == [None, None, None, "Timeout"]
    assert values(runs["duration"]) == [1.5, None, 0.25, None]
    assert values(runs["cached"]) == [False, False, True, False]
    assert values(runs["unpriced"]) == [False, True, False, False]
    assert values(checks["passed"].dropna()) == [True, False, True]
    assert values(checks["label"].dropna()) == ["good", "harmful"]
    assert values(checks["exact"].dropna()) == ["0.79999999999999999"]
    assert (experiment.info.duration_header, experiment.info.declared_checks) == (
        "latency",
        ("passed",),
    )
    assert "'latency' of table is infinite" in experiment.info.gaps[0].next_step
