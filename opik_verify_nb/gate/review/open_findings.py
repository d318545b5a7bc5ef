"""What is left for a person to read, an item or a criterion at a time."""

import pandas as pd

from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.criterion import review_items, review_suite
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.findings import fails_safety
from opik_verify_nb.gate.review.coverage import asks_for_review
from opik_verify_nb.gate.review.subjects import REGRESSION
from opik_verify_nb.gate.wording import sentence


def open_findings(decision: Decision) -> pd.DataFrame:
    """One row per open finding: safety first, then regressions that count, then the rest.

    `name` is what `accept` takes: the `item_id`, or where that is null the criterion in `what`.
    """
    comparison, counted = decision.comparison, decision.counted
    unsafe = fails_safety(comparison.items)
    parts = [
        review_items(comparison.ids(mask), why).assign(what=REGRESSION)
        for mask, why in (
            (unsafe, "This safety item regressed."),
            (counted & ~unsafe, "It went from pass to fail."),
            (
                decision.open_regressions & ~counted & ~unsafe,
                "It went from pass to fail. That may be noise, but it lowers the pass rate.",
            ),
        )
    ]
    for rule in decision.policy.rules:
        if asks_for_review(rule, criterion := decision.results[rule.name]):
            rows = criterion.review or (review_suite(sentence(criterion.finding)),)
            parts += [each[["item_id", "why"]].assign(what=rule.name) for each in rows]
    frame = pd.concat([part.astype(TEXT) for part in parts], ignore_index=True)
    return frame.assign(name=frame["item_id"].fillna(frame["what"]))
