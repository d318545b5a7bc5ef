"""Opik's records as an Experiment. The server and every offline form go this one way."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import EDITED, TEXT
from opik_verify_nb.sources.opik.collect import Collected
from opik_verify_nb.sources.opik.content import AS_STORED, item_content
from opik_verify_nb.sources.opik.versions import Plan
from opik_verify_nb.sources.opik.wire import Row, assertion_texts
from opik_verify_nb.sources.values import as_text, data_frame, text_array

_POLICY = ["runs_per_item", "pass_threshold"]


def assemble(
    info: Info,
    collected: Collected,
    plan: Plan,
    *,
    trace_url: Callable[[pd.Series], pd.Series] | None = None,
    latest: Sequence[Row] = (),
) -> Experiment:
    """The Experiment that some records hold.

    Args:
        info: The experiment's identity.
        collected: Its items, runs and results.
        plan: What it set out to do.
        trace_url: Makes links from trace ids.
        latest: The items as the suite's latest version has them, where that is another.

    Raises:
        VerifyError: Runs contradict each other.
    """
    rows, runs = collected.rows, collected.runs
    checks = _with_owed_scores(_with_edits(_once(collected.checks)))
    ids = pd.Series(text_array([row.id for row in rows]))
    content, data = item_content([row.data or {} for row in rows])
    items = content.assign(item_id=ids, **_policies(info.name, ids, rows, runs, plan))
    if collected.task_inputs is not None:
        given = ids.map(collected.task_inputs).astype(TEXT).fillna(AS_STORED)
        traced = runs["has_trace"].groupby(runs["item_id"]).any()
        items["task_input"] = given.where(traced.reindex(ids, fill_value=False).to_numpy())
    if plan.resumable and (replayed := _replayed(items, runs)).any():
        info = info.with_notes(
            f"{info.name} was resumed: {replayed.sum():,} of its runs had crashed or not "
            "finished, and the runs that replaced them are judged."
        )
        runs = runs[~replayed]
        checks = checks.assign(row=runs.index.get_indexer(checks["row"])).query("row >= 0")
        runs = runs.reset_index(drop=True)
    runs = runs.assign(
        state_unknown=~runs["has_trace"],
        duration_ms=runs["duration_ms"].where(runs["has_trace"]),
        trace_url=trace_url(runs["trace_id"]) if trace_url else None,
    )
    return build_experiment(
        replace(
            info,
            # A sample that was not run to its end is short, like any other experiment.
            subset=info.subset or (plan.subset and len(rows) >= (plan.items_total or 0)),
            declared_checks=(*info.declared_checks, *(plan.assertions or ())),
        ),
        items=items,
        runs=runs.drop(columns=["has_trace", *_POLICY]),
        checks=checks,
        data=_described(data, rows),
        latest=_latest_fields(rows, latest) if latest else None,
        tags=pd.DataFrame(
            [(row.id, tags) for row in rows for tags in _written_tags(row)],
            columns=["item_id", "tags"],
        ),
        declared=pd.DataFrame(
            [(row.id, text) for row in rows for text in assertion_texts(row.evaluators)],
            columns=["item_id", "check"],
        ),
    )


def _with_edits(checks: pd.DataFrame) -> pd.DataFrame:
    """A person's value that replaced the judge's stays the run's result, and is marked as such."""
    people = checks["by_person"]
    if not people.any():
        return checks
    alone = people.groupby([checks["row"], checks["check"]]).transform("all")
    edits = alone & checks["check"].isin(checks["check"][~people].unique())
    marks = checks[edits].assign(check=checks["check"][edits].astype(TEXT) + EDITED)
    kept = checks.assign(check=checks["check"].astype(TEXT), by_person=people & ~edits)
    return pd.concat([kept, marks], ignore_index=True)


def _once(checks: pd.DataFrame) -> pd.DataFrame:
    """An assertion that was logged as a score as well counts once, as itself."""
    as_score = checks["logged_as_score"]
    if as_score.all() or not as_score.any():
        return checks
    asserted = (~as_score).groupby([checks["row"], checks["check"]]).transform("any")
    return checks[~(as_score & asserted)]


def _with_owed_scores(checks: pd.DataFrame) -> pd.DataFrame:
    """A metric that raises is logged under its own name, which its scores need not have.

    Such a failure leaves missing every score that other runs have and its run lacks.
    """
    empty = checks["is_score"] & checks["value"].isna()
    if not empty.any():
        return checks
    names = checks.loc[checks["is_score"] & ~empty, ["check"]].drop_duplicates()
    failed = checks[empty & ~checks["check"].isin(names["check"])].drop_duplicates("row")
    owed = failed.drop(columns="check").merge(names, how="cross")
    both = pd.concat([checks, owed], ignore_index=True) if len(owed) else checks
    return both[(np.arange(len(both)) < len(checks)) | ~both.duplicated(["row", "check"])]


def _written_tags(row: Row) -> list[str | None]:
    """Opik's own tags on an item, and those in its data."""
    return [as_text(tags) for tags in (row.tags, row.data and row.data.get("tags")) if tags]


def _described(data: pd.DataFrame, rows: Sequence[Row]) -> pd.DataFrame:
    """The data with the items' descriptions. No task is given one, so it is never the input."""
    texts = [row.description or None for row in rows]
    if not any(texts):
        return data
    name = "item_description" if "description" in data else "description"
    return data.assign(**{name: text_array(texts)}).sort_index(axis=1)


def _latest_fields(rows: Sequence[Row], latest: Sequence[Row]) -> pd.DataFrame:
    """For each of `rows`, its data fields in the latest version, with all its tags as `tags`."""
    by_id = {row.id: row for row in latest}
    now = [by_id.get(row.id) or Row(row.id) for row in rows]
    _, fields = item_content([row.data or {} for row in now])
    written = [{"tags": _all_tags(row)} for row in now]
    return fields.assign(tags=data_frame(written).get("tags"))


def _all_tags(row: Row) -> list[str] | None:
    in_data = (row.data or {}).get("tags") or []
    listed = in_data if isinstance(in_data, list) else [in_data]
    return [str(as_text(tag)) for tag in (*(row.tags or ()), *listed)] or None


def _policies(
    name: str, ids: pd.Series, rows: Sequence[Row], runs: pd.DataFrame, plan: Plan
) -> dict[str, pd.Series]:
    """Each item's execution policy: as stored on its runs, else the item's, else the plan's.

    A resumed run carries the number of runs that remained, so the largest is the item's.

    Raises:
        VerifyError: Runs of one item disagree, so that no threshold can be trusted.
    """
    stored = runs.groupby("item_id")[_POLICY]
    most = stored.max()
    mixed = most.index[(most > stored.min()).any(axis=1)]
    if len(mixed) and not plan.resumable:
        raise VerifyError(
            "unreadable_source",
            f"In {name}, the runs of item {mixed[0]} carry different execution policies.",
            "Run the suite again as a new experiment.",
        )
    most = most.reindex(ids).reset_index(drop=True).astype("Int64")
    for field in _POLICY:
        if most[field].hasnans:
            planned = getattr(plan.policy, field, None) or None
            own = [getattr(row.execution_policy, field, None) or planned for row in rows]
            most[field] = most[field].fillna(pd.Series(own, dtype="Int64"))
    if plan.trials_uncounted and (most["runs_per_item"].fillna(1) == 1).all():
        trials = runs.groupby("item_id")["trace_id"].nunique().to_numpy(int).max(initial=0)
        if trials > 1:
            most.loc[:, :] = trials
    return dict(most.items())


def _replayed(items: pd.DataFrame, runs: pd.DataFrame) -> pd.Series:
    """The runs that `evaluate_resume` made up for: an item's first without an output, as many
    as it has too many. A run that gave an answer is never replaced."""
    declared = runs["item_id"].map(items.set_index("item_id")["runs_per_item"]).astype(float)
    surplus = runs.groupby("item_id")["item_id"].transform("size").astype(float) - declared
    unfinished = runs["output"].isna() & runs["has_trace"]
    return unfinished & (unfinished.groupby(runs["item_id"]).cumsum() <= surplus)
