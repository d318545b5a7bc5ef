"""The client's share of reading Opik, beside the plain SDK recipe: time, memory and round trips.

Each contender reads the rows alone, in a fresh process, from a stand-in that serves prepared pages.
A real server's time, which is most of the wait, is measured by `real_opik`.
"""

import argparse
import gc
import multiprocessing
import resource
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks.server_pages import Served, prepared_server

# Items, and milliseconds added to each request.
CASES = ((20_000, 0), (1_000, 0), (20_000, 50), (1_000, 50))


def sdk_recipe(client, served: Served) -> tuple[int, int]:
    """Fixes and regressions, by `get_items` with its limit lifted and plain loops."""
    sides = [
        client.get_experiment_by_id(id).get_items(max_results=10**9)
        for id in (served.baseline, served.candidate)
    ]
    passed = [defaultdict(bool), defaultdict(bool)]
    for runs, items in zip(sides, passed, strict=True):
        for run in runs:
            items[run.dataset_item_id] |= all(result["passed"] for result in run.assertion_results)
    before, after = passed
    fixes = sum(after[id] and not before[id] for id in before)
    return fixes, sum(before[id] and not after[id] for id in before)


def library(client, served: Served) -> tuple[int, int]:
    """Fixes and regressions, from a whole verdict."""
    evidence = served.verify(client, task_only=False).evidence
    return evidence["fixes"], evidence["regressions"]


def what_ifs(served: Served) -> dict[str, float]:
    """The seconds that each kind of what-if takes, the first time that it is asked."""
    verdict = served.verify(served.client())
    changes = {"max_regressions": 3, "pass_threshold": 3, "without": verdict.items["item_id"][:5]}
    seconds = {}
    for key, value in changes.items():
        start = time.perf_counter()
        verdict.what_if(**{key: value})
        seconds[key] = time.perf_counter() - start
    return seconds


def measure(contender, served: Served, small: Served, repeats: int):
    """The best time in seconds, the peak memory above imports in MB, and the answer."""
    contender(small.client(), small)  # whatever is imported on first use
    client = served.client()
    imports, seconds, peak = peak_mb(), [], None
    for _ in range(repeats):
        gc.collect()
        start = time.perf_counter()
        answer = contender(client, served)
        seconds.append(time.perf_counter() - start)
        peak = peak or peak_mb()
    return min(seconds), peak - imports, answer


def peak_mb() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def compare(items: int, delay_ms: float, repeats: int):
    """What `measure` gives for the SDK recipe and for the library, and what `what_ifs` gives."""
    # A forked child starts its own peak; one started by exec would inherit this process's.
    context = multiprocessing.get_context("forkserver")
    with (
        prepared_server(items, delay_ms=delay_ms) as served,
        prepared_server(12) as small,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        theirs, ours = (
            pool.submit(measure, contender, served, small, repeats).result()
            for contender in (sdk_recipe, library)
        )
        what_if_seconds = pool.submit(what_ifs, served).result()
    if theirs[2] != ours[2]:
        raise SystemExit(f"The contenders disagree on the flips: {theirs[2]} and {ours[2]}.")
    return theirs, ours, what_if_seconds


def main(cases=CASES) -> None:
    print("Stand-in to verdict, 3 runs an item on each side")
    for items, delay_ms in cases:
        theirs, ours, what_if_seconds = compare(items, delay_ms, repeats=3 if items > 5_000 else 9)
        print(
            f"{items:>7,} items, +{delay_ms} ms a request: SDK recipe {theirs[0]:.3f} s, "
            f"library {ours[0]:.3f} s, {theirs[0] / ours[0]:.1f}x; "
            f"peak memory {theirs[1]:.0f} MB and {ours[1]:.0f} MB, "
            f"{ours[1] / max(theirs[1], 1):.2f} of the recipe's",
            flush=True,
        )
        if (items, delay_ms) == CASES[0]:
            ratios = ", ".join(
                f"{key} {theirs[0] / took:,.0f}x" for key, took in what_if_seconds.items()
            )
            print(f"  what_if beside the recipe (goal 50x): {ratios}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, help="run only the cases of this size")
    size = parser.parse_args().items
    main([case for case in CASES if size in (None, case[0])])
