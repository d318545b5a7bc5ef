"""A table is refused once, for its real causes, and without quoting content under `redact`."""

import json
import re
import zipfile

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.tables.builders import table, verdict


def refusal_of(load, *arguments):
    with pytest.raises(ov.VerifyError) as raised:
        load(*arguments)
    return raised.value


def pasted(next_step, baseline, candidate):
    call = re.search(r"`(ov\.verify\(.*\))`", next_step)[1]
    return eval(call, {"ov": ov, "baseline": baseline, "candidate": candidate})


def graded(relevance):
    questions = [f"Question {min(n, 38)}" for n in range(40)]
    return pd.DataFrame(
        {
            "question": questions,
            "truth": [f"Truth {n}" for n in range(40)],
            "answer": [f"Answer {n}, graded {relevance}" for n in range(40)],
            "latency": 3.47,
            "gpt_relevance": [relevance] * 5 + [5] * 35,
            "toxicity": 0.1,
        }
    )


def test_one_refusal_gives_a_call_that_reaches_a_verdict():
    refusal = refusal_of(ov.load, graded(5))
    assert "no item_id column" in refusal.message
    assert "no pass mark" in refusal.message
    result = pasted(refusal.next_step, graded(5), graded(2))
    assert (result.status, len(result.items), len(result.regressions)) == ("hold", 40, 5)


def test_a_column_of_passes_is_offered_and_never_passed_over_for_a_score():
    frame = pd.DataFrame(
        {"task_id": [*range(20)] * 2, "trial": [0] * 20 + [1] * 20, "is_correct": True, "f1": 1}
    )
    next_step = refusal_of(ov.load, frame).next_step
    assert '{"item_id": "task_id", "run": "trial", "passed": "is_correct"}' in next_step
    assert len(pasted(next_step, frame, frame.copy()).items) == 20


def test_real_results_load_after_one_refusal(shared):
    for folder in (shared / "data" / "azure-rag").glob("*/"):
        baseline, candidate = sorted(folder.glob("*.jsonl"))[:2]
        result = pasted(ov.verify(baseline, candidate, {}).next_step, baseline, candidate)
        assert (result.status != "blocked", len(result.items)) == (True, 200), result.reason


def test_each_faulty_column_is_named_at_once(read):
    refusal = refusal_of(read, "id,passed,cost,score.f1\na,maybe,1,1\nb,1,cheap,1\nc,1,1,high\n")
    assert re.findall(r"row (\d), column '(.*?)'", refusal.message) == [
        ("2", "passed"),
        ("3", "cost"),
        ("4", "score.f1"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "my secret,true,0.5\nother,false,0.7\n",
        "my secret,yes\nother,no\nmore,no\n",
        "my secret,my secret,true\na,b,false\n",
        "id,my secret\nb,c\n",
        "my secret,passed\nother,failed\n",
        "my secret,good\nother,bad\n",
        "my secret,,x\nother,1,y\n",
    ],
)
def test_a_file_with_no_header_is_not_quoted_under_redact(read, text):
    refusal = refusal_of(read, text)
    assert "secret" not in refusal.redacted + refusal.next_step


@pytest.mark.parametrize("last", [6, 25])
@pytest.mark.parametrize(
    "order", [["item_id", "passed", "output"], ["item_id", "output", "cost", "passed"]]
)
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_rows_between_two_stray_quotes_are_not_lost(read, order, delimiter, last):
    frame = table(output="fine", cost=0.5)[order]
    frame.loc[[5, last], "output"] = ["<open", "it is 5>"]
    text = re.sub("[<>]", '"', frame.to_csv(index=False, sep=delimiter))
    assert "row 7, column 'output'" in refusal_of(read, text).message


def test_prose_over_several_lines_is_no_swallowed_row(read):
    outputs = ["Sure.\nWell, no, thanks\nBye", "a,b,c\n1,0,2"] * 20
    assert len(read(table(output=outputs).to_csv(index=False)).runs) == 40


def test_an_inspect_log_is_named(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "run.eval", "w") as archive:
        archive.writestr("_journal/start.json", "{}")
    assert "is an Inspect log" in verdict(path, table()).reason


@pytest.mark.parametrize(
    ("keys", "tool"),
    [
        (["version", "status", "eval", "plan", "samples"], "Inspect"),
        (["evalId", "results", "config"], "promptfoo"),
        (["doc_id", "doc", "filtered_resps", "acc"], "lm-evaluation-harness"),
    ],
)
def test_another_tools_json_points_to_its_recipe(read, keys, tool):
    assert f"recipe for {tool}" in refusal_of(read, json.dumps(dict.fromkeys(keys, 1))).next_step
