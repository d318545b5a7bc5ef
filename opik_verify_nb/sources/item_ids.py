"""Ids made from an item's own fields, so that experiments with different ids can be paired."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.keyed import id_type, in_key_order
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.opik.content import EXPECTED_FIELDS, INPUT_FIELDS
from opik_verify_nb.sources.options import column_names

_CONTENT = ("input", "expected")


def joined_ids(parts: Sequence[pd.Series]) -> pd.Series:
    """Several text columns as one, such as `refunds | 7`; missing where they all are.

    A bar within a part is doubled, so different parts never give one id.
    """
    texts = [part.str.replace("\r\n", "\n", regex=False).str.strip() for part in parts]
    empty = pd.concat([text.fillna("") == "" for text in texts], axis=1).all(axis=1)
    if len(texts) == 1:
        return texts[0].mask(empty)
    first, *rest = (text.fillna("").str.replace("|", "||", regex=False) for text in texts)
    for text in rest:
        first = first + " | " + text
    return first.str.strip().mask(empty)


def with_ids_from(experiment: Experiment, given: Any) -> Experiment:
    """The experiment with its items known by the fields in `columns["item_id"]`.

    One mapping serves both sides. Where it names no field here, it was written for the other
    side's table, and the experiment keeps its ids.

    Raises:
        VerifyError: The fields do not tell the items apart.
    """
    if given is None:
        return experiment
    info, items = experiment.info, experiment.items
    fields = {name: items[name] for name in ("item_id", *_CONTENT)}
    fields = {str(name): column for name, column in experiment.data.items()} | fields
    if info.source != "table":
        # These readers have already taken such fields as the item's content.
        fields = (
            dict.fromkeys(INPUT_FIELDS, items["input"])
            | dict.fromkeys(EXPECTED_FIELDS, items["expected"])
            | fields
        )
    names = column_names(given, list(fields))
    already_mapped = info.private_ids and not set(names) <= set(_CONTENT)
    if already_mapped or names == ["item_id"] or not names or not set(names) <= set(fields):
        return experiment
    ids = joined_ids([fields[name].astype(TEXT) for name in names])
    if unclear := int((ids.isna() | ids.duplicated(keep=False)).sum()):
        raise VerifyError(
            "bad_option",
            f"{info.name} has {unclear:,} items that {' and '.join(names)} cannot tell apart.",
            'Name more fields, as in columns={"item_id": ["input", "expected"]}.',
        )
    dtype = id_type(ids)

    def renamed(frame: pd.DataFrame) -> pd.DataFrame:
        keys = frame["item_id"].cat.rename_categories(pd.Index(ids))
        return frame.assign(item_id=keys.cat.set_categories(dtype.categories))

    return Experiment(
        # The server's page for an item is found by the id that it no longer has.
        info=replace(info, private_ids=True, item_url=None),
        items=in_key_order(renamed(items), ["item_id"]),
        runs=renamed(experiment.runs),
        checks=renamed(experiment.checks),
    )
