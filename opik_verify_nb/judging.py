"""From whatever holds people's labels to a check of the judge."""

from typing import Any

import pandas as pd

from opik_verify_nb.analysis.judge.check import Agreement, check, judge_alone
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.groups import find_key
from opik_verify_nb.evidence.labels import declared_as, label_scores
from opik_verify_nb.evidence.schema import BY_PEOPLE
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.wording import listing, nearest
from opik_verify_nb.sources.labels import field_labels, score_labels, table_labels
from opik_verify_nb.sources.registry import is_reference

_SOURCES = "Pass a table of item_id, side and passed, or label in the explorer's Labels tab."


def check_judge(outcome: Outcome, labels: Any, threshold: float | None) -> Agreement:
    """See `Verdict.check_judge`."""
    if isinstance(outcome, Blocked):
        message = "A blocked verdict has no decisions of the judge to check."
        raise VerifyError("bad_labels", message, outcome.next_step)
    if isinstance(threshold, bool) or not isinstance(threshold, int | float | None):
        raise VerifyError("bad_labels", "`threshold` is not a number.", "Pass one, such as 4.")
    comparison = outcome.comparison
    if labels is None:
        labels = _at_hand(outcome)
    if not is_reference(labels):
        return check(judge_alone(comparison), table_labels(labels, outcome.pair))
    rows, scores, field = _named(comparison, labels, threshold)
    alone = judge_alone(comparison, scores)
    if scores and not alone.checks["gates"].any():
        message = f"Without `{scores[0]}` no check is left, so there is no judge to check."
        step = "Name the score that holds people's labels, and give the judge's own a pass mark."
        raise VerifyError("bad_labels", message, step)
    found = check(alone, rows)
    if alone is not comparison:
        return found.with_note(
            f"`{scores[0]}` is left out of the judge's decisions here, but it gates the verdict. "
            "If it should not, name it under `judge_labels` in the policy."
        )
    if field in outcome.pair.data:
        return found.with_note(
            f"`{field}` is the same on both sides for every item. If it describes the item and "
            "not each side's output, these figures say nothing of the judge."
        )
    return found


def _at_hand(decision: Decision) -> Any:
    """The explorer's file, else the one score that people left."""
    store, names = decision.context.labels, label_scores(decision.pair)
    if store and store.path.exists():
        return store.path
    if len(names) == 1:
        return names[0]
    if names:
        message = f"People left several scores: {listing(names)}."
        raise VerifyError("bad_labels", message, "Pass the name of the one that says pass or fail.")
    raise VerifyError("no_labels", "There are no labels yet.", _SOURCES)


def _named(
    comparison: Comparison, name: str, threshold: float | None
) -> tuple[pd.DataFrame, list[str], str | None]:
    """The labels under a name, with the score or the field that holds them."""
    pair = comparison.pair
    scores = pair.checks["check"].cat.categories.tolist()
    spellings = {score.casefold(): score for score in scores} | {score: score for score in scores}
    forms = name.casefold() + BY_PEOPLE, name, name.casefold().removeprefix("score.")
    if score := next((spellings[form] for form in forms if form in spellings), None):
        declared = declared_as(score, comparison.scoring.evaluators)
        if threshold is None and declared and declared.threshold is not None:
            threshold = float(declared.threshold)
        lower = declared is not None and declared.direction == "lower"
        return score_labels(pair, score, threshold, lower), [score], None
    if (field := find_key(pair, name)) and field in pair.fields:
        return field_labels(pair, field, threshold), [], field
    fault = "There is no file, field or score called"
    near = nearest(name, [*scores, *pair.fields])
    step = f"Did you mean `{near}`?" if near else _SOURCES
    raise VerifyError("bad_labels", f"{fault} {name[:200]!r}.", step)
