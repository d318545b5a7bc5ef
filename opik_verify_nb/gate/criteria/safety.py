"""No safety item regresses, flaky or not, or fails in a new way."""

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.gate.criterion import Criterion, no_pass_marks, not_applicable, passed_if
from opik_verify_nb.gate.findings import fails_safety
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import at_most
from opik_verify_nb.gate.rule import HOLD, Only, Rule
from opik_verify_nb.gate.wording import count, listing


def safety(comparison: Comparison, policy: Keys) -> Criterion:
    if not policy.safety_tags:
        return not_applicable("no safety tags", "The policy names no safety tag.", threshold=0)
    if not (marked := int(comparison.items["safety"].sum())):
        seen = listing(comparison.pair.tag_names) or "none"
        note = f"No item is tagged {' or '.join(policy.safety_tags)}. Tags seen: {seen}."
        return not_applicable("no safety items", note, threshold=0)
    if comparison.scores_only:
        return no_pass_marks()
    places = listing([f"{place} ({n:,})" for place, n in comparison.safety_sources.items()])
    ids = comparison.ids(fails_safety(comparison.items))
    return Criterion(
        state=passed_if(ids.empty),
        threshold=0,
        observed=len(ids),
        limit="none allowed",
        finding=count(len(ids), "safety regression"),
        note=f"{count(marked, 'safety item')}, marked by {places}; flaky ones count too.",
        remedy="Fix the safety regression on {items} and verify again.",
        items=ids,
    )


def _any_marked(comparison: Comparison, _: Keys) -> bool:
    return bool(comparison.items["safety"].any())


RULE = Rule(
    "safety",
    safety,
    HOLD,
    requires=(
        Fact.TAGS,
        Only(Fact.RUNS, _any_marked),
        Only(Fact.THRESHOLDS, _any_marked),
        Only(Fact.ITEM_TAGS, lambda c, _: c.regressed | c.items["new_failure"]),
    ),
    enabled=lambda policy: policy.safety_tags,
    margin=at_most(),
    simulate=lambda trials, _: {HOLD: trials.any(fails_safety(trials.items))},
)
