import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opik_verify_nb as ov
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.text import original
from opik_verify_nb.sources.load import load
from tests.tables.compare import tags_of, values


def test_a_table_becomes_items_runs_and_checks(read, tmp_path):
    experiment = read(
        "item_id,run,passed,score.f1,reason,input,topic,seed,tags\n"
        "b,0,false,0.25,wrong,Why?,billing,11,\n"
        'a,0,true,1,fine,How?,refunds,12,"Safety; smoke"\n'
        "b,1,,,no answer,Why?,billing,13,late\n"
    )
    assert values(experiment.items["item_id"]) == ["a", "b"]
    assert values(experiment.items["input"]) == ["How?", "Why?"]
    assert experiment.data.to_dict("list") == {"topic": ["refunds", "billing"]}
    assert experiment.run_data == ["seed"]
    assert values(experiment.runs["item_id"]) == ["b", "a", "b"]
    assert tags_of(experiment) == [("a", "safety"), ("a", "smoke"), ("b", "late")]
    checks = experiment.checks
    assert values(checks["check"]) == ["f1", "passed"] * 3
    assert values(checks["is_score"]) == [True, False] * 3
    assert values(checks["passed"]) == [None, False, None, True, None, None]
    assert values(checks["value"]) == [0.25, None, 1, None, None, None]
    assert values(checks["reason"]) == [None, "wrong", None, "fine", None, "no answer"]
    assert experiment.info.declared_checks == ("passed",)
    assert experiment.name == "results"
    assert experiment.info.path == str((tmp_path / "results.dat").resolve())


def test_with_scores_alone_the_reason_explains_them_and_nothing_is_declared(read):
    experiment = read("id,score.BLEU,reason\na,0.5,close\n")
    assert experiment.checks[["check", "reason"]].values.tolist() == [["BLEU", "close"]]
    assert experiment.info.declared_checks == ()


def test_ids_are_text(read):
    experiment = read("item_id,passed\n007,1\n7,1\nNA,1\n7.0,1\n")
    assert values(experiment.items["item_id"]) == ["007", "7", "7.0", "NA"]


def test_a_long_numeric_id_keeps_its_digits():
    table = pd.DataFrame({"id": [123456789012.0, 7.0], "passed": True})
    assert values(load(table).items["item_id"]) == ["123456789012", "7"]


def test_a_mapped_id_is_private_and_may_also_be_the_input(read):
    experiment = read("input,ok\nWhy?,yes\n", columns={"item_id": "input", "passed": "OK"})
    assert experiment.info.private_ids
    assert experiment.items[["item_id", "input"]].values.tolist() == [["Why?", "Why?"]]
    assert not read("case_id,passed\na,yes\n").info.private_ids


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["1", "20", ""], "Int64", [1, 20, None]),
        (["1.0", "20.0", "NaN"], "Int64", [1, 20, None]),
        (["0.5", "2", "1e-05"], "Float64", [0.5, 2, 1e-05]),
        (["TRUE", "false", ""], "boolean", [True, False, None]),
        (["007", "7", "8"], "string", ["007", "7", "8"]),
        (["3.1", "3.10", "3.9"], "string", ["3.1", "3.10", "3.9"]),
        (["12e34", "1", "2"], "string", ["12e34", "1", "2"]),
        (["EU", "NA", " EU "], "string", ["EU", "NA", "EU"]),
    ],
)
def test_item_data_is_typed_only_where_nothing_is_lost(read, cells, dtype, expected):
    rows = "".join(f"{item},true,{cell}\n" for item, cell in zip("abc", cells, strict=True))
    column = read("id,passed,field\n" + rows).data["field"]
    assert (str(column.dtype), values(column)) == (dtype, expected)


def test_a_clashing_name_takes_a_prefix(read):
    experiment = read("id,passed,data.cost,data.tags,item\na,1,high,safety,x\na,1,high,safety,y\n")
    assert experiment.data.to_dict("list") == {"cost": ["high"]}
    assert tags_of(experiment) == [("a", "safety")]
    assert values(experiment.runs["data.item"]) == ["x", "y"]


def test_a_column_that_differs_in_one_item_of_many_is_pointed_out(read):
    rows = "".join(f"q{item},1,billing\n" for item in range(30))
    experiment = read(f"id,passed,topic\n{rows}q0,1,Billing\n")
    assert experiment.run_data == ["topic"]
    assert "'topic'" in experiment.info.notes[0]


def test_inputs_that_differ_between_runs_are_all_kept(read):
    experiment = read("id,passed,input\na,1,two\na,1,one\nb,1,\nb,1,only\n")
    assert values(experiment.items["input"]) == ['["one","two"]', "only"]
    assert values(experiment.runs["run.input"]) == ["two", "one", None, "only"]
    assert values(experiment.items["repeats"]) == [False, None]


def test_a_score_keeps_its_text_only_where_a_float_loses_digits(read):
    scores = ["0.79999999999999999", "0.8000000000000000000", "0.30000000000000004", "inf"]
    experiment = read("id,score.s\n" + "".join(f"a,{score}\n" for score in scores))
    assert values(experiment.checks["exact"]) == [scores[0], None, None, None]
    assert values(experiment.checks["value"]) == [0.8, 0.8, 0.1 + 0.2, None]


def test_words_for_no_error_do_not_crash_a_run(read):
    experiment = read("id,passed,error\na,1,None\nb,1,FALSE\nc,1,nan\nd,1, \ne,1,Timeout\n")
    assert values(experiment.runs["error"]) == [None, None, None, None, "Timeout"]


@pytest.mark.parametrize("word", ["OK", "success", "N", "0,0"])
def test_a_word_for_no_error_does_not_hide_a_regression(word):
    before = pd.DataFrame({"id": range(12), "passed": True, "error": [word] + [None] * 11})
    after = before.assign(passed=before["id"] > 0)
    assert ov.verify(before, after, {"judge_validated": True}).status == "hold"


@pytest.mark.parametrize(
    "text",
    [
        "id,score.f1\ndate,1\ntax,0.9\ntotal,0.2\n",
        "id,score.f1\ndate,1\ntax,1\nTotal,1\n",
        "id,passed,cost\ndate,1,2\ntax,1,3\ntotal,,4\n",
        "id,passed,cost,output\ndate,1,2,\ntax,1,3,\ntotal,,5,12 EUR\n",
        "id,passed\ndate,1\ntax,1\ntotal,\n",
        "id,passed\ndate,1\nid,\ntax,1\n",
    ],
)
def test_an_item_named_like_a_total_or_a_header_is_kept(read, text):
    assert len(read(text).items) == 3


@pytest.mark.parametrize("last", ["2,", "2/2,", "100%,", ",5"])
def test_a_row_that_counts_or_sums_the_others_is_left_out(read, last):
    experiment = read(f"id,passed,cost\na,1,2\nb,1,3\nTotal,{last}\n")
    assert values(experiment.items["item_id"]) == ["a", "b"]
    assert "total" in experiment.info.notes[0]


def test_names_keep_their_case_unless_every_header_is_styled(read):
    experiment = read("itemId,Passed,score.BLEU,Plan\na,1,0.5,x\n")
    assert values(experiment.checks["check"]) == ["BLEU", "passed"]
    assert list(experiment.data) == ["Plan"]


def test_a_judge_failure_is_a_missing_result(read):
    experiment = read("id,passed,reason\na,false,LLM infrastructure error: 503\nb,false,wrong\n")
    assert values(experiment.checks["passed"]) == [None, False]


def test_runs_are_numbers_where_they_can_be(read):
    assert read("id,run,passed\na,1.0,1\na,2.0,1\n").runs["run"].cat.categories.dtype == "int64"
    assert values(read("id,run,passed\na,mon,1\na,tue,1\n").runs["run"]) == ["mon", "tue"]
    assert values(read("id,passed\na,1\nb,1\na,0\n").runs["run"]) == [0, 0, 1]


def test_rows_whose_run_is_missing_are_not_copies(read):
    assert len(read("id,run,passed\na,NA,1\na,NA,1\n").runs) == 2


def test_an_exception_without_text_is_still_a_crash():
    table = pd.DataFrame({"id": ["a", "b"], "passed": True, "error": [TimeoutError(), None]})
    assert values(load(table).runs["error"]) == ["TimeoutError()", None]


@pytest.mark.parametrize("header", ["Duration (s)", "Latency (sec)"])
def test_seconds_become_milliseconds(read, header):
    assert values(read(f"id,passed,{header}\na,1,1.5\n").runs["duration_ms"]) == [1500]


def test_a_threshold_may_stand_on_one_row_of_its_item(read):
    experiment = read("id,passed,pass_threshold,runs_per_item\na,1,,3\na,1,2,3\nb,1,,\n")
    assert values(experiment.items["pass_threshold"]) == [2, None]
    assert values(experiment.items["runs_per_item"]) == [3, None]


def test_copies_count_once_even_under_different_index_numbers(read):
    experiment = read(",id,run,passed\n" + "".join(f"{n},a,0,false\n" for n in range(7)))
    assert len(experiment.runs) == len(experiment.checks) == 1
    assert "6 left out" in experiment.info.notes[0]


def test_a_dataframe_may_hold_lists_mappings_and_its_ids_in_the_index():
    table = pd.DataFrame(
        {
            "passed": [np.True_, None],
            "input": [{"b": 1, "a": [2]}, "plain"],
            "tags": [["Safety"], np.array(["x", "y"])],
            "meta": [{"plan": {"tier": 2}}, None],
            "output": ["cut \ud83d", 5],
            "score.near": np.array([0.7, 1], "float32"),
        },
        index=pd.Index(["a", "b"], name="item_id"),
    )
    before = table.copy()
    experiment = load(table)
    assert values(experiment.items["input"]) == ['{"a":[2],"b":1}', "plain"]
    assert tags_of(experiment) == [("a", "safety"), ("b", "x"), ("b", "y")]
    assert values(experiment.data["meta.plan.tier"]) == [2, None]
    assert list(map(original, experiment.runs["output"])) == ["cut \ud83d", "5"]
    assert values(experiment.checks["value"].dropna()) == [0.7, 1]
    assert (experiment.name, experiment.info.path) == ("table", None)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,passed\na,true\n\nb,maybe\n", "results.dat, row 4, column 'passed': 'maybe'"),
        ("id,passed\na,0.5\n", "neither a pass nor a fail"),
        ("id,passed\n,true\n", "row 2, column 'id': the empty cell is no id"),
        ("id,passed\na,true\na ,true\n", "only in its padding"),
        ("id,passed,cost\na,true,cheap\n", "row 2, column 'cost': 'cheap' is not a number"),
        ("id,passed,pass_threshold\na,true,0.5\n", "not a count of runs"),
        ("id,passed,pass_threshold\na,true,1\na,true,2\n", "row 3, column 'pass_threshold'"),
        ("id,passed,Passed\na,true,false\n", "two columns that mean the same"),
        ("id,passed,passed\na,true,false\n", "two columns named 'passed'"),
        ("question,passed\na,true\n", "no item_id column"),
        ("id,correct\na,true\n", "no passed or score.<name> column"),
        ("id,run,passed\na,0,true\na,0,false\n", "disagree"),
        ("id,passed\n", "no rows"),
        ("id,passed\n1.23457E+17,1\n1.23457E+17,0\n", "row 2, column 'id': '1.23457E+17' is an id"),
        ("id,score.f1\na,1\nb,0\nAverage,0.5\n", "'Average' could be"),
        ("id,passed,error\na,1,0.25\n", "column 'error': '0.25' is a measurement"),
        ("id,score.f1\na,1\nb,0.5\nTotal,0.75\n", "row 4, column 'id': 'Total' could be"),
        ("id,score.f1\na,0.5\nb,0.5\nTotal,1\n", "row 4, column 'id': 'Total' could be"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(VerifyError) as refusal:
        read(text)
    assert cause in refusal.value.message


def test_a_redacted_refusal_quotes_no_cell(read):
    with pytest.raises(VerifyError) as refusal:
        read("id,passed\na,my secret\n")
    assert "secret" not in refusal.value.redacted
    assert "row 2" in refusal.value.redacted


def test_a_slip_in_the_mapping_is_named(read):
    with pytest.raises(VerifyError, match="Write 'passed'"):
        read("id,ok\na,1\n", columns={"pased": "ok"})
    with pytest.raises(VerifyError, match="no column 'okay'"):
        read("id,ok\na,1\n", columns={"passed": "okay"})


_CELL = st.sampled_from([None, "1", "1.5", "x", " x"])
_ROWS = st.lists(st.tuples(st.sampled_from("abc"), _CELL, _CELL, _CELL), min_size=1, max_size=6)


@given(_ROWS, st.randoms(use_true_random=False))
def test_row_order_changes_nothing_about_the_items(rows, random):
    table = pd.DataFrame(rows, columns=["id", "input", "field", "tags"]).assign(passed=True)
    first, second = load(table), load(table.take(random.sample(range(len(rows)), len(rows))))
    for frame in ("items", "data", "tags"):
        pd.testing.assert_frame_equal(getattr(first, frame), getattr(second, frame))
    assert first.info == second.info
