"""A proposed policy beside the current one, with what each would hold and miss."""

import textwrap
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from opik_verify_nb.analysis import what_if
from opik_verify_nb.analysis.chances import Chances, chances, usual_drop
from opik_verify_nb.analysis.noise import run_tests
from opik_verify_nb.analysis.plan import PLAN, POWER, sizes
from opik_verify_nb.analysis.proposal import MOST_STOPS, propose
from opik_verify_nb.analysis.resampling import rerun_ratios, unlike_ratio
from opik_verify_nb.analysis.same_code import SameCode
from opik_verify_nb.analysis.simulation import Suite, fit_suite
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY, Budget, budgets_of
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.max_drop import price
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.gate.rule import HOLD, SHIP
from opik_verify_nb.gate.wording import count, p_value, percent
from opik_verify_nb.views import chance_words
from opik_verify_nb.views.notebook import markdown
from opik_verify_nb.views.plain import one_line, visible
from opik_verify_nb.views.section import Section

STEPS = 5
# True drops, as multiples of the usual one.
_DROPS = (0, 0.2, 0.5, 1, 1.5, 2, 3, 4)
_NOT_SAME_P, _FEW_FLAKY, _LONGEST = 0.01, 15, 900


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Calibration:
    """Display it, or read its frames. Nothing is saved until `policy.save()` is called.

    Attributes:
        policy: The proposal.
        sentence: What it does to unchanged code, and to a real drop.
        notes: The same for the current policy, and whatever else bears on the proposal.
        rates: For each `policy` (`current`, `proposed`) and true `drop`, the share of each status.
            A current policy that would block has no rows.
        unchanged: For each `policy`, how often each criterion holds or stops unchanged code.
        policy_diff: The current policy against the proposal, as a unified diff.
        fits: Whether the proposal holds unchanged code no more often than was asked, and ships it
            4 times in 5. It never does if the runs differ by more than chance. A flake that no
            run showed does not count against it.
        sizes: If the suite is too small, the sizes that would do, as in `Verdict.plan`.
        measure: The score in which drops are measured; `None` for the share of runs passed.
    """

    policy: Policy
    sentence: str
    notes: tuple[str, ...]
    rates: pd.DataFrame
    unchanged: pd.DataFrame
    policy_diff: str
    fits: bool
    sizes: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=PLAN))
    measure: str | None = None

    def picture(self) -> bytes:
        """A PNG of each verdict's chance against the true drop."""
        from opik_verify_nb.views.charts.chances import chances_picture

        return chances_picture(self.rates, self.measure)

    def to_dict(self) -> dict[str, Any]:
        """The calibration as strict JSON values."""
        tables = {
            "rates": self.rates.reset_index(),
            "unchanged": self.unchanged,
            "sizes": self.sizes,
        }
        return {
            "sentence": self.sentence,
            "notes": list(self.notes),
            "fits": self.fits,
            "measure": self.measure,
            "policy": self.policy.values,
        } | {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in tables.items()
        }

    def __repr__(self) -> str:
        bullet = textwrap.TextWrapper(100, "  - ", "    ", break_on_hyphens=False)
        lines = [textwrap.fill(self.sentence, 100, break_on_hyphens=False), ""]
        lines += [*map(bullet.fill, self.notes), "", *self._changes]
        return "\n".join(lines).rstrip()

    def _ipython_display_(self) -> None:
        from IPython.display import display

        parts = [Section(title="Notes", sentences=self.notes)]
        if self._changes:
            parts.append(Section(title="Proposed changes", code="\n".join(self._changes)))
        block = markdown([self.sentence], parts)
        display({"text/markdown": block, "text/plain": repr(self)}, raw=True)
        words = "The chance of each verdict against the true drop."
        display({"image/png": b64encode(self.picture()).decode(), "text/plain": words}, raw=True)

    @property
    def _changes(self) -> list[str]:
        return [visible(line) for line in self.policy_diff.splitlines()[2:] if line[:1] in "+-"]


def calibration(
    decision: Decision,
    same: SameCode,
    current: Policy,
    start: Policy,
    false_hold: float,
    advance: Callable[[], object],
) -> Calibration:
    """Calibrate on a decision between runs of one code.

    Args:
        decision: Under `start`.
        same: Those runs.
        current: The user's policy.
        start: The same, with a `max_drop` on its scores if it would block without.
        false_hold: How often unchanged code may be held.
        advance: Called after each of `STEPS`.
    """
    suite, unlike = _on_one_set_up(fit_suite(decision.comparison, start, same), start)
    advance()
    drop = usual_drop(suite)
    drops = sorted(
        {round(n * drop, 15) for n in _DROPS if n <= 1 or n * drop <= suite.largest_drop}
    )
    trials = suite.trials(drops)
    advance()

    def judged(policy: Policy) -> Chances:
        return chances(suite, trials, drops, policy, decision.results)

    found = {"current": judged(current)} if start is current else {}
    advance()
    tried = []

    def unchanged_code(policy: Policy, stated: Chances) -> pd.Series:
        """The rates by which a proposal fits. No limit is loosened for a flake that is unseen."""
        if suite.passes.is_steady and not decision.comparison.scores_only:
            seen = replace(suite, passes=suite.passes.as_seen())
            stated = chances(seen, seen.trials(), [0], policy, decision.results)
        return stated.rates.loc[0]

    # Limits are fitted on other trials, so by chance they can miss the aim on these.
    for part in (1, 0.75, 0.5):
        policy = propose(suite, start, decision.results, false_hold * part)
        proposed = judged(policy)
        tried.append((policy, proposed, rates := unchanged_code(policy, proposed)))
        if is_met := rates[HOLD] <= false_hold:
            break
    policy, proposed, rates = tried[-1 if is_met else 0]
    found["proposed"] = proposed
    advance()
    fits = is_met and rates[SHIP] >= 1 - MOST_STOPS
    too_small = drop and chance_words.stop_rate(proposed) < POWER
    needed = sizes(suite, drop, suite.measure) if too_small else pd.DataFrame(columns=PLAN)
    advance()
    differences = [*_differences(decision, suite), *(_unlike(*each) for each in unlike.items())]
    notes = [
        *differences,
        *_looser_budgets(current, policy),
        *_little_noise(suite),
        *([] if fits else _misfit(proposed, false_hold)),
        *(_too_small(suite, needed) if too_small else []),
        *_current(found, policy == current),
        chance_words.basis(proposed),
    ]
    if policy != current:
        notes.append("Nothing is saved until you save the proposal.")
    subject = "The proposed policy"
    if differences:
        subject = "These runs differ too much to calibrate on. As it stands, the proposed policy"
    unchanged = pd.concat({name: each.unchanged for name, each in found.items()}, names=["policy"])
    return Calibration(
        policy=policy,
        sentence=one_line(f"{subject} {chance_words.promise(proposed)}", _LONGEST),
        notes=tuple(one_line(note, _LONGEST) for note in notes),
        rates=pd.concat({name: each.rates for name, each in found.items()}, names=["policy"]),
        unchanged=unchanged.reset_index("policy").reset_index(drop=True),
        policy_diff=what_if.diff_of(current, policy, "current", "proposed"),
        fits=bool(fits) and not differences,
        sizes=needed,
        measure=suite.measure.name if suite.measure else None,
    )


def _on_one_set_up(suite: Suite, policy: Policy) -> tuple[Suite, dict[Budget, float]]:
    """The suite less any drift in a budget that is too wide to be noise, and each such ratio."""
    comparison, same = suite.comparison, suite.same
    limited = [b for b in budgets_of(comparison.pair) if policy.values[b.key] is not None]
    pairs = [comparison, *comparison.reruns[0]]
    unlike = {b: ratio for b in limited if (ratio := unlike_ratio(pairs, b))}
    steady = {b.name.value: rerun_ratios(same.pairs, b, same.scale, known=False) for b in unlike}
    figures = {name: ratios for name, ratios in steady.items() if ratios is not None}
    return replace(suite, figures={**suite.figures, **figures}), unlike


def _unlike(budget: Budget, ratio: float) -> str:
    return (
        f"The {budget.name.value} of one run is {ratio:,.1f} times that of another, so they are "
        "not the same code on the same set-up. The proposal and its chances leave that out. "
        f"Calibrate on runs from one set-up or, if yours varies so, set `{budget.key}: null`."
    )


def _current(found: Mapping[str, Chances], is_kept: bool) -> Iterator[str]:
    if is_kept:
        yield "The proposal is the current policy."
    elif own := found.get("current"):
        yield " ".join(["The current policy", chance_words.promise(own), *chance_words.causes(own)])
    else:
        yield "The current policy blocks, since no score has a pass mark or a `max_drop`."


def _differences(decision: Decision, suite: Suite) -> Iterator[str]:
    if not suite.same.halved:
        tests = run_tests(decision.comparison)["p"]
        p = pd.Series([tests.min() * len(tests), *decision.scores["p_adjusted"]]).min()
        if p <= _NOT_SAME_P:
            yield (
                f"These runs differ by more than chance ({p_value(p)}). If they are not of the "
                "same code, do not use this proposal: it takes the difference for noise."
            )


def _looser_budgets(current: Policy, proposed: Policy) -> Iterator[str]:
    """The plot is of drops in quality, so it does not show what a raised budget lets through."""
    for key in (LATENCY.key, COST.key):
        before, after = current.values[key], proposed.values[key]
        if before != after:
            yield (
                f"`{key}` goes from {percent(before)} to {percent(after)}, since these runs differ "
                "that widely. A real rise below that would be missed."
            )


def _little_noise(suite: Suite) -> Iterator[str]:
    counts = suite.same.counts
    if 0 < (mixed := int(counts["passed"].between(1, counts["runs"] - 1).sum())) < _FEW_FLAKY:
        yield (
            f"Only {count(mixed, 'item')} both passed and failed, so the noise is roughly known. "
            "The chances allow for that, and more runs of the same code would sharpen them."
        )
    if suite.passes.is_steady and not suite.comparison.scores_only:
        yield (
            "No item both passed and failed, so no limit is loosened for flips. So few runs cannot "
            "rule out a rare flake, and the chances allow for one: if unchanged code is ever held, "
            "calibrate again with that run."
        )


def _misfit(proposed: Chances, false_hold: float) -> Iterator[str]:
    aim = f"No limits hold unchanged code at most {percent(false_hold)} of the time "
    aim += "and ship it 4 times in 5."
    step = (
        "Noise there is not a matter of limits: repair the items, or the key, that it comes from."
    )
    yield " ".join([aim, *chance_words.causes(proposed), step])


def _too_small(suite: Suite, needed: pd.DataFrame) -> Iterator[str]:
    drop = chance_words.drop_words(suite, usual_drop(suite))
    ways = [
        f"{count(row.items, 'item')} of {count(row.runs_per_item, 'run')} "
        f"({price(suite.comparison, row.runs)})"
        for row in needed.head(3).itertuples()
    ]
    yield f"This suite is too small to stop {drop} 4 times in 5 without holding good work. " + (
        f"These would do, counting both sides: {'; '.join(ways)}." * bool(ways)
    )
