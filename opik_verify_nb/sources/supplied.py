"""What the user supplies because the source does not record it."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.arrays import positions, take, truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import as_lists
from opik_verify_nb.evidence.schema import DATA, TEXT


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


def with_data(experiment: Experiment, suite: Experiment) -> Experiment:
    """The experiment with the data and tags of `suite`'s items, joined by id.

    What the experiment records stays as it is; tags add up. The `tags` loss is cleared only
    where `suite` holds every item, and has not lost its own tags; likewise Opik's item tags.
    """
    rows = positions(experiment.items["item_id"], suite.items["item_id"])
    absent = int((rows < 0).sum())
    if absent == len(rows):
        raise VerifyError(
            "bad_option",
            f"No item of {experiment.name} has its id in data.",
            "Pass the items of the suite that this experiment ran on, with the same ids.",
        )
    data = {field: take(suite.data[field], rows) for field in suite.data}
    for field, own in experiment.data.items():
        data[field] = _filled(own, data[field]) if field in data else own
    content = {
        column: experiment.items[column].fillna(take(suite.items[column], rows))
        for column in ("input", "expected")
    }

    joined = suite.tags.astype({"item_id": TEXT})
    joined = joined[joined["item_id"].isin(experiment.items["item_id"].astype(TEXT))]
    tags = pd.concat(
        [experiment.tags, joined.astype({"item_id": experiment.items["item_id"].dtype})]
    )

    info = experiment.info
    if absent:
        note = f"{info.name}: the data that was joined lacks {absent:,} of {len(rows):,} items."
        info = info.with_notes(note)
    elif not suite.info.gap(Fact.TAGS):
        info = info.without_gaps(Fact.TAGS)
        if not suite.info.gap(Fact.ITEM_TAGS):
            info = info.without_gaps(Fact.ITEM_TAGS)
    elif info.gap(Fact.TAGS):
        note = (
            f"{info.name}: the data that was joined shows no tags; add a tags column, even empty."
        )
        info = info.with_notes(note)
    items = experiment.items.drop(columns=experiment.data.add_prefix(DATA).columns)
    fields = pd.DataFrame(dict(sorted(data.items())), index=items.index).add_prefix(DATA)
    items = items.assign(**content, tags=as_lists(tags, "tag")).join(fields)
    return replace(experiment, info=info, items=items)


def _filled(own: pd.Series, joined: pd.Series) -> pd.Series:
    gaps = truth(own.isna() & joined.notna())
    if not gaps.any():
        return own
    if own.isna().all():
        return joined
    if own.dtype != joined.dtype:
        numeric = own.dtype.kind in "if" and joined.dtype.kind in "if"
        own, joined = (column.astype("Float64" if numeric else TEXT) for column in (own, joined))
    return own.mask(gaps, joined)


def _check_agrees(info: Info, what: str, recorded: str | None, given: str) -> None:
    if recorded is not None and recorded != given:
        raise VerifyError(
            "bad_option",
            f"{info.name} records its {what} as {recorded!r}, not {given!r}.",
            "Leave that argument out, or load the experiment that you meant.",
        )
