"""The items that a report names. Each frame is indexed by `item` and ignores row order."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask, distinct, take
from opik_verify_nb.evidence.comparison import Comparison, Side
from opik_verify_nb.evidence.frames import run_tally
from opik_verify_nb.evidence.pair import SIDES, Pair
from opik_verify_nb.evidence.results import FAIL, MISSING
from opik_verify_nb.evidence.schema import TEXT

CRASH = "(the task crashed)"
_TALLIES = ["baseline_runs", "candidate_runs"]
REGRESSIONS = ["item_id", "input", "assertion", "score", "reason", "trace_url", "safety", "flaky"]
REGRESSIONS += _TALLIES
FLAKY = ["item_id", *_TALLIES, "change"]
MISSING_ITEMS = ["item_id", "change", "safety", "why", "trace_url"]
REVIEW_ITEMS = ["item_id", "why", "trace_url"]


def regressions(comparison: Comparison, counted: Mask, safety: Mask) -> pd.DataFrame:
    """Each regression that counts or concerns safety, with one of the candidate's failures."""
    listed = counted | (comparison.regressed & safety)
    frame = _about(comparison, np.flatnonzero(listed))
    frame = frame.assign(
        input=comparison.pair.known("input").array.take(frame.index),
        safety=safety[frame.index],
        flaky=comparison.flaky[frame.index],
    ).join(failures(comparison, listed))
    return frame.sort_values("safety", ascending=False, kind="stable")[REGRESSIONS]


def failures(comparison: Comparison, items: Mask) -> pd.DataFrame:
    """For each of `items` that has one, a failure of the candidate: a crash, else a check."""
    side = comparison.candidate
    runs, checks = side.experiment.runs, side.experiment.checks
    crashes = np.flatnonzero(side.crashed & items[side.run_item])
    rows = np.flatnonzero((side.results == FAIL) & items[side.result_item])
    run = np.append(crashes, side.result_run[rows])
    none = np.full(len(crashes), -1)
    frame = pd.DataFrame(
        {
            "item": side.run_item[run],
            "check": np.append(none, side.result_check[rows]),
            "reason": pd.concat([runs["error"].take(crashes), checks["reason"].take(rows)]).array,
            "trace_url": runs["trace_url"].array.take(run),
            "value": take(checks["value"], np.append(none, rows)),
        }
    )
    frame = frame.sort_values(list(frame)).drop_duplicates("item").set_index("item")
    names = comparison.checks.array.take(frame["check"].to_numpy(), allow_fill=True)
    frame["assertion"] = names.fillna(CRASH)
    limits = {
        e.name: f", {'below the floor' if e.direction == 'higher' else 'above the ceiling'}"
        f" of {e.threshold}"
        for e in comparison.scoring.evaluators
    }
    frame["score"] = frame["value"].astype(TEXT) + frame["assertion"].map(limits).astype(TEXT)
    return frame[["assertion", "score", "reason", "trace_url"]]


def flaky(comparison: Comparison) -> pd.DataFrame:
    items = np.flatnonzero(comparison.flaky)
    rank = np.select([comparison.regressed[items], comparison.fixed[items]], [0, 1], 2)
    return _about(comparison, items[np.argsort(rank, kind="stable")])[FLAKY]


def incomplete_safety(comparison: Comparison, safety: Mask) -> Mask:
    """The safety items with any missing run, unscored ones included."""
    return safety & (np.minimum(*(side.scored for side in comparison.sides)) < comparison.total)


def missing(comparison: Comparison, safety: Mask) -> pd.DataFrame:
    """Missing and unscored items, and safety items with a missing run: safety first."""
    listed = ~comparison.scored | incomplete_safety(comparison, safety)
    frame = _about(comparison, np.flatnonzero(listed))
    why = pd.Series("", frame.index, TEXT)
    for name, side in zip(SIDES, comparison.sides, strict=True):
        lost = lost_checks(comparison, side, listed).drop_duplicates("item").set_index("item")
        check = (
            (' (the check "' + lost["check"] + '" has no result)').reindex(frame.index).fillna("")
        )
        short = comparison.total[frame.index] - side.scored[frame.index]
        tally = run_tally(short, comparison.total[frame.index]).set_axis(frame.index)
        why += (f"The {name} is missing " + tally + " runs" + check + ". ").where(short > 0, "")
    frame["why"] = why.str.strip().mask(comparison.unscored[frame.index], "It has no checks.")
    frame["safety"] = safety[frame.index]
    frame["trace_url"] = _trace_urls(comparison, frame.index.to_numpy(), MISSING)
    return frame.sort_values(["safety", "change"], ascending=[False, True])[MISSING_ITEMS]


def lost_checks(comparison: Comparison, side: Side, items: Mask) -> pd.DataFrame:
    """One row per `item` and `check` that has no result on one of the item's missing runs."""
    width = max(len(comparison.checks), 1)
    open_runs = (side.runs == MISSING) & items[side.run_item]
    owed = np.bincount(side.run_item[open_runs], minlength=len(items))
    own = comparison.item_checks[owed[comparison.item_checks // width] > 0]
    common = np.flatnonzero(owed)[:, None] * width + comparison.common_checks
    due = distinct(np.append(own, common))

    rows = np.flatnonzero(open_runs[side.result_run] & (side.results >= FAIL))
    run, check = np.divmod(distinct(side.result_run[rows] * width + side.result_check[rows]), width)
    given = np.bincount(due.searchsorted(side.run_item[run] * width + check), minlength=len(due))
    item, check = np.divmod(due[given < owed[due // width]], width)
    return pd.DataFrame({"item": item, "check": comparison.checks.array.take(check)})


def review_items(comparison: Comparison, parts: list[pd.DataFrame]) -> pd.DataFrame:
    empty = pd.DataFrame({"item": np.empty(0, np.int64), "why": pd.array([], TEXT)})
    frame = pd.concat([part for part in parts if len(part)] or [empty]).set_index("item")
    items = frame.index.to_numpy()
    frame["item_id"] = take(comparison.pair.ids, items).array
    frame["trace_url"] = _trace_urls(comparison, items, FAIL)
    return frame[REVIEW_ITEMS]


def notes(pair: Pair | None) -> Iterator[str]:
    """What the sources said, and each fact that only one side records."""
    if pair is None:
        return
    reruns = [rerun.candidate for side in pair.reruns for rerun in side]
    for experiment in (*pair.experiments, *reruns):
        yield from experiment.info.notes
    for name, side in zip(SIDES, pair.reruns, strict=True):
        if side:
            names = ", ".join(rerun.candidate.name for rerun in side)
            yield f"Reruns of the {name}, used only to mark flaky items: {names}."
    recorded = [
        {
            "suite": bool(e.info.suite_id or e.info.suite_name),
            "suite version": bool(e.info.suite_version),
            "judge model": bool(e.info.judge_model),
            "inputs": e.items["input"].notna().any(),
            "expected outputs": e.items["expected"].notna().any(),
            "runs per item": e.items["runs_per_item"].notna().any(),
            "pass threshold": e.items["pass_threshold"].notna().any(),
        }
        for e in pair.experiments
    ]
    for name, own, other in zip(SIDES, recorded, recorded[::-1], strict=True):
        if alone := [fact for fact in own if own[fact] and not other[fact]]:
            yield f"Only the {name} records these, so they may differ unseen: {', '.join(alone)}."


def _about(comparison: Comparison, items: Ints) -> pd.DataFrame:
    columns = {"item_id": comparison.pair.ids.array.take(items), "change": comparison.change[items]}
    for name, side in zip(_TALLIES, comparison.sides, strict=True):
        columns[name] = run_tally(side.passed[items], comparison.total[items]).array
    return pd.DataFrame(columns, index=pd.Index(items, name="item"))


def _trace_urls(comparison: Comparison, items: Ints, outcome: int) -> pd.arrays.ArrowStringArray:
    """A trace for each item: of a run that ended in `outcome` if it can, the candidate's first."""
    parts = []
    for rank, side in enumerate(comparison.sides[::-1]):
        rows = np.flatnonzero(np.isin(side.run_item, items))
        part = {"item": side.run_item[rows], "rank": rank + 2 * (side.runs[rows] != outcome)}
        parts.append(pd.DataFrame(part | {"url": side.experiment.runs["trace_url"].array[rows]}))
    links = pd.concat(parts).dropna().sort_values(["item", "rank", "url"]).drop_duplicates("item")
    return links.set_index("item")["url"].reindex(items).array
