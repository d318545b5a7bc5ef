"""Several candidates and a history: time beside one pair, and how often noise is called a finding.

    python -m benchmarks.several time
    python -m benchmarks.several noise [--trials 200]
    python -m benchmarks.several opik BASELINE_ID CANDIDATE_ID...

All data is synthetic, except what `opik` reads from the configured server. `opik` gives wall time,
and `time` processor time.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import opik_verify_nb as ov

POLICY = {"judge_validated": True}


def table(random: np.random.Generator, chances: np.ndarray, words: int = 0) -> pd.DataFrame:
    """One run, in which each item passes with its own chance."""
    size = len(chances)
    columns = {
        "item_id": [f"item-{n:05}" for n in range(size)],
        "passed": random.random(size) < chances,
    }
    if words:
        columns |= {
            "input": [f"Question {n}" for n in range(size)],
            "output": [f"{n} " + "word " * words for n in random.integers(10**9, size=size)],
            "duration_ms": random.lognormal(6, 0.3, size),
            "cost": random.lognormal(-6, 0.3, size),
        }
    return pd.DataFrame(columns)


def seconds(work: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    work()
    return clock() - start


def against_one_pair(
    label: str, baseline: Any, candidates: list[Any], repeats: int = 3, **how: Any
) -> None:
    """The two take turns, so that other load on the machine falls on both."""
    times = [
        (
            seconds(lambda: ov.verify(baseline, candidates[0], POLICY).status, **how),
            seconds(lambda: ov.compare(baseline, candidates, POLICY).table, **how),
        )
        for _ in range(repeats + 1)
    ]
    one, many = (median(column) for column in zip(*times[1:], strict=True))
    print(
        f"{label}: a pair {one:.3f} s, {len(candidates)} candidates {many:.3f} s, {many / one:.1f}x"
    )


def timings() -> None:
    random = np.random.default_rng(0)
    chances = random.beta(2, 0.1, 2_000)
    frames = [table(random, chances, words=100) for _ in range(100)]
    with TemporaryDirectory() as folder:
        for ending in ("csv", "jsonl"):
            paths = [Path(folder, f"run-{n}.{ending}") for n in range(11)]
            for frame, path in zip(frames, paths, strict=False):
                if ending == "csv":
                    frame.to_csv(path, index=False)
                else:
                    frame.to_json(path, orient="records", lines=True)
            against_one_pair(f"{ending} files", paths[0], paths[1:])
    loaded = [ov.load(frame, name=f"run-{n}") for n, frame in enumerate(frames)]
    against_one_pair("in memory", loaded[0], loaded[1:11])
    pair = median(seconds(lambda: ov.verify(*loaded[:2], POLICY).status) for _ in range(9))
    few = [ov.load(frame.head(20), name=f"run-{n}") for n, frame in enumerate(frames[:2])]
    shares = (
        seconds(lambda: ov.verify(*few, POLICY).status)
        / seconds(lambda: ov.verify(*loaded[:2], POLICY).status)
        for _ in range(9)
    )
    print(f"a pair of 20 items takes {median(shares):.0%} of the time of one of 2,000")
    found: list[ov.History] = []
    built = seconds(lambda: found.append(ov.history(loaded, POLICY)))
    shown = seconds(lambda: repr(found[0]))
    print(f"history of 100 runs: {built:.1f} s and {shown:.1f} s to report, ", end="")
    print(f"{(built + shown) / pair:.0f} times a pair")


def noise(trials: int) -> None:
    """Every run is of the same code, so each finding is a false one."""
    random, found = np.random.default_rng(1), []
    for _ in range(trials):
        chances = random.beta(1.2, 0.3, 200)
        runs = [ov.load(table(random, chances), name=f"run-{n}") for n in range(9)]
        alone = ov.compare(runs[0], runs[1:], POLICY)
        paired = ov.compare(runs[0], {n: runs[2 * n + 1 : 2 * n + 3] for n in range(4)}, POLICY)
        history = ov.history(runs, POLICY)
        found.append(
            {
                "8 candidates: one better than the baseline": alone.table["better"].any(),
                "8 candidates: one ahead of all others": len(alone.leaders) == 1,
                "4 candidates of 2 runs: one better": paired.table["better"].any(),
                "history of 9 runs: declining": history.status == "declining",
                "history of 9 runs: broken": history.status == "broken",
            }
        )
    for name, times in pd.DataFrame(found).sum().items():
        print(f"{name}: {times} of {trials}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["time", "noise", "opik"])
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--trials", type=int, default=200)
    given = parser.parse_args()
    if given.what == "opik":
        against_one_pair("Opik", given.ids[0], given.ids[1:], clock=time.perf_counter)
    elif given.what == "noise":
        noise(given.trials)
    else:
        timings()


if __name__ == "__main__":
    main()
