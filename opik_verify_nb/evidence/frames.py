"""The tidy frames that users read. Each can be limited to some items, so a page is cheap."""

import numpy as np
import pandas as pd
import pyarrow as pa

from opik_verify_nb.evidence.arrays import Ints, Mask, arrow, take
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.pair import SIDES, Pair
from opik_verify_nb.evidence.results import FAIL, PASS, SHOWN, Outcomes
from opik_verify_nb.evidence.schema import TEXT

_RUN_FACTS = ["error", "duration_ms", "cost", "output", "trace_url"]
RUNS = ["side", "item_id", "run", "passed", *_RUN_FACTS]
CHECKS = ["side", "item_id", "run", "check", "passed", "value", "reason", "gates"]
ITEMS = [
    "item_id",
    "baseline_passed",
    "candidate_passed",
    "baseline_runs_passed",
    "baseline_runs_total",
    "candidate_runs_passed",
    "candidate_runs_total",
    "change",
    "flaky",
    "safety",
    "tags",
    "input",
    "expected",
]


def runs_frame(comparison: Comparison, items: Ints | None = None) -> pd.DataFrame:
    """One row per item-run of both sides, with any run data. `passed` is null if missing."""
    pair, wanted, parts = comparison.pair, _wanted(comparison, items), []
    for index, side in enumerate(comparison.sides):
        experiment, rows = side.experiment, np.flatnonzero(wanted[side.run_item])
        runs = experiment.runs.take(rows).reset_index(drop=True)
        part = runs[["item_id", "run", *_RUN_FACTS]].assign(passed=_nullable(side.runs[rows]))
        for name, spellings in pair.fields.items():
            if name not in pair.data and (own := spellings[index]) is not None:
                values = (
                    runs[own] if own in runs else take(experiment.data[own], runs["item"].values)
                )
                part[_own_name(name, RUNS)] = values
        parts.append(_in_order(part, side.run_item[rows]))
    return _stack(parts, RUNS)


def checks_frame(comparison: Comparison, items: Ints | None = None) -> pd.DataFrame:
    """One row per result. A score with no pass mark has a null `passed` and `gates` false."""
    wanted, parts = _wanted(comparison, items), []
    for side in comparison.sides:
        rows = np.flatnonzero(wanted[side.result_item])
        checks = side.experiment.checks.take(rows).reset_index(drop=True)
        part = side.experiment.runs[["item_id", "run"]].take(checks["row"]).reset_index(drop=True)
        part = part.assign(
            check=comparison.checks.array.take(side.result_check[rows]),
            passed=_nullable(side.results[rows]),
            value=checks["value"],
            reason=checks["reason"],
            gates=side.results[rows] != SHOWN,
        )
        parts.append(_in_order(part, side.result_item[rows]))
    return _stack(parts, CHECKS)


def items_frame(comparison: Comparison, safety: Mask, items: Ints | None = None) -> pd.DataFrame:
    """One row per item with its data fields, indexed by `item` and in the order of `items`."""
    pair = comparison.pair
    columns = {"item_id": pair.ids}
    for name, side in zip(SIDES, comparison.sides, strict=True):
        columns[f"{name}_passed"] = _nullable(side.items)
        columns[f"{name}_runs_passed"] = side.passed
        columns[f"{name}_runs_total"] = comparison.total
    columns |= {"change": comparison.change, "flaky": comparison.flaky, "safety": safety}
    columns |= {name: pair.known(name) for name in ("input", "expected")}
    columns["tags"] = _tag_lists(pair)
    data = {_own_name(name, ITEMS): values for name, values in pair.data.items()}
    frame = pd.DataFrame({name: columns[name] for name in ITEMS} | data, copy=False)
    frame = frame.copy() if items is None else frame.take(items)
    # Plain lists, since pandas cannot write Arrow's list type to Parquet and read it back.
    frame["tags"] = pd.Series(pa.array(frame["tags"].array).to_pylist(), frame.index, object)
    return frame


def run_tally(passed: Ints, total: Ints) -> pd.Series:
    """Runs passed, as `2/3`."""
    return pd.Series(passed).astype(TEXT) + "/" + pd.Series(total).astype(TEXT)


def _tag_lists(pair: Pair) -> pd.arrays.ArrowExtensionArray:
    ends = np.append(0, np.cumsum(np.bincount(pair.tags["item"], minlength=len(pair))))
    lists = pa.LargeListArray.from_arrays(ends, arrow(pair.tags["tag"]).combine_chunks())
    return pd.arrays.ArrowExtensionArray(lists)


def _nullable(outcomes: Outcomes) -> pd.arrays.BooleanArray:
    return pd.arrays.BooleanArray(outcomes == PASS, outcomes < FAIL)


def _own_name(name: str, ours: list[str]) -> str:
    return f"data.{name}" if name in ours else name


def _wanted(comparison: Comparison, items: Ints | None) -> Mask:
    wanted = np.zeros(len(comparison.pair), bool)
    wanted[slice(None) if items is None else items] = True
    return wanted


def _in_order(part: pd.DataFrame, item: Ints) -> pd.DataFrame:
    return part.take(np.lexsort((pd.factorize(part["run"], sort=True)[0], item)))


def _stack(parts: list[pd.DataFrame], ours: list[str]) -> pd.DataFrame:
    side = pd.Categorical.from_codes(np.repeat([0, 1], [len(part) for part in parts]), SIDES)
    filled = [part for part in parts if len(part)] or parts[:1]
    frame = pd.concat(filled, ignore_index=True).assign(side=side)
    return frame[[*ours, *(name for name in frame if name not in ours)]]
