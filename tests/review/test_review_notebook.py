"""The review notebook gives the verdict that `verify` gives."""

import inspect
from pathlib import Path

import pandas as pd
import papermill

import opik_verify_nb as ov

NOTEBOOK = Path(__file__).parents[2] / "notebooks/release_review.ipynb"


def test_it_takes_every_argument_of_verify():
    taken = papermill.inspect_notebook(NOTEBOOK)
    assert set(inspect.signature(ov.verify).parameters) <= set(taken)


def test_it_uses_reruns_columns_and_the_review_file_and_checks_the_judge(tmp_path):
    table = pd.DataFrame({"key": [*"abcdefghijkl"], "passed": True})
    table.to_csv("old.csv", index=False)
    table.assign(passed=~table["key"].isin(["c", "d"])).to_csv("new.csv", index=False)
    table[2:3].to_csv("again.csv", index=False)
    labels = {"item_id": ["c", "e"], "side": "candidate", "passed": [False, True]}
    pd.DataFrame(labels).to_csv("labels.csv", index=False)
    given = {"baseline": "old.csv", "candidate": "new.csv", "candidate_reruns": ["again.csv"]}
    given |= {"columns": {"item_id": "key"}, "review": "ours.yaml"}
    given |= {"policy": {"judge_validated": True, "pass_rate": 0.5}}
    v = ov.verify(**given).accept("d", why="An old reference", by="reviewer")

    given |= {"labels": "labels.csv"}
    ran = papermill.execute_notebook(NOTEBOOK, "out.ipynb", given, cwd=tmp_path, progress_bar=False)
    shown = str([cell.get("outputs") for cell in ran.cells])
    assert v.status == "needs_review" and f"NEEDS REVIEW: {v.reason}" in shown
    assert "An old reference" in shown and "kappa" in shown.lower() and "Not checked" not in shown
