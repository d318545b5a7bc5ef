"""Which runs show a suite's noise, and not a change to the code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import binom, pdtrc

from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.keyed import key_of
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.exact import can_vary, run_counts, stratified_tails
from opik_verify_nb.gate.max_drop import usual_runs

_MOST_PAIRS = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class SameCode:
    """Runs that are taken to be of one code.

    Attributes:
        counts: For each item, how many of those `runs` there are, and how many `passed`.
        pairs: Comparisons among them, which show the noise of scores, latency and cost.
        known: Whether they are known to be of one code. If not, they are both sides' runs.
        halved: Whether `pairs` only splits the repeats of one experiment in two.
        scale: The noise of a real pair over that of `pairs`.
        left_out: How many items went from all runs passing to none, or back, and are taken as
            real changes.
        words: Which runs they are.
    """

    counts: pd.DataFrame
    pairs: tuple[Comparison, ...]
    known: bool
    words: str
    halved: bool = False
    scale: float = 1
    left_out: int = 0


def shows_noise(comparison: Comparison) -> bool:
    """Whether there is a rerun, or most items have repeats. A lone run's flip may be real."""
    items = comparison.items
    judged = comparison.has_scores if comparison.scores_only else comparison.scored
    repeated = ((items["baseline_runs_total"] > 1) & ~items["parts"])[judged]
    return bool(len(repeated) and (any(comparison.whole_reruns) or repeated.mean() > 0.5))


def of_verdict(comparison: Comparison) -> SameCode:
    """Both sides and their reruns, less what really changed.

    Where the sides differ and one has a rerun, that side and its reruns alone.
    """
    reruns = dict(zip(SIDES, comparison.whole_reruns, strict=True))
    own = run_counts(comparison.items)
    pools = {side: _pooled(_side(own, side), reruns[side]) for side in SIDES}
    both = pd.DataFrame(
        {side: pools[side]["runs"] for side in SIDES}
        | {f"{side}_passed": pools[side]["passed"] for side in SIDES}
    )
    real = _real_changes(both)
    counts = pools["baseline"] + pools["candidate"].mask(real, 0, axis=0)
    if not any(reruns.values()):
        words, left_out = "both sides' runs", int(real.sum())
        return SameCode(
            counts=counts, pairs=(comparison,), known=False, words=words, left_out=left_out
        )
    pairs = _examined([*reruns["baseline"], *reruns["candidate"]])
    if min(stratified_tails(both)) > ALPHA / 2 and not real.any():
        return SameCode(counts=counts, pairs=pairs, known=True, words="both sides and the reruns")
    side = SIDES[not reruns["baseline"]]
    words = f"the {side} and its rerun{'s' * (len(reruns[side]) > 1)}"
    return SameCode(counts=pools[side], pairs=pairs, known=True, words=words)


def of_experiments(comparison: Comparison) -> SameCode:
    """Both sides and the baseline's reruns, which the user says are of one code."""
    others = [comparison, *comparison.reruns[0]]
    return SameCode(
        counts=_pooled(_side(run_counts(comparison.items), "baseline"), others),
        pairs=(comparison, *_examined(others[1:_MOST_PAIRS])),
        known=True,
        words=f"{len(others) + 1} experiments",
    )


def of_repeats(comparison: Comparison) -> SameCode:
    """The baseline's own repeats."""

    def halved(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[rows["side"] == "baseline"]
        later = key_of(rows, ["item_id", "run"]).isin(second)
        return rows.assign(side=rows["side"].mask(later, "candidate"))

    runs = comparison.runs[comparison.runs["side"] == "baseline"]
    second = key_of(runs, ["item_id", "run"])[
        runs.groupby(key_of(runs, ["item_id"])).cumcount() % 2 == 1
    ]
    size = usual_runs(comparison)
    return SameCode(
        counts=_side(run_counts(comparison.items), "baseline"),
        pairs=(
            replace(comparison, runs=halved(comparison.runs), checks=halved(comparison.checks)),
        ),
        known=True,
        words="the repeats of one experiment",
        halved=True,
        scale=float(np.sqrt(2 / size / (1 / max(size // 2, 1) + 1 / (size - size // 2)))),
    )


def without_noise(comparison: Comparison) -> SameCode:
    """The baseline as if it always gave the same results, where no runs show otherwise."""
    counts = _side(run_counts(comparison.items), "baseline")
    return SameCode(counts=counts, pairs=(), known=False, words="no runs")


def _examined(reruns: list[Comparison]) -> tuple[Comparison, ...]:
    """Reruns with every column that a rule reads."""
    return tuple(compare(rerun.pair, rerun.scoring) for rerun in reruns[:_MOST_PAIRS])


def _side(runs: pd.DataFrame, side: str) -> pd.DataFrame:
    return pd.DataFrame({"passed": runs[f"{side}_passed"], "runs": runs[side]})


def _pooled(own: pd.DataFrame, reruns: Sequence[Comparison]) -> pd.DataFrame:
    return sum((_side(run_counts(rerun.items), "candidate") for rerun in reruns), own)


def _real_changes(runs: pd.DataFrame) -> pd.Series:
    """The items that went from every run passing to none, or back, if chance makes far fewer.

    Pooling their runs would pass a real regression off as the suite's own noise.
    """
    passes = runs["baseline_passed"] + runs["candidate_passed"]
    ways = can_vary(runs) * sum(1 * (passes == runs[side]) for side in SIDES)
    turned = (ways > 0) & (runs["baseline_passed"] * runs["candidate_passed"] == 0)
    turned &= sum(runs[f"{side}_passed"] == runs[side] for side in SIDES) > 0
    expected = (ways / binom(runs["baseline"] + runs["candidate"], runs["baseline"])).sum()
    mixed = any((runs[f"{side}_passed"] % runs[side].clip(lower=1)).any() for side in SIDES)
    # With single runs every flip has turned, and nothing tells a real one from the rest.
    single = (runs[list(SIDES)] <= 1).all(axis=None)
    by_chance = pdtrc(max(turned.sum() - 1, 0), expected) > ALPHA and (mixed or single)
    return turned & (not by_chance)
