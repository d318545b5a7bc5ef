"""An item that fails on both sides does not fail in a new way."""

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.check_outcomes import new_failures
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.criteria.regressions import allowed, counted
from opik_verify_nb.gate.criterion import Criterion, not_applicable, passed_if, review_items
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import at_most
from opik_verify_nb.gate.rule import REVIEW, Only, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import LISTED, count, listing


def checks(comparison: Comparison, policy: Keys) -> Criterion:
    items = comparison.items
    failing = int((items["change"] == "still_failing").sum())
    if not failing:
        return not_applicable("no item fails on both sides", "No item fails on both sides.")
    listed = items["new_failure"] | items["check_unknown"]
    ids, unsafe = comparison.ids(listed), (items["check_unknown"] & items["safety"]).any()
    if policy.max_regressions is None and not unsafe:
        finding = f"{count(len(ids), 'failing item')} newly broke a check, not limited"
        note = "Turned off by `max_regressions: null`."
        return not_applicable(finding, note, observed=len(ids), limit="turned off", items=ids)
    spare = max((policy.max_regressions or 0) - int(counted(items, policy).sum()), 0)
    met = len(ids) <= spare and not unsafe
    finding, note = (
        "no failing item fails in a new way",
        f"{count(failing, 'item')} failed on both sides.",
    )
    review: tuple[pd.DataFrame, ...] = ()
    if len(ids):
        found = new_failures(items, comparison.checks, listed)
        often = (
            found["check"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        verb = "newly broke" if found["certain"].all() else "may have broken"
        finding = f"{count(len(ids), 'failing item')} {verb} {listing(often.index.tolist())}"
        names = [f"{name} on {number:,}" for name, number in often.head(LISTED).items()]
        note += f" Newly failing, or with no result on one side: {listing(names, len(often))}."
        first = found.sort_values(["item_id", "certain", "check"], ascending=[True, False, True])
        first = first.drop_duplicates("item_id")
        how = first["certain"].map(
            {True: "now also fails: ", False: "one side has no result for: "}
        )
        why = "It failed before, and " + how.astype(TEXT) + first["check"] + "."
        review = () if met else (review_items(first["item_id"], why),)
    return Criterion(
        state=passed_if(met),
        threshold=spare,
        observed=len(ids),
        limit=f"at most {spare:,}, what `max_regressions` leaves" if spare else "none allowed",
        finding=finding,
        note=note,
        remedy="Read the new failures on {items} and decide whether the candidate is worse.",
        items=ids,
        review=review,
    )


def _any_failing(comparison: Comparison, _: Keys) -> bool:
    return bool((comparison.items["change"] == "still_failing").any())


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    if "new_failure" in trials.unknown:
        return None
    items = trials.items
    listed = trials.sum(items["new_failure"] | items["check_unknown"])
    spare = np.maximum(allowed(policy) - trials.sum(counted(items, policy)), 0)
    return {REVIEW: (listed > spare) | trials.any(items["check_unknown"] & items["safety"])}


RULE = Rule(
    "checks",
    checks,
    REVIEW,
    requires=(Only(Fact.CHECKS, _any_failing), Only(Fact.RUNS, _any_failing)),
    margin=at_most(),
    simulate=_simulate,
)
