"""Labelling in JupyterLab."""

from playwright.sync_api import expect

from tests.browser.lab import run_cell, settled

OPEN = """
from tests.builders import suite, verdict
def side(special, days):
    return suite(special, size=2, input="How long are returns open?", output=f"For {days} days.")
v = verdict(side({}, 60), side({1: "F"}, 30))
v.widget()
"""


def test_labels_given_in_the_explorer_check_the_judge(lab, window):
    lab.open(window, lab.write("labels.ipynb", OPEN, "v.check_judge()"))
    explorer = run_cell(window, 0).locator(".ovx")
    explorer.get_by_role("tab", name="Labels").click()
    for done in range(4):
        expect(explorer).to_contain_text(f"{done} of 4 outputs labelled")
        settled(explorer)
        right = "60" in explorer.locator("[data-name=output]").inner_text()
        explorer.get_by_role("button", name="Pass" if right else "Fail", exact=True).click()
    expect(explorer.locator("[data-name=results]")).to_contain_text("3 of 4")
    expect(run_cell(window, 1)).to_contain_text("The judge passed 1 that people failed")
    assert lab.errors == []
