"""A table with a row per item-run, as an Experiment."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from opik_verify_nb.evidence.arrays import Ints, Mask, arrow, take, truth
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import RUN_COLUMNS, TEXT
from opik_verify_nb.sources.tables import cells
from opik_verify_nb.sources.tables.columns import Layout, check_results, find_layout
from opik_verify_nb.sources.tables.sheet import Sheet
from opik_verify_nb.sources.tables.totals import ends_in_total
from opik_verify_nb.sources.values import as_text

# Names that the frames of runs use for themselves.
_RESERVED = {"item", "item_id", "run", "side", "passed", *RUN_COLUMNS}


@dataclass(frozen=True)
class _Grouping:
    """Which item each row belongs to, and one row of each item."""

    ids: pd.Series
    item: Ints
    first: Ints

    def differs(self, column: pd.Series) -> Mask:
        """Which rows differ from their item's first. An empty cell differs from a full one."""
        if len(self.first) == len(self.item):
            return np.zeros(len(self.item), bool)
        own = arrow(column)
        first = own.take(self.first[self.item])
        unequal = pc.not_equal(own, first)
        return pc.coalesce(unequal, pc.xor(own.is_null(), first.is_null())).to_numpy()


def read_table(sheet: Sheet, columns: Mapping[str, str]) -> Experiment:
    """Read a sheet that holds one experiment.

    Raises:
        VerifyError: A column is lacking or unclear, or a cell cannot be read.
    """
    layout = find_layout(sheet.label, list(sheet.frame), columns)
    check_results(sheet.label, layout)
    return _experiment(sheet, layout)


def read_item_table(sheet: Sheet, columns: Mapping[str, str]) -> Experiment:
    """Read a sheet for its items' data and tags; it needs no results.

    Without a tags column it does not say that the items have none, so it has that loss.
    """
    # The mapping was written for the results; it applies here where it fits.
    fitting = {ours: theirs for ours, theirs in columns.items() if theirs in sheet.frame}
    layout = find_layout(sheet.label, list(sheet.frame), fitting)
    items = _experiment(sheet, layout)
    if "data.tags" in sheet.frame and "tags" not in sheet.frame:
        # What a suite's `to_json()` writes, which is the items' data alone.
        gap = Gap(Fact.ITEM_TAGS, Remedy.ADD_TAGS_COLUMN, lost=False)
        return replace(items, info=items.info.with_gaps(gap))
    if _tag_headers(layout):
        return items
    return replace(items, info=items.info.with_gaps(Gap(Fact.TAGS, Remedy.ADD_TAGS_COLUMN)))


def _tag_headers(layout: Layout) -> list[str]:
    named = [*layout.ours.items(), *layout.extra.items()]
    return [header for name, header in named if name.lower() in {"tags", "tag"}]


def _experiment(sheet: Sheet, layout: Layout) -> Experiment:
    name, notes = sheet.path.stem if sheet.path else "table", []
    if ends_in_total(sheet, layout):
        sheet = replace(sheet, frame=sheet.frame.iloc[:-1])
        notes.append(f"{name}: the last row is a total, and was left out.")
    if sheet.frame.empty:
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label} has a header and no rows.",
            "Give a table with one row per run of an item.",
        )
    ours = {column: sheet.frame[header] for column, header in layout.ours.items()}
    grouping = _group(sheet, ours["item_id"])
    runs = {"item": grouping.item, **_run_columns(sheet, ours)}

    items = {"item_id": grouping.ids}
    for column in ("pass_threshold", "runs_per_item", "content_sha256"):
        if column in ours:
            items[column] = _declared_once(sheet, ours[column], column, grouping)
    for column in ("input", "expected"):
        if column in ours:
            items[column], varied = _content(ours[column], grouping)
            if varied:
                runs[f"run.{column}"] = ours[column].array
                notes.append(
                    f"{name}: {column} differs between the runs of an item ({varied:,} in all), "
                    "so such an item lists every one."
                )

    data, tagged = {}, _tag_headers(layout)
    for field, header in sorted(layout.extra.items()):
        written = sheet.frame[header]
        if header in tagged:
            continue
        if varied := _varied_items(written, grouping):
            runs[f"data.{field}" if field in _RESERVED else field] = cells.typed(
                sheet, written
            ).array
            # So few suggest a slip, and the user will look for the column among the item's data.
            if varied <= max(1, len(grouping.ids) // 20):
                notes.append(
                    f"{name}: the column {field!r} differs between the runs of only {varied:,} "
                    "of the items, which makes it run data and not item data."
                )
        else:
            data[field] = cells.typed(sheet, written.take(grouping.first))
    tags = [pd.DataFrame({"item": grouping.item, "tags": sheet.frame[h].array}) for h in tagged]

    info = Info(
        name=name,
        source="table",
        path=str(sheet.path.resolve()) if sheet.path else None,
        private_ids=layout.mapped_id,
        notes=tuple(notes),
    )
    return build_experiment(
        info,
        items=pd.DataFrame(items),
        runs=pd.DataFrame(runs, copy=False),
        checks=_checks(sheet, ours, layout.scores),
        data=pd.DataFrame(data, index=grouping.ids.index),
        tags=pd.concat(tags) if tags else None,
        declared=pd.DataFrame({"item": [-1], "check": ["passed"]}) if "passed" in ours else None,
    )


def _group(sheet: Sheet, written: pd.Series) -> _Grouping:
    item, spellings = pd.factorize(written, use_na_sentinel=False)
    ids = cells.trimmed(cells.plain_lines(pd.Series(spellings)))
    sheet.refuse(
        written, ids.isna().to_numpy()[item], "is no id", "Give the row an id, or remove it."
    )
    # Different items would become the runs of one, where a pass hides a failure.
    sheet.refuse(
        written,
        truth(ids.str.fullmatch(r"\d[.,]\d+[eE]\+\d\d"))[item],
        "is an id that was rounded as a number",
        "Export the table again, and keep the ids as text.",
    )
    if not ids.array.equals(spellings.array):
        sheet.refuse(
            written,
            ids.duplicated().to_numpy()[item],
            "differs from another id only in its padding",
            "Write the two alike if they are one item, or else give one of them another id.",
        )
    first = np.empty(len(ids), np.int64)
    first[item[::-1]] = np.arange(len(item))[::-1]
    return _Grouping(ids, item, first)


def _run_columns(sheet: Sheet, ours: Mapping[str, pd.Series]) -> dict[str, object]:
    runs: dict[str, pd.Series] = {}
    if "run" in ours:
        labels = cells.typed(sheet, ours["run"])
        if labels.dtype != "Int64":
            labels = cells.present(ours["run"])
        elif not labels.hasnans:
            labels = labels.astype("int64")
        runs["run"] = labels
    if "output" in ours:
        runs["output"] = ours["output"]
    if "error" in ours:
        runs["error"] = cells.errors(sheet, ours["error"])
    for link in ("trace_id", "trace_url"):
        if link in ours:
            runs[link] = cells.present(ours[link])
    figures = [("duration_s", "duration_ms", 1000), ("duration_ms", "duration_ms", 1)]
    for column, figure, factor in [*figures, ("cost", "cost", 1)]:
        if column in ours:
            runs[figure] = pd.Series(cells.number_text(sheet, ours[column])[0] * factor)
    return {column: values.array for column, values in runs.items()}


def _declared_once(sheet: Sheet, written: pd.Series, column: str, grouping: _Grouping) -> pd.Series:
    """A setting of the item. It may be written on any of the item's rows, but not in two ways."""
    values = cells.trimmed(written) if column == "content_sha256" else cells.counts(sheet, written)
    values = values.reset_index(drop=True)
    filled = np.flatnonzero(values.notna())[::-1]
    rows = np.full(len(grouping.ids), -1)
    rows[grouping.item[filled]] = filled
    sheet.refuse(
        written,
        truth(values != take(values, rows[grouping.item])),
        "differs from an earlier row of the same item",
        f"Give all the runs of an item the same {column}.",
    )
    return take(values, rows)


def _varied_items(written: pd.Series, grouping: _Grouping) -> int:
    """How many items have runs that differ in this column, padding aside."""
    if not grouping.differs(written).any():
        return 0
    return int(
        np.count_nonzero(np.bincount(grouping.item[grouping.differs(cells.trimmed(written))]))
    )


def _content(written: pd.Series, grouping: _Grouping) -> tuple[pd.Series, int]:
    """Each item's text, and how many items have several: those get a sorted JSON list."""
    content = cells.trimmed(cells.plain_lines(written.take(grouping.first)))
    uneven = np.isin(grouping.item, grouping.item[grouping.differs(written)])
    if not uneven.any():
        return content, 0
    texts = cells.trimmed(cells.plain_lines(written[uneven]))
    pairs = pd.DataFrame({"item": grouping.item[uneven], "text": texts}).dropna().drop_duplicates()
    several = pairs.duplicated("item", keep=False)
    lists = pairs[several].sort_values("text").astype({"text": object}).groupby("item")["text"]
    listed = lists.agg(list).map(as_text).astype(TEXT)
    chosen = pd.concat([pairs[~several].set_index("item")["text"], listed])
    return chosen.reindex(content.index).fillna(content), len(listed)


def _checks(
    sheet: Sheet, ours: Mapping[str, pd.Series], scores: Mapping[str, str]
) -> pd.DataFrame | None:
    if "passed" in ours and "passed" in scores:
        raise VerifyError(
            "unreadable_source",
            f"{sheet.label} has both a check and a score named 'passed'.",
            f"Rename the column {scores['passed']!r}.",
        )
    results: dict[str, dict[str, object]] = {}
    reason = {"reason": ours["reason"].array} if "reason" in ours else {}
    if "passed" in ours:
        results["passed"] = {"passed": cells.flags(sheet, ours["passed"]), **reason}
        reason = {}
    for name, header in scores.items():
        values, text = cells.number_text(sheet, sheet.frame[header], score=True)
        results[name] = {"value": values, "exact": cells.lost_digits(values, text), **reason}
    if not results:
        return None
    names, length = sorted(results), len(sheet.frame)
    checks = pd.concat([pd.DataFrame(results[name], copy=False) for name in names])
    codes = np.repeat(np.arange(len(names)), length)
    return checks.assign(
        row=np.tile(np.arange(length), len(names)),
        check=pd.Categorical.from_codes(codes, names),
        is_score=np.array([name in scores for name in names])[codes],
    )
