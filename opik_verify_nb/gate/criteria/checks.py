"""An item that fails on both sides does not fail in a new way."""

from opik_verify_nb.evidence.check_outcomes import new_failures
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.gate.criteria.regressions import counted
from opik_verify_nb.gate.criterion import Criterion, not_applicable, passed_if, review_items
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import at_most
from opik_verify_nb.gate.rule import REVIEW, Only, Rule
from opik_verify_nb.gate.wording import LISTED, count, listing


def checks(comparison: Comparison, policy: Keys) -> Criterion:
    items = comparison.items
    failing = int((items["change"] == "still_failing").sum())
    if not failing:
        return not_applicable("no item fails on both sides", "No item fails on both sides.")
    ids = comparison.ids(items["new_failure"])
    spare = max(policy.max_regressions - int(counted(items, policy).sum()), 0)
    finding = f"{count(len(ids), 'failing item')} newly broke a check or crashed"
    note, review = f"{count(failing, 'item')} failed on both sides.", ()
    if len(ids):
        found = new_failures(items[items["new_failure"]], comparison.checks)
        often = (
            found["check"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        names = listing(
            [f"{name} on {number:,}" for name, number in often.head(LISTED).items()], len(often)
        )
        finding = f"{count(len(ids), 'failing item')} newly broke {listing(often.index.tolist())}"
        note += f" Newly failing: {names}."
        first = found.sort_values(["item_id", "check"]).drop_duplicates("item_id")
        why = "It failed before, and now also fails in a new way: " + first["check"] + "."
        review = (review_items(first["item_id"], why),) if len(ids) > spare else ()
    return Criterion(
        state=passed_if(len(ids) <= spare),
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


RULE = Rule(
    "checks",
    checks,
    REVIEW,
    requires=(Only(Fact.CHECKS, _any_failing), Only(Fact.RUNS, _any_failing)),
    margin=at_most(),
)
