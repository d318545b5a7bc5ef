"""The page, opened from its file in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import opik_verify_nb as ov
from tests.views.test_content import HOSTILE, planted


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def demo_page(tmp_path_factory):
    return ov.demo().to_html(tmp_path_factory.mktemp("page") / "verdict.html")


def opened(browser, path, **settings):
    """The tab, and a list that gathers every request, dialog and error."""
    tab, faults = browser.new_page(offline=True, **settings), []
    tab.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
    tab.on("console", lambda m: m.type == "error" and faults.append(m.text))
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.goto(path.as_uri())
    return tab, faults


def test_it_reads_with_scripts_off(browser, demo_page):
    tab, faults = opened(browser, demo_page, java_script_enabled=False)
    assert "HOLD" in tab.inner_text("main").splitlines()[0]
    expect(tab.locator("#picture")).to_be_visible()
    tab.locator(".item > summary").first.click()
    expect(tab.locator(".item ins").first).to_be_visible()
    assert not faults


def test_plots_draw_and_a_row_opens_its_item_on_a_narrow_screen(browser, demo_page):
    tab, faults = opened(browser, demo_page, viewport={"width": 390, "height": 800})
    expect(tab.locator(".plot .cartesianlayer")).to_have_count(len(ov.demo().figures()))
    tab.locator("a[href^='#item-']").first.click()
    expect(tab.locator(".item[open] ins").first).to_be_visible()
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    assert not faults


def test_hostile_text_runs_nothing(browser, tmp_path):
    tab, faults = opened(browser, planted(HOSTILE[0] + HOSTILE[1]).to_html(tmp_path / "a.html"))
    expect(tab.locator(".plot .cartesianlayer").first).to_be_attached()
    assert HOSTILE[0] in tab.inner_text("main")
    assert not faults


def test_the_content_security_policy_stops_a_script_that_is_not_ours(browser, tmp_path):
    path = ov.demo("blocked").to_html(tmp_path / "a.html")
    edited = path.read_text("utf-8").replace("</main>", "<script>document.title='ran'</script>")
    path.write_text(edited, "utf-8")
    tab, faults = opened(browser, path)
    assert "BLOCKED" in tab.title()
    assert "Content Security Policy" in faults[0]
