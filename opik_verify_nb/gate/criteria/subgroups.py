"""No group's pass rate falls."""

from dataclasses import replace
from functools import reduce

import pandas as pd

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.groups import Groups, cross, find_key, group_by, group_rates
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    not_applicable,
    nothing_scored,
    passed_if,
)
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.margin import Margin, in_items
from opik_verify_nb.gate.rule import HOLD, Only, Rule
from opik_verify_nb.gate.trials import Trials
from opik_verify_nb.gate.wording import LISTED, count, digits_apart, listing, percent


def gated_groups(pair: Pair, policy: Keys) -> list[Groups]:
    """The groups of each subgroup key and, where there are several, of their combination."""
    each = [group_by(pair, name) for name in _fields(pair, policy)]
    return [*each, reduce(cross, each)] if len(each) > 1 else each


def subgroups(comparison: Comparison, policy: Keys) -> Criterion:
    key = policy.values["subgroup_key"]
    if not policy.subgroup_keys:
        return not_applicable("no subgroup key", "The policy sets no `subgroup_key`.")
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
    blamed = sum(g.holding(fell.index[fell["grouping"] == n]) for n, g in enumerate(groupings))
    criterion = Criterion(
        state=passed_if(fell.empty),
        threshold=key,
        observed=observed,
        limit="no group falls",
        finding=f"{len(fell):,} of {count(len(table), 'group')} fell",
        note=note,
        remedy=f"Fix the regressions in {listing(fell['label'].tolist())} and verify again.",
        items=comparison.ids(comparison.regressed & (blamed > 0)),
    )
    if table["items"].max() < policy.subgroup_min_items:
        least = count(policy.subgroup_min_items, "scored item")
        note = f"No group has {least}, so none gates. {note}"
        return replace(criterion, state="not_applicable", note=note)
    return criterion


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
    return listing(list(map(fall, *shown)), len(table))


def _margin(_: Criterion, comparison: Comparison, policy: Keys) -> Margin:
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


def _simulate(trials: Trials, _: Keys) -> Mask:
    change = trials.items["change"]
    net = (change == "fixed").astype(int) - (change == "regressed")
    return (trials.sum_by_group(net) < 0).any(axis=1)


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
