"""Is the change more than noise?"""

from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.statistics import ALPHA, pass_k, sign_test_mid_p, tango_interval
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.evidence_strength import tested_flips
from opik_verify_nb.gate.decision import Outcome, with_figures
from opik_verify_nb.gate.exact import run_counts, sign_test, stratified_tails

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


def evidence(outcome: Outcome) -> dict[str, Any]:
    """The figures behind the verdict, as JSON values. What cannot be computed is null.

    `difference` is the candidate's pass rate minus the baseline's. `k`, in pass^k, is the most
    common number of runs that an item has scored on both sides.
    """
    decision = with_figures(outcome)
    return dict.fromkeys(EVIDENCE) | (_evidence(decision.gated) if decision else {})


def items_fell(comparison: Comparison) -> bool:
    """Whether regressions outnumber fixes by more than chance, over the whole suite."""
    fixes, regressions = (int(flips.sum()) for flips in tested_flips(comparison))
    return bool(regressions > fixes and sign_test(fixes, regressions) <= ALPHA)


def run_tests(comparison: Comparison) -> pd.DataFrame:
    """The run-level test of the candidate against the baseline, then of each rerun."""
    pairs = [(*SIDES, comparison)]
    for side, reruns in zip(SIDES, comparison.whole_reruns, strict=True):
        for number, rerun in enumerate(reruns, 1):
            pairs.append((side, f"{side}'s rerun" + f" {number}" * (len(reruns) > 1), rerun))
    counts = [(first, second, run_counts(each.items)) for first, second, each in pairs]
    rows = [(a, b, *(_run_rate(runs, s) for s in SIDES), *_run_test(runs)) for a, b, runs in counts]
    return pd.DataFrame(rows, columns=RUN_TESTS)


def _evidence(comparison: Comparison) -> dict[str, Any]:
    fixes, regressions = (int(flips.sum()) for flips in tested_flips(comparison))
    items = int(comparison.scored.sum())
    found: dict[str, Any] = {
        "items": items,
        "fixes": fixes,
        "regressions": regressions,
        "sign_test_p": float(sign_test(fixes, regressions)),
        "sign_test_mid_p": sign_test_mid_p(fixes, regressions),
    }
    runs = run_counts(comparison.items)
    found |= {f"{side}_run_pass_rate": _run_rate(runs, side) for side in SIDES}
    if not items:
        return found
    # Rates count every flip, those of a hesitant judge too, and so must their difference.
    up, down = int(comparison.fixed.sum()), int(comparison.regressed.sum())
    fewest = runs["baseline"].clip(upper=runs["candidate"])
    k = max(int(fewest[comparison.scored].mode().min()), 1)
    for side in SIDES:
        enough = runs.loc[fewest >= k, [f"{side}_passed", side]]
        passed, total = enough.to_numpy().T
        found[f"{side}_pass_k"] = pass_k(passed, total, k) if len(enough) else None
    return found | {
        "difference": (up - down) / items,
        "difference_interval": tango_interval(up, down, items).tolist(),
        "run_test_p": _run_test(runs)[1],
        "k": k,
    }


def _run_rate(runs: pd.DataFrame, side: str) -> float | None:
    return float(runs[f"{side}_passed"].sum() / runs[side].sum()) if runs[side].any() else None


def _run_test(runs: pd.DataFrame) -> tuple[int, float]:
    """Whether the candidate leans lower (-1) or higher (1), item for item, and the two-sided p."""
    fell, rose = stratified_tails(runs)
    return int(np.sign(round(fell - rose, 9))), min(1.0, 2 * min(fell, rose))
