"""Items in groups, and how each group fared. The gate and every slice count through here."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.keyed import count_by_item, join_on_item, row_in
from opik_verify_nb.evidence.outcomes import is_scored, is_tested_fix, passing
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT

NO_VALUE = "(none)"


@dataclass(frozen=True, eq=False)
class Groups:
    """Which items are in which groups. An item may be in several.

    Attributes:
        members: One row per `item_id` and `group`; per `check` too, where groups hold checks.
        keys: One row per group, indexed by `group`, with a text column per field. The items that
            lack a field have a missing value there.
    """

    members: pd.DataFrame
    keys: pd.DataFrame

    def labels(self, named: bool = False) -> pd.Series:
        """Each group in words: its value, or `field=value & field=value`."""
        named = named or self.keys.shape[1] > 1
        columns = []
        for name, values in self.keys.items():
            # Keep the items that lack the field apart from those whose value is this very word.
            text = values.replace(NO_VALUE, f'"{NO_VALUE}"').fillna(NO_VALUE)
            columns.append(f"{name}=" + text if named else text)
        return columns[0].str.cat(columns[1:], sep=" & ") if columns[1:] else columns[0]

    def sums(self, rows: pd.DataFrame, **columns: pd.Series) -> pd.DataFrame:
        """Each group's sum of `columns`, which are columns of `rows`: items, or their checks."""
        on = [name for name in self.members if name != "group"]
        table = pd.DataFrame(columns).take(row_in(rows, self.members, on))
        sums = table.groupby(self.members["group"].to_numpy()).sum()
        return sums.reindex(self.keys.index, fill_value=0)

    def holding(self, groups: pd.Index) -> pd.Series:
        """A column of `items`: whether the item is in any of `groups`."""
        return count_by_item(self.members, self.members["group"].isin(groups)) > 0


def usable_keys(pair: Pair) -> list[str]:
    """Every name that `group_by` takes."""
    own = [name for name in ("input", "expected") if pair.items[name].count()]
    return list(dict.fromkeys([*pair.fields, *(["tags"] if len(pair.tags) else []), *own]))


def find_key(pair: Pair, key: str) -> str | None:
    """The name in `usable_keys` that `key` means, whatever its case or `data.` prefix."""
    if key in pair.data:
        return key
    names = usable_keys(pair)
    spellings = {name.casefold(): name for name in names} | {name: name for name in names}
    ways_written = (
        key,
        key.casefold(),
        key.casefold().removeprefix("data."),
        f"data.{key.casefold()}",
    )
    return next((spellings[way] for way in ways_written if way in spellings), None)


def group_by(pair: Pair, name: str) -> Groups:
    """Groups by one of `usable_keys`."""
    if name == "tags":
        untagged = pair.items.loc[count_by_item(pair.tags) == 0, ["item_id"]]
        rows = pd.concat([pair.tags, untagged], ignore_index=True)
        return group_values(rows[["item_id"]], rows["tag"].rename("tags"))
    values = pair.field(name) if name in pair.fields else pair.items[name]
    return group_values(pair.items[["item_id"]], values)


def group_values(rows: pd.DataFrame, values: pd.Series) -> Groups:
    """`rows` of keys, grouped by their equal `values`, in those values' order."""
    group, distinct = pd.factorize(values, sort=True)
    keys = pd.Series(distinct).astype(TEXT)
    if (group < 0).any():
        group, keys = np.where(group < 0, len(keys), group), keys.reindex(range(len(keys) + 1))
    return Groups(rows.assign(group=group), keys.to_frame(values.name))


def cross(first: Groups, second: Groups) -> Groups:
    """A group for each combination that occurs."""
    both = join_on_item(first.members, second.members)
    combined = both.pop("group") * len(second.keys) + both.pop("group_too")
    group, codes = pd.factorize(combined.to_numpy(), sort=True)
    rows = zip((first, second), np.divmod(codes, max(len(second.keys), 1)), strict=True)
    keys = pd.concat([groups.keys.take(at).reset_index(drop=True) for groups, at in rows], axis=1)
    return Groups(both.assign(group=group), keys)


def group_rates(rows: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    """One row per group, over its scored `rows`. A group with none has missing rates."""
    table = groups.sums(
        rows,
        items=is_scored(rows),
        baseline_rate=passing(rows, "baseline"),
        candidate_rate=passing(rows, "candidate"),
        fixes=rows["change"] == "fixed",
        regressions=rows["change"] == "regressed",
        flaky=rows["flaky"],
        tested_fixes=is_tested_fix(rows),
    )
    rates = table[["baseline_rate", "candidate_rate"]].div(table["items"], axis=0)
    return table.assign(**rates)
