"""An executed notebook as a reviewer meets it: offline, and with no kernel."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

CELL = """
import opik_verify_nb as ov
import pandas as pd

def side(failing, word):
    n = pd.Series(range({items}))
    return pd.DataFrame({{
        "item_id": "item-" + n.astype(str), "passed": n % failing > 0, "input": "question " * 100,
        "output": (word + " ") * 600 + n.astype(str), "reason": "because " * 60,
        "duration_ms": 500 + n % 700, "cost": 0.001 * (1 + n % 9), "topic": n % 12,
    }})

ov.verify(side(17, "before"), side(13, "after"), {{"subgroup_key": "topic"}})
"""
# Counted from the cell: the multiples of 13 below 5,000 that are no multiples of 17.
REGRESSIONS = f"{sum(n % 13 == 0 and n % 17 > 0 for n in range(5000))} regressions"


def execute(server, items):
    name = server.write(f"executed-{items}.ipynb", CELL.format(items=items))
    options = ["--inplace", "--ExecutePreprocessor.timeout=200"]
    server.jupyter("nbconvert", "--to=notebook", "--execute", *options, name)
    return server.folder / name


@pytest.fixture(scope="module")
def executed(server):
    return execute(server, 5000)


def assert_readable(output):
    for words in ("HOLD", REGRESSIONS, "pass_rate", "more rows left out"):
        expect(output).to_contain_text(words)
    picture = output.locator("img[src^='data:image/png']")
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500


def test_the_notebook_is_small_with_its_widget_state_and_does_not_grow(server, executed):
    state = nbformat.read(executed, 4).metadata.widgets
    assert "item-1001" in str(state)
    assert executed.stat().st_size < 500_000
    assert executed.stat().st_size < 1.1 * execute(server, 500).stat().st_size


@pytest.mark.parametrize("trusted", [False, True])
def test_it_reads_in_jupyterlab_without_a_kernel(lab, window, executed, trusted):
    notebook = nbformat.read(executed, 4)
    notebook.metadata["copy"] = trusted
    name = f"trusted-{trusted}.ipynb"
    nbformat.write(notebook, lab.folder / name)
    if trusted:
        lab.jupyter("jupyter", "trust", name)
    lab.open(window, name, kernel=False)
    panel = "jupyterapp.shell.currentWidget"
    assert window.evaluate(f"{panel}.model.cells.get(0).trusted") is trusted
    assert window.evaluate(f"{panel}.sessionContext.session?.kernel?.id") is None
    assert_readable(window.locator(".jp-Notebook:visible .jp-OutputArea"))


def test_it_reads_as_nbconvert_html_offline(server, executed):
    server.jupyter("nbconvert", "--to=html", executed.name)
    with server.page() as page:
        # nbconvert's own template asks for scripts from a CDN, and the page is refused them.
        page.goto(executed.with_suffix(".html").as_uri())
        assert_readable(page.locator(".jp-OutputArea"))


def test_it_reads_as_sanitised_html_with_no_markup_showing(server, executed):
    server.jupyter("nbconvert", "--to=html", "--sanitize-html", "--output=clean", executed.name)
    with server.page() as page:
        page.goto(executed.with_name("clean.html").as_uri())
        output = page.locator(".jp-OutputArea")
        assert_readable(output)
        assert not re.search(r"</?[a-z]+|\*\*|&#", output.inner_text())
