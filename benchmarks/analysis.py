"""`explain`, `find_slices` and `by`, beside loading as many runs from a stand-in Opik server.

Run as `python -m benchmarks.analysis [ITEMS]`. The analyses get a synthetic suite with more
fields and flips than the stand-in's, and a fresh verdict for each timing, since they are cached.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

import opik_verify_nb as ov
from benchmarks.calibration import FIELDS, experiments
from benchmarks.server_pages import prepared_server
from benchmarks.tables import fastest
from opik_verify_nb.evidence.schema import TEXT

RUNS = 3
POLICY = {"judge_validated": True, "subgroup_key": "topic"}
ANALYSES: dict[str, Callable[[ov.Verdict], object]] = {
    "explain()": lambda verdict: repr(verdict.explain()),
    "find_slices()": lambda verdict: verdict.find_slices(),
    'by("topic")': lambda verdict: verdict.by("topic"),
}


def synthetic(items: int) -> list[ov.Experiment]:
    rng, shape = np.random.default_rng(0), (2, items, RUNS)
    data = pd.DataFrame({name: rng.integers(0, n, items) for name, n in FIELDS.items()})
    return experiments(
        rng.random(shape) < rng.beta(2, 0.5, (items, 1)),
        ("v" + data.astype(TEXT)).assign(length=rng.integers(5, 900, items)),
        duration_ms=rng.lognormal(7, 0.5, shape),
        cost=rng.gamma(2, 0.001, shape),
    )


def fresh(analyse: Callable[[ov.Verdict], object], sides: list) -> tuple[float, float]:
    """The least wall time and the least CPU time of three first calls, in seconds."""
    times = []
    for _ in range(3):
        verdict = ov.verify(*sides, policy=POLICY)
        wall, cpu = time.perf_counter(), time.process_time()
        analyse(verdict)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return tuple(np.min(times, axis=0))


def main(items: int = 20_000) -> None:
    with prepared_server(items) as served:
        client = served.client()
        load = fastest(lambda: served.verify(client))
    print(f"{items:,} items x {RUNS} runs: stand-in to verdict {load[0]:.2f} s (target: under 1x)")
    sides = synthetic(items)
    for name, analyse in ANALYSES.items():
        wall, cpu = fresh(analyse, sides)
        ratios = f"{wall / load[0]:.2f}x its time, {cpu / load[1]:.2f}x its CPU time"
        print(f"  {name:14} {wall:6.3f} s  {ratios}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
