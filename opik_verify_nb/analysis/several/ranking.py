"""Several candidates against one baseline: their figures, and which can be told apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.several.results import Results, ids_of, paired_change, side_by_side
from opik_verify_nb.analysis.statistics import ALPHA, tango_interval
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.evidence_strength import tested_flips
from opik_verify_nb.gate.decision import Blocked, Outcome, with_figures
from opik_verify_nb.gate.exact import stratified_tails
from opik_verify_nb.gate.paired import holm

TABLE = ["name", "status", "runs", "pass_rate", "change", "change_low", "change_high"]
TABLE += ["p", "p_adjusted", "better", "p90", "cost"]
RUNS = ["name", "run", "status", "pass_rate", "change", "p90", "cost"]
# `lean` is above 0 where the test leans towards better.
_TESTED = ["change", "change_low", "change_high", "p", "lean"]
_MEANS = ["pass_rate", "change", "p90", "cost"]


@dataclass(frozen=True, eq=False)
class Ranking:
    """Each candidate's verdicts, by its name and then by the name of the run.

    A candidate has figures only if every run of it has: losing a bad run must not raise them.
    """

    outcomes: Mapping[str, Mapping[str, Outcome]]

    @cached_property
    def worst(self) -> dict[str, str]:
        """The run that stands for each candidate: the worst status, then the lowest pass rate."""
        return {
            name: min(runs, key=lambda run: _badness(runs[run]))
            for name, runs in self.outcomes.items()
        }

    @cached_property
    def may_ship(self) -> list[str]:
        """The candidates whose every run passes, in the order of `table`."""
        return [name for name in self.table["name"] if not self._outcome(name).exit_code]

    @cached_property
    def baseline(self) -> Results | None:
        """The baseline's side of the comparison that scored most items."""
        found = [each for runs in self._comparisons.values() for each in runs]
        fullest = max(found, key=lambda each: each.scored.sum(), default=None)
        return None if fullest is None else Results(fullest, "baseline")

    @cached_property
    def runs(self) -> pd.DataFrame:
        rows = []
        for name, runs in self.outcomes.items():
            for run, outcome in runs.items():
                row: dict[str, object] = {"name": name, "run": run, "status": outcome.status}
                if (decision := with_figures(outcome)) and self.baseline:
                    row |= Results(decision.comparison, "candidate").figures(self.baseline)
                    before, after = decision.comparison.rates
                    row["change"] = np.nan if before is None or after is None else after - before
                rows.append(row)
        return pd.DataFrame(rows, columns=RUNS).astype(dict.fromkeys(_MEANS, float))

    @cached_property
    def score(self) -> Evaluator | None:
        """What ranks a suite that has no pass rates: the policy's first score with a direction."""
        if self.baseline is None or self.runs["pass_rate"].count():
            return None
        named = self.baseline.comparison.scoring.evaluators
        return next(
            (e for e in named if e.direction != "none" and e.name in self.baseline.scores), None
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per candidate: those that may ship first, then by `quality`."""
        table = self._means.assign(
            status=[self._outcome(name).status for name in self.outcomes],
            runs=[len(runs) for runs in self.outcomes.values()],
            held=[self._outcome(name).exit_code for name in self.outcomes],
            merit=self._sign * self.quality,
        )
        test = self._score_change if self.score else self._rate_change
        names = self.quality.index
        tests = pd.DataFrame([test(name) for name in names], names, _TESTED, float)
        tests["p_adjusted"] = holm(tests["p"].to_numpy())
        table = table.drop(columns="change").join(tests)
        rose = (table["lean"] > 0) & (self._sign * table["change"] > 0)
        table["better"] = rose & (table["p_adjusted"] <= ALPHA)
        table = table.sort_values(["held", "merit"], ascending=[True, False], kind="stable")
        return table.rename_axis("name").reset_index()[TABLE]

    @cached_property
    def quality(self) -> pd.Series:
        """By name, for the candidates that have one: the pass rate, or the mean of `score`."""
        if self.score is None:
            return self._means["pass_rate"].dropna()
        means = {name: values.mean() for name, values in self._item_scores.items()}
        return pd.Series(list(means.values()), pd.Index(list(means), dtype=object), float).dropna()

    def leaders(self, names: Sequence[str] | None = None) -> list[str]:
        """Of some candidates or all, the highest in `quality` and those it cannot be told from.

        The highest was picked after the fact, so its tests are adjusted for every pair.
        """
        merit = self._sign * self.quality
        merit = merit if names is None else merit[merit.index.isin(names)]
        order = merit.sort_values(ascending=False, kind="stable").index.tolist()
        limit = ALPHA / max(len(order) * (len(order) - 1) / 2, 1)
        return order[:1] + [name for name in order[1:] if not self._lead(order[0], name) <= limit]

    @cached_property
    def best(self) -> str | None:
        """The candidate that may ship and is ahead of every other by more than noise.

        There is none while a candidate has no figures, since that one may be better.
        """
        leaders, rated = self.leaders(), len(self.quality)
        if rated < len(self.outcomes):
            return None
        return leaders[0] if len(leaders) == 1 < rated and leaders[0] in self.may_ship else None

    @cached_property
    def shares(self) -> pd.DataFrame:
        """By `item_id`, for each candidate with figures: the share of its runs that passed it."""
        columns = [passes / runs for passes, runs in self._passes.values()]
        return side_by_side(columns).set_axis(list(self._passes), axis=1)

    @cached_property
    def disagreements(self) -> pd.DataFrame:
        """The rows of `shares` on which candidates differ, the most evenly split first."""
        shares = self.shares
        shares = shares[shares.max(axis=1) > shares.min(axis=1)]
        return shares.iloc[np.argsort(-shares.var(axis=1).round(12).to_numpy(), kind="stable")]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row per candidate and score: both means and the change, averaged over its runs."""
        columns = ["baseline", "candidate", "change"]
        parts = [
            decision.scores.loc[decision.scores["label"].isna(), ["name", *columns]]
            .rename(columns={"name": "score"})
            .assign(name=name)
            for name in self.table["name"]
            if name in self._comparisons
            for decision in map(with_figures, self.outcomes[name].values())
            if decision and decision.scores["label"].isna().any()
        ]
        if not parts:
            return pd.DataFrame(columns=["name", "score", *columns])
        return pd.concat(parts).groupby(["name", "score"], sort=False).mean().reset_index()

    @property
    def _sign(self) -> int:
        return -1 if self.score and self.score.direction == "lower" else 1

    @cached_property
    def _means(self) -> pd.DataFrame:
        runs = self.runs[_MEANS].groupby(self.runs["name"].astype(object), sort=False)
        means = runs.mean().where(runs.count().eq(runs.size(), axis=0))
        return means.reindex(pd.Index(list(self.outcomes), dtype=object))

    @cached_property
    def _item_scores(self) -> dict[str, pd.Series]:
        """For each candidate whose every run has `score`: its mean by `item_id`."""
        assert self.score
        found = {}
        for name, runs in self._comparisons.items():
            scores = [Results(run, "candidate").scores for run in runs]
            if all(self.score.name in each for each in scores):
                found[name] = side_by_side([each[self.score.name] for each in scores]).mean(axis=1)
        return found

    def _rate_change(self, name: str) -> list[float]:
        runs = self._comparisons[name]
        fell, rose = _against_baseline(runs)
        low, high = tango_interval(*_mean_flips(runs))
        return [self._means["change"][name], low, high, min(2 * fell, 2 * rose, 1), fell - rose]

    def _score_change(self, name: str) -> list[float]:
        assert self.baseline and self.score
        test = _paired(self.baseline.scores[self.score.name], self._item_scores[name])
        return [*test[_TESTED[:-1]], self._sign * test["change"]]

    def _outcome(self, name: str) -> Outcome:
        return self.outcomes[name][self.worst[name]]

    @cached_property
    def _comparisons(self) -> dict[str, list[Comparison]]:
        return {
            name: [decision.comparison for decision in map(with_figures, runs.values()) if decision]
            for name, runs in self.outcomes.items()
            if all(map(with_figures, runs.values()))
        }

    @cached_property
    def _passes(self) -> dict[str, tuple[pd.Series, pd.Series]]:
        """For each candidate and `item_id`, the runs that passed and those with a result."""
        found = {}
        for name in (name for name in self.table["name"] if name in self._comparisons):
            runs = side_by_side([Results(c, "candidate").passed for c in self._comparisons[name]])
            found[name] = runs.sum(axis=1), runs.count(axis=1)
        return found

    def _lead(self, first: str, second: str) -> float:
        """The two-sided p that `first` is ahead of `second`; 1 if it is behind."""
        if self.score:
            test = _paired(self._item_scores[second], self._item_scores[first])
            return test["p"] if self._sign * test["change"] > 0 else 1
        counts = side_by_side([*self._passes[second], *self._passes[first]])
        return min(2 * _tails(counts)[1], 1)


def _paired(before: pd.Series, after: pd.Series) -> pd.Series:
    return paired_change(side_by_side([before, after]).set_axis(list(SIDES), axis=1))


def _badness(outcome: Outcome) -> tuple[int, float]:
    if isinstance(outcome, Blocked):
        return -1, 0
    return outcome.policy.precedence.index(outcome.status), outcome.comparison.rates[1] or 0


def _mean_flips(runs: Sequence[Comparison]) -> tuple[float, float, float]:
    """Fixes, regressions and items, with each item's change averaged over the runs.

    One run gives its own counts. With more, a part of a flip counts as that part of one, which
    overstates the variance a little, and never treats the shared baseline as new evidence.
    """
    items = float(np.mean([run.scored.sum() for run in runs]))
    changes = [
        (run.fixed.astype(float) - run.regressed).set_axis(ids_of(run.items)) / run.scored.sum()
        for run in runs
    ]
    change = side_by_side(changes).sum(axis=1) * items / len(runs)
    return change.clip(lower=0).sum(), -change.clip(upper=0).sum(), items


def _against_baseline(runs: Sequence[Comparison]) -> tuple[float, float]:
    """The exact chance of so few passes, and of so many. For one run it is the sign test."""
    before: list[pd.Series] = []
    after: list[pd.Series] = []
    for run in runs:
        fixed, regressed = tested_flips(run)
        tested = run.scored & (fixed == run.fixed) & (regressed == run.regressed)
        for side, column in (("baseline", before), ("candidate", after)):
            column.append(Results(run, side).passed.where(tested.to_numpy()))
    # A baseline that lacks a check has certainly passed where the item regressed.
    baseline = side_by_side(before).max(axis=1).fillna(1)
    candidate = side_by_side(after)
    counts = [baseline, baseline.notna(), candidate.sum(axis=1), candidate.count(axis=1)]
    return _tails(side_by_side(counts))


def _tails(counts: pd.DataFrame) -> tuple[float, float]:
    """`stratified_tails` of four columns: one side's passes and runs, then the other's."""
    names = ["baseline_passed", "baseline", "candidate_passed", "candidate"]
    return stratified_tails(counts.fillna(0).astype(int).set_axis(names, axis=1))
