"""The pass threshold and the identity that a caller gives an experiment."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.info import Info


def with_threshold(experiment: Experiment, threshold: int) -> Experiment:
    """The experiment with one pass threshold for every item."""
    whole = isinstance(threshold, Integral) and not isinstance(threshold, bool)
    if not whole or not 1 <= threshold < 2**31:
        raise VerifyError(
            "bad_option",
            f"pass_threshold is {threshold!r}, but it counts the runs of an item that must pass.",
            "Give a whole number, 1 or more; a score's pass mark goes in the policy's evaluators.",
        )
    thresholds = pd.Series(threshold, index=experiment.items.index, dtype="Int64")
    return replace(
        experiment,
        items=experiment.items.assign(pass_threshold=thresholds),
        info=experiment.info.without_gaps(Fact.THRESHOLDS),
    )


def with_identity(
    experiment: Experiment, evaluator_versions: Mapping[str, str] | None, **facts: Any
) -> Experiment:
    """The experiment with the `Info` fields in `facts` filled in; the same object if none is."""
    info = experiment.info
    given: dict[str, Any] = {key: str(value) for key, value in facts.items() if value is not None}
    for key, value in given.items():
        _check_agrees(info, key.replace("suite", "dataset"), getattr(info, key), value)
    if not isinstance(evaluator_versions or {}, Mapping):
        step = 'Write evaluator_versions={"correct": "2"}.'
        raise VerifyError("bad_option", "evaluator_versions is not a mapping.", step)
    if evaluator_versions:
        versions = {str(name): str(version) for name, version in evaluator_versions.items()}
        for name, version in versions.items():
            _check_agrees(info, f"version of {name!r}", info.evaluator_versions.get(name), version)
        given["evaluator_versions"] = {**info.evaluator_versions, **versions}
    return replace(experiment, info=replace(info, **given)) if given else experiment


def _check_agrees(info: Info, what: str, recorded: str | None, given: str) -> None:
    if recorded is not None and recorded != given:
        raise VerifyError(
            "bad_option",
            f"{info.name} records its {what} as {recorded!r}, not {given!r}.",
            "Leave that argument out, or load the experiment that you meant.",
        )
