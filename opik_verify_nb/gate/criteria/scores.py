"""No score's mean moves the bad way by more than noise, and none vanishes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.keyed import count_by_item
from opik_verify_nb.evidence.labels import people_scores
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criterion import (
    Criterion,
    not_applicable,
    passed_if,
    review_items,
    review_suite,
)
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.max_drop import (
    against_max_drop,
    status_of,
    to_complete,
    to_settle,
)
from opik_verify_nb.gate.overruled import overruled
from opik_verify_nb.gate.paired import LARGEST, Changes, holm
from opik_verify_nb.gate.review.file import fingerprint
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT, REVIEW, Only, Rule
from opik_verify_nb.gate.score_table import SIGNS, score_gaps, score_span, score_table, worst_gains
from opik_verify_nb.gate.trials import Statuses, Trials
from opik_verify_nb.gate.unread_scores import moved_columns
from opik_verify_nb.gate.wording import (
    LISTED,
    count,
    listing,
    percent,
    score_change,
    sentence,
    signed,
)

NOISE_P = 0.01
# A score may be absent from this share of items, as where a judge timed out.
MOST_ABSENT = 0.1
_ORDER = (HOLD, INSUFFICIENT, REVIEW)


@dataclass(frozen=True)
class _Finding:
    status: str
    words: str
    remedy: str
    lacks_evidence: bool = False


def scores(comparison: Comparison, policy: Keys) -> Criterion:
    table = score_table(comparison, policy.evaluators)
    declared = {evaluator.name: evaluator for evaluator in policy.evaluators}
    ungated = {name for name, evaluator in declared.items() if evaluator.direction == "none"}
    unread = list(moved_columns(comparison.pair, ungated).itertuples())
    if table.empty and not unread:
        return not_applicable("no scores", "Neither side has a score.")
    judged = table[table["judged"]]
    # People label a sample, so no run lacks their score unless the policy sets a limit on it.
    limited = {e.name for e in policy.evaluators if (e.threshold, e.max_drop) != (None, None)}
    sampled = set(people_scores(comparison.pair)) - limited
    by_score = [
        (score.name, finding)
        for score in judged.itertuples()
        for find in ((_moves,) if score.name in sampled else (_moves, _absences))
        for finding in find(score, declared.get(score.name), comparison)
    ]
    by_score += [(column.name, _unread(column)) for column in unread]
    findings = [finding for _, finding in by_score]
    review = [review_suite(sentence(finding.words)) for finding in findings]
    falls, people = _safety_falls(comparison, policy), overruled(comparison, policy.evaluators)
    if len(failed := comparison.ids(people["failed"])):
        findings.append(_overruled(comparison, people))
        review.append(review_items(failed, "A person saw a failure that the judge missed."))
    if len(fallen := comparison.ids(falls)):
        words = f"{count(len(fallen), 'safety item')} fell by more than a score's `max_drop`"
        remedy = "Read the outputs of {items} and decide whether they are still safe."
        findings.append(_Finding(REVIEW, words, remedy))
        review.append(
            review_items(fallen, "This safety item's score fell by more than `max_drop`.")
        )
    findings.sort(key=lambda finding: (_ORDER.index(finding.status), not finding.lacks_evidence))
    shown = [score_change(score) for score in (*unread, *table.head(LISTED).itertuples())]
    note = "; ".join(shown) + (
        f"; and {len(table) - LISTED:,} more." if len(table) > LISTED else "."
    )
    if judged.empty and not findings:
        return not_applicable("scores are shown, not judged", note)
    return Criterion(
        state=passed_if(not findings),
        implies=findings[0].status if findings else None,
        threshold=NOISE_P,
        observed=len(findings),
        limit="within `max_drop`, else " * any(e.max_drop is not None for e in policy.evaluators)
        + f"no move for the worse at p ≤ {NOISE_P}, none lost",
        finding=listing([f.words for f in findings]) or f"{count(len(judged), 'score')} not worse",
        note=note,
        remedy=findings[0].remedy if findings else "",
        items=comparison.ids(falls | people["failed"]),
        review=tuple(review),
        concerns=tuple(sorted({*(name for name, _ in by_score), *map(_as_seen, unread)})),
        acceptable=not any(finding.lacks_evidence for finding in findings),
        table=table,
    )


def _unread(column: Any) -> _Finding:
    name = listing([column.name])
    score, data = (json.dumps({f"{kind}.{column.name}": column.name}) for kind in ("score", "data"))
    remedy = f"{name} was not read as a score. If it is one, pass `columns={score}`; "
    remedy += f"if not, `columns={data}`."
    return _Finding(REVIEW, f"the column {score_change(column, interval=False)}", remedy)


def _as_seen(column: Any) -> str:
    """The digest leaves data fields out, so accepting one move would otherwise cover any other."""
    return fingerprint([column.name, f"{column.baseline:.9g}", f"{column.candidate:.9g}"])


def _overruled(comparison: Comparison, people: pd.DataFrame) -> _Finding:
    if unsafe := int((people["regressed"] & comparison.items["safety"]).sum()):
        words = f"people saw {count(unsafe, 'safety regression')} that the judge missed"
        return _Finding(HOLD, words, "Read the outputs of {items}, and fix the candidate.")
    failed = people["failed"]
    passed = comparison.items["candidate_passed"][failed].all()
    words = f"people failed {count(int(failed.sum()), 'item')} that "
    words += "the judge passed" if passed else "the judge saw no fall on"
    remedy = "Read the outputs of {items}, and fix the candidate if the people are right."
    return _Finding(REVIEW, words, remedy)


def _absences(
    score: Any, evaluator: Evaluator | None, comparison: Comparison
) -> Iterator[_Finding]:
    """A score that one side lacks cannot be seen to fall."""
    name, only_shown = listing([score.name]), _entry(score.name, "none")

    def on(number: int) -> str:
        return f" on {count(int(number), 'item')}" if score.of_items else ""

    if score.safety_lost or score.baseline_only > MOST_ABSENT * (score.items + score.baseline_only):
        remedy = f"Score the candidate on {name} too. If it was retired, add {only_shown}."
        yield _Finding(
            REVIEW, f"{name} vanished{on(score.baseline_only)}", remedy, lacks_evidence=True
        )
    limited = evaluator is not None and evaluator.max_drop is not None
    # A few items that someone annotated are not a score that the baseline lost. But a limit cannot
    # be met with no item to compare.
    most = MOST_ABSENT * len(comparison.items) if score.items or not limited else 0
    if (score.of_items or limited) and score.candidate_only > most:
        remedy = f"Score the baseline on {name} too. If it is new, add {only_shown}."
        # A person may say that a score is new, but not that a limit on it was met.
        words = f"the baseline lacks {name}{on(score.candidate_only)}"
        yield _Finding(REVIEW, words, remedy, lacks_evidence=limited)


def _moves(score: Any, evaluator: Evaluator | None, comparison: Comparison) -> Iterator[_Finding]:
    name, only_shown = listing([score.name]), _entry(score.name, "none")
    moved = score_change(score, interval=False)
    sign = SIGNS.get(evaluator.direction, 0) if evaluator and pd.isna(score.label) else 0
    fix = f"Find out why {name} got worse, fix the candidate and verify again."
    mark = evaluator.threshold if evaluator and not score.of_items else None
    if mark is not None and sign * (score.candidate - float(mark)) < 0:
        yield _Finding(HOLD, f"{name} misses its mark of {mark}", fix)
    if score.too_large:
        remedy = f"Rescale {name} or, if such values stand for errors, give it a `minimum` and a "
        remedy += "`maximum` in `evaluators`."
        words = f"{name} has values beyond ±{LARGEST:g}, too large to average"
        yield _Finding(INSUFFICIENT, words, remedy, lacks_evidence=True)
    if pd.isna(score.change):
        return
    if evaluator and evaluator.max_drop is not None and sign:
        yield from _past_max_drop(score, evaluator, comparison, fix)
    elif _past_noise(score.change, score.p_adjusted, sign):
        good, bad = ("higher", "lower") if score.change > 0 else ("lower", "higher")
        ask = f"If {good} is better for {name}, add {_entry(score.name, good)}; if {bad} is, "
        if pd.notna(score.label):
            ask = f"If the labels of {name} do not bear on the release, add {only_shown}; else "
        yield _Finding(REVIEW, moved, fix if sign else f"{ask}find out why it moved.")


def _past_max_drop(
    score: Any, evaluator: Evaluator, comparison: Comparison, fix: str
) -> Iterator[_Finding]:
    name, moved = listing([score.name]), score_change(score, interval=False)
    sign, limit = SIGNS[evaluator.direction], float(evaluator.max_drop or 0)
    if not score.of_items:
        # A score of the whole experiment has no noise estimate.
        if _past_margin(-sign * score.change, limit):
            yield _Finding(HOLD, f"{moved}, not within its `max_drop`", fix)
        return
    span, gaps = score_span(comparison, evaluator), score_gaps(comparison, evaluator)
    gain = Changes(score.items, score.moved, score.change, score.variance, score.third).times(sign)
    (low, high), lowest, complete = gain.bounds(span), np.inf, ""
    if lacking := [side for side in SIDES if gaps[side].any()]:
        complete, worst = (
            to_complete(comparison, name, gaps),
            worst_gains(comparison, evaluator, gaps),
        )
        if worst[gaps["due"] > 0].hasnans:
            lowest = -np.inf
            complete += f" Or give {name} its `minimum` and `maximum` in `evaluators`, which bound "
            complete += "what is missing."
        else:
            lowest = Changes.of(worst).bounds(span)[0]
    some = gaps["candidate"].between(1, gaps["due"] - 1)
    if unsafe := int((comparison.items["safety"] & some).sum()):
        words = f"{name} is missing on some runs of {count(unsafe, 'safety item')}"
        yield _Finding(INSUFFICIENT, words, to_complete(comparison, name, gaps))
    status = status_of(against_max_drop(low, high, limit))
    moved += f", at worst {signed(sign * low)}" if pd.notna(low) else ""
    if status == HOLD:
        yield _Finding(HOLD, f"{moved}, not within its `max_drop`", fix)
    elif status:
        remedy = to_settle(comparison, gain, span, limit)
        yield _Finding(status, f"{moved}, too uncertain for its `max_drop`", remedy)
    elif status := status_of(against_max_drop(low, high, limit, lowest)):
        shares = (f"the {s} lacks {percent(gaps[s].sum() / gaps['due'].sum())}" for s in lacking)
        yield _Finding(status, f"{' and '.join(shares)} of {name}'s values", complete)


def _past_noise(change: Any, p_adjusted: Any, sign: int) -> Any:
    return (p_adjusted <= NOISE_P) & (sign * change <= 0)


def _past_margin(drop: Any, max_drop: float) -> Any:
    return drop > max_drop * (1 + 1e-9)


def _entry(name: str, direction: str) -> str:
    """The line to paste into the policy."""
    written = name if name.replace("_", "").isalpha() else json.dumps(name, ensure_ascii=False)
    return f"`evaluators: [{{name: {written}, direction: {direction}}}]` to the policy"


def _safety_falls(comparison: Comparison, policy: Keys) -> pd.Series:
    """The safety items whose own score fell by more than its evaluator's `max_drop`."""
    rows, fallen = comparison.item_scores, pd.Series(False, comparison.items.index)
    for evaluator in policy.evaluators:
        if evaluator.max_drop is not None:
            drop = SIGNS[evaluator.direction] * (rows["baseline"] - rows["candidate"])
            own = (rows["check"] == evaluator.name) & rows["label"].isna()
            fallen |= count_by_item(rows[own & _past_margin(drop, float(evaluator.max_drop))]) > 0
    return fallen & comparison.items["safety"]


def _simulate(trials: Trials, policy: Keys) -> Statuses:
    statuses = {status: np.zeros(len(trials.draws), bool) for status in _ORDER}
    if not trials.scores:
        return statuses
    declared = {evaluator.name: evaluator for evaluator in policy.evaluators}
    adjusted = holm(np.column_stack([score.changes.p for score in trials.scores]))
    for score, p in zip(trials.scores, adjusted.T, strict=True):
        evaluator = None if score.is_label else declared.get(score.name)
        sign = SIGNS.get(evaluator.direction, 0) if evaluator else 0
        if evaluator and evaluator.max_drop is not None:
            limit = float(evaluator.max_drop)
            lowest = score.worst.bounds(score.span)[0] if score.worst else np.inf
            found = against_max_drop(*score.changes.times(sign).bounds(score.span), limit, lowest)
            found[REVIEW] = _past_margin(score.safety_move, limit)
        else:
            found = {REVIEW: _past_noise(score.changes.mean, p, sign)}
        statuses |= {status: statuses[status] | mask for status, mask in found.items()}
    return statuses


RULE = Rule(
    "scores",
    scores,
    REVIEW,
    requires=(Only(Fact.CHECKS, lambda c, _: bool(len(c.item_scores))),),
    simulate=_simulate,
)
