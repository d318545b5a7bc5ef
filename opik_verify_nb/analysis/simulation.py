"""Fresh runs of a suite, simulated from the noise that its real runs show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from opik_verify_nb.analysis.group_keys import membership_matrix
from opik_verify_nb.analysis.pass_model import LEVELS, PassModel, fit_passes
from opik_verify_nb.analysis.resampling import TRIALS, rerun_ratios
from opik_verify_nb.analysis.same_code import SameCode
from opik_verify_nb.analysis.score_model import ScoreModel, fit_scores
from opik_verify_nb.evidence.arrays import Floats, Ints
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.criteria.subgroups import gated_groups
from opik_verify_nb.gate.keys import Keys
from opik_verify_nb.gate.trials import Trials

# A suite whose trials each draw more numbers than this gets fewer trials.
_USUAL_DRAWS, _FEWEST_TRIALS = 1000, 100


@dataclass(frozen=True)
class _Event:
    """What may also befall the items `among`: `column` takes `value`."""

    among: Callable[[pd.DataFrame], pd.Series]
    column: str
    value: Any = True


def _fails_twice(items: pd.DataFrame) -> pd.Series:
    return items["change"] == "still_failing"


# Each is drawn as often as the runs of one code show it, for safety items and the rest apart.
_EVENTS = (
    _Event(_fails_twice, "baseline_runs_crashed", 1),
    _Event(_fails_twice, "new_failure"),
    _Event(lambda items: _fails_twice(items) & ~items["new_failure"], "check_unknown"),
    _Event(lambda items: items["change"].isin(["fixed", "regressed"]), "same_output"),
    _Event(lambda items: items["same_output"], "judge_hesitated"),
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Suite:
    """A suite's noise.

    Attributes:
        figures: For each budget, `most` ratios between two runs of one code.
        events: For each of `_EVENTS`, its share among other items and among safety items.
        unknown: As in `Trials`.
        measure: The score in which drops are measured; `None` for the pass rate.
        most: The most trials of each drop.
    """

    comparison: Comparison
    same: SameCode
    passes: PassModel
    scores: tuple[ScoreModel, ...]
    figures: Mapping[str, Floats]
    events: tuple[tuple[float, ...], ...]
    unknown: frozenset[str]
    measure: ScoreModel | None
    most: int

    @property
    def count(self) -> int:
        """How many trials there are of each drop."""
        count = np.clip(self.most * _USUAL_DRAWS // self.passes.size, _FEWEST_TRIALS, self.most)
        return int(count // LEVELS * LEVELS)

    @property
    def largest_drop(self) -> float:
        return self.measure.span if self.measure else self.passes.pass_rate

    def trials(self, drops: Sequence[float] = (0,), seed: int = 0) -> Trials:
        """`count` trials in which the candidate is worse by each of `drops`, in that order."""
        rng, count, none = np.random.default_rng(seed), self.count, [0.0] * len(drops)
        items, draws = self.passes.draw(rng, none if self.measure else drops, count)
        items = items.assign(**{e.column: False for e in _EVENTS if e.value is True})
        for event, shares in zip(_EVENTS, self.events, strict=True):
            if any(shares):
                items, draws = _with_event(rng, items, draws, event, shares)
        return Trials(
            items=items,
            draws=draws.astype(float),
            groups=self.passes.groups[items["example"].to_numpy()],
            figures={
                name: np.tile(each[:count], len(drops)) for name, each in self.figures.items()
            },
            scores=tuple(
                score.draw(rng, drops if score is self.measure else none, count)
                for score in self.scores
            ),
            unknown=self.unknown,
            scores_only=self.comparison.scores_only,
        )


def fit_suite(
    comparison: Comparison,
    policy: Keys,
    same: SameCode,
    reruns: tuple[int, int] = (0, 0),
    most: int = TRIALS,
) -> Suite:
    """The noise of a comparison's suite, for a gate that is given that many reruns of each side."""
    parts = [sparse.csr_array((len(comparison.items), 0), dtype=np.int64)]
    parts += [membership_matrix(groups) for groups in gated_groups(comparison.pair, policy)]
    groups = sparse.hstack(parts, format="csr").astype(np.int64)
    scores = fit_scores(comparison, same)
    figures = {
        budget.name.value: rerun_ratios(same.pairs, budget, same.scale, same.known, most)
        for budget in budgets_of(comparison.pair)
    }
    limited = [e.name for e in policy.evaluators if e.max_drop is not None]
    measures = [score for name in limited for score in scores if score.name == name and score.sign]
    return Suite(
        comparison=comparison,
        same=same,
        passes=fit_passes(comparison, same, groups, reruns),
        scores=scores,
        figures={name: ratios for name, ratios in figures.items() if ratios is not None},
        events=tuple(_shares(event, same.pairs) for event in _EVENTS),
        unknown=_unknown(comparison) if same.halved else frozenset(),
        measure=next(iter(measures), None) if comparison.scores_only else None,
        most=most,
    )


def _shares(event: _Event, pairs: Sequence[Comparison]) -> tuple[float, ...]:
    seen = np.zeros((2, 2))
    for items in (pair.items for pair in pairs):
        if (befell := items[event.column].to_numpy() > 0).any() or len(pairs) > 1:
            kinds = (2 * items["safety"].to_numpy() + befell)[event.among(items)]
            seen += np.bincount(kinds, minlength=4).reshape(2, 2)
    return tuple(seen[:, 1] / np.maximum(seen.sum(axis=1), 1))


def _unknown(comparison: Comparison) -> frozenset[str]:
    """What could befall this suite's items, and only two experiments can show."""
    checks, runs = comparison.checks, comparison.runs
    possible = {
        "new_failure": checks["check"][checks["gates"]].nunique() > 1 or runs["error"].count(),
        "same_output": runs["output"].count(),
    }
    return frozenset(name for name, can in possible.items() if can)


def _with_event(
    rng: np.random.Generator,
    items: pd.DataFrame,
    draws: Ints,
    event: _Event,
    shares: tuple[float, ...],
) -> tuple[pd.DataFrame, Ints]:
    """The ways and their draws, with a further way for each that the event can befall."""
    share = np.take(shares, items["safety"].astype(int)) * event.among(items).to_numpy()
    at = np.flatnonzero(share)
    moved = rng.binomial(draws[:, at], share[at])
    draws[:, at] -= moved
    befallen = items.take(at).assign(**{event.column: event.value})
    items = pd.concat([items, befallen.astype(items.dtypes)], ignore_index=True)
    return items, np.hstack([draws, moved])
