"""A history of runs: each one's figures, each item's results, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.several.item_patterns import ITEMS, item_patterns, really_broke
from opik_verify_nb.analysis.several.results import FIGURES, Results, ids_of, side_by_side
from opik_verify_nb.analysis.several.trends import trends
from opik_verify_nb.evidence.comparison import compare
from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.pair import Pair, pair_up
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY
from opik_verify_nb.gate.decision import Decision, Outcome, with_figures
from opik_verify_nb.gate.rule import HOLD, INSUFFICIENT, AnyPolicy
from opik_verify_nb.guardian.cases import as_cases
from opik_verify_nb.guardian.policy import CasePolicy

_FIGURES = [f"{name}{end}" for name in FIGURES for end in ("", "_low", "_high")]
TABLE = ["name", "created_at", "version", "recorded", "status", "baseline", "items", *_FIGURES]
SCORES = ["name", "score", "mean", "mean_low", "mean_high"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """One run of a history.

    Attributes:
        baseline: The name of the run that it was verified against.
        outcome: None for the first run that could be read.
        results: None if it has no figures.
        edited: The ids of the items that differ from those of the run before.
    """

    name: str
    entry: Entry
    baseline: str | None
    outcome: Outcome | None
    results: Results | None
    edited: pd.Index

    @property
    def has_results(self) -> bool:
        return bool(self.results and (self.results.passed.count() or self.results.scores))

    @property
    def held(self) -> bool:
        """Whether its verdict is `hold`, or a case policy's `fail`."""
        return self.outcome is not None and self.outcome.status in (HOLD, "fail")


def step_of(
    name: str,
    entry: Entry,
    policy: AnyPolicy,
    *,
    before: Experiment | None,
    baseline: str | None,
    outcome: Outcome | None,
) -> Step:
    """A run with its figures. With no decision, as on a new version, it is scored alone."""
    results, edited = None, pd.Index([], dtype=TEXT)
    if (experiment := entry.experiment) and len(experiment.runs):
        if outcome and (decision := with_figures(outcome)):
            results = Results(decision.comparison, "candidate")
        elif not isinstance(outcome, Decision):
            own = as_cases(experiment) if isinstance(policy, CasePolicy) else experiment
            alone = compare(policy.prepare(pair_up(own, own)), policy.scoring)
            results = Results(alone, "candidate")
    if experiment and before:
        edited = _edited(before, experiment, outcome.pair if outcome else None)
    return Step(
        name=name, entry=entry, baseline=baseline, outcome=outcome, results=results, edited=edited
    )


def _in_question(decision: Decision) -> bool:
    """Whether a run lacks evidence, or its own results need review.

    An unvalidated judge, an unapproved baseline and what a source cannot show are so every night.
    """
    unapproved = decision.pair.choice.unapproved
    own = (
        name != "judge" and not (unapproved and criterion.finding == unapproved[0])
        for name, criterion in decision.results.items()
        if criterion.state == "failed"
    )
    return decision.status == INSUFFICIENT or bool(decision.withheld) or any(own)


def _edited(before: Experiment, after: Experiment, pair: Pair | None) -> pd.Index:
    """The verdict's `pair` saves lining the two up again, if it is of these very two."""
    if (
        pair is None
        or pair.baseline.items is not before.items
        or pair.candidate.items is not after.items
    ):
        pair = pair_up(before, after)
    found = pair.differences
    return pd.Index(found["item_id"][found["field"] != "item"].unique(), dtype=TEXT)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Runs, oldest first, under one policy. Frames with a column per run number them from 0."""

    steps: Sequence[Step]
    policy: AnyPolicy | None

    @property
    def names(self) -> list[str]:
        return [step.name for step in self.steps]

    @cached_property
    def newest(self) -> Results | None:
        """The newest run with figures. Latency and cost are shown as it measured them."""
        return next((step.results for step in self.steps[::-1] if step.results), None)

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = [
            {
                "name": step.name,
                "created_at": step.entry.started,
                "version": step.entry.version,
                "recorded": step.entry.recorded,
                "status": step.outcome and step.outcome.status,
                "baseline": step.baseline,
                **(step.results.figures(self.newest) if step.results and self.newest else {}),
            }
            for step in self.steps
        ]
        table = pd.DataFrame(rows, columns=TABLE).astype(dict.fromkeys(_FIGURES, float))
        dates = pd.to_datetime(table["created_at"], utc=True)
        return table.astype({"items": "Int64"}).assign(created_at=dates)

    @cached_property
    def scores(self) -> pd.DataFrame:
        rows = [
            (step.name, score, *mean)
            for step in self.steps
            for score, mean in (step.results.score_means() if step.results else {}).items()
        ]
        return pd.DataFrame(rows, columns=SCORES)

    @cached_property
    def passed(self) -> pd.DataFrame:
        """Each item's result in each run since it was last edited."""
        return self._by_item([step.results and step.results.passed for step in self.steps])

    @cached_property
    def items(self) -> pd.DataFrame:
        if self.passed.empty:
            return pd.DataFrame(columns=ITEMS)
        return item_patterns(self.passed, self.names)

    @cached_property
    def trends(self) -> pd.DataFrame:
        """As `trends` gives them, with `held`: how many steps of the span were held."""
        by_item = {("pass_rate", "pass_rate"): self.passed}
        scores = [step.results.scores if step.results else {} for step in self.steps]
        for name in dict.fromkeys(name for each in scores for name in each):
            by_item["score", name] = self._by_item([each.get(name) for each in scores])
        values = self.policy.values if self.policy else {}
        evaluators = self.policy.scoring.evaluators if self.policy else ()
        found = trends(
            by_item,
            {evaluator.name: evaluator.direction for evaluator in evaluators},
            self.table,
            {"p90": values.get(LATENCY.key), "cost": values.get(COST.key)},
        )
        held = np.cumsum([step.held for step in self.steps], dtype=int)
        first, last = (found[end].to_numpy(int) for end in ("first", "last"))
        names = np.array(self.names, object)
        return found.assign(first=names[first], last=names[last], held=held[last] - held[first])

    @cached_property
    def broken(self) -> bool:
        """Whether items broke beyond chance. A safety item is never put down to chance."""
        if self.items.empty or self.newest is None:
            return False
        broke = self.items["item_id"][self.items["pattern"] == "broke"]
        newest = self.newest.comparison.items
        return really_broke(self.items) or bool(broke.isin(ids_of(newest[newest["safety"]])).any())

    @cached_property
    def status(self) -> str:
        """The first of `declining`, `broken`, `blocked`, `held`, `unsettled` and `steady`."""
        if not self.steps:
            return "blocked"
        if self.trends["worse"].any():
            return "declining"
        if self.broken:
            return "broken"
        newest = self.steps[-1]
        if not isinstance(newest.outcome, Decision):
            return "blocked"
        if newest.held:
            return "held"
        unsettled = _in_question(newest.outcome) or self.trends["worse"].isna().any()
        return "unsettled" if unsettled else "steady"

    def _by_item(self, columns: Sequence[pd.Series | None]) -> pd.DataFrame:
        nothing = pd.Series(index=pd.Index([], dtype=TEXT), dtype=float)
        values = side_by_side([nothing if column is None else column for column in columns])
        # An edited item is another question, so its earlier results are not its own.
        for at, step in enumerate(self.steps):
            if len(step.edited):
                values.iloc[values.index.isin(step.edited), :at] = np.nan
        return values
