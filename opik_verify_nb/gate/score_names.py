"""Scores under the names that the policy gives them, in whichever case a file was saved."""

from collections.abc import Sequence

from opik_verify_nb.evidence.build import rename_checks
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.pair import Pair, each_changed


def with_score_names(pair: Pair, names: Sequence[str]) -> Pair:
    """The pair and its reruns with their scores spelled as in `names`; itself if they are."""
    # Where a side has two results that differ only in case, none is taken for another.
    clear = [name for name in names if all(len(_alike(e, name)) < 2 for e in pair.experiments)]
    return each_changed(pair, lambda experiment: _respelled(experiment, clear, names))


def _alike(experiment: Experiment, name: str) -> list[str]:
    spellings = name.casefold(), name.casefold().removeprefix("score.")
    seen = experiment.checks["check"].cat.categories.tolist()
    return [own for own in seen if own.casefold() in spellings]


def _respelled(experiment: Experiment, clear: Sequence[str], names: Sequence[str]) -> Experiment:
    checks = experiment.checks
    renamed = {
        own: name
        for name in clear
        for own in _alike(experiment, name)
        if own not in names and checks["is_score"][checks["check"] == own].all()
    }
    return rename_checks(experiment, renamed) if renamed else experiment
