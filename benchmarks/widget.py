"""The explorer in real JupyterLab: first paint beside FigureWidgets, and the time of a click.

Run as `python -m benchmarks.widget [ITEMS] [TRIALS]`. It needs `chromium` on PATH. Each first paint
has a new page and a new kernel, and ends when every plot is on screen.
"""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from playwright.sync_api import Locator, Page

from tests.browser.lab import Lab, run_cell, running_lab, settled

SMALL = 1000
SETUP = """
import opik_verify_nb as ov
from benchmarks.tables import RUNS, synthetic_table
sides = [synthetic_table({items} * RUNS, seed, outputs=True) for seed in (0, 1)]
v = ov.verify(*sides, {{"subgroup_key": "category"}}, pass_threshold=RUNS)
"""
FIGURE_WIDGETS = """
import ipywidgets
from plotly.graph_objects import FigureWidget
ipywidgets.VBox([FigureWidget(figure) for figure in {figures}])
"""
OVERVIEW = "v.widget().children[1].plots.values()"
# The overview has two plots. The other five are a click away, on their tabs.
PAINTS = {
    "explorer": ("v.widget()", 2),
    "its 2 plots as FigureWidgets": (FIGURE_WIDGETS.format(figures=OVERVIEW), 2),
    "all 7 plots as FigureWidgets": (FIGURE_WIDGETS.format(figures="v.figures().values()"), 7),
}
CLICKS = {
    "criterion": "[data-action=criterion][data-key=pass_rate]",
    "filter": "[data-action=kind][data-key=Flaky]",
    "next page": "[aria-label='Next page of items']",
    "sort": "[data-action=sort][data-key=latency]",
    "open a row": "[data-action=open]",
}
_PAINT = """async plots => {
    const start = performance.now(), frame = () => new Promise(requestAnimationFrame);
    jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
    jupyterapp.commands.execute("notebook:run-cell");
    while (document.querySelectorAll(".js-plotly-plot:has(.point)").length < plots) await frame();
    await frame();
    return performance.now() - start;
}"""
_CLICK = """async (root, selector) => {
    const start = performance.now(), frame = () => new Promise(requestAnimationFrame);
    const target = root.querySelector(selector);
    if (target.dataset.plot) target.emit("plotly_click", { points: [{ customdata: 1 }] });
    else target.click();
    while (root.getAttribute("aria-busy") === "true") await frame();
    await frame();
    return performance.now() - start;
}"""


def first_paint(lab: Lab, page: Page, items: int, name: str) -> float:
    cell, plots = PAINTS[name]
    lab.open(page, lab.write("paint.ipynb", SETUP.format(items=items), cell))
    run_cell(page, 0)
    return page.evaluate(_PAINT, plots)


def clicks(explorer: Locator) -> dict[str, float]:
    """Each kind of click, in milliseconds: the median of five, the first included."""
    times: dict[str, list[float]] = {}
    for _ in range(5):
        for name, selector in {"plot": "[data-plot=pass_rate]", **CLICKS}.items():
            settled(explorer)
            times.setdefault(name, []).append(explorer.evaluate(_CLICK, selector))
    found = {name: median(each) for name, each in times.items()}
    for tab in ("slices", "flakiness", "budgets", "policy"):
        settled(explorer)
        found[f"first look at {tab}"] = explorer.evaluate(_CLICK, f"[role=tab][data-key={tab}]")
    return found


def main() -> None:
    items = int(sys.argv[1]) if sys.argv[1:] else 100_000
    trials = int(sys.argv[2]) if sys.argv[2:] else 3
    paints: dict[str, list[float]] = {name: [] for name in PAINTS}
    answers = {}
    with TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        for size, name in [(SMALL, "explorer"), *[(items, name) for name in PAINTS] * trials]:
            with lab.page() as page:
                taken = first_paint(lab, page, size, name)
                paints[name] += [taken] * (size == items)
                if name == "explorer" and size not in answers:
                    answers[size] = clicks(page.locator(".ovx"))
    print(f"First paint at {items:,} items of 4 runs, median of {trials}")
    for name, times in paints.items():
        ratio = median(times) / median(paints["explorer"])
        print(f"  {name:30} {median(times):7,.0f} ms  {ratio:4.1f}x")
    print(f"A click, at {SMALL:,} and at {items:,} items")
    for name, small in answers[SMALL].items():
        large = answers[items][name]
        print(f"  {name:30} {small:7,.0f} ms {large:7,.0f} ms  {large / small:4.1f}x")


if __name__ == "__main__":
    main()
