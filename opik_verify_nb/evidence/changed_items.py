"""The items that were added, removed or edited between the two experiments."""

import pandas as pd

from opik_verify_nb.evidence.differences import EXECUTION
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT

CHANGED_ITEMS = ["item_id", "change"]


def changed_items(pair: Pair) -> pd.DataFrame:
    """One row per such item, sorted: its id as text, and `added`, `removed` or `edited`."""
    if pair.differences.empty and not versions_differ(pair):
        return pd.DataFrame({name: pd.array([], TEXT) for name in CHANGED_ITEMS})
    rows = pair.differences[~pair.differences["field"].isin(EXECUTION)]
    edited = pd.concat([rows["item_id"], _with_other_checks(pair)]).drop_duplicates().sort_values()
    change = pd.Series("edited", edited.array, TEXT)
    for word, experiment in (("added", pair.baseline), ("removed", pair.candidate)):
        change[~change.index.isin(experiment.items["item_id"].cat.categories)] = word
    return pd.DataFrame({"item_id": edited.array, "change": change.array})


def is_changed(pair: Pair) -> pd.Series:
    """A mask of `items`."""
    ids = changed_items(pair)["item_id"]
    return pair.ids.isin(ids) if len(ids) else pd.Series(False, pair.ids.index)


def versions_differ(pair: Pair) -> bool:
    before, after = (experiment.info for experiment in pair.experiments)
    # A Langfuse version is only the time at which the dataset was read; its items are compared.
    if before.source == after.source == "langfuse":
        return False
    return bool(before.suite_version and after.suite_version not in (None, before.suite_version))


def _with_other_checks(pair: Pair) -> pd.Series:
    """The items for which two versions of a suite declare different checks."""
    if not versions_differ(pair):
        return pd.Series([], dtype=TEXT)
    declared = pd.concat([experiment.declared.astype(TEXT) for experiment in pair.experiments])
    return declared.drop_duplicates(keep=False)["item_id"]
