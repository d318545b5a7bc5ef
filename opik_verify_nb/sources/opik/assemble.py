"""The frames of one live experiment, from the columns of its comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.opik.content import AS_STORED, item_content
from opik_verify_nb.sources.opik.versions import Plan
from opik_verify_nb.sources.opik.wire import Row, assertion_texts
from opik_verify_nb.sources.values import as_text, text_array

POLICY_FIELDS = ("runs_per_item", "pass_threshold")


@dataclass(frozen=True, kw_only=True)
class Items:
    """Some rows as frames. Experiments that ran the same rows share them."""

    rows: Sequence[Row]
    content: pd.DataFrame
    data: pd.DataFrame
    tags: pd.DataFrame
    declared: list[tuple[int, str]]


def item_frames(rows: Sequence[Row]) -> Items:
    content, data = item_content([row.data or {} for row in rows])
    tags = [
        (item, as_text(written))
        for item, row in enumerate(rows)
        for written in (row.tags, row.data and row.data.get("tags"))
        if written
    ]
    return Items(
        rows=rows,
        content=content.assign(item_id=pd.array([row.id for row in rows], dtype=TEXT)),
        data=_described(data, rows),
        tags=pd.DataFrame(tags, columns=["item", "tags"]),
        declared=[
            (item, text)
            for item, row in enumerate(rows)
            if row.evaluators
            for text in assertion_texts(row.evaluators)
        ],
    )


def _described(data: pd.DataFrame, rows: Sequence[Row]) -> pd.DataFrame:
    """The data with the items' descriptions. No task is given one, so it is never the input."""
    texts = [row.description or None for row in rows]
    if not any(texts):
        return data
    name = "item_description" if "description" in data else "description"
    return data.assign(**{name: text_array(texts)}).sort_index(axis=1)


def declared_checks(items: Items, plan: Plan) -> pd.DataFrame:
    everywhere = [(-1, text) for text in plan.assertions or ()]
    return pd.DataFrame(everywhere + items.declared, columns=["item", "check"])


def task_inputs(runs: pd.DataFrame, kept: Ints, differing: dict[int, str]) -> pd.Series:
    """Each item's `task_input`; missing where none of its traces is left to show it."""
    texts = np.full(len(kept), None)
    texts[runs["item"].to_numpy()[runs["has_trace"].to_numpy()]] = AS_STORED
    texts[np.searchsorted(kept, list(differing))] = list(differing.values())
    return pd.Series(texts, dtype=TEXT)


def item_policies(name: str, items: Items, runs: pd.DataFrame, plan: Plan) -> dict[str, np.ndarray]:
    """Each item's execution policy: as stored on its runs, else the item's, else the plan's.

    Raises:
        VerifyError: Runs of one item disagree, so that no threshold can be trusted.
    """
    item, policies = runs["item"].to_numpy(), {}
    for field in POLICY_FIELDS:
        stored = runs[field].to_numpy(float)
        known = ~np.isnan(stored)
        values = np.full(len(items.rows), np.nan)
        values[item[known]] = stored[known]
        if len(mixed := item[known & (values[item] != stored)]):
            first = min(items.rows[position].id for position in mixed)
            raise VerifyError(
                "unreadable_source",
                f"In {name}, the runs of item {first} carry different execution policies.",
                "Run the suite again as a new experiment.",
            )
        for position in np.flatnonzero(np.isnan(values)).tolist():
            own = getattr(items.rows[position].execution_policy, field, None)
            values[position] = own or getattr(plan.policy, field, None) or np.nan
        policies[field] = values
    return policies
