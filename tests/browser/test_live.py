"""The explorer in JupyterLab, with a kernel."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import click_mark, command, run_cell, set_theme, settled

HOSTILE = '<img src="//x.test/a" onerror="window.hit=1"><a href="//x.test">$5 or $6</a>'
CELLS = {
    "hold": "import opik_verify_nb as ov\nw = ov.demo('hold').widget()\nw",
    "selection": "print(*sorted(w.selection.item_id))",
    "ship": "ov.demo('ship').widget()",
    "traced": """
from tests.builders import suite, verdict
def side(name, special, days):
    link = lambda n: f"{open('address').read()}/api?trace={name}-{n}"
    return suite(special, output=f"Returns are open for {days} days.", trace_url=link)
verdict(side("before", {}, 60), side("after", {3: "F"}, 30)).widget()
""",
    "again": """
import ipywidgets
display(ov.demo("blocked"))
print(len(ipywidgets.Widget.get_manager_state()["state"]), "widgets")
""",
    "hostile": f"""
from tests.builders import suite, verdict
text = {HOSTILE!r}
def side(special, cost):
    return suite(special, input=text, output=text, reason=text, cost=cost, scores={{text: cost}},
                 trace_url="javascript:window.hit=1", data=lambda n: {{"k": text * (n % 2)}})
verdict(side({{}}, 1), side({{1: "F"}}, 2), subgroup_key="k")
""",
}


@pytest.fixture(scope="module")
def run(server, window):
    """Runs a cell by name, in a notebook that these tests share."""
    server.open(window, server.write("live.ipynb", *CELLS.values()))
    return lambda name: run_cell(window, list(CELLS).index(name))


@pytest.fixture
def explorer(lab, run):
    found = run("hold").locator(".ovx")
    settled(found)
    yield found
    assert lab.errors == []


def open_tab(explorer, name):
    explorer.get_by_role("tab", name=name).click()
    expect(explorer.get_by_role("tab", name=name)).to_have_attribute("aria-selected", "true")
    settled(explorer)


def listed(explorer):
    return explorer.locator("[role=cell].ovx-item")


def test_a_click_on_a_plot_filters_the_table_and_reaches_python(explorer, window, run):
    expect(listed(explorer)).to_have_text(["refunds-01", "refunds-10"])
    flaky_regressions = explorer.locator("[data-plot=flips] .trace").nth(1).locator(".point").nth(1)
    click_mark(window, flaky_regressions)
    wanted = [f"refunds-{number:02}" for number in (2, 4, 9, 12, 15)]
    expect(listed(explorer)).to_have_text(wanted)
    expect(run("selection").locator(".jp-OutputArea-output")).to_have_text(" ".join(wanted))


def test_a_row_opens_with_its_diff_and_its_trace_link_leads_to_the_trace(lab, window, run):
    # The server's public version page stands in for a trace's.
    (lab.folder / "address").write_text(lab.address)
    explorer = run("traced").locator(".ovx")
    explorer.get_by_role("button", name="i03").click()
    detail = explorer.locator(".ovx-detail")
    expect(detail.locator("del")).to_have_text("60")
    expect(detail.locator("ins")).to_have_text("30")
    with window.expect_popup() as opened:
        detail.get_by_role("link", name="trace").last.click()
    expect(opened.value.locator("body")).to_contain_text("version")
    assert opened.value.url == f"{lab.address}/api?trace=after-3"
    opened.value.close()


def test_typing_a_search_keeps_the_focus_and_triggers_no_shortcut(explorer, window):
    search = explorer.get_by_role("searchbox")
    search.press_sequentially("billing-1")
    expect(explorer.locator(".ovx-count")).to_have_text("10 items")
    window.keyboard.type("3")
    expect(listed(explorer)).to_have_text(["billing-13"])
    expect(window.locator(".jp-Notebook:visible .jp-Cell")).to_have_count(len(CELLS))


def test_moving_a_control_changes_the_hypothetical_verdict_and_saving_takes_two_clicks(
    explorer, lab
):
    open_tab(explorer, "Policy")
    slider, verdicts = (
        explorer.get_by_label("max_regressions slider"),
        explorer.locator(".ovx-verdict"),
    )
    for _ in range(2):
        slider.press("ArrowRight")
    expect(explorer.get_by_role("spinbutton", name="max_regressions")).to_have_value("2")
    expect(verdicts).to_contain_text(["HOLD", "HYPOTHETICAL HOLD"])
    explorer.get_by_role("checkbox", name="category").click()
    expect(verdicts).to_contain_text(["HOLD", "HYPOTHETICAL SHIP"])
    expect(explorer.locator(".ovx-diff")).to_contain_text("+max_regressions: 2")

    file = lab.folder / "opik-release-policy.yaml"
    explorer.get_by_role("button", name="Preview saving").click()
    expect(explorer.locator("[data-name=edit]")).to_be_focused()
    write = explorer.get_by_role("button", name=f"Write {file}")
    expect(write).to_be_visible()
    assert not file.exists()
    write.click()
    expect(explorer.locator(".ovx-notice")).to_contain_text("Wrote")
    assert "max_regressions: 2" in file.read_text()
    file.unlink()

    explorer.get_by_role("button", name="Reset").click()
    expect(slider).to_have_value("0")
    expect(explorer.get_by_role("checkbox", name="category")).to_be_checked()


def test_a_groups_name_and_a_chip_narrow_each_other(explorer, window):
    open_tab(explorer, "Slices")
    name = explorer.locator("[data-plot=groups] .ytick text", has_text="refunds")
    name.scroll_into_view_if_needed()
    box = name.bounding_box()
    window.mouse.click(box["x"] + 10, box["y"] + box["height"] / 2)
    expect(explorer.locator(".ovx-count")).to_have_text("20 items")
    explorer.get_by_role("button", name="Flaky").click()
    explorer.get_by_role("button", name="Regressed 5").click()
    expect(explorer.locator(".ovx-count")).to_have_text("5 items")
    explorer.locator(".ovx-piece", has_text="Flaky").click()
    expect(explorer.locator(".ovx-count")).to_have_text("7 items")


def test_typing_in_two_boxes_at_once_keeps_both_values(explorer):
    open_tab(explorer, "Policy")
    explorer.evaluate(
        """root => {
            for (const [name, value] of [["max_regressions", "7"], ["min_items", "33"]]) {
                const box = root.querySelector(`[type=number][aria-label=${name}]`);
                box.focus();
                box.value = value;
                box.dispatchEvent(new Event("input", { bubbles: true }));
            }
        }"""
    )
    for line in ("+max_regressions: 7", "+min_items: 33"):
        expect(explorer.locator(".ovx-diff")).to_contain_text(line)


@pytest.mark.parametrize("control", ["[role=tab]", "[type=search]"])
def test_jupyter_still_saves_and_runs_after_a_click(explorer, window, lab, control):
    cell = "jupyterapp.shell.currentWidget.model.cells.get(0)"
    count, file = window.evaluate(f"{cell}.executionCount"), lab.folder / "live.ipynb"
    explorer.locator(control).first.click()
    with window.expect_response(
        lambda response: response.request.method == "PUT" and "/contents/" in response.url
    ):
        window.keyboard.press("Control+s")
    assert nbformat.read(file, 4).cells[0].execution_count == count
    window.keyboard.press("Shift+Enter")
    window.wait_for_function(f"count => {cell}.executionCount > count", arg=count)


def test_two_verdicts_do_not_interfere(explorer, run):
    other = run("ship").locator(".ovx")
    settled(other)
    open_tab(other, "Flakiness")
    other.get_by_role("button", name="Fixed 9").click()
    expect(other.locator(".ovx-count")).to_have_text("9 items")
    expect(explorer.locator(".ovx-count")).to_have_text("2 items")
    expect(explorer.locator("[data-plot=flips] .main-svg").first).to_be_visible()


def test_running_a_cell_again_leaves_no_more_widgets(explorer, run):
    counts = [run("again").get_by_text(re.compile(r"^\d+ widgets")).inner_text() for _ in range(2)]
    assert counts[0] == counts[1]
    expect(explorer.locator(".ovx-count")).to_have_text("2 items")


def test_every_tab_fits_a_narrow_window_and_plots_follow_the_theme(explorer, window):
    size = window.viewport_size
    window.set_viewport_size({"width": 620, "height": 1000})
    for name in explorer.get_by_role("tab").all_inner_texts():
        open_tab(explorer, name)
        window.wait_for_function(
            """root => [root, ...root.querySelectorAll(".ovx-card")]
                .every(part => part.scrollWidth <= part.clientWidth + 1)""",
            arg=explorer.element_handle(),
        )
    open_tab(explorer, "Slices")
    window.wait_for_function(
        "plot => plot.querySelector('.nsewdrag').getBoundingClientRect().width > 250",
        arg=explorer.locator("[data-plot=groups]").element_handle(),
    )
    window.set_viewport_size(size)
    open_tab(explorer, "Scores")
    set_theme(window, "JupyterLab Dark")
    expect(explorer.locator(".gtitle")).to_have_css("fill", re.compile(r"rgb\(255, 255, 255\)"))
    set_theme(window, "JupyterLab Light")


def test_hostile_text_stays_text(explorer, window, run):
    cell = run("hostile")
    hostile = cell.locator(".ovx")
    settled(hostile)
    listed(hostile).first.click()
    expect(hostile.locator(".ovx-detail")).to_contain_text(HOSTILE)
    for name in ("Slices", "Latency and cost", "Policy", "Scores"):
        open_tab(hostile, name)
        expect(
            cell.locator(".jp-OutputArea").locator("a[*|href*='x.test'], mjx-container")
        ).to_have_count(0)
        expect(hostile.locator("img, a")).to_have_count(0)
    expect(hostile.locator(".gtitle")).to_contain_text(
        re.compile(r'^<img src="//x.*\$5 or \$6</a>$')
    )
    assert window.evaluate("window.hit") is None


def test_it_works_in_a_page_that_is_loaded_later(explorer, window, lab):
    command(window, "docmanager:save")
    with window.context.new_page() as second:
        second.goto(f"{lab.address}/lab/workspaces/second/tree/live.ipynb")
        again = second.locator(".jp-CodeCell").first.locator(".ovx")
        settled(again)
        again.get_by_role("button", name="Fixed 9").click()
        expect(again.locator(".ovx-count")).to_have_text("9 items")


@pytest.mark.parametrize("restart", [False, True])
def test_a_cell_run_again_under_redact_leaves_no_prompt_to_save(lab, window, restart):
    flag = lab.folder / "redact"
    flag.unlink(missing_ok=True)
    source = "import os, opik_verify_nb as ov\nov.demo(redact=os.path.exists('redact')).widget()"
    lab.open(window, lab.write(f"again-{restart}.ipynb", source))
    explorer = run_cell(window, 0).locator(".ovx")
    expect(explorer).to_contain_text("jacket")
    assert "jacket" in saved_widget_state(window)
    if restart:
        window.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(explorer.get_by_text("Run the cell again to explore")).to_be_visible()
        expect(explorer.locator("button:enabled, input:enabled")).to_have_count(0)
        expect(explorer.get_by_text("Waiting for the kernel")).to_be_hidden()
    flag.touch()
    settled(run_cell(window, 0).locator(".ovx"))
    expect(explorer.get_by_text("Run the cell again to explore")).to_be_hidden()
    state = saved_widget_state(window)
    assert "refunds-01" in state and "jacket" not in state


def saved_widget_state(window):
    """What JupyterLab would save, from the manager that draws the notebook's widgets."""
    return window.evaluate(
        """() => {
            const kind = "application/vnd.jupyter.widget-view+json";
            const { rendermime } = jupyterapp.shell.currentWidget.content;
            return rendermime.createRenderer(kind)._manager.promise
                .then(manager => JSON.stringify(manager.get_state_sync()));
        }"""
    )
