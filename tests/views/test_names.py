"""What reports call the two sides, a limit and a case."""

import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import experiment, suite, verdict
from tests.case import receipts
from tests.views.formats import Reading, details

TABLE = pd.DataFrame({"item_id": range(12), "passed": True})


@pytest.mark.parametrize(
    ("paths", "line"),
    [
        (("a/baseline.csv", "b/new.csv"), "Baseline: baseline.csv · Candidate: new.csv"),
        (("a/runs.csv", "b/runs.csv"), "Baseline: a/runs.csv · Candidate: b/runs.csv"),
    ],
)
def test_files_go_by_their_names_and_by_their_folders_if_need_be(paths, line, tmp_path):
    files = [tmp_path / path for path in paths]
    for file in files:
        file.parent.mkdir()
        TABLE.to_csv(file, index=False)
    assert line in repr(ov.verify(*files, {}))


def test_a_frame_is_unnamed_until_it_is_named():
    found = ov.verify(TABLE, ov.load(TABLE.copy(), name="v8"), {})
    assert "Baseline: unnamed table · Candidate: v8" in repr(found)


def test_experiments_of_one_name_are_told_apart_by_id():
    sides = [experiment(suite(), "nightly", experiment_id=key) for key in ("e1", "e2")]
    assert "Baseline: nightly (e1) · Candidate: nightly (e2)" in repr(verdict(*sides))


def test_a_limit_of_none_does_not_read_as_no_limit():
    found = verdict(suite(tags="safety"), suite({0: "F"}, tags="safety"))
    assert "limit: none allowed" in " ".join(repr(found.explain()).split())


def critical_failure(**after):
    cases = {"vital": 1, "plain": 1}
    document = receipts.receipt(cases, cases | {"vital": 0} | after, critical=["vital"])
    return receipts.verdict(document)


def test_the_ledger_lists_a_new_critical_failure_once():
    alone, both = repr(critical_failure()), repr(critical_failure(plain=0))
    assert "None, besides 1 among the critical blockers." in alone
    listed = both.partition("New failures (1)")[2].partition("Failures that")[0]
    assert "plain" in listed
    assert "vital" not in listed


def test_a_case_is_critical_and_more_runs_are_not_offered_for_it():
    found = critical_failure()
    item = list(found.items["item_id"]).index("vital")
    words = Reading(details(found, [item])).text.split()
    assert "critical" in words
    assert "safety" not in words
    assert found.explain().sections[-1].sentences == (found.next_step,)
