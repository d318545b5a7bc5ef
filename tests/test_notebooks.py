"""The release review under papermill, and what is stored. nbval checks the stored outputs."""

import re
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest

import opik_verify_nb as ov
from tests.standins.opik import OpikStandIn

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture
def review(tmp_path):
    """Run the template in an empty folder, and return the executed notebook's text."""

    def run(**parameters):
        executed = papermill.execute_notebook(
            NOTEBOOKS / "release_review.ipynb",
            tmp_path / "review.ipynb",
            parameters,
            cwd=tmp_path,
            progress_bar=False,
            execution_timeout=120,
        )
        outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
        shown = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
        return "\n".join(text for data in shown for kind, text in data.items() if "text" in kind)

    return run


def test_two_files_are_reviewed_redacted_and_saved(review, tmp_path):
    table = pd.DataFrame({"item_id": [*"abcdefghijkl"], "input": "private words", "passed": True})
    table.to_csv(tmp_path / "old.csv")
    table.assign(passed=table["item_id"] != "c").to_csv(tmp_path / "new.csv")
    (tmp_path / "rules.yaml").write_text("judge_validated: true\npass_rate: 0.9\n")

    shown = review(
        baseline="old.csv", candidate="new.csv", policy="rules.yaml", redact=True, save_to="kept"
    )
    assert "HOLD: 1 regression\n" in shown and "rules.yaml" in shown
    assert "private words" not in shown and "SYNTHETIC" not in shown

    kept = [tmp_path / "kept" / f"{side}.parquet" for side in ("baseline", "candidate")]
    again = ov.verify(*kept, tmp_path / "rules.yaml").to_text()
    assert "private words" in again
    assert re.search(r"evidence [0-9a-f]{16}", again)[0] in shown


def test_a_suite_is_reviewed_and_nothing_is_written_unasked(review, tmp_path):
    with OpikStandIn() as server:
        server.add_pair({3: "F"})
        shown = review(suite="support")
    assert "HOLD: 1 regression" in shown and "Question 3" in shown
    assert "SYNTHETIC" not in shown
    assert [path.name for path in tmp_path.iterdir()] == ["review.ipynb"]


def test_an_unreadable_source_is_a_blocked_review(review):
    shown = review(baseline="old.csv", candidate="new.csv", save_to="kept")
    assert "BLOCKED" in shown and "Not saved" in shown


def test_one_side_alone_does_not_fall_back_to_the_demo(review):
    with pytest.raises(papermill.PapermillExecutionError, match="both `baseline` and `candidate`"):
        review(candidate="new.csv")


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_executed_and_with_nothing_of_its_run(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(code, 1):
        assert cell.execution_count == (None if "live" in cell.metadata.get("tags", ()) else number)
    assert notebook.metadata.kernelspec.name == "python3"
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    assert all(set(cell.metadata) <= {"tags"} for cell in code)
    text = path.read_text(encoding="utf-8")
    assert not re.search(r'"model_id"|"stderr"|/(tmp|home|Users)/', text)
    assert str(NOTEBOOKS.parent) not in text and len(text) < 200_000
