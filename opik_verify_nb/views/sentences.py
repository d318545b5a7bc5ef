"""The sentences of an explanation. Each says no more than its figures support."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.checks import gating_checks
from opik_verify_nb.analysis.false_hold_rate import FalseHolds, shows_noise
from opik_verify_nb.analysis.noise import evidence, items_fell
from opik_verify_nb.analysis.resampling import FEWEST_ITEMS
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.check_outcomes import CRASH
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.criteria.evidence_strength import FEWEST_FLIPS
from opik_verify_nb.gate.criteria.pass_rate import pass_rule
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.margin import Margin
from opik_verify_nb.gate.wording import count, increase, item_listing, listing, p_value, percent
from opik_verify_nb.views.names import has_case_policy
from opik_verify_nb.views.plain import clip

_NAMED = 3
# A slice that chance would match more often than this is no lead.
_WORTH_NAMING = 0.5


def noise(decision: Decision, tests: pd.DataFrame, slices: pd.DataFrame) -> Iterator[str]:
    """The answer, then the items, the runs and any reruns."""
    comparison, found = decision.gated, evidence(decision)
    if not found["items"]:
        yield "No item is scored on both sides, so there is nothing to test."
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
        return "No item flipped, so there is no change to test."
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


def hold_rate(decision: Decision, held: FalseHolds, differ: bool) -> Iterator[str]:
    """The hold rate and its basis. `differ` is whether a test told the two sides apart."""
    comparison = decision.comparison
    if has_case_policy(decision):
        yield "How often unchanged code would fail is not estimated under a case policy."
    elif comparison.scored.any() and not shows_noise(comparison):
        repeats = "repeats of most items" if comparison.repeated else "repeats"
        yield f"How often unchanged code would be held is unknown: that needs {repeats} or a rerun."
    if held.rates.empty:
        return
    (_, overall), *each = held.rates.itertuples(index=False)
    basis = f"This comes from {held.trials:,} permutations of "
    if held.rerun_of:
        basis += (
            f"the {held.rerun_of}'s runs and its rerun's, with no third run to mark flaky items."
        )
    else:
        basis += "both sides' runs"
        if held.left_out:
            turned = count(held.left_out, "item")
            basis += f", less {turned} that went from all runs passing to none, or back"
        basis += "."
        if overall:
            doubt = "The sides do differ, which" if differ else "A real change"
            basis += f" {doubt} can inflate it; a rerun of the baseline avoids that."
    if not overall:
        yield f"The noise seen here never made this policy hold unchanged code. {basis}"
        return
    each.sort(key=lambda row: -row[1])
    causes = ", ".join(f"`{name}` {_share(rate)}" for name, rate in each if rate)
    often = "about " * (0.01 <= overall <= 0.99) + _share(overall)
    yield f"This policy would hold unchanged code {often} of the time ({causes}). {basis}"


def _share(rate: float) -> str:
    return "under 1%" if rate < 0.01 else "over 99%" if rate > 0.99 else f"{rate:.0%}"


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
                heading = "Decisions to check" if row.name == "judge" else "Items"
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
    elif comparison.scored.any() and not differ:
        yield "This suite has too few passing runs to detect any drop 4 times in 5."
