"""No group's pass rate falls or, with `max_drop`, falls by more than that and more than noise."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Floats, Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.groups import Groups, cross, find_key, group_by, group_rates
from opik_verify_nb.evidence.outcomes import is_scored, passing
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.pass_rate import share_changes
from opik_verify_nb.gate.criterion import (
    Criterion,
    no_pass_marks,
    not_applicable,
    nothing_scored,
    passed_if,
    review_suite,
)
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, in_items
from opik_verify_nb.gate.max_drop import at_worst, lacks_results, to_complete, unknown_runs
from opik_verify_nb.gate.paired import Changes, holm
from opik_verify_nb.gate.review.file import fingerprint
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT, REVIEW, Only, Rule
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.wording import (
    LISTED,
    count,
    digits_apart,
    listing,
    p_value,
    percent,
    points,
)

GROUP_P = 0.05
# A small group cannot show a fall beyond noise, yet may have lost most of what it had.
FEWEST_LOST = 3


def gated_groups(pair: Pair, policy: Keys) -> list[Groups]:
    """The groups of each subgroup key and, where there are several, of their combination."""
    each = [group_by(pair, name) for name in _fields(pair, policy)]
    return [*each, reduce(cross, each)] if len(each) > 1 else each


def subgroups(comparison: Comparison, policy: Keys) -> Criterion:
    key = policy.values["subgroup_key"]
    if not policy.subgroup_keys:
        return not_applicable("no subgroup key", "The policy sets no `subgroup_key`.")
    if comparison.scores_only:
        return no_pass_marks()
    if not comparison.scored.any():
        return nothing_scored(key)
    groupings = gated_groups(comparison.pair, policy)
    table = _table(comparison, groupings)
    rates = table[["baseline_rate", "candidate_rate"]].to_numpy(object, na_value=None).tolist()
    observed = {
        label: dict(zip(SIDES, both, strict=True))
        for label, both in zip(table["label"].tolist(), rates, strict=True)
    }
    falls = table[table["net"] < 0].sort_values("net", kind="stable")
    gates = falls["items"] >= policy.subgroup_min_items
    fell, small = falls[gates], falls[~gates]
    note = f"{count(len(table), 'group')} by {', '.join(policy.subgroup_keys)}."
    if len(fell):
        note += f" Fell: {_in_words(fell)}."
    if len(small):
        note += f" Fell, but too small to gate: {_in_words(small)}."
    criterion = Criterion(
        state=passed_if(fell.empty),
        threshold=key,
        observed=observed,
        limit="no group falls",
        finding=f"{len(fell):,} of {count(len(table), 'group')} fell",
        note=note,
        remedy=f"Fix the regressions in {listing(fell['label'].tolist())} and verify again.",
        items=comparison.ids(comparison.regressed & _within(groupings, fell)),
    )
    if policy.max_drop is not None:
        criterion = _with_tolerance(criterion, comparison, groupings, table, policy)
    if criterion.passed and table["items"].max() < policy.subgroup_min_items:
        least = count(policy.subgroup_min_items, "scored item")
        note = f"No group has {least}, so none gates. {note}"
        return replace(criterion, state="not_applicable", note=note)
    return criterion


def _beyond_noise(
    items: pd.DataFrame, total: Callable[[pd.Series], Any], policy: Keys
) -> tuple[dict[str, Mask], Changes, Floats]:
    """Under `max_drop`, the groups that imply each status; their changes; and each adjusted p.

    `total` sums a column of `items` by group, along the last axis of its result.
    """
    gates = total(is_scored(items)) >= policy.subgroup_min_items
    changes = Changes.of(share_changes(items), total)
    p = holm(np.where(gates, changes.p, np.nan))
    fell = (-changes.mean > (policy.max_drop or 0) * (1 + 1e-9)) & (p <= GROUP_P)
    before, after = (total(passing(items, side)) for side in SIDES)
    halved = gates & (2 * after < before) & (before - after >= FEWEST_LOST)
    open_ = np.zeros_like(fell)
    if lacks_results(items):
        worst = _beyond_noise(at_worst(items), total, policy)[0]
        open_ = ~fell & (worst[HOLD] | (worst[REVIEW] & ~halved))
    return {HOLD: fell, INSUFFICIENT: open_, REVIEW: halved & ~fell}, changes, p


def _with_tolerance(
    strict: Criterion,
    comparison: Comparison,
    groupings: list[Groups],
    table: pd.DataFrame,
    policy: Keys,
) -> Criterion:
    def total(column: pd.Series) -> Floats:
        return np.concatenate([g.sums(comparison.items, sum=column)["sum"] for g in groupings])

    statuses, changes, p = _beyond_noise(comparison.items, total, policy)
    table = table.assign(change=changes.mean, p=p)
    fell, halved = (table[statuses[s]].sort_values("change", kind="stable") for s in (HOLD, REVIEW))
    note = f"{count(len(table), 'group')} by {', '.join(policy.subgroup_keys)}."
    findings, remedy = [], ""
    if len(fell):
        worst = [
            f"{row.label[:50]} ({points(row.change)}, adjusted {p_value(row.p)})"
            for row in fell.head(LISTED).itertuples()
        ]
        findings.append(f"{len(fell):,} of {count(len(table), 'group')} fell by more than noise")
        note += f" Fell by more than `max_drop` and noise: {listing(worst, len(fell), 120)}."
        remedy = f"Fix the failed runs in {listing(fell['label'].tolist())} and verify again."
    if unproven := table["label"][statuses[INSUFFICIENT]].tolist():
        findings.append(
            f"{count(len(unproven), 'group')} may have fallen where results are missing"
        )
        note += f" Would fail with their missing results at the worst: {listing(unproven)}."
        remedy = remedy or to_complete(comparison, "a result", unknown_runs(comparison.items))
    if len(halved):
        findings.append(f"{count(len(halved), 'group')} lost most passes")
        note += f" Lost over half of their passes: {_in_words(halved)}."
        remedy = remedy or "Read the failures of {items} and decide whether the candidate is worse."
    failing = statuses[HOLD] | statuses[INSUFFICIENT] | statuses[REVIEW]
    if len(excused := table[(table["net"] < 0) & ~failing].sort_values("net", kind="stable")):
        note += f" Fell, but within `max_drop` or noise, or too small: {_in_words(excused)}."
    lower = share_changes(at_worst(comparison.items) if unproven else comparison.items) < 0
    return replace(
        strict,
        state=passed_if(not findings),
        implies=HOLD if len(fell) else INSUFFICIENT if unproven else REVIEW,
        limit="no group falls by more than `max_drop` and noise",
        finding=", ".join(findings) or f"0 of {count(len(table), 'group')} fell past the limit",
        note=note,
        remedy=remedy,
        items=comparison.ids(lower & _within(groupings, table[failing])),
        review=(review_suite(f"Lost over half of their passes: {_in_words(halved)}."),)
        * bool(len(halved)),
        # A group's label is the items' data, which the review file must not hold.
        concerns=tuple(fingerprint([policy.subgroup_keys, label]) for label in halved["label"]),
    )


def _within(groupings: list[Groups], rows: pd.DataFrame) -> pd.Series:
    """The items in any of some rows of `_table`."""
    return sum(g.holding(rows.index[rows["grouping"] == n]) for n, g in enumerate(groupings)) > 0


def _fields(pair: Pair, policy: Keys) -> list[str]:
    return list(dict.fromkeys(find_key(pair, key) or key for key in policy.subgroup_keys))


def _table(comparison: Comparison, groupings: list[Groups]) -> pd.DataFrame:
    """One row per group, indexed within its `grouping`, with its `net` gain in passes."""
    table = pd.concat(
        group_rates(comparison.items, groups).assign(
            label=groups.labels(len(groupings) > 1), grouping=number
        )
        for number, groups in enumerate(groupings)
    )
    return table.assign(net=table["fixes"] - table["regressions"])


def _in_words(table: pd.DataFrame) -> str:
    def fall(label: str, before: float, after: float) -> str:
        extra = digits_apart(percent, after, before)
        return f"{label[:50]} ({percent(before, extra)} → {percent(after, extra)})"

    shown = (table[name].array[:LISTED] for name in ("label", "baseline_rate", "candidate_rate"))
    return listing(list(map(fall, *shown, strict=True)), len(table))


def _margin(criterion: Criterion, comparison: Comparison, policy: Keys) -> Margin:
    if policy.max_drop is not None:
        return Margin(words=criterion.finding, room=None)
    table = _table(comparison, gated_groups(comparison.pair, policy))
    table = table[table["items"] >= policy.subgroup_min_items]
    worst = table.iloc[table["net"].argmin()]
    largest = int(table["items"][table["net"] < 0].to_numpy().max(initial=0))
    # Raising the minimum excuses small groups; past that, it would only turn the gate off.
    small = 2 * table["items"][table["items"] <= largest].sum() < table["items"].sum()
    return in_items(
        int(worst["net"]),
        "short",
        f" in {listing([worst['label']])}",
        value=worst["net"] / worst["items"],
        limit=0,
        key="subgroup_min_items" if small else None,
        admits=largest + 1,
    )


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    if not policy.subgroup_keys:
        return {}
    items, total = trials.items, trials.sum_by_group
    if policy.max_drop is None:
        before, after = (total(passing(items, side)) for side in SIDES)
        statuses = {HOLD: (after < before) & (total(is_scored(items)) >= policy.subgroup_min_items)}
    else:
        statuses = _beyond_noise(items, total, policy)[0]
    return {status: groups.sum(axis=1) > 0 for status, groups in statuses.items()}


def _by_tags(comparison: Comparison, policy: Keys) -> bool:
    return "tags" in _fields(comparison.pair, policy)


RULE = Rule(
    "subgroups",
    subgroups,
    HOLD,
    requires=(
        Only(Fact.TAGS, _by_tags),
        Fact.RUNS,
        Fact.THRESHOLDS,
        Only(Fact.ITEM_TAGS, lambda c, policy: c.regressed & _by_tags(c, policy)),
    ),
    enabled=lambda policy: policy.subgroup_keys,
    margin=_margin,
    simulate=_simulate,
)
