"""How many items and runs a suite needs to see a given drop."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.chances import suite_of, usual_drop
from opik_verify_nb.analysis.same_code import of_experiments
from opik_verify_nb.analysis.score_model import ScoreModel, drawn_changes
from opik_verify_nb.analysis.simulation import Suite, fit_suite
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.decision import Blocked, Outcome
from opik_verify_nb.gate.max_drop import (
    MOST_ITEMS,
    against_max_drop,
    cost_of_run,
    fewest,
    rounded_up,
    usual_runs,
)
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT
from opik_verify_nb.gate.wording import listing, number

PLAN = ["runs_per_item", "items", "power", "cost", "runs", "ships"]
POWER = 0.8
_RUNS, _TRIALS = (1, 2, 3, 5, 10), 2000


def plan(outcome: Outcome, drop: float | None, score: str | None) -> pd.DataFrame:
    """`sizes` for a verdict's suite, with a note on what they are for.

    Raises:
        VerifyError: There is nothing to plan from, or no such drop is possible.
    """
    if isinstance(outcome, Blocked):
        raise VerifyError("cannot_plan", "A blocked verdict shows no noise.", outcome.next_step)
    if not isinstance(outcome.policy, Policy):
        message = "A case policy judges each case on its own, so it has no power to plan for."
        raise VerifyError("cannot_plan", message, "Verify under the release policy.")
    comparison, caveat = outcome.comparison, ""
    if (suite := suite_of(outcome)) is None:
        suite = fit_suite(comparison, outcome.policy, of_experiments(comparison))
        caveat = " With single runs and no rerun, every change is taken as noise, so less may do."
    measure = _measure(suite, score)
    if drop is None:
        limits = {e.name: e.max_drop for e in outcome.policy.evaluators}
        limit = limits[measure.name] if measure else outcome.policy.max_drop
        drop = float(limit or usual_drop(suite, measure))
    most = measure.span if measure else suite.passes.pass_rate
    what = listing([measure.name]) if measure else "the share of runs passed"
    if not most:
        step = "Plan from runs in which some items pass."
        raise VerifyError("cannot_plan", "No run passes, so there is nothing to fall.", step)
    if isinstance(drop, bool) or not isinstance(drop, int | float) or not 0 < drop <= most:
        message = f"`drop` is {drop!r}, and {what} can fall by at most {number(most)}."
        step = f"Pass a number above 0 and up to that, such as {number(most / 10)}."
        raise VerifyError("cannot_plan", message, step)
    found = sizes(suite, drop, measure)
    note = f"Under a `max_drop` of {drop:g}, each size holds a drop of {drop:g} in {what} "
    note += "(`power`) and passes unchanged code (`ships`) at least 4 times in 5. `runs` and "
    note += f"`cost` are for both sides. New items are taken to be like these.{caveat}"
    found.attrs["note"] = note if len(found) else f"Not even {MOST_ITEMS:,} items would show it."
    return found


def sizes(suite: Suite, drop: float, measure: ScoreModel | None = None) -> pd.DataFrame:
    """For some numbers of runs, the fewest items that tell a drop from none. Cheapest first."""
    own = usual_runs(suite.comparison)
    rows: list[tuple[float, ...]] = []
    for runs in sorted({own, *_RUNS}):
        judge = _judge(suite, measure, drop, runs, own)
        items = fewest(lambda n, judge=judge: min(judge(n)) >= POWER, 2, MOST_ITEMS)  # type: ignore[misc]
        if items is None:
            continue
        items = rounded_up(items)
        # Results come in whole items, so a larger suite is not always a stronger one.
        while min(found := judge(items)) < POWER:
            items = rounded_up(items + 1)
        # More runs that save next to no items are only dearer.
        if not rows or items < 0.9 * rows[-1][1] or runs == own:
            total = 2 * items * runs
            rows.append(
                (runs, items, found[0], total * cost_of_run(suite.comparison), total, found[1])
            )
    return pd.DataFrame(rows, columns=PLAN).sort_values("runs", kind="stable", ignore_index=True)


def _judge(
    suite: Suite, measure: ScoreModel | None, drop: float, runs: int, own: int
) -> Callable[[int], tuple[float, float]]:
    """For a number of items, how often `max_drop` holds that drop, and passes unchanged code."""
    if measure:
        moves = measure.moves * np.sqrt(own / runs)
        cases = [(moves - size, measure.chances) for size in (drop, 0)]
    else:
        cases = [suite.passes.share_changes(runs, size) for size in (drop, 0)]

    def judge(items: int) -> tuple[float, float]:
        rng, span = np.random.default_rng(0), measure.span if measure else 1
        worse, same = (
            against_max_drop(*drawn_changes(rng, *case, items, _TRIALS).bounds(span), drop)
            for case in cases
        )
        return worse[HOLD].mean(), 1 - (same[HOLD] | same[INSUFFICIENT]).mean()

    return judge


def _measure(suite: Suite, score: str | None) -> ScoreModel | None:
    if score is None and (suite.measure or not suite.comparison.scores_only):
        return suite.measure
    known = {each.name: each for each in suite.scores if not each.is_label}
    if score not in known:
        step = f"Pass `score=` one of: {listing(list(known))}." if known else "Leave `score` out."
        raise VerifyError("unknown_score", f"No judged score on items is named {score!r}.", step)
    return known[score]
