"""Walking the findings and accepting them, in JupyterLab."""

import os

from playwright.sync_api import expect

from tests.browser.lab import run_cell, settled

CELL = """
from tests.builders import experiment, suite
import opik_verify_nb as ov
def side(name, special, days):
    answer = lambda n: f"Returns are open for {days} days after order {n} arrives."
    rows = suite(special, input="How long can I return it?", output=answer, reason="Days checked.")
    return experiment(rows, name)
def verify():
    sides = side("before", {}, 60), side("after", {3: "F", 7: "F"}, 30)
    return ov.verify(*sides, {"judge_validated": True}, review="walked.yaml")
verify().widget()
"""


def test_a_reviewer_walks_the_findings_and_the_real_verdict_changes(lab, window, tmp_path):
    lab.open(
        window, lab.write("review.ipynb", CELL, "print(verify().status, *verify().accepted.why)")
    )
    cell = run_cell(window, 0)
    explorer, header = cell.locator(".ovx"), cell.locator(".ovx-header")
    settled(explorer)
    explorer.get_by_role("tab", name="Review").click()
    expect(explorer).to_contain_text("Finding 1 of 2")
    explorer.get_by_role("button", name="Move on").click()
    expect(explorer).to_contain_text("after order 7 arrives")

    explorer.get_by_label("Why").fill("The period is 30 days now")
    explorer.get_by_label("By", exact=True).fill("reviewer")
    pictures = os.environ.get("OPIK_VERIFY_SCREENSHOTS", tmp_path)
    cell.screenshot(path=f"{pictures}/review-open.png")
    explorer.get_by_role("button", name="Accept").click()
    expect(header).to_contain_text("1 accepted; 1 regression")
    expect(explorer).to_contain_text("after order 3 arrives")
    expect(explorer.get_by_label("Why")).to_have_value("")
    expect(explorer.get_by_label("By", exact=True)).to_have_value("reviewer")

    explorer.get_by_label("Why").fill("<b>Likewise</b>")
    explorer.get_by_label("Why").press("Enter")
    expect(header).to_contain_text("SHIP")
    expect(explorer).to_contain_text("<b>Likewise</b>")
    cell.screenshot(path=f"{pictures}/review-done.png")
    printed = run_cell(window, 1).locator(".jp-OutputArea-output")
    expect(printed).to_have_text("ship The period is 30 days now <b>Likewise</b>")
    assert lab.errors == []
