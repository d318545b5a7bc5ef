"""The search for slices that fell, with an allowance for having looked at so many."""

from dataclasses import dataclass, field
from html import escape

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtr

from opik_verify_nb.analysis.keys import CHECK, key_groups, shown_fields, slice_fields
from opik_verify_nb.analysis.memory import remembered
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.arrays import Floats, Ints, Mask
from opik_verify_nb.evidence.experiment import TEXT
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.wording import count, listing

__all__ = ["find_slices", "shown_fields", "shown_slices", "slice_fields", "slice_items"]

SLICES = {"slice": TEXT, "items": int, "fixes": int, "regressions": int, "p_adjusted": float}
TRIALS = 1999
FEWEST_FLIPS = 3
MOST_FINDINGS, MOST_LEADS = 20, 3
# Past this many memberships of flips in slices, a bound stands in for the sign flips.
MOST_SIMULATED = 50_000
# A pair of fields must score this much higher to be named in place of one field.
_PAIR_HANDICAP = 1.15
_TIE = 1e-4


class Slices(pd.DataFrame):
    """A DataFrame that is displayed under a sentence on what it shows, `attrs["note"]`."""

    def __repr__(self) -> str:
        return self.attrs.get("note", "") + (f"\n{super().__repr__()}" if len(self) else "")

    def _repr_html_(self) -> str:
        table = super()._repr_html_() if len(self) else ""
        note = escape(self.attrs.get("note", ""))
        return f'<p class="tex2jax_ignore mathjax_ignore">{note}</p>{table or ""}'


@dataclass(frozen=True)
class _Search:
    finding: str
    rows: list[tuple[str, int, int, int, float]] = field(default_factory=list)
    members: dict[str, Ints] = field(default_factory=dict)
    approximate: bool = False


def find_slices(decision: Decision) -> pd.DataFrame:
    """The slices of one or two fields that fell by more than chance, worst first.

    If none did, it holds the few that came closest, and says so when displayed. `p_adjusted` is
    the chance that any slice falls this far when a flip is as likely a fix as a regression.
    """
    return _frame(_search(decision, tuple(slice_fields(decision))))


def shown_slices(decision: Decision) -> pd.DataFrame:
    """`find_slices` as a view may show it: under `redact`, over tags and the subgroup key."""
    return _frame(_search(decision, _shown(decision)))


def slice_items(decision: Decision, label: str) -> Ints:
    """The positions of the items in a slice that was found; none for any other label."""
    for fields in (_shown(decision), tuple(slice_fields(decision))):
        if label in (members := _search(decision, fields).members):
            return members[label].copy()
    return np.empty(0, np.int64)


def _shown(decision: Decision) -> tuple[str, ...]:
    fields = shown_fields(decision) if decision.redact else slice_fields(decision)
    return tuple(name for name in fields if name != CHECK)


def _frame(search: _Search) -> Slices:
    frame = pd.DataFrame(search.rows, columns=list(SLICES)).astype(SLICES)
    slices = Slices(frame.assign(stands_out=frame["p_adjusted"] <= ALPHA))
    leads = len(slices) and not slices["stands_out"].any()
    note = search.finding + (" Those listed only came closest." if leads else "")
    slices.attrs = {"finding": search.finding, "note": note, "approximate": search.approximate}
    return slices


@remembered
def _search(decision: Decision, fields: tuple[str, ...]) -> _Search:
    comparison = decision.comparison
    if comparison is None:
        return _Search("The verdict is blocked, so there are no slices.")
    if not comparison.regressed.any():
        return _Search("No item regressed, so no slice fell and nothing stands out from chance.")
    if not fields:
        unless = " that may be shown" if decision.redact else ""
        return _Search(f"There is no field to slice by: none{unless} splits the items into groups.")
    labels, holds = _conditions(decision, fields)
    flipped = np.flatnonzero(comparison.fixed | comparison.regressed)
    fell = np.where(comparison.regressed[flipped], 1.0, -1.0)
    flips = holds.tocsr()[flipped].tocsc()
    first, second, size, net = _tally(flips, fell)
    score = net / np.sqrt(size)

    approximate = bool(size.sum() > MOST_SIMULATED)
    maxima = None if approximate else _chance_maxima(flips[:, first] * flips[:, second], size)
    chosen = _distinct_falls(flips, fell, first, second, net, score, size, maxima)
    rows, members = [], {}
    for at, p in sorted(chosen.items(), key=lambda found: -score[found[0]]):
        label = " & ".join(labels[list(dict.fromkeys((first[at], second[at])))])
        items = members[label] = _both(holds, first[at], second[at])
        masks = comparison.scored, comparison.fixed, comparison.regressed
        scored, fixes, regressions = (int(mask[items].sum()) for mask in masks)
        rows.append((label, scored, fixes, regressions, p))
    standing = sum(p <= ALPHA for p in chosen.values())
    return _Search(_finding(standing, fields, approximate), rows, members, approximate)


def _conditions(decision: Decision, fields: tuple[str, ...]) -> tuple[np.ndarray, sparse.csc_array]:
    """Each `field=value`, and a matrix of which items (rows) meet which (columns)."""
    labels, columns = [], []
    for name in fields:
        groups = key_groups(decision, name)
        shape = len(decision.applied[0].pair), len(groups.keys)
        holds = sparse.csc_array(
            (np.ones(len(groups.item), np.float32), (groups.item, groups.group)), shape
        )
        # Lacking a field can be what sets items apart; having no tag says nothing of them.
        kept = np.flatnonzero(groups.keys.iloc[:, 0].notna() | (name != "tags"))
        labels.append(groups.labels(named=True).to_numpy(object)[kept])
        columns.append(holds[:, kept])
    return np.concatenate(labels), sparse.hstack(columns, format="csc")


def _tally(flips: sparse.csc_array, fell: Floats) -> tuple[Ints, Ints, Floats, Floats]:
    """Every slice with enough flips: its two conditions, its flips and its net regressions.

    A single condition is paired with itself.
    """
    fixes, regressions = (part.T @ part for part in (flips[fell < 0], flips[fell > 0]))
    # One complex matrix keeps the two counts of a slice in step.
    both = sparse.triu(regressions + 1j * fixes, format="csr").sorted_indices().tocoo()
    size, net = both.data.real + both.data.imag, both.data.real - both.data.imag
    kept = size >= FEWEST_FLIPS
    return both.row[kept], both.col[kept], size[kept].astype(float), net[kept].astype(float)


def _chance_maxima(slices: sparse.csc_array, size: Floats) -> Floats:
    """The highest score of any slice, in each of many trials that give every flip a random sign."""
    rng, scale = np.random.default_rng(0), np.sqrt(size, dtype=np.float32)[:, None]
    rows, maxima = slices.T.tocsr(), []
    for trials in np.array_split(np.arange(TRIALS), 1 + max(rows.shape) // 500):
        signs = rng.integers(0, 2, (rows.shape[1], len(trials)), bool).astype(np.float32) * 2 - 1
        maxima.append((rows @ signs / scale).max(axis=0, initial=-np.inf))
    return np.concatenate(maxima)


def _adjusted(score: float, sizes: tuple[Floats, Ints], maxima: Floats | None) -> float:
    """The chance that any slice scores this high, by trial or by the sum over slices.

    The sum of exact binomial tails is an upper bound, and resolves what the trials cannot.
    """
    size, slices = sizes
    most_fixes = np.floor((size - (score - _TIE) * np.sqrt(size)) / 2)
    able = most_fixes >= 0
    bound = float(slices[able] @ bdtr(most_fixes[able], size[able].astype(int), 0.5))
    by_trial = 1 if maxima is None else (1 + (maxima >= score - _TIE).sum()) / (1 + TRIALS)
    return float(min(bound, by_trial))


def _distinct_falls(
    flips: sparse.csc_array,
    fell: Floats,
    first: Ints,
    second: Ints,
    net: Floats,
    score: Floats,
    size: Floats,
    maxima: Floats | None,
) -> dict[int, float]:
    """The slices to report, each with its adjusted p."""
    sizes = np.unique(size, return_counts=True)
    merit = score / np.where(first == second, 1, _PAIR_HANDICAP)
    best = np.flatnonzero(net > 1)
    best = best[np.argsort(-score[best], kind="stable")][:500]
    levels = {level: _adjusted(level, sizes, maxima) for level in set(score[best])}
    p = {int(at): levels[score[at]] for at in best}
    standing = [at for at in p if p[at] <= ALPHA]
    chosen: dict[int, float] = {}
    told: Mask = np.zeros(len(fell), bool)
    for at in sorted(standing or p, key=lambda at: -merit[at]):
        rows = _both(flips, first[at], second[at])
        # A slice that owes half of its fall to those already named is the same finding.
        if 2 * fell[rows[~told[rows]]].sum() > net[at]:
            chosen[at], told[rows] = p[at], True
            if len(chosen) == (MOST_FINDINGS if standing else MOST_LEADS):
                break
    return chosen


def _both(holds: sparse.csc_array, first: int, second: int) -> Ints:
    rows = (holds.indices[holds.indptr[at] : holds.indptr[at + 1]] for at in (first, second))
    return np.intersect1d(*rows, assume_unique=True).astype(np.int64)  # type: ignore[call-overload]


def _finding(standing: int, fields: tuple[str, ...], approximate: bool) -> str:
    searched = f"by {listing(fields)}" + ("; singly and in pairs" if len(fields) > 1 else "")
    if standing:
        note = f"{count(standing, 'slice')} fell by more than chance (searched {searched})."
    else:
        note = f"Nothing stands out from chance (searched {searched})."
    if approximate:
        note += " At this size the adjusted p is approximate: an upper bound."
    return note
