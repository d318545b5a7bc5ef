"""What would settle an open question: more runs of which items, and what a suite can show."""

import math

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.statistics import ALPHA, Z_95
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import fisher_fall

RERUN = ["item_id", "why", "safety", "p"]
LACKING, UNCONFIRMED = "missing", "unconfirmed regression"
_Z_80 = 0.8416212335729143


def items_to_rerun(decision: Decision) -> pd.DataFrame:
    """The items that more runs could settle, by `item`: safety first, then those that count.

    They lack a result, or regressed on too few runs to rule chance out. `p` is Fisher's
    one-sided test on the item's runs, those of any reruns included.
    """
    comparison = decision.applied[0]
    at = np.flatnonzero(comparison.regressed)
    sides = [(s, *reruns) for s, reruns in zip(comparison.sides, comparison.reruns, strict=True)]
    passed = [np.sum([each.passed[at] for each in side], axis=0) for side in sides]
    runs = [np.sum([each.scored[at] for each in side], axis=0) for side in sides]
    p = np.full(len(comparison.pair), np.nan)
    p[at] = fisher_fall((passed[0], passed[1]), (runs[0], runs[1]))
    # 3/3 to 0/3 is exactly 0.05, which rounding must not push over.
    items = np.flatnonzero(comparison.missing | (p.round(9) > ALPHA))
    items = items[np.lexsort((~decision.counted[items], ~decision.safety[items]))]
    columns = {
        "item_id": comparison.pair.ids.array.take(items),
        "why": pd.array([UNCONFIRMED, LACKING], TEXT).take(comparison.missing[items].astype(int)),
        "safety": decision.safety[items],
        "p": p[items],
    }
    return pd.DataFrame(columns, index=pd.Index(items, name="item"))


def detectable_drop(comparison: Comparison) -> tuple[int, int] | None:
    """The fewest lost runs that the run-level test notices 4 times in 5, and of how many runs.

    A normal approximation, in which the differences now seen within items are the noise. `None`
    if losing every run that passes would not be enough.
    """
    first, second = comparison.sides
    both = (first.scored > 0) & (second.scored > 0)
    before, after = first.scored[both].astype(float), second.scored[both].astype(float)
    runs, passes = before + after, (first.passed + second.passed)[both]
    # Four times the hypergeometric variance; with single runs, the number of flips.
    noise = 4 * (before * after * passes * (runs - passes) / (runs**2 * (runs - 1))).sum()
    # Solves lost = 1 + z95 * sqrt(noise + lost) + z80 * sqrt(noise), the 1 being for continuity.
    root = Z_95 / 2 + math.sqrt(Z_95**2 / 4 + 1 + _Z_80 * math.sqrt(noise) + noise)
    lost = math.ceil(root**2 - noise)
    return (lost, int(before.sum())) if lost <= first.passed[both].sum() else None
