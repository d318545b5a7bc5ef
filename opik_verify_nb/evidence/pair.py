"""Two experiments lined up item by item. Nothing here depends on a policy."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import positions, take
from opik_verify_nb.evidence.differences import (
    CONTENT,
    EXECUTION,
    BothSides,
    alike,
    differ,
    differences,
    either,
)
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.keyed import (
    as_lists,
    as_rows,
    codes_among,
    count_by_item,
    id_type,
    per_row,
    with_ids,
)
from opik_verify_nb.evidence.schema import (
    CHECK_COLUMNS,
    DATA,
    RUN_COLUMNS,
    RUNS,
    SIDES,
    TEXT,
    column_for,
)

_SIDE = pd.CategoricalDtype(SIDES)


@dataclass(frozen=True)
class Choice:
    """How the baseline was chosen.

    Attributes:
        unapproved: Why nobody has approved it, and the next step that ends that.
        by_date: Whether dates alone say which of the two it is.
        newer: Whether it is the newer of the two, which the caller gave in that order.
    """

    unapproved: tuple[str, str] | None = None
    by_date: bool = False
    newer: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Pair:
    """A baseline and a candidate over the items of either. All frames share their keys' types.

    Attributes:
        items: One row per `item_id`, sorted: `input`, `expected`, `runs_per_item` and
            `pass_threshold` as the baseline has them, else the candidate; `repeats`; both sides'
            `tags`.
        data: For each row of `items`, the fields that vary neither between runs nor sides.
        runs: One row per `side`, `item_id` and `run`, with the other fields.
        checks: One row per result, with its `check`.
        fields: The names of all fields, in `data` or in `runs`.
        differences: One row per item and field on which the sides disagree.
        reruns: For each side, that side paired with each rerun of the same code.
        fields_withheld: In a redacted copy, how many fields were taken out.
    """

    baseline: Experiment
    candidate: Experiment
    items: pd.DataFrame
    data: pd.DataFrame
    runs: pd.DataFrame
    checks: pd.DataFrame
    fields: tuple[str, ...]
    differences: pd.DataFrame
    reruns: tuple[tuple[Pair, ...], tuple[Pair, ...]] = ((), ())
    choice: Choice = Choice()
    fields_withheld: int = 0

    def __len__(self) -> int:
        return len(self.items)

    @property
    def experiments(self) -> tuple[Experiment, Experiment]:
        return self.baseline, self.candidate

    @property
    def ids(self) -> pd.Series:
        return self.items["item_id"]

    @cached_property
    def tags(self) -> pd.DataFrame:
        """One row per `item_id` and `tag`, from both sides."""
        return as_rows(self.items, "tags", "tag")

    @cached_property
    def run_counts(self) -> pd.DataFrame:
        """For each row of `items`, how many runs each side holds."""
        side = self.runs["side"].array
        return pd.DataFrame({name: count_by_item(self.runs, side == name) for name in SIDES})

    @property
    def partial(self) -> bool:
        """Whether the candidate, as a rerun, leaves out over a tenth of its side's items.

        Its items were then chosen for their results, so it does not measure the suite's noise.
        """
        before, after = (self.run_counts[side] > 0 for side in SIDES)
        return bool(10 * (before & ~after).sum() > before.sum())

    @property
    def tag_names(self) -> list[str]:
        """Every tag seen, sorted."""
        return sorted(self.tags["tag"].unique().tolist())

    @property
    def mismatches(self) -> pd.DataFrame:
        """`differences`; where the sides agree, those of the first rerun that does not."""
        pairs = [self, *self.reruns[0], *self.reruns[1]]
        return next((pair for pair in pairs if len(pair.differences)), self).differences

    def field(self, name: str) -> pd.Series:
        """One of `fields` as a column of `items`. Where its values vary, the baseline's least."""
        if name in self.data:
            return self.data[name]
        column = column_for(name, RUNS)
        runs = self.runs[["side", "item_id", column]].dropna().sort_values(["side", column])
        return aligned(runs.drop_duplicates("item_id"), column, self.ids.dtype).rename(name)


def pair_up(
    baseline: Experiment,
    candidate: Experiment,
    baseline_reruns: Sequence[Experiment] = (),
    candidate_reruns: Sequence[Experiment] = (),
    *,
    required: pd.Series | None = None,
) -> Pair:
    """Line two experiments up, and each with its reruns. `required` ids are items in any case."""
    sides = baseline, candidate
    ids = _id_type(sides, required)
    item_id = pd.Series(pd.Categorical.from_codes(np.arange(len(ids.categories)), dtype=ids))

    def both(column: str) -> BothSides:
        return aligned(baseline.items, column, ids), aligned(candidate.items, column, ids)

    facts = {name: both(name) for name in (*CONTENT, *EXECUTION)}
    items = {name: either(*facts[name]) for name in ("input", "expected", *EXECUTION)}
    # Parts on either side are parts, and one side's word is enough that the rest are repeats.
    first, second = both("repeats")
    items |= {"repeats": either(first, second) & either(second, first)}
    items |= {"tags": _tags(*both("tags"), item_id)}

    spellings = _spellings(baseline, candidate)
    fields = {
        name: (_field(baseline, before, ids), _field(candidate, after, ids))
        for name, (before, after) in spellings.items()
    }
    by_run = {*baseline.run_data, *candidate.run_data}
    data = {
        name: either(*values)
        for name, values in fields.items()
        if by_run.isdisjoint(spellings[name]) and differ(*values) is None
    }
    if any(len(e.items) < len(item_id) for e in sides):
        facts = {"item": (_presence(baseline, ids), _presence(candidate, ids))} | facts
    if all(e.info.data_is_content for e in sides):
        facts |= {f"{DATA}{name}": values for name, values in fields.items() if name not in data}

    runs = _stack([e.runs for e in sides], ids, ["run"], RUN_COLUMNS)
    for name in (name for name in fields if name not in data):
        values = [_by_run(e, own) for e, own in zip(sides, spellings[name], strict=True)]
        runs[column_for(name, RUNS)] = _joined(*values)
    return Pair(
        baseline=baseline,
        candidate=candidate,
        items=pd.DataFrame({"item_id": item_id} | items, copy=False),
        data=pd.DataFrame(data or None, index=item_id.index, copy=False),
        runs=runs,
        checks=_stack([e.checks for e in sides], ids, ["run", "check"], CHECK_COLUMNS),
        fields=tuple(fields),
        differences=differences(item_id, facts, any(e.info.source == "table" for e in sides)),
        reruns=(
            tuple(_with_rerun(baseline, rerun, ids) for rerun in baseline_reruns),
            tuple(_with_rerun(candidate, rerun, ids) for rerun in candidate_reruns),
        ),
    )


def _with_rerun(side: Experiment, rerun: Experiment, ids: pd.CategoricalDtype) -> Pair:
    """A side and a rerun over the items `ids`. The rerun may lack any of them."""
    lacks_some = len(side.items) < len(ids.categories)
    pair = pair_up(side, rerun, required=pd.Series(ids.categories) if lacks_some else None)
    rows = pair.differences
    unrun = (rows["field"] == "item") & (rows["candidate"] == "absent")
    return replace(pair, differences=rows[~unrun].reset_index(drop=True))


def each_changed(pair: Pair, change: Callable[[Experiment], Experiment]) -> Pair:
    """The pair of what `change` makes of each experiment; the same pair if it changes none."""
    groups = [pair.experiments, *([rerun.candidate for rerun in side] for side in pair.reruns)]
    sides, *reruns = changed = [[change(experiment) for experiment in group] for group in groups]
    if changed == list(map(list, groups)):
        return pair
    return replace(pair_up(sides[0], sides[1], *reruns), choice=pair.choice)


def leave_out(pair: Pair, ids: Collection[str]) -> Pair:
    """The pair without some items. What is left is no longer any one version of the suite."""

    def without(experiment: Experiment) -> Experiment:
        own = experiment.items["item_id"].cat.categories
        kept = pd.CategoricalDtype(own[~own.isin(ids)])
        total = experiment.info.items_total
        total = total and total - (len(own) - len(kept.categories))
        return Experiment(
            info=replace(experiment.info, suite_version=None, items_total=total),
            items=with_ids(experiment.items, kept),
            runs=with_ids(experiment.runs, kept),
            checks=with_ids(experiment.checks, kept),
        )

    return each_changed(pair, without)


def aligned(rows: pd.DataFrame, column: str, ids: pd.CategoricalDtype) -> pd.Series:
    """A column with at most one row for each item, as a column of the items `ids`."""
    own = rows["item_id"].array
    if len(own) == len(ids.categories) and (own.codes[1:] > own.codes[:-1]).all():
        return rows[column].set_axis(pd.RangeIndex(len(own)))
    return take(rows[column], positions(pd.Series(ids.categories), rows["item_id"]))


def _id_type(sides: Sequence[Experiment], required: pd.Series | None) -> pd.CategoricalDtype:
    first, second = (e.items["item_id"].dtype for e in sides)
    if required is None and first.categories.equals(second.categories):
        return first
    ids = [pd.Series(first.categories), pd.Series(second.categories), required]
    return id_type(pd.concat(ids).drop_duplicates())


def _tags(before: pd.Series, after: pd.Series, item_id: pd.Series) -> pd.Series:
    if before.array.equals(after.array):
        return before
    sides = pd.DataFrame(
        {"item_id": item_id.array.take(np.tile(item_id.index, 2)), "tags": _joined(before, after)}
    )
    return as_lists(as_rows(sides, "tags", "tag"), "tag")


def _presence(experiment: Experiment, ids: pd.CategoricalDtype) -> pd.Series:
    present = experiment.items[["item_id"]].assign(item="present").astype({"item": TEXT})
    return aligned(present, "item", ids).fillna("absent")


def _spellings(baseline: Experiment, candidate: Experiment) -> dict[str, list[str | None]]:
    """Each field of item or run data, with its spelling on each side."""
    before, after = ([*e.data, *e.run_data] for e in (baseline, candidate))
    exact, own = set(after), set(before)
    respelled = {name.casefold(): name for name in after if name not in own}
    fields = {
        name: [name, name if name in exact else respelled.get(name.casefold())] for name in before
    }
    matched = {spelling for _, spelling in fields.values()}
    return fields | {name: [None, name] for name in after if name not in matched}


def _field(experiment: Experiment, name: str | None, ids: pd.CategoricalDtype) -> pd.Series:
    """One side's item data as a column of `items`. Run data has no one value there."""
    if f"{DATA}{name}" in experiment.items and name is not None:
        return aligned(experiment.items, f"{DATA}{name}", ids)
    return pd.Series(index=pd.RangeIndex(len(ids.categories)), dtype=TEXT)


def _by_run(experiment: Experiment, name: str | None) -> pd.Series:
    if name is None:
        return pd.Series(index=experiment.runs.index, dtype=TEXT)
    if name in experiment.run_data:
        return experiment.runs[name]
    return per_row(experiment.items[f"{DATA}{name}"], experiment.runs)


def _joined(before: pd.Series, after: pd.Series) -> pd.Series:
    """One side's column, then the other's. A side with no values takes the other's type."""
    if before.dtype != after.dtype:
        if not before.count():
            before = take(after, np.full(len(before), -1))
        elif not after.count():
            after = take(before, np.full(len(after), -1))
        if before.dtype.kind != after.dtype.kind or before.dtype.kind in "OM":
            before, after = alike(before, after)
    return pd.concat([before, after], ignore_index=True)


def _stack(
    frames: list[pd.DataFrame], ids: pd.CategoricalDtype, keys: list[str], names: Collection[str]
) -> pd.DataFrame:
    """The baseline's rows, then the candidate's, with a `side` and keys of one type."""
    side = np.repeat(np.array([0, 1], np.int8), [len(frame) for frame in frames])
    item = np.concatenate([codes_among(frame["item_id"], ids) for frame in frames])
    columns = {
        "side": pd.Categorical.from_codes(side, dtype=_SIDE, validate=False),
        "item_id": pd.Categorical.from_codes(item, dtype=ids, validate=False),
    }
    columns |= {key: _united([frame[key].array for frame in frames]) for key in keys}
    columns |= {n: pd.concat([frame[n] for frame in frames], ignore_index=True) for n in names}
    return pd.DataFrame(columns, copy=False)


def _united(sides: list[pd.Categorical]) -> pd.Categorical:
    known = [side.categories for side in sides if len(side.categories)] or [sides[0].categories]
    if known[0].dtype != known[-1].dtype:
        sides = [side.rename_categories(side.categories.astype(TEXT)) for side in sides]
        known = [side.categories for side in sides]
    dtype = pd.CategoricalDtype(known[0].union(known[-1]), sides[0].ordered)
    codes = [side.set_categories(dtype.categories).codes for side in sides]
    return pd.Categorical.from_codes(np.concatenate(codes), dtype=dtype, validate=False)
