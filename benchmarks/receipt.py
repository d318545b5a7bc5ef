"""A receipt file to Guardian's answer, beside `json.loads` of the same file alone.

Run as `python -m benchmarks.receipt [CASES]`. Each case has three evaluators.
"""

import hashlib
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import opik_verify_nb as ov
from benchmarks.tables import fastest

EVALUATORS = ("correctness", "grounding", "tone")
IDENTITY = {"project_id": "project", "dataset_id": "dataset", "dataset_version": "1"}


def synthetic_receipt(cases: int, written: Callable[[float], Any]) -> dict[str, Any]:
    """Rows in random order, with scores that are all different and of which 1% fail."""
    rng = np.random.default_rng(0)
    ids = [f"case-{number}" for number in range(cases)]
    hashes = [hashlib.sha256(case.encode()).hexdigest() for case in ids]

    def run(run_id: str) -> dict[str, Any]:
        scores = rng.random((cases, len(EVALUATORS))).tolist()
        rows = [
            {
                "case_id": ids[at],
                "content_sha256": hashes[at],
                "task_state": "ok",
                "evaluations": [
                    {"name": name, "value": written(score)}
                    for name, score in zip(EVALUATORS, scores[at], strict=True)
                ],
            }
            for at in rng.permutation(cases)
        ]
        versions = dict.fromkeys(EVALUATORS, "1")
        facts = {"application_ref": run_id, "export_complete": True, "evaluator_versions": versions}
        return {"run_id": run_id, **IDENTITY, **facts, "cases": rows}

    mark = {"version": "1", "minimum": 0, "maximum": 1, "threshold": 0.01, "direction": "higher"}
    policy = {
        **IDENTITY,
        "baseline_run_id": "old",
        "baseline_review_ref": "synthetic",
        "mode": "all-required",
        "evaluators": [{"name": name, **mark} for name in EVALUATORS],
        "expected_cases": [
            {"case_id": ids[at], "content_sha256": hashes[at], "critical": at % 50 == 0}
            for at in range(cases)
        ],
    }
    return {"schema_version": 1, "policy": policy, "baseline": run("old"), "candidate": run("new")}


def parse(path: Path) -> None:
    json.loads(path.read_bytes())


def answer(path: Path) -> None:
    if not ov.verify_receipt(path).to_guardian()["summaries"]:
        raise SystemExit("The benchmark's receipt was not scored.")


def main(cases: int = 100_000) -> None:
    for kind, written in (("numbers", float), ("decimal text", repr)):
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small.json"), Path(folder, "large.json")
            for path, size in ((small, cases // 10), (large, cases)):
                path.write_text(json.dumps(synthetic_receipt(size, written)))
            plain, tenth, whole = (
                fastest(parse, large),
                fastest(answer, small),
                fastest(answer, large),
            )
            print(f"{cases:,} cases, scores as {kind}, {large.stat().st_size / 2**20:.0f} MiB")
            print(f"  answer {whole[0]:.2f} s")
            for name, other, target in (("json.loads", plain, 3), ("a tenth of them", tenth, 12)):
                wall, cpu = (ours / theirs for ours, theirs in zip(whole, other, strict=True))
                print(
                    f"  {name:15} {other[0]:5.2f} s  {wall:.2f}x its time, {cpu:.2f}x its CPU time"
                    f" (target: at most {target}x)"
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
