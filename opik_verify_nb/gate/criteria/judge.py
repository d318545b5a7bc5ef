"""A person has said that the judge agrees with people, or that there is no judge."""

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.gate.criterion import Criterion, not_applicable, review_items, review_suite
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.rule import REVIEW, Rule
from opik_verify_nb.gate.wording import count

JUDGE_SAMPLE = 5


def judge(comparison: Comparison, policy: Keys) -> Criterion:
    if policy.judge == "none":
        note = "The policy says that the checks are code (`judge: none`), and no judge is recorded."
        return not_applicable("the checks are code", note)
    models = [e.info.judge_model for e in comparison.pair.experiments if e.info.judge_model]
    model = f"Judge model: {models[0]}." if models else "The judge model is not recorded."
    if policy.judge_validated:
        return Criterion(
            state="passed",
            threshold=True,
            observed=True,
            limit="validated",
            finding="judge validated",
            note=f"The policy says that the judge was checked against people's labels. {model}",
        )
    # Regressions first, then fixes, then other items with a failed run.
    failing = comparison.items["candidate_runs_failed"] > 0
    rank = (3 * comparison.regressed + 2 * comparison.fixed).where(lambda r: r > 0, 1 * failing)
    ids = comparison.items["item_id"].loc[_first(rank[comparison.scored])]
    why = "Nobody has said that the judge agrees with people: `judge_validated` is false."
    return Criterion(
        state="failed",
        threshold=True,
        observed=False,
        limit="validated",
        finding="judge not validated",
        note=f"{count(len(ids), 'decision')} of the judge to check, flips first. {model}",
        remedy="Label a sample in the explorer's Labels tab, or bring people's labels, and read "
        "`v.check_judge()`. If the judge agrees with them, set `judge_validated: true`."
        + ("" if models else " If the checks are code and no model, set `judge: none`."),
        items=ids,
        review=(review_suite(why), review_items(ids, "Check the judge's decision.")),
    )


def _first(rank: pd.Series) -> pd.Index:
    return rank.sort_values(ascending=False, kind="stable").index[:JUDGE_SAMPLE]


RULE = Rule("judge", judge, REVIEW, steady=True)
