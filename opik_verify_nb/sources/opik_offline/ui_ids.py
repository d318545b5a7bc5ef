"""Item ids for an export of Opik's web interface, which hides them by default."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.keyed import id_type, in_key_order
from opik_verify_nb.evidence.schema import DATA, TEXT
from opik_verify_nb.sources.opik_offline import ui
from opik_verify_nb.sources.opik_offline.ui_values import as_cells, decoded, listed

# An item's fields, each as the cells that an export would show for it. An empty one is absent.
Content = dict[str, frozenset[tuple[str, str]]]


def with_suite_ids(experiment: Experiment, suite: Experiment) -> Experiment:
    """The export, with each row that has no id under that of the one item with its content.

    Raises:
        VerifyError: No row can be matched.
    """
    ids = experiment.items["item_id"].astype(TEXT)
    if not ids.str.startswith(ui.ROW_ID).all() or ids.isin(suite.items["item_id"]).any():
        return experiment
    shown = ui.without_cut_values(experiment).items
    names = ("input", "expected", *(DATA + name for name in experiment.data))
    fields = [name for name in names if _has(shown, name) and _has(suite.items, name)]
    rows, items = _contents(shown, fields), _contents(suite.items, fields)
    found = _matches(rows, items, fields)
    # A row whose value was cut short, or was tagged later, goes by the fields that it has.
    unmatched: dict[frozenset[str], dict[str, Content]] = defaultdict(dict)
    for id in rows.keys() - found.keys():
        unmatched[frozenset(rows[id].keys() - {DATA + "tags"})][id] = rows[id]
    for known in sorted(unmatched, key=lambda known: (-len(known), sorted(known))):
        free = {id: items[id] for id in items.keys() - found.values()}
        found |= _matches(unmatched[known], free, sorted(known))
    if not found:
        message = f"{experiment.name} has no item ids, and no row matches one item of data."
        raise VerifyError("bad_option", message, ui.SHOW_IDS)
    note = (
        f"{experiment.name}: {len(found):,} of {len(ids):,} rows were matched to data by content."
    )
    return replace(_renamed(experiment, found), info=experiment.info.with_notes(note))


def _has(items: pd.DataFrame, name: str) -> bool:
    return name in items and items[name].notna().any()


def _contents(items: pd.DataFrame, fields: list[str]) -> dict[str, Content]:
    contents: dict[str, Content] = {id: {} for id in items["item_id"].tolist()}
    for name in fields:
        for content, value in zip(contents.values(), listed(items[name]), strict=True):
            if cells := as_cells(decoded(value)):
                content[name] = frozenset(cells.items())
    return contents


def _matches(
    rows: dict[str, Content], items: dict[str, Content], fields: list[str]
) -> dict[str, str]:
    """Row id to item id, where the row and the item alone have these values in `fields`."""
    ours, theirs = _unique(rows, fields), _unique(items, fields)
    return {id: theirs[key] for key, id in ours.items() if key in theirs and any(key)}


def _unique(contents: dict[str, Content], fields: Iterable[str]) -> dict[tuple, str]:
    by_key = defaultdict(list)
    for id, content in contents.items():
        by_key[tuple(content.get(name) for name in fields)].append(id)
    return {key: ids[0] for key, ids in by_key.items() if len(ids) == 1}


def _renamed(experiment: Experiment, ids: dict[str, str]) -> Experiment:
    def renamed(frame: pd.DataFrame) -> pd.Series:
        return frame["item_id"].cat.rename_categories(ids).astype(TEXT)

    dtype = id_type(renamed(experiment.items))
    items, runs, checks = (
        frame.assign(item_id=renamed(frame).astype(dtype))
        for frame in (experiment.items, experiment.runs, experiment.checks)
    )
    return replace(experiment, items=in_key_order(items, ["item_id"]), runs=runs, checks=checks)
