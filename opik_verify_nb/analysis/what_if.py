"""Deciding again under other values, without reading or pairing again."""

import difflib
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.pair import Pair, leave_out
from opik_verify_nb.gate.decide import decide
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.gate.wording import count, listing

CHANGES = ["name", "real", "hypothetical", "real_finding", "hypothetical_finding"]


def what_if(
    outcome: Outcome,
    *,
    pass_threshold: int | None = None,
    without: Iterable[Any] | str | None = None,
    **keys: Any,
) -> Outcome:
    """A hypothetical result. Its changes add to any that `outcome` has already.

    A wrong key, value or id gives a blocked result that names it, and changes nothing more.
    """
    policy, pair = outcome.policy, outcome.pair
    context = replace(outcome.context, real=outcome.context.real or outcome)
    if policy is None or pair is None:
        return replace(outcome, context=context)
    changed = {**context.changes, **keys}
    try:
        if without is not None:
            gone = set(changed.get("without", ()))
            ids = _known_ids(pair, _as_ids(without) - gone)
            changed["without"] = sorted([*gone, *ids])
            pair = leave_out(pair, ids) if ids else pair
        if pass_threshold is not None:
            changed["pass_threshold"] = _reachable(pair, pass_threshold)
        if fixed := [key for key in policy.beyond_what_if if key in changed]:
            message = f"`what_if` cannot change `{fixed[0]}`: "
            message += "a case policy takes each reviewed case at its worst."
            raise VerifyError("bad_policy", message, "Verify again under a changed policy file.")
        policy = policy.changed(**keys)
    except VerifyError as error:
        return Blocked(error=error, policy=outcome.policy, pair=outcome.pair, context=context)
    earlier = outcome if isinstance(outcome, Decision) else None
    return decide(pair, policy, replace(context, changes=changed), earlier)


def changes(outcome: Outcome) -> pd.DataFrame:
    """One row per criterion whose state or finding differs from the real decision's."""
    real, own = (
        each.results if isinstance(each, Decision) else {}
        for each in (outcome.context.real or outcome, outcome)
    )
    rows = []
    for name, now in own.items():
        was = (real[name].state, real[name].finding) if name in real else (None, None)
        if was != (now.state, now.finding):
            rows.append((name, was[0], now.state, was[1], now.finding))
    return pd.DataFrame(rows, columns=CHANGES)


def policy_diff(outcome: Outcome) -> str:
    """The real policy against the hypothetical one, as a unified diff; empty if they agree."""
    before, after = (outcome.context.real or outcome).policy, outcome.policy
    if before is None or after is None or before is after:
        return ""
    return diff_of(before, after, "real", "hypothetical")


def diff_of(before: AnyPolicy, after: AnyPolicy, *names: str) -> str:
    """Two policies' files as a unified diff, under two `names`."""
    old, new = (policy.to_yaml().splitlines() for policy in (before, after))
    return "\n".join(difflib.unified_diff(old, new, names[0], names[1], n=1, lineterm=""))


def _as_ids(without: Iterable[Any] | str) -> set[str]:
    if isinstance(without, pd.DataFrame):
        if "item_id" not in without:
            message = "`without` is a frame with no `item_id` column."
            raise VerifyError("unknown_item", message, "Pass values of `item_id`.")
        without = without["item_id"].dropna()
    many = isinstance(without, Iterable) and not isinstance(without, str)
    return {str(item) for item in (without if many else [without])}


def _known_ids(pair: Pair, ids: set[str]) -> list[str]:
    known = [each.ids.cat.categories for each in (pair, *pair.reruns[0], *pair.reruns[1])]
    if unknown := sorted(ids.difference(*(each[each.isin(ids)] for each in known))):
        raise VerifyError(
            "unknown_item",
            f"`without` names items that are not in this verdict: {listing(unknown)}.",
            "Pass values of `item_id`.",
            redacted="`without` names items that are not in this verdict.",
        )
    return sorted(ids)


def _reachable(pair: Pair, threshold: Any) -> int:
    counts = [count_by_item(experiment.runs) for experiment in pair.experiments]
    counts.append(pair.items["runs_per_item"].fillna(1))
    most = max(int(each.to_numpy(int).max(initial=1)) for each in counts)
    if isinstance(threshold, Integral) and 1 <= int(threshold) <= most:
        return int(threshold)
    message = f"`pass_threshold` is {threshold!r}, and items have at most {count(most, 'run')}."
    raise VerifyError("bad_policy", message, f"Pass a whole number from 1 to {most}.")
