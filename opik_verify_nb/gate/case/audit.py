"""A comparison held against a manifest: every finding, in Guardian's order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask, positions, take, truth
from opik_verify_nb.evidence.comparison import Comparison, Side
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.memo import memo
from opik_verify_nb.evidence.pair import SIDES, Pair
from opik_verify_nb.evidence.results import FAIL, MISSING
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.case.codes import CODES, IDENTITY_CODES, Code
from opik_verify_nb.gate.case.manifest import PRESERVE, Manifest
from opik_verify_nb.gate.release.blockers import same_experiment

NONE = -1
FINDINGS = ["code", "side", "item_id", "evaluator", "critical"]


@dataclass(frozen=True, eq=False)
class Marks:
    """One side's results by `item` and evaluator. With repeats, the worst run counts.

    Attributes:
        complete: Whether every run that is due has a usable score.
        failed: Whether any run's score misses the threshold.
        unsuccessful: By `item` alone, whether any run's task is not known to have ended well.
    """

    complete: Mask
    failed: Mask
    unsuccessful: Mask


@dataclass(frozen=True, kw_only=True, eq=False)
class Audit:
    """What a manifest finds in a comparison.

    Attributes:
        pair: The pair, which `with_cases` gave an item for each required case.
        items: The `item` of each of the manifest's cases.
        case: The position in the manifest of each `item`, or `NONE`.
        gaps: The findings about the evidence: `code` (a `Code`), `side`, `item` and `evaluator`,
            each `NONE` where it does not apply.
    """

    manifest: Manifest
    pair: Pair
    items: Ints
    case: Ints
    marks: tuple[Marks, Marks]
    gaps: pd.DataFrame

    @property
    def comparable(self) -> bool:
        return self.gaps.empty

    @cached_property
    def failed(self) -> tuple[Mask, Mask]:
        """For each side, by case and evaluator, whether a score is known to fail."""
        return self.marks[0].failed[self.items], self.marks[1].failed[self.items]

    @cached_property
    def new_failures(self) -> Mask:
        """By case and evaluator, whether the baseline passed and the candidate failed."""
        return self.marks[0].complete[self.items] & ~self.failed[0] & self.failed[1]

    @cached_property
    def critical(self) -> Mask:
        """By `item`, whether it is a critical case."""
        return np.append(self.manifest.cases["critical"].to_numpy(), False)[self.case]

    @cached_property
    def critical_failures(self) -> Mask:
        """By case and evaluator. They are known even where other evidence is lacking."""
        return self.failed[1] & self.critical[self.items, None]

    @cached_property
    def exception(self) -> Ints:
        """By case and evaluator, the position of the reviewed exception, or `NONE`."""
        listed = self.manifest.exceptions
        grid = np.full(self.failed[0].shape, NONE)
        grid[listed["case"], listed["evaluator"]] = np.arange(len(listed))
        return grid

    @cached_property
    def unreviewed(self) -> Mask:
        """By case and evaluator, the baseline's failures that need an exception and lack one."""
        return self.failed[0] & (self.exception == NONE) & (self.manifest.mode == PRESERVE)

    @cached_property
    def blocking(self) -> Mask:
        """By case and evaluator, the candidate's failures that nothing excuses."""
        if self.manifest.mode == PRESERVE:
            return self.new_failures | self.critical_failures
        return self.failed[1]

    @cached_property
    def findings(self) -> pd.DataFrame:
        """`gaps` if there are any, else the findings about scores, in the same columns."""
        if not self.comparable:
            return self.gaps
        grid = np.stack([self.unreviewed.T, self.blocking.T], axis=-1)
        evaluator, case, side = np.nonzero(grid)
        code = np.array([Code.UNREVIEWED_FAILURE, Code.FAILED])[side]
        return _frame([_rows(code, side, self.items[case], evaluator)])

    @cached_property
    def tallies(self) -> pd.DataFrame:
        """One row per evaluator: passes on each side, and new failures. None if not comparable."""
        passes = (~failed for failed in self.failed)
        grids = dict(zip(("baseline_passes", "candidate_passes"), passes, strict=True))
        grids["new_failures"] = self.new_failures
        frame = pd.DataFrame({name: grid.sum(axis=0) for name, grid in grids.items()})
        return frame if self.comparable else frame[:0]

    def named(self, findings: pd.DataFrame) -> pd.DataFrame:
        """Findings as users read them: `FINDINGS`, with whole ids."""
        code, side, item, evaluator = findings.to_numpy().T
        names = [evaluator.name for evaluator in self.manifest.evaluators]
        columns = (
            take(pd.Series(CODES, dtype=TEXT), code),
            take(pd.Series(SIDES, dtype=TEXT), side),
            take(self.pair.ids, item),
            take(pd.Series(names, dtype=TEXT), evaluator),
            np.append(self.critical, False)[item],
        )
        return pd.DataFrame(dict(zip(FINDINGS, columns, strict=True)))


def with_cases(pair: Pair, manifest: Manifest) -> Pair:
    """The pair with an item for each required case, also where neither side has it."""
    required = manifest.cases["case_id"]
    absent = required[positions(required, pair.ids) == NONE]
    if absent.empty:
        return pair
    ids = pd.concat([pair.ids, absent]).sort_values().reset_index(drop=True)
    before, after = (positions(e.items["item_id"], ids) for e in pair.experiments)
    return replace(pair, ids=ids, places=(before, after))


def losses(info: Info) -> list[str]:
    """How to supply what the source has lost, of what a case policy reads."""
    unread = ("tags", "thresholds", "latency", "cost")
    return [how for loss, how in info.losses.items() if loss not in unread]


def is_complete(info: Info) -> bool:
    """Whether the source vouches that no run or result is left out."""
    return info.export_complete and not losses(info) and info.status in (None, "completed")


def evaluator_of(comparison: Comparison, side: Side) -> Ints:
    """For each of a side's results, the position of its evaluator in the policy, or `NONE`."""
    names = pd.Index([evaluator.name for evaluator in comparison.scoring.evaluators], dtype=TEXT)
    return names.get_indexer(comparison.checks)[side.result_check]


def in_source_order(side: Side) -> Ints:
    """The items that have a run, in the order of their first."""
    return pd.unique(side.run_item)


@memo
def audit(comparison: Comparison, manifest: Manifest) -> Audit:
    """Hold a comparison, scored with the manifest's evaluators, against the manifest."""
    pair = comparison.pair
    items = positions(manifest.cases["case_id"], pair.ids)
    assert NONE not in items, "The pair must come from `with_cases`."
    case = np.full(len(pair), NONE)
    case[items] = np.arange(len(items))
    before, after = (_marks(comparison, side) for side in comparison.sides)

    gaps: list[Ints] = []
    wanted = take(manifest.cases["content_sha256"], case)
    for number, (side, marks) in enumerate(zip(comparison.sides, (before, after), strict=True)):
        gaps += _run_gaps(side.experiment.info, number, manifest)
        same = truth(pair.align(number, side.experiment.items["content_sha256"]) == wanted)
        ran, listed = in_source_order(side), case != NONE
        faults = np.column_stack([~same, marks.unsuccessful, ~marks.complete]) & listed[:, None]
        row, column = np.nonzero(np.column_stack([~listed, faults])[ran])
        # The columns are three findings about a case, then one for each of its evaluators.
        codes = np.array([Code.UNEXPECTED, Code.CONTENT, Code.TASK, Code.NO_SCORE])
        gaps.append(_rows(codes[column.clip(max=3)], number, ran[row], (column - 3).clip(NONE)))
        gaps.append(_rows(Code.NO_CASE, number, items[side.present[items] == 0]))
    if same_experiment(*pair.experiments):
        gaps.append(_rows(Code.SAME_RUN))
    return Audit(
        manifest=manifest,
        pair=pair,
        items=items,
        case=case,
        marks=(before, after),
        gaps=_frame(gaps),
    )


def _marks(comparison: Comparison, side: Side) -> Marks:
    size = len(comparison.pair)
    width, evaluator = len(comparison.scoring.evaluators), evaluator_of(comparison, side)

    def by_run(results: Mask) -> Mask:
        grid, rows = np.zeros((len(side.runs), width), bool), results & (evaluator != NONE)
        grid[side.result_run[rows], evaluator[rows]] = True
        return grid

    def runs_by_item(grid: Mask) -> Ints:
        run, column = np.nonzero(grid)
        cells = np.bincount(side.run_item[run] * width + column, minlength=size * width)
        return cells.reshape(size, width)

    scored = by_run(side.results >= FAIL) & ~by_run(side.results == MISSING)
    doubtful = side.crashed | side.experiment.runs["state_unknown"].to_numpy()
    return Marks(
        complete=runs_by_item(scored) == comparison.total[:, None],
        failed=runs_by_item(by_run(side.results == FAIL)) > 0,
        unsuccessful=np.bincount(side.run_item[doubtful], minlength=size) > 0,
    )


def _run_gaps(info: Info, side: int, manifest: Manifest) -> Iterator[Ints]:
    if side == 0 and info.experiment_id != manifest.baseline_run_id:
        yield _rows(Code.BASELINE, side)
    for code, (key, fact) in IDENTITY_CODES.items():
        if getattr(info, fact) != getattr(manifest, key):
            yield _rows(code, side)
    if not is_complete(info):
        yield _rows(Code.EXPORT, side)
    if not (info.application_ref or "").strip():
        yield _rows(Code.APPLICATION, side)
    for number, evaluator in enumerate(manifest.evaluators):
        if info.evaluator_versions.get(evaluator.name) != evaluator.version:
            yield _rows(Code.VERSION, side, evaluator=number)


def _rows(
    code: Ints | int, side: Ints | int = NONE, item: Ints | int = NONE, evaluator: Ints | int = NONE
) -> Ints:
    return np.column_stack(np.broadcast_arrays(code, side, item, evaluator))


def _frame(parts: list[Ints]) -> pd.DataFrame:
    return pd.DataFrame(np.concatenate(parts), columns=["code", "side", "item", "evaluator"])
