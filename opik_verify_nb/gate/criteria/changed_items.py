"""A change to the suite hides no failure: nothing that passed is gone, and nothing new fails."""

import pandas as pd

from opik_verify_nb.evidence.changed_items import changed_items as list_changes
from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.pair import aligned, pair_up
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.criterion import Criterion, not_applicable, passed_if, review_items
from opik_verify_nb.gate.findings import short_of_runs
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.review.subjects import lacks_a_result
from opik_verify_nb.gate.rule import INSUFFICIENT, REVIEW, Rule
from opik_verify_nb.gate.wording import count


def changed_items(comparison: Comparison, policy: Keys) -> Criterion:
    pair = comparison.pair
    if (changes := list_changes(pair)).empty:
        return not_applicable("no item changed", "Both sides ran the same items.")
    change = pair.ids.astype(TEXT).map(changes.set_index("item_id")["change"])
    added, removed, edited = (change.isin([word]) for word in ("added", "removed", "edited"))
    before, after = (_alone(comparison, experiment) for experiment in pair.experiments)
    # A crash or a missing result does not show that the baseline failed.
    may_pass = before["passed"] | before["missing"] | before["crashed"] | comparison.scores_only
    safety = before["safety"] | after["safety"]
    lacking = after["missing"] | after["incomplete"] | (safety & after["short"])
    fails, unknown = (added | edited) & after["failed"], (added | edited) & lacking
    flagged = fails | ((removed | edited) & may_pass) | (removed & safety)

    why = ("This " + safety.map({True: "safety item", False: "item"}) + " was ").astype(TEXT)
    why += change.astype(TEXT) + before["passed"].map({True: " after it passed", False: ""})
    why += fails.map({True: ", and the candidate fails it.", False: "."})
    kinds = changes["change"].value_counts().sort_index()
    finding = f"{count(int(flagged.sum()), 'changed item')} to review"
    remedy = "Read {items}, and decide whether the change to the suite hides a failure."
    if unknown.any():
        finding = f"{count(int(unknown.sum()), 'changed item')} without a result"
        remedy = "Run the candidate again, so that every check has a result on {items}."
    return Criterion(
        state=passed_if(not (flagged | unknown).any()),
        implies=INSUFFICIENT if unknown.any() else None,
        threshold=0,
        observed=int((flagged | unknown).sum()),
        limit="none unread",
        finding=finding,
        note=", ".join(f"{number:,} {word}" for word, number in kinds.items())
        + ". The other criteria judge the items that both sides ran unchanged.",
        remedy=remedy,
        items=comparison.ids(unknown if unknown.any() else flagged),
        review=(review_items(comparison.ids(flagged), why[flagged].astype(TEXT)),),
    )


def _alone(comparison: Comparison, experiment: Experiment) -> dict[str, pd.Series]:
    """Masks of `items` for one side, scored on the checks of its own version of the suite."""
    alone = compare(pair_up(experiment, experiment), comparison.scoring)
    items = alone.items
    failed = items["change"] == "still_failing"
    flags = items[["item_id", "safety"]].assign(
        passed=items["change"] == "still_passing",
        failed=failed,
        missing=alone.missing,
        incomplete=lacks_a_result(alone, failed),
        short=short_of_runs(items) & ~alone.unscored,
        crashed=items["baseline_runs_crashed"] > 0,
    )
    flags = flags.astype(dict.fromkeys(flags.columns[1:], "boolean"))
    ids = comparison.pair.ids.dtype
    return {
        name: aligned(flags, name, ids).fillna(False).astype(bool) for name in flags.columns[1:]
    }


RULE = Rule("changed_items", changed_items, REVIEW, requires=(Fact.ITEMS,), steady=True)
