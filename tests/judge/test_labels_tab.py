"""Labelling a sample in the explorer, and the estimates that come of it."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import opik_verify_nb as ov
from benchmarks.judge_sample import JUDGES, counted, simulate, synthetic_runs
from opik_verify_nb.sources.labels import LabelsFile
from tests.builders import suite, verdict
from tests.widget.driver import Driver

FILE = Path("opik-judge-labels.csv")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def side(word, special, size=6, **fields):
    texts = {"input": "Question {}".format, "output": f"{word} answer {{}}.".format}
    return suite(special, size=size, reason="The judge's reason", **texts | fields)


def pair(**keys):
    return verdict(side("Old", {1: "F"}), side("New", {2: "F"}), **keys)


def labelling(result):
    return Driver(result).use("tab", "labels")


def shown(driver):
    found = re.search(r"(Old|New) answer (\d+)\.", driver.canvas.html)
    return found and (found[1], int(found[2]))


def label(driver, answer):
    seen = shown(driver)
    driver.use("labels.answer", driver.controls("labels.answer")[0]["data-key"], answer)
    return seen


def test_flips_come_first_and_nothing_tells_the_judges_decision():
    driver, order, pages = labelling(result := pair()), [], set()
    while shown(driver):
        page = driver.canvas.html.partition('data-name="answers"')[2]
        pages.add(re.sub(r"Old|New|o[0-9a-f]{20}|\d+| disabled", "", page))
        assert not re.search("reason|regressed|andidate|aseline|Agreed", driver.canvas.html)
        order.append(label(driver, "pass"))
    assert len(pages) == 1
    assert {number for _, number in order[:4]} == {1, 2}
    assert len(set(order)) == 12
    assert "10 of 12" in driver.canvas.html
    assert result.check_judge().agreement == pytest.approx(10 / 12)


def test_the_results_leave_out_an_item_that_is_half_labelled():
    driver = labelling(pair())
    label(driver, "pass")
    assert "disabled" in driver.controls("labels.results")[0]
    label(driver, "pass"), label(driver, "pass")
    html = driver.use("labels.results").canvas.html
    assert ("1 of 2" in html, shown(driver)) == (True, None)
    assert "no estimate for the suite yet" in html
    assert np.isnan(pair().check_judge().agreement)


def test_a_label_can_be_changed_and_work_goes_on_in_another_explorer():
    driver = labelling(pair())
    first = label(driver, "pass")
    assert label(driver.use("labels.back"), "fail") == first
    assert pair().check_judge().labels["people"].tolist() == [False]
    assert shown(labelling(pair())) == shown(driver) != first


def test_a_label_never_passes_to_another_output():
    driver = labelling(pair())
    while shown(driver):
        label(driver, "pass")
    found = verdict(side("Old", {1: "F"}), side("Newer", {2: "F"})).check_judge()
    assert set(found.labels["side"]) == {"baseline"}
    assert found.notes == ("6 labels left out: neither side gave that output.",)
    assert np.isnan(found.agreement)


def test_equal_outputs_are_labelled_once_and_runs_meet_the_threshold():
    same = {"size": 1, "output": "Old answer 0.", "pass_threshold": 2}
    result = verdict(side("", {0: "PPF"}, **same), side("", {0: "PFF"}, **same))
    label(driver := labelling(result), "pass")
    assert shown(driver) is None
    found = result.check_judge()
    assert (len(found.labels), found.agreement) == (6, 0.5)
    assert found.flips[["judge", "people"]].to_numpy().tolist() == [["regressed", "still_passing"]]


def test_the_file_holds_no_content_and_no_formula():
    def table(word):
        ids = ["What is my secret?", "=1+1"]
        return pd.DataFrame({"item_id": ids, "passed": True, "output": f"{word} answer 0. secret"})

    driver = labelling(ov.verify(table("Old"), table("New")))
    while shown(driver):
        label(driver, "unsure")
    assert len(pd.read_csv(FILE)) == 4
    assert not re.search("secret|answer|^=", FILE.read_text(), re.MULTILINE)


def test_a_file_saved_by_a_spreadsheet_keeps_its_labels_and_columns():
    label(driver := labelling(pair()), "fail")
    saved = pd.read_csv(FILE).assign(comment="café").rename(columns=str.upper)
    saved.to_csv(FILE, sep=";", index=False, encoding="cp1252")
    label(driver, "pass")
    assert pd.read_csv(FILE)["COMMENT"].tolist()[0] == "café"
    assert sorted(pair().check_judge().labels["people"]) == [False, True]


def test_a_file_with_a_merge_conflict_is_named_and_left_alone():
    label(driver := labelling(pair()), "fail")
    FILE.write_text(damaged := FILE.read_text() + "<<<<<<< HEAD\n=======\n>>>>>>> theirs\n")
    label(driver, "pass")
    assert "cannot be read" in driver.canvas.html
    assert FILE.read_text() == damaged
    with pytest.raises(ov.VerifyError, match="3"):
        pair().check_judge()


def test_two_writers_lose_no_label():
    def write(number):
        row = {"item_id": "a", "side": "baseline", "passed": "pass", "output_id": f"o{number}"}
        LabelsFile(FILE.absolute()).add(row)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(12)))
    assert sorted(pd.read_csv(FILE)["output_id"]) == sorted(f"o{n}" for n in range(12))


@pytest.mark.parametrize("keys", [{"redact": True}, {"judge": "none"}])
def test_nothing_is_offered_under_redact_or_without_a_judge(keys):
    assert "labels" not in [control["data-key"] for control in Driver(pair(**keys)).controls("tab")]


def test_each_label_stands_for_its_share_of_the_stratum():
    result = verdict(side("Old", {}, size=42), side("New", {0: "F", 1: "F"}, size=42))
    driver = labelling(result)
    for _ in range(2 * (2 + 4)):
        label(driver, "pass")
    found = result.check_judge()
    assert found.strata["drawn"].to_dict() == {"regressed": 2, "still_passing": 4}
    # The judge is wrong on 2 of the 12 labelled outputs, which is 2 of all 84.
    assert (found.table["agreed"]["all"], found.agreement) == (10, pytest.approx(82 / 84))


def test_estimates_centre_on_the_truth_and_their_intervals_cover_it():
    runs = synthetic_runs(400, *JUDGES["lenient"])
    table = simulate(runs, draws=120)
    assert table["truth"].tolist() == counted(runs).tolist()
    assert ((table["mean"] - table["truth"]).abs() < 3 * table["standard_error"]).all()
    assert (table["coverage"] >= 0.93).all()
    plain = table.loc["agreement"]
    assert abs(plain["unweighted"] - plain["truth"]) > 6 * plain["standard_error"]
