"""What would settle an open question: more runs of which items, and what a suite can show."""

import math

import pandas as pd

from opik_verify_nb.analysis.statistics import Z_95
from opik_verify_nb.evidence.arrays import as_text_column
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.exact import fisher_fall, run_counts
from opik_verify_nb.gate.next_step import unsettled

RERUN = ["item_id", "why", "safety", "p"]
LACKING, UNCONFIRMED = "missing", "unconfirmed regression"
_Z_80 = 0.8416212335729143


def items_to_rerun(decision: Decision) -> pd.DataFrame:
    """The items that more runs could settle: safety first, then those that count.

    They lack a result, or regressed on too few runs to rule chance out and have not been seen
    both to pass and to fail, nor been rerun. `p` is Fisher's one-sided test on the item's runs.
    """
    comparison = decision.gated
    frame = comparison.items[["item_id", "safety"]].assign(
        counted=decision.counted, p=fisher_fall(run_counts(comparison.items)[comparison.regressed])
    )
    frame = frame[comparison.missing | unsettled(comparison)]
    frame = frame.sort_values(["safety", "counted"], ascending=False)
    why = pd.Series(UNCONFIRMED, frame.index, TEXT).mask(comparison.missing, LACKING)
    return frame.assign(item_id=as_text_column(frame["item_id"]), why=why)[RERUN]


def detectable_drop(comparison: Comparison) -> tuple[int, int] | None:
    """The fewest lost runs that the run-level test notices 4 times in 5, and of how many runs.

    A normal approximation, in which the differences now seen within items are the noise. `None`
    if losing every run that passes would not be enough.
    """
    both = run_counts(comparison.items).astype(float)
    both = both[(both["baseline"] > 0) & (both["candidate"] > 0)]
    before, after = both["baseline"], both["candidate"]
    runs, passes = before + after, both["baseline_passed"] + both["candidate_passed"]
    # Four times the hypergeometric variance; with single runs, the number of flips.
    noise = 4 * (before * after * passes * (runs - passes) / (runs**2 * (runs - 1))).sum()
    # Solves lost = 1 + z95 * sqrt(noise + lost) + z80 * sqrt(noise), the 1 being for continuity.
    root = Z_95 / 2 + math.sqrt(Z_95**2 / 4 + 1 + _Z_80 * math.sqrt(noise) + noise)
    lost = math.ceil(root**2 - noise)
    return (lost, int(before.sum())) if lost <= both["baseline_passed"].sum() else None
