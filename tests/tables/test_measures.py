"""Scores, crashes, latency and cost are found under the names that people give them."""

import io

import numpy as np
import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.evidence.gaps import Fact
from tests.tables.builders import results, table, verdict
from tests.tables.compare import assert_same_frames, values
from tests.tables.test_values import png


@pytest.mark.parametrize("header", ["accuracy", "score", "gpt_groundedness", "judgeScore", "f1"])
def test_a_metric_under_a_usual_name_is_a_score(read, header):
    experiment = read(f"id,passed,{header}\na,1,0.5\nb,1,1\nc,1,Failed\n")
    assert results(experiment, "value")[header] == [0.5, 1, None]


@pytest.mark.parametrize("header", ["data.score", "difficulty_score", "level", "min_accuracy"])
def test_what_describes_an_item_is_no_score(read, header):
    assert list(results(read(f"id,passed,{header}\na,1,2\n"), "value")) == ["passed"]


@pytest.mark.parametrize("header", ["score.label", "label"])
def test_words_are_labels(read, header):
    experiment = read(f"id,passed,{header}\na,1,good\nb,1, Harmful\nc,1,none\nd,1,n/a\n")
    assert results(experiment, "label")["label"] == ["good", "harmful", "none", None]


def test_booleans_are_scores_of_one_and_zero(read):
    experiment = read("id,score.cited,exact_match\na,yes,True\nb,no,False\n")
    assert results(experiment, "value") == {"cited": [1, 0], "exact_match": [1, 0]}


@pytest.mark.parametrize("header", ["exception", "error_message", "Error Message"])
def test_a_crash_is_found_under_its_usual_names(read, header):
    experiment = read(f"id,passed,error,{header}\na,,,Timeout\nb,,Refused,\nc,1,,None\n")
    assert values(experiment.runs["error"]) == ["Timeout", "Refused", None]


@pytest.mark.parametrize(
    "header", ["total_estimated_cost", "response_time_ms", "Elapsed (s)", "executionTimeMs"]
)
def test_a_tenfold_rise_under_a_usual_name_holds(header):
    policy = {"cost_per_item_max_increase": 0.25}
    assert verdict(table(**{header: 200}), table(**{header: 200}), policy).status == "ship"
    assert verdict(table(**{header: 200}), table(**{header: 2000}), policy).status == "hold"


def test_an_empty_column_does_not_hide_a_filled_one(read):
    assert values(read("id,passed,cost,total_cost\na,1,,2\n").runs["cost"]) == [2]


@pytest.mark.parametrize("header", ["latency", "Duration", "durations", "response_time"])
def test_no_unit_is_assumed(read, header):
    experiment = read(f"id,passed,{header}\na,1,3.47\n")
    assert values(experiment.runs["duration"]) == [3.47]
    assert values(experiment.runs["duration_ms"]) == [None]
    assert experiment.info.duration_header == header.lower()


def test_a_timedelta_has_its_own_unit():
    runs = ov.load(table(2, latency=pd.to_timedelta([1.5, None], "s"))).runs
    assert values(runs["duration_ms"]) == [1500, None]


@pytest.mark.parametrize(
    ("header", "cell", "fact"),
    [
        ("llm_latency", "3", Fact.LATENCY),
        ("metrics.time_ms", "3", Fact.LATENCY),
        ("latency", "350ms", Fact.LATENCY),
        ("usage.cost", "0.1", Fact.COST),
    ],
)
def test_a_look_alike_that_is_not_used_is_named(read, header, cell, fact):
    text = f"id,passed,{header}\na,1,{cell}\n"
    gap = read(text).info.gap(fact)
    assert gap.lost
    assert repr(header) in gap.next_step
    assert not read(text, columns={"data.other": header}).info.gaps


def test_a_second_timing_is_named_and_leaves_the_gate_alone(read):
    info = read("id,passed,latency_ms,ttft_ms\na,1,900,80\n").info
    assert not info.gaps
    assert "'ttft_ms'" in info.notes[0]


@pytest.mark.parametrize("figure", [np.inf, -1])
def test_a_duration_that_is_no_measurement_leaves_latency_unknown(figure):
    durations = [figure] * 3 + [100] * 37
    assert "3 of the runs" in ov.load(table(duration_ms=durations)).info.gap(Fact.LATENCY).next_step
    crashed = table(duration_ms=durations, error=["Timeout"] * 3 + [None] * 37)
    assert not ov.load(crashed).info.gaps


def test_cache_hits_and_tokens_with_no_price_are_marked(read):
    runs = read(
        "id,passed,cost,cache_hit,total_tokens\n"
        "a,1,0,true,90\nb,1,,false,90\nc,1,0,false,90\nd,1,0.1,,90\ne,1,0,false,0\n"
    ).runs
    assert values(runs["cached"]) == [True, False, False, False, False]
    assert values(runs["unpriced"]) == [False, True, True, False, False]
    assert not read("id,passed,total_tokens\na,1,90\n").runs["unpriced"].any()


def test_tool_calls_are_part_of_the_output():
    calls = [[{"name": "refund"}], [{"name": "close"}], []]
    outputs = values(ov.load(table(3, output="Done.", tool_calls=calls)).runs["output"])
    assert outputs == [
        'Done.\n\ntool_calls: [{"name":"refund"}]',
        'Done.\n\ntool_calls: [{"name":"close"}]',
        "Done.",
    ]


def test_an_image_in_an_input_leaves_the_question_in_sight():
    given = f"data:image/png;base64,{png(150_000)} What is it?"
    [text] = ov.load(table(1, input=given)).items["input"]
    assert text.startswith("[image, 150 KB]")
    assert text.endswith(" What is it?")


@pytest.mark.parametrize("form", ["frame", "parquet"])
def test_typed_columns_keep_their_types_and_order(form, read, tmp_path):
    levels = ["low", "medium", "high"]
    frame = table(
        3,
        code=["10", "20", "30"],
        asked=pd.to_datetime(["2026-01-02", None, "2026-01-01"]),
        zoned=pd.to_datetime(["2026-01-02 10:00"] * 3, utc=True),
        level=pd.Categorical(["high", "low", "medium"], levels, ordered=True),
        weight=[1.0, 2.0, 3.0],
    )
    buffer = io.BytesIO()
    frame.to_parquet(buffer)
    experiment = ov.load(frame) if form == "frame" else read(buffer.getvalue())
    data = experiment.data
    assert values(data["code"]) == ["10", "20", "30"]
    assert values(data["asked"]) == values(frame["asked"])
    assert values(data["zoned"]) == values(frame["zoned"])
    assert data["weight"].dtype == "Float64"
    assert data["level"].cat.ordered
    assert data["level"].cat.categories.tolist() == levels
    assert_same_frames(ov.load(experiment.save(tmp_path / "saved.parquet")), experiment)


def test_bins_keep_their_order():
    bins = ov.load(table(3, length=pd.cut([5, 50, 500], [0, 9, 99, 999]))).data["length"]
    assert bins.cat.categories.tolist() == ["(0, 9]", "(9, 99]", "(99, 999]"]
