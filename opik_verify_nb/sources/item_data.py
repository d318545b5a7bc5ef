"""What `data=` adds to an experiment: its items' data and tags, and the items that never ran."""

from dataclasses import replace

import pandas as pd

from opik_verify_nb.evidence.arrays import positions, take, truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.keyed import as_lists, id_type
from opik_verify_nb.evidence.schema import DATA, TEXT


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


def with_unrun_items(experiment: Experiment, suite: Experiment) -> Experiment:
    """The experiment with each item of `suite` that it lacks, as an item with no runs.

    A table holds only the items that ran, so nothing else shows that it was cut short.
    """
    own, listed = (each.items["item_id"].astype(TEXT) for each in (experiment, suite))
    unrun = listed[positions(listed, own) < 0]
    # With no id in common it is another suite, which `with_data` refuses.
    if len(unrun) in (0, len(listed)):
        return experiment
    ids = id_type(pd.concat([own, unrun]))
    every = pd.Series(ids.categories, dtype=ids)
    rows = positions(every, own)
    items = pd.DataFrame({name: take(column, rows) for name, column in experiment.items.items()})
    return replace(
        experiment,
        items=items.assign(
            item_id=every,
            tags=as_lists(experiment.tags.astype({"item_id": ids}), "tag"),
            declared_checks=as_lists(experiment.declared.astype({"item_id": ids}), "check"),
        ),
        runs=experiment.runs.astype({"item_id": ids}),
        checks=experiment.checks.astype({"item_id": ids}),
    )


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
