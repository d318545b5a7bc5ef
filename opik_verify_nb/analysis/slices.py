"""The search for slices that fell, with an allowance for having looked at so many."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import bdtr

from opik_verify_nb.analysis.group_keys import key_groups, membership_matrix, slice_fields
from opik_verify_nb.analysis.noise import items_fell
from opik_verify_nb.analysis.statistics import ALPHA
from opik_verify_nb.evidence.arrays import Floats, Ints, Mask
from opik_verify_nb.evidence.outcomes import is_tested_fix
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.decision import Blocked, Decision, Outcome
from opik_verify_nb.gate.wording import count, listing

SLICES = {"slice": TEXT, "items": int, "fixes": int, "regressions": int, "p_adjusted": float}
TRIALS = 1999
FEWEST_FLIPS = 3
MOST_FINDINGS, MOST_LEADS = 20, 3
# Past this many memberships of flips in slices, a bound stands in for the sign flips.
MOST_SIMULATED = 50_000
# Pairs grow with the square of the fields, so those past this many are searched only singly.
MOST_PAIRED = 50
# A pair of fields needs this much more merit to be named in place of one field.
_PAIR_HANDICAP = 1.2
_MOST_WEIGHED = 500
_TIE = 1e-4


@dataclass(frozen=True, eq=False)
class Search:
    """What a search found.

    Attributes:
        finding: The result in a sentence.
        rows: The slices, with the values of `SLICES`.
        masks: The items in each slice, by its label.
        approximate: Whether `p_adjusted` is an upper bound.
    """

    finding: str
    rows: list[tuple[str, int, int, int, float]] = field(default_factory=list)
    masks: dict[str, pd.Series] = field(default_factory=dict)
    approximate: bool = False

    @property
    def table(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.rows, columns=list(SLICES)).astype(SLICES)
        slices = frame.assign(stands_out=frame["p_adjusted"] <= ALPHA)
        leads = len(slices) and not slices["stands_out"].any()
        note = self.finding + (" Those listed only came closest." if leads else "")
        slices.attrs = {"finding": self.finding, "note": note, "approximate": self.approximate}
        return slices


@dataclass(frozen=True, eq=False)
class _Tally:
    """Every slice with enough flips. Arrays are by slice, but for `regressed`.

    Attributes:
        flips: Which flipped items (rows) meet which conditions (columns).
        regressed: Which of those items regressed.
        first: A condition of the slice.
        second: Its other condition, or the same again.
        size: Its flips.
        net: Its regressions less its fixes.
        score: `net` over the root of `size`.
    """

    flips: sparse.csc_array
    regressed: Mask
    first: Ints
    second: Ints
    size: Floats
    net: Floats
    score: Floats

    def rows(self, holds: sparse.csc_array, at: int) -> Ints:
        """The rows of a matrix of conditions that are in one slice."""
        ends = (holds.indptr[n : n + 2] for n in (self.first[at], self.second[at]))
        one, other = (holds.indices[start:stop] for start, stop in ends)
        return one[np.isin(one, other, kind="table")].astype(np.int64)


def find_slices(outcome: Outcome) -> pd.DataFrame:
    """The slices of one or two fields that fell by more than chance, worst first.

    If none did, it holds the few that came closest, and its note says so. `p_adjusted` is
    the chance that any slice falls this far when a flip is as likely a fix as a regression.
    """
    return search(outcome).table


def search(decision: Outcome) -> Search:
    """`find_slices`, with the items in each slice."""
    if isinstance(decision, Blocked):
        return Search("The verdict is blocked, so there are no slices.")
    comparison = decision.comparison
    if decision.withheld:
        return Search("Slices are withheld while the decision is inconclusive.")
    if not comparison.regressed.any():
        return Search("No item regressed, so no slice fell and nothing stands out from chance.")
    withheld = ""
    if hidden := decision.pair.fields_withheld:
        withheld = f"Redaction withheld {count(hidden, 'field')} from the slice search, so a slice "
        withheld += "may have fallen unseen. `find_slices()` searches every field."
    if not (fields := tuple(slice_fields(decision))):
        none = "There is no field to slice by: each has one value, or too many to search."
        return Search(withheld or none)
    labels, holds, paired = _conditions(decision, fields)
    flipped = np.flatnonzero(is_tested_fix(comparison.items) | comparison.regressed)
    tally = _tally(holds.tocsr()[flipped].tocsc(), comparison.regressed.to_numpy()[flipped], paired)
    approximate = bool(tally.size.sum() > MOST_SIMULATED)
    chosen = _distinct_falls(tally, holds, None if approximate else _chance_maxima(tally))
    rows, members = [], {}
    for at, p in sorted(chosen.items(), key=lambda found: -tally.score[found[0]]):
        label = " & ".join(labels[list(dict.fromkeys((tally.first[at], tally.second[at])))])
        inside = members[label] = pd.Series(comparison.items.index.isin(tally.rows(holds, at)))
        masks = comparison.scored, comparison.fixed, comparison.regressed
        scored, fixes, regressions = (int((mask & inside).sum()) for mask in masks)
        rows.append((label, scored, fixes, regressions, p))
    standing = sum(p <= ALPHA for p in chosen.values())
    finding = _finding(standing, fields, approximate)
    if withheld:
        searched = finding if standing else f"No slice by {listing(fields)} stands out."
        finding = f"{withheld} {searched}"
    if standing and items_fell(comparison):
        finding += " The whole suite fell, so a slice may have fallen no further than the rest."
    return Search(finding, rows, members, approximate)


def _conditions(
    decision: Decision, fields: tuple[str, ...]
) -> tuple[np.ndarray, sparse.csc_array, int]:
    """Each `field=value`, which items (rows) meet which (columns), and how many are paired."""
    labels, columns = [], []
    for name in fields:
        groups = key_groups(decision, name)
        holds = membership_matrix(groups)
        # Lacking a field can be what sets items apart; having no tag says nothing of them.
        kept = np.flatnonzero(groups.keys.iloc[:, 0].notna() | (name != "tags"))
        labels.append(groups.labels(named=True).to_numpy(object)[kept])
        columns.append(holds[:, kept])
    return (
        np.concatenate(labels),
        sparse.hstack(columns, format="csc"),
        sum(map(len, labels[:MOST_PAIRED])),
    )


def _tally(flips: sparse.csc_array, regressed: Mask, paired: int) -> _Tally:
    def counted(part: sparse.csc_array) -> sparse.csr_array:
        """The flips in each pair of the first conditions, and on the diagonal in each alone."""
        first, alone = part[:, :paired], part[:, paired:].sum(axis=0)
        diagonal = sparse.dia_array(([alone], [0]), shape=(len(alone), len(alone)))
        return sparse.csr_array(sparse.block_diag([first.T @ first, diagonal]))

    fixes, regressions = counted(flips[~regressed]), counted(flips[regressed])
    # One complex matrix keeps the two counts of a slice in step.
    both = sparse.triu(regressions + 1j * fixes, format="csr").sorted_indices().tocoo()
    kept = both.data.real + both.data.imag >= FEWEST_FLIPS
    counts = both.data[kept].astype(complex)
    size, net = counts.real + counts.imag, counts.real - counts.imag
    return _Tally(flips, regressed, both.row[kept], both.col[kept], size, net, net / np.sqrt(size))


def _chance_maxima(tally: _Tally) -> Floats:
    """The highest score of any slice, in each of many trials that give every flip a random sign."""
    rng, scale = np.random.default_rng(0), np.sqrt(tally.size, dtype=np.float32)[:, None]
    rows, maxima = (tally.flips[:, tally.first] * tally.flips[:, tally.second]).T.tocsr(), []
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
    tally: _Tally, holds: sparse.csc_array, maxima: Floats | None
) -> dict[int, float]:
    """The slices to report, each with its adjusted p."""
    sizes, score, net = np.unique(tally.size, return_counts=True), tally.score, tally.net
    best = np.flatnonzero(net > 1)
    best = best[np.argsort(-score[best], kind="stable")][:_MOST_WEIGHED]
    levels = {level: _adjusted(level, sizes, maxima) for level in set(score[best])}
    p = {int(at): levels[score[at]] for at in best}
    standing = [at for at in p if p[at] <= ALPHA]

    def merit(at: int) -> float:
        """Of two slices that tell of one fall, the denser and the simpler is the better name."""
        handicap = 1 if tally.first[at] == tally.second[at] else _PAIR_HANDICAP
        density = net[at] / len(tally.rows(holds, at))
        return score[at] * density**0.25 / handicap

    chosen: dict[int, float] = {}
    untold = np.where(tally.regressed, 1, -1)
    for at in sorted(standing or list(p)[:MOST_FINDINGS], key=merit, reverse=True):
        rows = tally.rows(tally.flips, at)
        # A slice that owes half of its fall to those already named is the same finding.
        if 2 * untold[rows].sum() > net[at]:
            chosen[at], untold[rows] = p[at], 0
            if len(chosen) == (MOST_FINDINGS if standing else MOST_LEADS):
                break
    return chosen


def _finding(standing: int, fields: tuple[str, ...], approximate: bool) -> str:
    searched = f"by {listing(fields)}" + ("; singly and in pairs" if len(fields) > 1 else "")
    if len(fields) > MOST_PAIRED:
        searched += f", but the last {count(len(fields) - MOST_PAIRED, 'field')} only singly"
    if standing:
        note = f"{count(standing, 'slice')} fell by more than chance (searched {searched})."
    else:
        note = f"Nothing stands out from chance (searched {searched})."
    if approximate:
        note += " At this size the adjusted p is approximate: an upper bound."
    return note
