"""People's labels: as a table, and as scores among an experiment's results."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pandas as pd

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import BY_PEOPLE, EDITED

# A label is on an output that the explorer offered, or else on a side's item or one of its runs.
LABELS = ["item_id", "side", "run", "output_id", "passed", "by"]
PASS_WORDS = ("pass", "passed", "true", "yes", "correct", "good")
FAIL_WORDS = ("fail", "failed", "false", "no", "incorrect", "bad")


class LabelStore(Protocol):
    """Where the explorer keeps labels."""

    @property
    def path(self) -> Path: ...

    def read(self) -> pd.DataFrame:
        """A row per label, oldest first, with the columns `LABELS`."""

    def add(self, label: Mapping[str, str]) -> None:
        """Keep one more, beside all that others have added."""


def people_scores(pair: Pair) -> list[str]:
    """The names of the scores that people left on either side."""
    return sorted({name for e in pair.experiments for name in e.info.people_scores})


def label_scores(pair: Pair) -> list[str]:
    """`people_scores` without the edits, which already stand as the runs' results."""
    return [name for name in people_scores(pair) if not name.endswith(EDITED)]


def declared_as(name: str, evaluators: Iterable[Evaluator]) -> Evaluator | None:
    """What the policy says of a people's score, or of the judge's that shares its name."""
    by_name = {evaluator.name: evaluator for evaluator in evaluators}
    return by_name.get(name) or by_name.get(name.removesuffix(BY_PEOPLE))


def without_people_scores(experiment: Experiment) -> Experiment:
    """The experiment as it was before anyone labelled it."""
    if not (names := experiment.info.people_scores):
        return experiment
    checks = experiment.checks[~experiment.checks["check"].isin(names)]
    return replace(experiment, checks=checks.reset_index(drop=True))


def with_people_scores(experiment: Experiment, names: Collection[str]) -> Experiment:
    """The experiment with these results as scores that people left, and so not as checks."""
    info, checks = experiment.info, experiment.checks
    own = {*names} & {*checks["check"].cat.categories} - {*info.people_scores}
    if not own:
        return experiment
    info = replace(
        info,
        people_scores=tuple(sorted({*info.people_scores, *own})),
        declared_checks=tuple(name for name in info.declared_checks if name not in own),
    )
    named = checks["check"].isin(own)
    checks = checks.assign(
        is_score=checks["is_score"] | named,
        value=checks["value"].fillna(checks["passed"].where(named).astype("float64")),
        passed=checks["passed"].mask(named),
    )
    return replace(experiment, info=info, checks=checks)
