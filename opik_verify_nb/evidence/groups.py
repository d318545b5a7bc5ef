"""Items in groups, and how each group fared. The gate and every slice count through here."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.results import PASS
from opik_verify_nb.evidence.schema import TEXT

NO_VALUE = "(none)"


@dataclass(frozen=True, eq=False)
class Groups:
    """Memberships: `item[i]` is in `group[i]`, a row of `keys`. An item may be in several.

    `keys` has a text column per field. The items that lack a field have a missing value there.
    """

    item: Ints
    group: Ints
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

    def count(self, items: Mask) -> Ints:
        """How many of `items` each group holds."""
        return np.bincount(self.group[items[self.item]], minlength=len(self.keys))


def usable_keys(pair: Pair) -> list[str]:
    """Every name that `group_by` takes."""
    own = [name for name in ("input", "expected") if pair.known(name).notna().any()]
    return list(dict.fromkeys([*pair.fields, *(["tags"] if len(pair.tags) else []), *own]))


@memo
def find_key(pair: Pair, key: str) -> str | None:
    """The name in `usable_keys` that `key` means, whatever its case or `data.` prefix."""
    names = usable_keys(pair)
    spellings = {name.casefold(): name for name in names} | {name: name for name in names}
    forms = (key, key.casefold(), key.casefold().removeprefix("data."), f"data.{key.casefold()}")
    return next((spellings[form] for form in forms if form in spellings), None)


@memo
def group_by(pair: Pair, name: str) -> Groups:
    """Groups by one of `usable_keys`."""
    if name == "tags":
        untagged = np.flatnonzero(np.bincount(pair.tags["item"], minlength=len(pair)) == 0)
        values = pair.tags["tag"].reindex(range(len(pair.tags) + len(untagged)))
        return group_values(values.rename("tags"), np.append(pair.tags["item"], untagged))
    return group_values(pair.field(name) if name in pair.fields else pair.known(name))


def group_values(values: pd.Series, item: Ints | None = None) -> Groups:
    """Groups by equal values, in their order. `values` is by item unless `item` says whose."""
    group, distinct = pd.factorize(values, sort=True)
    keys = pd.Series(distinct).astype(TEXT)
    if (group < 0).any():
        group, keys = np.where(group < 0, len(keys), group), keys.reindex(range(len(keys) + 1))
    item = np.arange(len(values)) if item is None else item
    return Groups(item, group.astype(np.int64), keys.to_frame(values.name))


def cross(first: Groups, second: Groups) -> Groups:
    """A group for each combination that occurs."""
    both = pd.DataFrame({"item": first.item, "a": first.group}).merge(
        pd.DataFrame({"item": second.item, "b": second.group})
    )
    group, codes = pd.factorize((both["a"] * len(second.keys) + both["b"]).to_numpy(), sort=True)
    rows = zip((first, second), np.divmod(codes, max(len(second.keys), 1)), strict=True)
    keys = pd.concat([groups.keys.take(at).reset_index(drop=True) for groups, at in rows], axis=1)
    return Groups(both["item"].to_numpy(), group.astype(np.int64), keys)


def group_rates(comparison: Comparison, groups: Groups) -> pd.DataFrame:
    """One row per group, over its scored items. A group with none has missing rates."""
    scored = groups.count(comparison.scored)
    before, after = (groups.count(comparison.scored & (s.items == PASS)) for s in comparison.sides)
    divisor = np.where(scored > 0, scored, np.nan)
    return pd.DataFrame(
        {
            "items": scored,
            "baseline_rate": before / divisor,
            "candidate_rate": after / divisor,
            "fixes": groups.count(comparison.fixed),
            "regressions": groups.count(comparison.regressed),
        }
    )
