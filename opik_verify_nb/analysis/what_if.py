"""Deciding again under other values, without reading or pairing again."""

import difflib
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.pair import Pair, leave_out
from opik_verify_nb.gate.decision import Decision, block, decide
from opik_verify_nb.gate.wording import count, listing

CHANGES = ["name", "real", "hypothetical", "real_finding", "hypothetical_finding"]


def what_if(
    decision: Decision,
    *,
    pass_threshold: int | None = None,
    without: Iterable[Any] | str | None = None,
    **keys: Any,
) -> Decision:
    """A hypothetical decision. Changes add to those that `decision` already supposes.

    A wrong key, value or id gives a blocked hypothetical decision that names it, and
    supposes nothing more.
    """
    case = replace(decision, real=decision.real or decision, recorded=False)
    if case.policy is None or case.pair is None:
        return case
    pair, supposed = case.pair, {**case.supposed, **keys}
    try:
        if without is not None:
            gone = set(supposed.get("without", ()))
            ids = _known_ids(pair, _as_ids(without) - gone)
            supposed["without"] = sorted([*gone, *ids])
            pair = leave_out(pair, ids) if ids else pair
        if pass_threshold is not None:
            supposed["pass_threshold"] = _reachable(pair, pass_threshold)
        case = replace(case, pair=pair, policy=case.policy.changed(**keys), supposed=supposed)
    except VerifyError as error:
        return block(case, error)
    return decide(case, {k: v for k, v in supposed.items() if k == "pass_threshold"})


def changes(decision: Decision) -> pd.DataFrame:
    """One row per criterion whose state or finding differs from the real decision's."""
    real, rows = (decision.real or decision).criteria, []
    for name, now in decision.criteria.items():
        was = (real[name].state, real[name].finding) if name in real else (None, None)
        if was != (now.state, now.finding):
            rows.append((name, was[0], now.state, was[1], now.finding))
    return pd.DataFrame(rows, columns=CHANGES)


def policy_diff(decision: Decision) -> str:
    """The real policy against the hypothetical one, as a unified diff; empty if they agree."""
    before, after = (decision.real or decision).policy, decision.policy
    if before is None or after is None or before is after:
        return ""
    old, new = (policy.to_yaml().splitlines() for policy in (before, after))
    return "\n".join(difflib.unified_diff(old, new, "real", "hypothetical", n=1, lineterm=""))


def _as_ids(without: Iterable[Any] | str) -> set[str]:
    if isinstance(without, pd.DataFrame):
        if "item_id" not in without:
            message = "`without` is a frame with no `item_id` column."
            raise VerifyError("unknown_item", message, "Pass values of `item_id`.")
        without = without["item_id"].dropna()
    many = isinstance(without, Iterable) and not isinstance(without, str)
    return {str(item) for item in (without if many else [without])}


def _known_ids(pair: Pair, ids: set[str]) -> list[str]:
    known = pd.concat([pair.ids, *(rerun.ids for side in pair.reruns for rerun in side)])
    if unknown := sorted(ids - set(known[known.isin(ids)])):
        raise VerifyError(
            "unknown_item",
            f"`without` names items that are not in this verdict: {listing(unknown)}.",
            "Pass values of `item_id`.",
            redacted="`without` names items that are not in this verdict.",
        )
    return sorted(ids)


def _reachable(pair: Pair, threshold: Any) -> int:
    counts = [np.bincount(e.runs["item"]) for e in pair.experiments]
    declared = pair.known("runs_per_item").to_numpy(np.int64, na_value=1)
    most = int(np.concatenate([*counts, declared]).max(initial=1))
    if isinstance(threshold, Integral) and 1 <= int(threshold) <= most:
        return int(threshold)
    message = f"`pass_threshold` is {threshold!r}, and items have at most {count(most, 'run')}."
    raise VerifyError("bad_policy", message, f"Pass a whole number from 1 to {most}.")
