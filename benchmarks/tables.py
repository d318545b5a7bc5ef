"""Two CSV files to a verdict, beside `pandas.read_csv` of the same files alone.

Run as `python -m benchmarks.tables [ROWS]`; ROWS counts both files together.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import opik_verify_nb as ov

RUNS = 4
WORDS = [
    "the",
    "order",
    "was",
    "sent,",
    "and",
    '"your"',
    "refund",
    "is",
    "due",
    "within",
    "five",
    "days.\n",
]


def synthetic_table(rows: int, seed: int, *, outputs: bool) -> pd.DataFrame:
    """One side's runs in random order. Outputs are all different, of about 300 characters."""
    rng = np.random.default_rng(seed)
    row = rng.permutation(rows)
    item = row // RUNS
    table = pd.DataFrame(
        {
            "item_id": "item-" + pd.Series(item).astype(str),
            "run": row % RUNS,
            "passed": rng.random(rows) < np.where(item % 10, 0.98, 0.1),
            "duration_ms": rng.lognormal(7, 0.5, rows).round(1),
            "cost": rng.gamma(2, 0.001, rows).round(6),
            "category": np.array(["billing", "refunds", "shipping", "account"])[item % 4],
        }
    )
    if outputs:
        texts = pd.Series([" ".join(rng.choice(WORDS, rng.integers(10, 100))) for _ in range(1000)])
        chosen = texts.take(rng.integers(0, 1000, rows)).reset_index(drop=True)
        table["output"] = chosen + f" {seed}-" + pd.Series(row).astype(str)
    return table


def fastest(work: Callable[..., object], *arguments: object) -> tuple[float, float]:
    """The least wall time and the least CPU time of three tries, in seconds."""
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        work(*arguments)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(wall for wall, _ in times), min(cpu for _, cpu in times)


def each(read: Callable[[Path], object], *paths: Path) -> list[object]:
    return [read(path) for path in paths]


def verdict(baseline: Path, candidate: Path) -> None:
    result = ov.verify(baseline, candidate, policy={})
    if result.status == "blocked":
        raise SystemExit(f"The benchmark's files were blocked. {result.next_step}")


def main(rows: int = 1_000_000) -> None:
    for outputs, target in ((True, 1.5), (False, 5)):
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{side}.csv") for side in ("baseline", "candidate")]
            for seed, path in enumerate(paths):
                synthetic_table(rows // 2, seed, outputs=outputs).to_csv(path, index=False)
            plain = fastest(each, pd.read_csv, *paths)
            print(f"{rows:,} rows {'with' if outputs else 'without'} output text")
            print(f"  pandas.read_csv {plain[0]:6.2f} s")
            for name, work in (("load", partial(each, ov.load)), ("verdict", verdict)):
                wall, cpu = fastest(work, *paths)
                ratios = f"{wall / plain[0]:.2f}x its time, {cpu / plain[1]:.2f}x its CPU time"
                print(f"  {name:15} {wall:6.2f} s  {ratios}")
            print(f"  target: a verdict in at most {target}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
