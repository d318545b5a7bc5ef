"""Several candidates against one baseline: their figures, and which can be told apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.several.results import Results, ids_of, side_by_side
from opik_verify_nb.analysis.statistics import ALPHA, tango_interval
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.gate.criteria.evidence_strength import tested_flips
from opik_verify_nb.gate.decision import Blocked, Outcome, with_figures
from opik_verify_nb.gate.exact import stratified_tails
from opik_verify_nb.gate.paired import holm

TABLE = ["name", "status", "runs", "pass_rate", "change", "change_low", "change_high"]
TABLE += ["p", "p_adjusted", "better", "p90", "cost"]
RUNS = ["name", "run", "status", "pass_rate", "change", "p90", "cost"]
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
    def table(self) -> pd.DataFrame:
        """A row per candidate: those that may ship first, then by pass rate."""
        names = pd.Index(list(self.outcomes), dtype=object, name="name")
        runs = self.runs[_MEANS].groupby(self.runs["name"].astype(object), sort=False)
        table = runs.mean().where(runs.count().eq(runs.size(), axis=0)).reindex(names)
        table["status"] = [self._outcome(name).status for name in names]
        table["runs"] = [len(self.outcomes[name]) for name in names]
        rated = list(names[table["pass_rate"].notna()])
        flips = np.array([_mean_flips(self._comparisons[name]) for name in rated]).reshape(-1, 3)
        low, high = tango_interval(*flips.T)
        tails = np.array([_against_baseline(self._comparisons[n]) for n in rated]).reshape(-1, 2)
        p = np.minimum(2 * tails.min(axis=1), 1)
        tested = {"change_low": low, "change_high": high, "p": p, "p_adjusted": holm(p)}
        table = table.join(pd.DataFrame(tested, rated))
        rose = pd.Series(tails[:, 1] < tails[:, 0], rated).reindex(names, fill_value=False)
        table["better"] = rose & (table["p_adjusted"] <= ALPHA) & (table["change"] > 0)
        table["held"] = [self._outcome(name).exit_code for name in names]
        table = table.sort_values(["held", "pass_rate"], ascending=[True, False], kind="stable")
        return table.rename_axis("name").reset_index()[TABLE]

    def leaders(self, names: Sequence[str] | None = None) -> list[str]:
        """Of some candidates or all, the highest pass rate and those it cannot be told from.

        The highest was picked after the fact, so its tests are adjusted for every pair.
        """
        rates = self.table.set_index("name")["pass_rate"].dropna()
        rates = rates if names is None else rates[rates.index.isin(names)]
        order = rates.sort_values(ascending=False, kind="stable").index.tolist()
        limit = ALPHA / max(len(order) * (len(order) - 1) / 2, 1)
        return order[:1] + [name for name in order[1:] if self._lead(order[0], name) > limit]

    @cached_property
    def best(self) -> str | None:
        """The candidate that may ship and is ahead of every other by more than noise."""
        leaders, rated = self.leaders(), self.table["pass_rate"].count()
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
        """The two-sided p that `first` passes more than `second`; 1 if it passes less."""
        counts = side_by_side([*self._passes[second], *self._passes[first]])
        return min(2 * _tails(counts)[1], 1)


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
    before, after = [], []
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
