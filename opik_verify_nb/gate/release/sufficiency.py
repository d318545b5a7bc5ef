"""The criteria on whether there is enough evidence."""

from dataclasses import replace

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.gate.criterion import Criterion, verdict_of
from opik_verify_nb.gate.exact import sign_test
from opik_verify_nb.gate.findings import incomplete_safety, lost_checks
from opik_verify_nb.gate.release.flips import attributed_flips
from opik_verify_nb.gate.release.keys import Keys
from opik_verify_nb.gate.release.losses import unless_lost, unless_tagged_unseen
from opik_verify_nb.gate.wording import count, item_listing, item_phrase, listing, p_value

# Five flips in one direction give p = 0.0625, so no fewer than six can reach 0.05.
FEWEST_FLIPS = 6


def min_items(comparison: Comparison, policy: Keys) -> Criterion:
    scored, missing = int(comparison.scored.sum()), int(comparison.missing.sum())
    note = f"{scored:,} of {count(len(comparison.pair), 'item')} scored on both sides"
    for number, kind in ((missing, "missing"), (int(comparison.unscored.sum()), "unscored")):
        note += f", {number:,} {kind}" if number else ""
    return Criterion(
        state=verdict_of(scored >= policy.min_items),
        threshold=policy.min_items,
        observed=scored,
        limit=f"at least {policy.min_items:,}",
        finding=f"{count(scored, 'item')} scored",
        note=note + ".",
        remedy=f"Score {count(policy.min_items - scored, 'more item')} and verify again.",
        items=np.flatnonzero(~comparison.scored),
    )


def evidence_strength(comparison: Comparison, policy: Keys) -> Criterion:
    fixed, regressed = attributed_flips(comparison)
    fixes, regressions = int(fixed.sum()), int(regressed.sum())
    p = float(sign_test(fixes, regressions))
    note = "Exact two-sided sign test on the flips, flaky ones included. It is never a gate."
    if fixes + regressions == 0:
        note += " No item flipped, which is too few to tell from noise."
    elif fixes + regressions < FEWEST_FLIPS:
        note += f" With {count(fixes + regressions, 'flip')}, they are too few to tell from noise."
    if doubted := int((comparison.fixed | comparison.regressed).sum()) - fixes - regressions:
        note += f" Left out: {doubted:,} where a hesitant judge flipped on the same output."
    return Criterion(
        state="reported",
        observed=p,
        limit="not a gate",
        finding=f"{fixes:,} fixed, {regressions:,} regressed, {p_value(p)}",
        note=note,
        items=np.flatnonzero(fixed | regressed),
    )


def completeness(comparison: Comparison, policy: Keys) -> Criterion:
    pair = comparison.pair
    unsafe = incomplete_safety(comparison, pair.tagged(policy.safety_tags))
    unrun = max(0, *((e.info.items_total or 0) - len(pair) for e in pair.experiments))
    missing = int(comparison.missing.sum()) + unrun
    items = np.flatnonzero(comparison.missing | unsafe)
    finding, notes = f"{count(missing, 'item')} missing", []
    if comparison.missing.any():
        notes.append(f"Missing: {item_listing(pair, np.flatnonzero(comparison.missing))}.")
    if unsafe.any():
        finding += f", {count(int(unsafe.sum()), 'safety item')} incomplete"
        notes.append(
            f"Safety items short of a result: {item_listing(pair, np.flatnonzero(unsafe))}."
        )
    if len(items) and (lost := _lost_most(comparison, policy.safety_tags)):
        notes.append(f"Checks without a result: {lost}.")
    short = sum(int((comparison.total - s.scored) @ comparison.scored) for s in comparison.sides)
    if short:
        notes.append(f"{count(short, 'run')} missing on items that were decided by their others.")
    if unrun:
        notes.append(f"{count(unrun, 'item')} of the suite ran on neither side.")
    which = item_phrase(pair, items) if len(items) else "the whole suite"
    criterion = Criterion(
        state=verdict_of(missing <= policy.max_missing and not unsafe.any()),
        threshold=policy.max_missing,
        observed=missing,
        limit=f"at most {policy.max_missing:,}, no safety item",
        finding=finding,
        note=" ".join(notes) or "Every item that has checks has a result on both sides.",
        remedy=f"Run {which} again until every check has a result, and verify again.",
        items=items,
    )
    if unrun and criterion.passed and policy.safety_tags:
        note = f"{criterion.note} Their tags were not read, so they may be safety items."
        criterion = replace(criterion, state="not_evaluated", note=note)
    criterion = unless_lost(criterion, comparison, "items", "checks", "version")
    if_guarded = incomplete_safety(comparison, np.full(len(pair), bool(policy.safety_tags)))
    return unless_tagged_unseen(criterion, comparison, if_guarded)


@memo
def _lost_most(comparison: Comparison, safety_tags: tuple[str, ...]) -> str:
    """The checks whose results are missing, on the most items first."""
    items = comparison.missing | incomplete_safety(comparison, comparison.pair.tagged(safety_tags))
    lost = pd.concat(lost_checks(comparison, side, items) for side in comparison.sides)
    often = lost.groupby("check").size().sort_values(ascending=False, kind="stable")
    return listing(often.index.tolist())
