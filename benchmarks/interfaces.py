"""Every analysis, display and export, on synthetic suites of growing size and on real pairs.

Run as `python -m benchmarks.interfaces [FOLDER]`. Each subfolder of FOLDER that holds
`baseline.csv` and `candidate.csv` is timed as a real pair. Each figure is a first use on a new
verdict, so no cache helps; times are in milliseconds.
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import opik_verify_nb as ov
from benchmarks.engine import POLICY, sides
from benchmarks.server import peak_mb
from opik_verify_nb.evidence.schema import TEXT

SIZES = (100, 10_000, 100_000, 1_000_000)
SHAPES = {
    "long outputs": {"outputs": True},
    "ten checks": {"checks": 10},
    "forty fields": {"fields": 40},
}
STEPS = {
    "items": lambda v, _: v.items,
    "runs": lambda v, _: v.runs,
    "checks": lambda v, _: v.checks,
    "by": lambda v, _: v.by("check"),
    "find_slices": lambda v, _: v.find_slices(),
    "explain": lambda v, _: v.explain(),
    "what_if": lambda v, _: v.what_if(max_regressions=3),
    "text": lambda v, _: str(v),
    "summary": lambda v, _: v.summary()._ipython_display_(),
    "widget": lambda v, _: v.widget().close(),
    "to_dict": lambda v, _: v.to_dict(),
    "markdown": lambda v, _: v.to_markdown(),
    "junit": lambda v, _: v.to_junit(),
    "html": lambda v, folder: v.to_html(folder / "verdict.html"),
    "save and load": lambda v, folder: ov.load(v.candidate.save(folder / "saved.parquet")),
}


def generated(runs: int, fields: int = 0, **shape: int) -> list[ov.Experiment]:
    pair, rng = sides(runs, **shape), np.random.default_rng(3)
    size = len(pair[0].items)
    extra = {
        f"data.field {n}": "value " + pd.Series(rng.integers(0, 2 + n, size)).astype(TEXT)
        for n in range(fields)
    }
    return [replace(side, items=side.items.assign(**extra)) for side in pair]


def time_steps(pair: list[ov.Experiment], policy: dict) -> dict[str, float]:
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, step in STEPS.items():
            start = time.perf_counter()
            verdict = ov.verify(*map(replace, pair), policy)
            decided = time.perf_counter()
            step(verdict, Path(folder))
            times["verify"] = min(times.get("verify", np.inf), (decided - start) * 1000)
            times[name] = (time.perf_counter() - decided) * 1000
    return times


def measure(source: Path | int, shape: dict) -> dict[str, float]:
    """Run in a process of its own, so that the peak memory is this input's."""
    from IPython.core.interactiveshell import InteractiveShell

    InteractiveShell.instance().display_pub.publish = lambda *_, **__: None
    time_steps(generated(100), POLICY)  # whatever is imported on first use
    imports = peak_mb()
    if isinstance(source, Path):
        pair = [ov.load(source / f"{side}.csv") for side in ("baseline", "candidate")]
        times = time_steps(pair, {})
    else:
        times = time_steps(generated(source, **shape), POLICY)
    return times | {"peak MB above imports": peak_mb() - imports}


def main(folder: str | None = None) -> None:
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, shape in SHAPES.items():
            table = pd.DataFrame({n: pool.submit(measure, n, shape).result() for n in SIZES})
            table["last 10x"] = table[SIZES[-1]] / table[SIZES[-2]]
            print(f"\n{name}, by item-runs of both sides (target: at most 12x)")
            print(table.round(1).to_string(), flush=True)
        if pairs := folder and sorted(file.parent for file in Path(folder).glob("*/baseline.csv")):
            table = pd.DataFrame({p.name: pool.submit(measure, p, {}).result() for p in pairs})
            print(f"\nReal pairs\n{table.round().astype(int).to_string()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
