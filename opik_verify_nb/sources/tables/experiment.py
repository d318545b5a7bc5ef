"""A sheet whose headers have their meaning, as an Experiment."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Mask, truth
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import as_key
from opik_verify_nb.evidence.schema import KEYS, RUN_COLUMNS, TEXT
from opik_verify_nb.sources.tables import cells, usual
from opik_verify_nb.sources.tables.conversion import as_text_column
from opik_verify_nb.sources.tables.figures import read_figures
from opik_verify_nb.sources.tables.grouping import Grouping, group_items, numbered, occurrence
from opik_verify_nb.sources.tables.layout import Layout
from opik_verify_nb.sources.tables.quotes import refuse_swallowed_rows
from opik_verify_nb.sources.tables.results import checks_by_column, checks_by_row
from opik_verify_nb.sources.tables.sheet import Sheet
from opik_verify_nb.sources.tables.totals import ends_in_total
from opik_verify_nb.sources.values import as_text, without_images

# Names that the frames of runs use for themselves.
_RESERVED = {"item", "side", "passed", *KEYS, *RUN_COLUMNS}


def table_experiment(sheet: Sheet, layout: Layout) -> Experiment:
    """The experiment in a sheet. It stops at the first fault.

    Raises:
        VerifyError: There are no rows, or a cell cannot be read.
    """
    info = Info(
        name=sheet.path.stem if sheet.path else "table",
        source="table",
        path=str(sheet.path.resolve()) if sheet.path else None,
        private_ids=layout.mapped_id,
    )
    if ends_in_total(sheet, layout):
        sheet = replace(sheet, frame=sheet.frame.iloc[:-1])
        info = info.with_notes(f"{info.name}: the last row is a total, and was left out.")
    if sheet.frame.empty:
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label} has a header and no rows.",
            "Give a table with one row per run of an item.",
        )
    refuse_swallowed_rows(sheet, layout)
    ids, by_item = group_items(sheet, layout.ids)
    key = as_key(ids)
    tags = [
        pd.DataFrame({"item_id": key[by_item.group], "tags": as_text_column(sheet.frame[h]).array})
        for h in layout.tags
    ]
    checks: list[pd.DataFrame] = []
    if "check" in layout.ours:
        sheet, layout, by_item, checks = checks_by_row(sheet, layout, by_item)
    checks += checks_by_column(sheet, layout)
    if "passed" in layout.ours:
        info = replace(info, declared_checks=("passed",))

    runs = {"item_id": key[by_item.group], **_run_columns(sheet, layout)}
    crashed = pd.notna(runs["error"]) if "error" in runs else np.zeros(len(sheet.frame), bool)
    figures, info = read_figures(sheet, layout, crashed, info)
    items, parts = _item_columns(sheet, layout, by_item, runs.get("run"))
    data, run_data, info = _data(sheet, layout, by_item, info)
    frame = pd.DataFrame(runs | figures | parts | run_data, copy=False)
    return build_experiment(
        info,
        items=pd.DataFrame({"item_id": key, **items}),
        runs=_parts_told_apart(frame, list(parts), by_item) if parts else frame,
        checks=pd.concat(checks, ignore_index=True) if checks else None,
        data=pd.DataFrame(data, index=ids.index),
        tags=pd.concat(tags) if tags else None,
    )


def _run_columns(sheet: Sheet, layout: Layout) -> dict[str, Any]:
    ours = {name: sheet.frame[header] for name, header in layout.ours.items()}
    runs: dict[str, pd.Series] = {}
    if "run" in ours:
        labels = ours["run"] if ours["run"].dtype == "Int64" else cells.typed(sheet, ours["run"])
        if labels.dtype != "Int64":
            labels = cells.present(ours["run"])
        elif not labels.hasnans:
            labels = labels.astype("int64")
        runs["run"] = labels
    if (output := _output(sheet, layout)) is not None:
        # A column with nothing in it says that the task gave nothing, which its absence does not.
        blank = "output" in ours and not output.count()
        runs["output"] = output.fillna("") if blank else without_images(output)
    for header in layout.errors:
        errors = cells.errors(sheet, sheet.frame[header])
        runs["error"] = runs["error"].fillna(errors) if "error" in runs else errors
    for link in ("trace_id", "trace_url"):
        if link in ours:
            runs[link] = cells.present(ours[link])
    return {name: values.array for name, values in runs.items()}


def _output(sheet: Sheet, layout: Layout) -> pd.Series | None:
    """The whole answer. Equal text with other tool calls is another answer."""
    header, of_calls = layout.ours.get("output"), layout.extra.get("tool_calls")
    text = as_text_column(sheet.frame[header]) if header else None
    if of_calls is None or cells.holds_numbers(sheet.frame[of_calls]):
        return text
    calls = cells.present(sheet.frame[of_calls])
    calls = "tool_calls: " + calls.mask(truth(calls == "[]"))
    return calls if text is None else (text + "\n\n" + calls).fillna(text).fillna(calls)


def _item_columns(
    sheet: Sheet, layout: Layout, by_item: Grouping, run_labels: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns of `items`, and each row's own content where an item's rows differ in it."""
    ours = {name: sheet.frame[header] for name, header in layout.ours.items()}
    items: dict[str, Any] = {}
    parts = {}
    for name in ("pass_threshold", "runs_per_item", "content_sha256"):
        if name in ours:
            items[name] = _declared_once(sheet, ours[name], name, by_item)
    repeats = pd.Series(pd.NA, range(len(by_item.first)), "boolean")
    if run_labels is not None:
        repeats[~by_item.any(pd.isna(run_labels))] = True
    for name in ("input", "expected"):
        if name in ours:
            items[name], varied = _content(ours[name], by_item)
            repeats[varied] = False
            if varied.any():
                parts[f"run.{name}"] = cells.content(ours[name]).array
    return items | {"repeats": repeats}, parts


def _declared_once(sheet: Sheet, written: pd.Series, name: str, by_item: Grouping) -> pd.Series:
    """A setting of the item. It may be written on any of the item's rows, but not in two ways."""
    values = cells.trimmed(written) if name == "content_sha256" else cells.counts(sheet, written)
    sheet.refuse(
        written,
        by_item.disagrees(values),
        "differs from an earlier row of the same item",
        f"Give all the runs of an item the same {name}.",
    )
    return by_item.first_filled(values)


def _content(written: pd.Series, by_item: Grouping) -> tuple[pd.Series, Mask]:
    """Each item's text, and which items have several: those get a sorted JSON list."""
    content = cells.content(written.take(by_item.first))
    uneven = by_item.any(by_item.differs(written))[by_item.group]
    if not uneven.any():
        return content, np.zeros(len(content), bool)
    pairs = pd.DataFrame({"item": by_item.group[uneven], "text": cells.content(written[uneven])})
    pairs = pairs.dropna().drop_duplicates()
    several = pairs.duplicated("item", keep=False)
    lists = pairs[several].sort_values("text").astype({"text": object}).groupby("item")["text"]
    listed = lists.agg(list).map(as_text).astype(TEXT)
    chosen = pd.concat([pairs[~several].set_index("item")["text"], listed])
    return chosen.reindex(content.index).fillna(content), content.index.isin(listed.index)


def _parts_told_apart(runs: pd.DataFrame, content: list[str], by_item: Grouping) -> pd.DataFrame:
    """A conversation's turns share a run label or a trace, and are no copies of each other."""
    for name in [name for name in ("run", "trace_id") if name in runs]:
        shared = numbered(by_item.group, runs[name])
        parts = Grouping.of(numbered(shared, *(runs[column] for column in content)))
        place = pd.Series(occurrence(shared[parts.first])[parts.group]).where(runs[name].notna(), 0)
        if name == "trace_id":
            runs[name] = runs[name].mask(place > 0)
        elif place.any():
            runs[name] = runs[name].astype(TEXT) + "/" + (place + 1).astype(TEXT)
    return runs


def _data(
    sheet: Sheet, layout: Layout, by_item: Grouping, info: Info
) -> tuple[dict[str, pd.Series], dict[str, Any], Info]:
    """The user's own columns: item data where each item has one value, else run data."""
    data, run_data = {}, {}
    for field, header in sorted(layout.extra.items()):
        written = sheet.frame[header]
        if header in layout.tags:
            continue
        if not (varied := _varied_items(written, by_item)):
            data[field] = cells.data_values(sheet, written.take(by_item.first))
            continue
        name = f"data.{field}" if field in _RESERVED else field
        run_data[name] = cells.data_values(sheet, written).array
        # So few suggest a slip, and the user will look for the column among the item's data.
        if varied <= max(1, len(by_item.first) // 20) and header not in layout.scores.values():
            info = info.with_notes(
                f"{info.name}: the column {field!r} differs between the runs of only {varied:,} "
                "of the items, which makes it run data and not item data."
            )
    unread = {*layout.undeclared} - {*layout.scores.values(), *layout.tags}
    possible = (
        field
        for field, header in sorted(layout.extra.items())
        if header in unread and usual.could_be_score(header, sheet.frame[header])
    )
    return data, run_data, replace(info, possible_scores=tuple(possible))


def _varied_items(written: pd.Series, by_item: Grouping) -> int:
    """How many items have runs that differ in this column, padding aside."""
    rows = by_item.differs(written)
    if rows.any() and written.dtype == TEXT:
        rows = by_item.differs(cells.trimmed(written))
    return int(by_item.any(rows).sum())
