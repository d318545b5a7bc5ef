"""Is the change more than noise?"""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.statistics import ALPHA, pass_k, sign_test_mid_p, tango_interval
from opik_verify_nb.evidence.comparison import Comparison, Side
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import SIDES
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import run_tails, sign_test
from opik_verify_nb.gate.release.flips import attributed_flips

EVIDENCE = (
    "items",
    "fixes",
    "regressions",
    "sign_test_p",
    "sign_test_mid_p",
    "difference",
    "difference_interval",
    "run_test_p",
    "baseline_run_pass_rate",
    "candidate_run_pass_rate",
    "k",
    "baseline_pass_k",
    "candidate_pass_k",
)
RUN_TESTS = ["first", "second", "first_rate", "second_rate", "direction", "p"]


def evidence(decision: Decision) -> dict[str, Any]:
    """The figures behind the verdict, as JSON values. What cannot be computed is null.

    `difference` is the candidate's pass rate minus the baseline's. `k`, in pass^k, is the most
    common number of runs that an item has scored on both sides.
    """
    known = _evidence(decision.aggregable) if decision.aggregable else {}
    return dict.fromkeys(EVIDENCE) | deepcopy(known)


def items_fell(decision: Decision) -> bool:
    """Whether regressions outnumber fixes by more than chance, over the whole suite."""
    found = _evidence(decision.applied[0])
    return found["regressions"] > found["fixes"] and found["sign_test_p"] <= ALPHA


def run_tests(comparison: Comparison) -> pd.DataFrame:
    """The run-level test of the candidate against the baseline, then of each rerun."""
    pairs = [(*SIDES, *comparison.sides)]
    for name, side, reruns in zip(SIDES, comparison.sides, comparison.reruns, strict=True):
        for number, rerun in enumerate(reruns, 1):
            role = f"{name}'s rerun" + (f" {number}" if len(reruns) > 1 else "")
            pairs.append((name, role, side, rerun))
    rows = [(a, b, _run_rate(x), _run_rate(y), *_run_test(x, y)) for a, b, x, y in pairs]
    return pd.DataFrame(rows, columns=RUN_TESTS)


@memo
def _evidence(comparison: Comparison) -> dict[str, Any]:
    fixes, regressions = (int(flips.sum()) for flips in attributed_flips(comparison))
    items = int(comparison.scored.sum())
    found: dict[str, Any] = {
        "items": items,
        "fixes": fixes,
        "regressions": regressions,
        "sign_test_p": float(sign_test(fixes, regressions)),
        "sign_test_mid_p": sign_test_mid_p(fixes, regressions),
    }
    for name, side in zip(SIDES, comparison.sides, strict=True):
        found[f"{name}_run_pass_rate"] = _run_rate(side)
    if not items:
        return found
    # Rates count every flip, those of a hesitant judge too, and so must their difference.
    up, down = int(comparison.fixed.sum()), int(comparison.regressed.sum())
    runs = np.minimum(comparison.baseline.scored, comparison.candidate.scored)
    k = int(np.bincount(runs[comparison.scored]).argmax())
    for name, side in zip(SIDES, comparison.sides, strict=True):
        found[f"{name}_pass_k"] = pass_k(side.passed[runs >= k], side.scored[runs >= k], k)
    return found | {
        "difference": (up - down) / items,
        "difference_interval": tango_interval(up, down, items).tolist(),
        "run_test_p": _run_test(*comparison.sides)[1],
        "k": k,
    }


def _run_rate(side: Side) -> float | None:
    return float(side.passed.sum() / side.scored.sum()) if side.scored.any() else None


def _run_test(first: Side, second: Side) -> tuple[int, float]:
    """Whether `second` leans lower (-1) or higher (1), item for item, and the two-sided p."""
    fell, rose = run_tails(first, second)
    return int(np.sign(round(fell - rose, 9))), min(1.0, 2 * min(fell, rose))
