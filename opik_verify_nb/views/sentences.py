"""The sentences of an explanation. Each says no more than its figures support."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.chances import Chances
from opik_verify_nb.analysis.checks import gating_checks
from opik_verify_nb.analysis.noise import evidence, items_fell
from opik_verify_nb.analysis.resampling import FEWEST_ITEMS
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.check_outcomes import CRASH
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.criteria.evidence_strength import FEWEST_FLIPS
from opik_verify_nb.gate.criteria.pass_rate import pass_rule
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.margin import Margin
from opik_verify_nb.gate.wording import (
    count,
    increase,
    item_listing,
    listing,
    p_value,
    percent,
    score_change,
)
from opik_verify_nb.views import chance_words
from opik_verify_nb.views.names import has_case_policy
from opik_verify_nb.views.plain import clip

_NAMED, _MOST_SCORES = 3, 12
# A slice that chance would match more often than this is no lead.
_WORTH_NAMING = 0.5
_ITEM_HEADINGS = {
    "judge": "Decisions to check",
    "latency": "Items that slowed most",
    "cost": "Items whose cost rose most",
}


def noise(decision: Decision, tests: pd.DataFrame, slices: pd.DataFrame) -> Iterator[str]:
    """The answer, then the items, the runs and any reruns."""
    comparison, found = decision.gated, evidence(decision)
    moved = decision.scores["name"][decision.scores["p_adjusted"] <= ALPHA].tolist()
    if comparison.scores_only:
        which = listing(moved) or "No score"
        yield f"{which} moved by more than noise. With no pass mark, no item passes or fails."
        return
    if not found["items"]:
        yield "No item is scored on both sides, so there is no pass rate to test."
        return
    own, *reruns = tests.itertuples()
    answer = _runs_answer(own) if comparison.repeated else _flips_answer(found)
    # The runs as a whole can hide a fall of the items, or of one slice.
    unseen = own.p > ALPHA or own.direction > 0
    if unseen and comparison.repeated and items_fell(comparison):
        answer += " But the pass rate of items fell by more than chance."
    elif unseen and slices["stands_out"].any():
        answer += f" But {listing([slices['slice'].iloc[0]])} fell by more than chance."
    elif own.p > ALPHA and comparison.repeated:
        answer += " A small or local change is not ruled out."
    if moved:
        passes = answer[0].lower() + answer[1:]
        answer = f"{listing(moved)} moved by more than noise. As for passes: {passes}"
    yield answer
    before, after = (percent(rate or 0) for rate in comparison.rates)
    low, high = (_points(end) for end in found["difference_interval"])
    change = f"{before} → {after} of {count(found['items'], 'item')}, "
    change += f"{_points(found['difference'])} points (95% interval {low} to {high})"
    if comparison.repeated:
        yield f"Pass rate: {change}, where {pass_rule(comparison)}. {_flips(found)}."
    else:
        yield f"Pass rate: {change}."
    if (k := found["k"]) > 1:
        before, after = percent(found["baseline_pass_k"]), percent(found["candidate_pass_k"])
        yield f"The chance that {k} runs of an item all pass (pass^{k}): {before} → {after}."
    for test in reruns:
        if pd.notna(test.first_rate) and pd.notna(test.second_rate):
            verb = "differs" if test.p <= ALPHA else "does not differ"
            doubt = " It may not be the same code or conditions." if test.p <= ALPHA else ""
            yield f"The {test.second} {verb} from rerun noise: {_runs(test)}.{doubt}"


def _runs_answer(test: Any) -> str:
    if test.p <= ALPHA:
        trend = "better" if test.direction > 0 else "worse"
        return f"The candidate differs from rerun noise, for the {trend}: {_runs(test)}."
    return f"As a whole, the candidate does not differ from rerun noise: {_runs(test)}."


def _runs(test: Any) -> str:
    rates = f"{percent(test.first_rate)} → {percent(test.second_rate)}"
    return f"{rates} of runs passed (exact test on runs, {p_value(test.p)})"


def _flips_answer(found: dict[str, Any]) -> str:
    flips = found["fixes"] + found["regressions"]
    if not flips and not found["difference"]:
        return "No item flipped."
    if flips < FEWEST_FLIPS:
        return f"Too few items flipped to tell from noise. {_flips(found)}."
    if found["sign_test_p"] > ALPHA:
        return f"The change in pass rate cannot be told from noise. {_flips(found)}."
    trend = "rose" if found["fixes"] > found["regressions"] else "fell"
    return f"The pass rate {trend} by more than noise. {_flips(found)}."


def _flips(found: dict[str, Any]) -> str:
    if not found["fixes"] + found["regressions"]:
        return "0 fixed, 0 regressed"
    test = f"sign test, {p_value(found['sign_test_p'])}"
    # The exact test is conservative, and may disagree with the interval beside it.
    if found["sign_test_mid_p"] <= ALPHA < found["sign_test_p"]:
        test += f"; mid-{p_value(found['sign_test_mid_p'])}"
    return f"{found['fixes']:,} fixed, {found['regressions']:,} regressed ({test})"


def _points(change: float) -> str:
    return format(change * 100, "+.1f" if abs(change) >= 0.0005 else "+.1g") if change else "0"


def hold_rate(decision: Decision, found: Chances | None) -> Iterator[str]:
    """What this gate does to unchanged code and to a real drop, and how that is known."""
    comparison = decision.comparison
    if has_case_policy(decision):
        yield "How often unchanged code would fail is not estimated under a case policy."
    elif found:
        yield " ".join(["This policy", chance_words.promise(found), *chance_words.causes(found)])
        yield chance_words.basis(found)
    elif comparison.scored.any() or comparison.scores_only:
        repeats = "repeats of most items" if comparison.repeated else "repeats"
        yield f"How often unchanged code would be held is unknown: that needs {repeats} or a rerun."


def scores(decision: Decision) -> Iterator[str]:
    """Each score's two means with the interval, the clearest move first."""
    table = decision.scores.sort_values("p_adjusted", kind="stable")
    for score in table.head(_MOST_SCORES).itertuples():
        text = f"Score {score_change(score)}"
        if pd.notna(score.p_adjusted) and score.change:
            verdict = "more than noise" if score.p_adjusted <= ALPHA else "not clearly past noise"
            text += f": {verdict} (adjusted {p_value(score.p_adjusted)})"
        yield text + "."
    if len(table) > _MOST_SCORES:
        yield f"`v.scores` has the other {len(table) - _MOST_SCORES:,}."


def ratios(decision: Decision, table: pd.DataFrame) -> Iterator[str]:
    for row in table.itertuples():
        budget = next(budget for budget in budgets_of(decision.pair) if budget.name == row.name)
        change = f"The {budget.label} changed by {increase(row.ratio - 1)}"
        if pd.isna(row.ratio_low):
            yield f"{change}; an interval needs {FEWEST_ITEMS} items."
            continue
        low, high = row.ratio_low - 1, row.ratio_high - 1
        kind = "approximate 95% interval" if row.approximate else "95% interval"
        change += f" ({kind} {increase(low)} to {increase(high)})"
        limit = decision.policy.values.get(budget.key)
        if limit is None:
            yield f"{change}."
        elif low <= limit < high:
            yield f"{change}: the limit of {increase(limit, 9)} lies inside the interval."
        else:
            side = "past" if low > limit else "within"
            yield f"{change}, clearly {side} the limit of {increase(limit, 9)}."


def gates(decision: Decision, margins: pd.DataFrame, measured: dict[str, Margin]) -> Iterator[str]:
    """Each unmet gate, then the room that the others have."""
    roomy, tight, met = [], [], []
    for row in margins.itertuples():
        criterion, margin = decision.criteria[row.name], measured[row.name]
        if row.state == "not_evaluated":
            yield f"`{row.name}` was not evaluated: {criterion.finding}."
        elif row.state == "failed":
            text = f"`{row.name}` fails: {row.margin}"
            if margin.room:
                text += f" ({criterion.finding}; limit: {criterion.limit})"
            if len(criterion.items):
                heading = _ITEM_HEADINGS.get(row.name, "Items")
                text += f". {heading}: {item_listing(criterion.items)}"
            if row.passes_at is not None:
                text += f". It would pass at `{row.key}: {row.passes_at}`"
            yield text + "."
        elif row.state == "passed" and margin.room is None:
            met.append(f"`{row.name}`")
        elif row.state == "passed" and margin.room == "at":
            tight.append(f"`{row.name}`{margin.where}")
        elif row.state == "passed":
            roomy.append(f"`{row.name}` with {row.margin}")
    if roomy:
        yield f"Met: {'; '.join(roomy)}."
    if tight:
        yield f"Met with nothing to spare: {', '.join(tight)}."
    if met:
        yield f"{'Also met' if roomy or tight else 'Met'}: {', '.join(met)}."


def places(decision: Decision, slices: pd.DataFrame, checks: pd.DataFrame) -> Iterator[str]:
    """The slices that fell and the checks that broke."""
    comparison = decision.gated
    if comparison.scores_only:
        yield "`v.by(field, score=name)` gives a score's change in each group."
        return
    standing = slices[slices["stands_out"]]
    yield slices.attrs["finding"]
    for row in standing.head(_NAMED).itertuples():
        yield f"{_slice(row)}."
    if len(standing) > _NAMED:
        yield f"`find_slices()` lists the other {len(standing) - _NAMED}."
    if slices["p_adjusted"].head(1).between(ALPHA, _WORTH_NAMING, "right").any():
        yield f"The closest is {_slice(next(slices.itertuples()))}."
    # With one check, naming it says nothing.
    checks = checks if gating_checks(comparison) > 1 else checks[checks["check"] == CRASH]
    if len(checks):
        broke = [
            f"the task crashed on {items:,}"
            if check == CRASH
            else f'"{clip(check, 80)}" on {items:,}'
            for check, items in checks.head(_NAMED).itertuples(index=False)
        ]
        regressed = count(int(comparison.regressed.sum()), "regressed item")
        yield f"What broke most often, of {regressed}: {'; '.join(broke)}."


def _slice(row: Any) -> str:
    flips = f"{row.regressions:,} of {count(row.items, 'item')} regressed, {row.fixes:,} fixed"
    return f"{listing([row.slice])}: {flips} (adjusted {p_value(row.p_adjusted)})"


def smallest_drop(decision: Decision, drop: tuple[int, int] | None, differ: bool) -> Iterator[str]:
    """The smallest drop that the suite can detect."""
    if has_case_policy(decision):
        return
    comparison = decision.gated
    if drop:
        lost, runs = drop
        unit = "run" if comparison.repeated else "item"
        yield (
            "The smallest overall drop that this suite would detect 4 times in 5 is about "
            f"{_points(lost / runs).removeprefix('+')} points ({lost:,} of {count(runs, unit)})."
        ) + " That counts the present change as noise, so it may be less." * differ
        yield "`v.plan(drop)` gives the items, runs and cost that a smaller drop needs."
    elif comparison.scored.any() and not differ:
        yield "This suite has too few passing runs to detect any drop 4 times in 5."
