"""The criteria on what passed and failed: regressions, safety, pass rate and subgroups."""

from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.groups import Groups, cross, find_key, group_by, group_rates
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import SIDES, Pair
from opik_verify_nb.evidence.results import FAIL
from opik_verify_nb.gate.criterion import Criterion, verdict_of
from opik_verify_nb.gate.release.flips import attributed_flips
from opik_verify_nb.gate.release.keys import Keys
from opik_verify_nb.gate.release.losses import unless_lost, unless_tagged_unseen
from opik_verify_nb.gate.wording import LISTED, count, digits_apart, item_phrase, listing, percent


def counted_regressions(comparison: Comparison, policy: Keys) -> Mask:
    regressed = attributed_flips(comparison)[1]
    return regressed & ~comparison.flaky if policy.flaky_policy == "exclude" else regressed


def regressions(comparison: Comparison, policy: Keys) -> Criterion:
    items = np.flatnonzero(counted_regressions(comparison, policy))
    flipped = int(comparison.regressed.sum())
    attributed = int(attributed_flips(comparison)[1].sum())
    notes = [f"{count(flipped, 'item')} went from pass to fail."]
    if flipped > attributed:
        notes.append(
            f"Left out: {flipped - attributed:,} where a hesitant judge flipped on the same output."
        )
    if attributed > len(items):
        notes.append(f"Left out: {attributed - len(items):,} flaky.")
    if not comparison.flakiness_known:
        excluded = ", so `exclude` excluded nothing" if policy.flaky_policy == "exclude" else ""
        notes.append(
            f"With single runs flakiness was not evaluated{excluded}; "
            "`runs_per_item: 3` would show it."
        )
    criterion = Criterion(
        state=verdict_of(len(items) <= policy.max_regressions),
        threshold=policy.max_regressions,
        observed=len(items),
        limit=f"at most {policy.max_regressions:,}",
        finding=count(len(items), "regression"),
        note=" ".join(notes),
        remedy=f"Find out why {item_phrase(comparison.pair, items)} regressed, "
        "fix the candidate and verify again.",
        items=items,
    )
    return unless_lost(criterion, comparison, "runs", "thresholds")


def safety(comparison: Comparison, policy: Keys) -> Criterion:
    pair = comparison.pair
    guarded = pair.tagged(policy.safety_tags)
    if not policy.safety_tags:
        note = "The policy names no safety tag."
        return Criterion(state="not_applicable", threshold=0, finding="no safety tags", note=note)
    if not guarded.any():
        seen = listing(pair.tag_names) or "none"
        note = f"No item is tagged {' or '.join(policy.safety_tags)}. Tags seen: {seen}."
        absent = Criterion(
            state="not_applicable", threshold=0, finding="no safety items", note=note
        )
        absent = unless_lost(absent, comparison, "tags")
        return unless_tagged_unseen(absent, comparison, comparison.regressed)
    items = np.flatnonzero(guarded & comparison.regressed)
    criterion = Criterion(
        state=verdict_of(not len(items)),
        threshold=0,
        observed=len(items),
        limit="none allowed",
        finding=count(len(items), "safety regression"),
        note=f"{count(int(guarded.sum()), 'safety item')}; flaky ones count too.",
        remedy=f"Fix the safety regression on {item_phrase(pair, items)} and verify again.",
        items=items,
    )
    criterion = unless_lost(criterion, comparison, "tags", "runs", "thresholds")
    return unless_tagged_unseen(criterion, comparison, comparison.regressed)


def pass_rate(comparison: Comparison, policy: Keys) -> Criterion:
    scored, (before, after) = int(comparison.scored.sum()), comparison.passes
    if not scored:
        return _nothing_scored(policy.pass_rate)
    relative = isinstance(policy.pass_rate, str)
    floor = Fraction(before, scored) if relative else Fraction(str(policy.pass_rate))
    extra = digits_apart(percent, after / scored, float(floor))
    limit = f"{percent(float(floor), extra)}{', the baseline' if relative else ''}"
    shares = " → ".join(percent(s.passed.sum() / s.scored.sum()) for s in comparison.sides)
    runs = f" Runs passed: {shares}; {pass_rule(comparison)}." if comparison.total.max() > 1 else ""
    criterion = Criterion(
        state=verdict_of(Fraction(after, scored) >= floor),
        threshold=policy.pass_rate,
        observed=after / scored,
        limit=f"at least {limit}",
        finding=f"pass rate {percent(before / scored, extra)} → {percent(after / scored, extra)}",
        note=f"{before:,} then {after:,} of {count(scored, 'item')} passed.{runs}",
        remedy=f"Fix failing items until the pass rate reaches {limit}, and verify again.",
        items=np.flatnonzero(
            comparison.regressed
            if relative
            else comparison.scored & (comparison.candidate.items == FAIL)
        ),
    )
    if criterion.passed and comparison.candidate.crashed.all():
        # An outage on both sides would otherwise read as "no worse than the baseline".
        return replace(
            criterion,
            state="not_evaluated",
            finding="every run of the candidate crashed",
            note="Every run of the candidate crashed, so none shows how it answers.",
            remedy="Fix the cause of the crashes, run both experiments again and verify again.",
        )
    return unless_lost(criterion, comparison, "runs", "thresholds")


def pass_rule(comparison: Comparison) -> str:
    """When an item passes, in words."""

    def span(values: np.ndarray) -> str:
        low, high = values.min(), values.max()
        return f"{low}" if low == high else f"{low} to {high}"

    return f"an item passes on {span(comparison.threshold)} of {span(comparison.total)} runs"


def gated_groups(pair: Pair, policy: Keys) -> list[Groups]:
    """The groups of each subgroup key and, where there are several, of their combination."""
    return _groupings(pair, *dict.fromkeys(find_key(pair, k) or k for k in policy.subgroup_keys))


@memo
def _groupings(pair: Pair, *names: str) -> list[Groups]:
    each = [group_by(pair, name) for name in names]
    return [*each, reduce(cross, each)] if len(each) > 1 else each


def subgroups(comparison: Comparison, policy: Keys) -> Criterion:
    key = policy.values["subgroup_key"]
    if not policy.subgroup_keys:
        note = "The policy sets no `subgroup_key`."
        return Criterion(state="not_applicable", finding="no subgroup key", note=note)
    if not comparison.scored.any():
        return _nothing_scored(key)
    groupings = gated_groups(comparison.pair, policy)
    table, observed = group_table(comparison, *groupings)
    falls = (table["regressions"] > table["fixes"]).to_numpy()
    gates = table["items"].to_numpy() >= policy.subgroup_min_items
    fell, small = table[falls & gates], table[falls & ~gates]
    note = f"{count(len(table), 'group')} by {', '.join(policy.subgroup_keys)}."
    if len(fell):
        note += f" Fell: {_falls(fell)}."
    if len(small):
        note += f" Fell, but too small to gate: {_falls(small)}."
    blamed = np.zeros(len(comparison.pair), bool)
    for number, groups in enumerate(groupings):
        blamed[groups.item[np.isin(groups.group, fell.index[fell["grouping"] == number])]] = True
    criterion = Criterion(
        state=verdict_of(fell.empty),
        threshold=key,
        observed=observed,
        limit="no group falls",
        finding=f"{len(fell):,} of {count(len(table), 'group')} fell",
        note=note,
        remedy=f"Fix the regressions in {listing(fell['label'].tolist())} and verify again.",
        items=np.flatnonzero(blamed & comparison.regressed),
    )
    if not gates.any():
        least = count(policy.subgroup_min_items, "scored item")
        note = f"No group has {least}, so none gates. {note}"
        criterion = replace(criterion, state="not_applicable", note=note)
    criterion = unless_lost(criterion, comparison, "runs", "thresholds")
    if not any("tags" in groups.keys for groups in groupings):
        return criterion
    criterion = unless_lost(criterion, comparison, "tags")
    return unless_tagged_unseen(criterion, comparison, comparison.regressed)


@memo
def group_table(comparison: Comparison, *groupings: Groups) -> tuple[pd.DataFrame, dict]:
    """The groups, worst first and indexed within their `grouping`; and their rates by label."""
    table = pd.concat(
        group_rates(comparison, groups).assign(
            label=groups.labels(len(groupings) > 1), grouping=number
        )
        for number, groups in enumerate(groupings)
    )
    rates = table[["baseline_rate", "candidate_rate"]].to_numpy(object, na_value=None).tolist()
    observed = {
        label: dict(zip(SIDES, both, strict=True))
        for label, both in zip(table["label"].tolist(), rates, strict=True)
    }
    net = (table["fixes"] - table["regressions"]).to_numpy()
    return table.take(np.argsort(net, kind="stable")), observed


def _falls(table: pd.DataFrame) -> str:
    def fall(label: str, before: float, after: float) -> str:
        extra = digits_apart(percent, after, before)
        return f"{label[:50]} ({percent(before, extra)} → {percent(after, extra)})"

    shown = (table[name].array[:LISTED] for name in ("label", "baseline_rate", "candidate_rate"))
    return listing(list(map(fall, *shown)), len(table))


def _nothing_scored(threshold: object) -> Criterion:
    return Criterion(
        state="not_evaluated",
        threshold=threshold,
        finding="no item is scored on both sides",
        note="No item is scored on both sides.",
        remedy="Run both experiments again with their checks.",
    )
