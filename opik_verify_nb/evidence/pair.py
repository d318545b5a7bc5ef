"""Two experiments lined up item by item. Nothing here depends on a policy."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from opik_verify_nb.evidence.arrays import Ints, Mask, arrow, positions, take, truth
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.positional import Positional, by_position
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.tags import split_tags

SIDES = ("baseline", "candidate")
_CONTENT = ("input", "expected", "task_input", "content_sha256")
EXECUTION = ("runs_per_item", "pass_threshold")
MISMATCHES = ["item_id", "field", *SIDES]


@dataclass(frozen=True, kw_only=True, eq=False)
class Pair:
    """A baseline and a candidate over the items of either. An `item` is a position in `ids`.

    Attributes:
        ids: Every item id, sorted.
        places: For each side, the `item` of each of its own items.
        reruns: For each side, that side paired with each rerun of the same code.
        redact: Whether what is shown of this pair must leave out content.
    """

    baseline: Experiment
    candidate: Experiment
    ids: pd.Series
    places: tuple[Ints, Ints]
    reruns: tuple[tuple["Pair", ...], tuple["Pair", ...]] = ((), ())
    redact: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def experiments(self) -> tuple[Experiment, Experiment]:
        return self.baseline, self.candidate

    def align(self, side: int, column: pd.Series) -> pd.Series:
        """A column of one side's items, laid out by `item`."""
        if len(column) == len(self):
            return column
        rows = np.full(len(self), -1)
        rows[self.places[side]] = np.arange(len(column))
        return take(column, rows)

    def both(self, name: str) -> tuple[pd.Series, pd.Series]:
        """One of the items' own columns, as each side has it."""
        return self.align(0, self.baseline.items[name]), self.align(1, self.candidate.items[name])

    @memo
    def known(self, name: str) -> pd.Series:
        """One of the items' own columns: the baseline's value, else the candidate's."""
        return _either(*self.both(name))

    @cached_property
    def tags(self) -> pd.DataFrame:
        """One row per `item` and `tag`, from both sides."""
        sides = [
            e.tags.assign(item=place[e.tags["item"].to_numpy()])
            for e, place in zip(self.experiments, self.places, strict=True)
        ]
        if sides[0].equals(sides[1]):
            return sides[0]
        return pd.concat(sides).drop_duplicates().sort_values(["item", "tag"], ignore_index=True)

    def tagged(self, tags: Iterable[str]) -> Mask:
        """The items that carry any of `tags`."""
        return self._tagged(tuple(split_tags(",".join(tags)))).copy()

    @memo
    def _tagged(self, tags: tuple[str, ...]) -> Mask:
        hit = self.tags["tag"].isin(tags)
        return np.bincount(self.tags["item"][hit], minlength=len(self)) > 0

    @cached_property
    def tag_names(self) -> list[str]:
        """Every tag seen, sorted."""
        return sorted(self.tags["tag"].unique().tolist())

    @cached_property
    def fields(self) -> dict[str, tuple[str | None, str | None]]:
        """Each field of item or run data, with its spelling on each side."""
        before, after = ([*e.data, *e.run_data] for e in self.experiments)
        respelled = {name.casefold(): name for name in after if name not in before}
        fields: dict[str, tuple[str | None, str | None]] = {
            name: (name, name if name in after else respelled.get(name.casefold()))
            for name in before
        }
        matched = {spelling for _, spelling in fields.values()}
        return fields | {name: (None, name) for name in after if name not in matched}

    @memo
    def field(self, name: str) -> pd.Series:
        """A field by `item`. Where its values vary, the baseline's is used."""
        return _either(*self._field_sides(name)).rename(name)

    @cached_property
    def data(self) -> pd.DataFrame:
        """The item data by `item`: the fields that vary neither between runs nor sides."""
        varying = {name for e in self.experiments for name in e.run_data}
        columns = {
            name: self.field(name)
            for name, spellings in self.fields.items()
            if varying.isdisjoint(spellings) and not _differ(*self._field_sides(name)).any()
        }
        return pd.DataFrame(columns, index=self.ids.index)

    def _field_sides(self, name: str) -> tuple[pd.Series, pd.Series]:
        def values(side: int) -> pd.Series:
            experiment, spelling = self.experiments[side], self.fields[name][side]
            if spelling is None:
                return pd.Series(index=self.ids.index, dtype=TEXT)
            if spelling in experiment.data:
                return self.align(side, experiment.data[spelling])
            # The least of an item's values, since the order of its rows means nothing.
            least = experiment.runs.sort_values(spelling).drop_duplicates("item").set_index("item")
            return self.align(side, least[spelling].reindex(experiment.items.index))

        return values(0), values(1)

    @cached_property
    def mismatches(self) -> pd.DataFrame:
        """`differences`; where the sides agree, those of the first rerun that does not."""
        pairs = [self, *self.reruns[0], *self.reruns[1]]
        return next((pair for pair in pairs if len(pair.differences)), self).differences

    @cached_property
    def differences(self) -> pd.DataFrame:
        """One row per item and field that differ. A fact known on one side cannot differ."""
        facts = {name: self.both(name) for name in (*_CONTENT, *EXECUTION)}
        if any(len(place) < len(self) for place in self.places):
            facts = {"item": (self._presence(0), self._presence(1))} | facts
        if all(e.info.data_is_content for e in self.experiments):
            facts |= {f"data.{name}": self._field_sides(name) for name in self.fields}
        before, after = facts["content_sha256"]
        # Equal hashes settle it, however each source spells the content.
        unsettled = ~truth(before == after)
        from_table = any(e.info.source == "table" for e in self.experiments)
        parts = []
        for name, (before, after) in facts.items():
            differs = _differ(before, after) & (unsettled | (name in EXECUTION))
            rows = np.flatnonzero(differs)
            if len(rows) and from_table and name in _CONTENT:
                rows = rows[_differ(_as_value(before.iloc[rows]), _as_value(after.iloc[rows]))]
            if len(rows):
                found = self.ids.iloc[rows], name, before.iloc[rows], after.iloc[rows]
                parts.append(pd.DataFrame(dict(zip(MISMATCHES, found, strict=True))).astype(TEXT))
        if not parts:
            return pd.DataFrame({name: pd.array([], TEXT) for name in MISMATCHES})
        return pd.concat(parts).sort_values("item_id", kind="stable", ignore_index=True)

    def _presence(self, side: int) -> pd.Series:
        present = pd.Series("present", self.experiments[side].items.index, TEXT)
        return self.align(side, present).fillna("absent")

    def labels(self, items: Ints) -> list[str]:
        """The ids as a report shows them: under `redact`, those that are content are hashed."""
        if not self.redact:
            return self.ids.array.take(items).tolist()
        ids = self.ids.iloc[items]
        # Prose has spaces or, in scripts that use none, letters beyond ASCII.
        private = truth(ids.str.contains("[^!-~]")) | truth(ids == self.known("input").iloc[items])
        private |= any(e.info.private_ids for e in self.experiments)
        return [
            "#" + hashlib.sha256(text.encode()).hexdigest()[:10] if hide else text
            for text, hide in zip(ids.tolist(), private, strict=True)
        ]


def pair_up(
    baseline: Experiment,
    candidate: Experiment,
    baseline_reruns: Sequence[Experiment] = (),
    candidate_reruns: Sequence[Experiment] = (),
    *,
    redact: bool = False,
) -> Pair:
    """Line two experiments up, and each with its reruns."""
    baseline, candidate = by_position(baseline), by_position(candidate)
    ids, theirs = baseline.items["item_id"], candidate.items["item_id"]
    if arrow(ids).equals(arrow(theirs)):
        places = np.arange(len(ids)), np.arange(len(ids))
    else:
        # Not `ignore_index`, which pandas 2.2 skips where the values are in order already.
        ids = pd.concat([ids, theirs]).drop_duplicates().sort_values().reset_index(drop=True)
        places = positions(baseline.items["item_id"], ids), positions(theirs, ids)
    reruns = (
        tuple(pair_up(baseline, rerun, redact=redact) for rerun in baseline_reruns),
        tuple(pair_up(candidate, rerun, redact=redact) for rerun in candidate_reruns),
    )
    return Pair(
        baseline=baseline, candidate=candidate, ids=ids, places=places, reruns=reruns, redact=redact
    )


def leave_out(pair: Pair, ids: Sequence[str]) -> Pair:
    """The pair without some items. What is left is no longer any one version of the suite."""
    baseline_reruns, candidate_reruns = (
        [_without(rerun.candidate, ids) for rerun in reruns] for reruns in pair.reruns
    )
    sides = _without(pair.baseline, ids), _without(pair.candidate, ids)
    return pair_up(*sides, baseline_reruns, candidate_reruns, redact=pair.redact)


def _without(experiment: Experiment, ids: Sequence[str]) -> Experiment:
    def subset(frame: pd.DataFrame, key: str, keep: Mask) -> pd.DataFrame:
        # The extra slot keeps -1, "every item", as it is.
        kept = frame[np.append(keep, True)[frame[key]]].reset_index(drop=True)
        return kept.assign(**{key: np.append(np.cumsum(keep) - 1, -1)[kept[key]]})

    keep = ~truth(experiment.items["item_id"].isin(ids))
    total = experiment.info.items_total
    total = total and total - int((~keep).sum())
    return Positional(
        keyed=experiment.keyed,
        info=replace(experiment.info, suite_version=None, items_total=total),
        items=experiment.items[keep].reset_index(drop=True),
        data=experiment.data[keep].reset_index(drop=True),
        tags=subset(experiment.tags, "item", keep),
        runs=subset(experiment.runs, "item", keep),
        checks=subset(experiment.checks, "row", keep[experiment.runs["item"]]),
        declared=subset(experiment.declared, "item", keep),
    )


def _as_value(cells: pd.Series) -> pd.Series:
    """Cells without what saving a table changes: 1 may become `1.0`, and true `True` or `TRUE`."""
    lower = cells.str.lower()
    cells = cells.mask(lower.isin(["true", "false"]), lower)
    return cells.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def _alike(before: pd.Series, after: pd.Series) -> tuple[pd.Series, pd.Series]:
    if is_numeric_dtype(before) and is_numeric_dtype(after) and before.dtype != after.dtype:
        return before.astype("Float64"), after.astype("Float64")
    if before.dtype == after.dtype and before.dtype != "category":
        return before, after
    return before.astype(TEXT), after.astype(TEXT)


def _differ(before: pd.Series, after: pd.Series) -> Mask:
    known = before.notna().to_numpy() & after.notna().to_numpy()
    if not known.any():
        return known
    before, after = _alike(before, after)
    return known & truth(before != after)


def _either(before: pd.Series, after: pd.Series) -> pd.Series:
    if not before.hasnans or after.isna().all():
        return before
    if before.isna().all():
        return after
    before, after = _alike(before, after)
    return before.where(before.notna(), after)
