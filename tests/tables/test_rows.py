"""Which rows are an item's repeats, its parts or its checks, and which items are the same."""

from dataclasses import replace

import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources import registry
from tests.builders import experiment as built
from tests.builders import suite
from tests.tables.builders import results, table, verdict
from tests.tables.compare import values


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("id,run,passed,input\na,0,1,x\na,1,0,x\n", True),
        ("id,run,passed\na,0,1\na,1,0\n", True),
        ("id,run,passed,input\na,0,1,x\na,1,0,y\n", False),
        ("id,run,passed,expected\na,0,1,x\na,1,0,y\n", False),
        ("id,passed,input\na,1,x\na,0,x\n", None),
        ("id,run,passed\na,0,0\na,,1\n", None),
    ],
)
def test_rows_are_repeats_only_with_a_run_column_and_equal_content(read, text, repeats):
    assert values(read(text).items["repeats"]) == [repeats]


def test_turns_that_share_a_run_and_a_trace_are_parts_and_a_copy_still_counts_once(read):
    turns = "a,0,t1,1,Hello\na,0,t1,0,And then?\n"
    experiment = read("id,run,trace_id,passed,input\n" + turns * 2 + "b,0,t2,1,Hi\n")
    assert values(experiment.runs["run"]) == ["0/1", "0/2", "0/1"]
    assert values(experiment.checks["passed"]) == [True, False, True]
    assert values(experiment.items["repeats"]) == [False, True]


def test_several_columns_identify_an_item_and_stay_as_data(read):
    text = "topic,id,passed\nbilling,1,1\nrefunds,1,0\n"
    for given in (["topic", "id"], "topic,id"):
        experiment = read(text, columns={"item_id": given})
        assert values(experiment.items["item_id"]) == ["billing | 1", "refunds | 1"]
        assert values(experiment.data["topic"]) == ["billing", "refunds"]


def test_different_parts_never_give_one_id(read):
    experiment = read("a,b,passed\nx | y,z,1\nx,y | z,0\n", columns={"item_id": ["a", "b"]})
    assert len(experiment.items) == 2


def on_a_server(letters, prefix):
    rows = suite(letters, input=lambda n: f"Question {11 - n:02}", tags=lambda n: f"t{n}")
    return built([row | {"item_id": prefix + row["item_id"]} for row in rows], source="opik")


@pytest.mark.parametrize("field", ["input", "question", ["input"]])
def test_experiments_of_any_source_are_paired_by_their_input(field):
    baseline, candidate = on_a_server({}, "old-"), on_a_server({3: "F"}, "new-")
    assert verdict(baseline, candidate).status == "blocked"
    paired = verdict(baseline, candidate, columns={"item_id": field})
    assert (paired.status, values(paired.regressions["item_id"])) == ("hold", ["Question 08"])
    loaded = ov.load(candidate, columns={"item_id": field})
    assert loaded.info.private_ids
    assert loaded.tags.set_index("item_id")["tag"]["Question 08"] == "t3"


def test_a_field_that_items_share_cannot_be_their_id():
    with pytest.raises(ov.VerifyError, match="12 items that input cannot tell apart"):
        ov.load(built(suite(input="same"), source="opik"), columns={"item_id": "input"})


def test_a_mapping_for_one_sides_table_leaves_a_loaded_side_as_it_is():
    columns = {"item_id": ["topic", "item_id"]}
    loaded = ov.load(table(topic="billing"), columns)
    assert verdict(loaded, table(topic="billing"), columns=columns).status == "ship"
    theirs = table().rename(columns={"item_id": "key"})
    assert verdict(ov.load(table()), theirs, columns={"item_id": "key"}).status == "ship"


def test_a_check_column_makes_each_row_one_result_of_a_run(read):
    experiment = read(
        "id,run,check,passed,score,reason,output,cost,topic\n"
        "a,0,polite,true,,,Hi,2,x\n"
        "a,0,correct,false,0.2,wrong sum,Hi,2,x\n"
        "a,0,tone,,0.9,,,,x\n"
        "a,1,polite,,,no answer,Ho,3,x\n"
    )
    assert experiment.runs[["output", "cost"]].values.tolist() == [["Hi", 2], ["Ho", 3]]
    assert results(experiment, "passed") == {
        "correct": [False],
        "correct.score": [None],
        "polite": [True, None],
        "tone": [None],
    }
    assert values(experiment.checks["value"].dropna()) == [0.2, 0.9]
    assert results(experiment, "reason")["correct"] == ["wrong sum"]
    assert experiment.data.to_dict("list") == {"topic": ["x"]}


def test_one_failed_check_row_fails_its_item():
    baseline = pd.concat([table(check="polite"), table(check="correct")], ignore_index=True)
    candidate = baseline.assign(passed=baseline.index != 43)
    result = verdict(baseline, candidate)
    assert (result.status, values(result.regressions["item_id"])) == ("hold", ["q003"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,check,passed,cost\na,x,1,2\na,y,1,3\n", "row 3, column 'cost': '3' differs"),
        ("id,check,passed\na,x,1\na,,0\n", "row 3, column 'check': the empty cell names no check"),
        ("id,run,check,passed\na,0,x,1\na,0,x,0\n", "disagree"),
    ],
)
def test_check_rows_that_are_unclear_are_refused(read, text, cause):
    with pytest.raises(ov.VerifyError, match=cause):
        read(text)


def test_a_crash_counts_on_any_row_of_its_run_and_needs_no_check_name(read):
    experiment = read("id,check,passed,error\na,x,1,\nb,x,1,None\nb,,,Timeout\n")
    assert values(experiment.runs["error"]) == [None, "Timeout"]


def test_items_that_data_lists_and_no_table_ran_are_missing():
    items = table(200).drop(columns="passed")
    experiment = ov.load(table(100), data=items)
    assert (len(experiment.items), len(experiment.runs)) == (200, 100)
    assert verdict(table(100), table(100), data=items).status == "insufficient_evidence"


def test_data_is_read_once_for_all_sides(monkeypatch):
    reads, read_items = [], registry.read_item_table
    monkeypatch.setattr(registry, "read_item_table", lambda *a: reads.append(a) or read_items(*a))
    assert verdict(table(), table(), data=table(tags="smoke")).status == "ship"
    assert len(reads) == 1


def test_a_source_that_knows_its_suite_takes_no_items_from_data():
    experiment = ov.load(table(10))
    stored = replace(experiment, info=replace(experiment.info, source="opik"))
    assert len(ov.load(stored, data=table(20)).items) == 10
