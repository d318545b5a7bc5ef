"""Which flips are the application's, and which may be the judge's."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Mask, truth
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.results import FAIL, PASS

HESITATIONS = (
    "ambiguous",
    "arguably",
    "borderline",
    "cannot determine",
    "could be interpreted",
    "could go either way",
    "debatable",
    "difficult to determine",
    "hard to say",
    "hard to tell",
    "not sure",
    "uncertain",
    "unclear",
    "unsure",
)


@dataclass(frozen=True, eq=False)
class Unchanged:
    """Flips on an output that both sides gave.

    Attributes:
        items: The flipped items where one side passed and the other failed the same output.
        hesitant: Those of them where the judge's reason also hesitates.
    """

    items: Mask
    hesitant: Mask


# Several criteria ask, and each what-if asks again, about the same comparison.
_found: WeakKeyDictionary[Comparison, Unchanged] = WeakKeyDictionary()


def unchanged_outputs(comparison: Comparison) -> Unchanged:
    if comparison not in _found:
        _found[comparison] = _find(comparison)
    return _found[comparison]


def attributed_flips(comparison: Comparison) -> tuple[Mask, Mask]:
    """The fixes and the regressions, without those that a hesitant judge accounts for."""
    kept = ~unchanged_outputs(comparison).hesitant
    return comparison.fixed & kept, comparison.regressed & kept


def _find(comparison: Comparison) -> Unchanged:
    flipped, parts = comparison.fixed | comparison.regressed, []
    found = Unchanged(np.zeros_like(flipped), np.zeros_like(flipped))
    for index, side in enumerate(comparison.sides):
        outputs = side.experiment.runs["output"]
        usable = flipped[side.run_item] & (side.runs >= FAIL) & outputs.notna().to_numpy()
        run = np.flatnonzero(usable)
        if not len(run):
            return found
        part = {"side": index, "run": run, "item": side.run_item[run], "outcome": side.runs[run]}
        parts.append(pd.DataFrame(part | {"output": outputs.array.take(run)}))
    runs = pd.concat(parts, ignore_index=True)
    runs = runs[truth((runs["output"] != "") & ~runs["output"].str.isspace())]
    # A baseline pass and a candidate failure share a key, and so do the reverse.
    output, outputs = pd.factorize(runs["output"])
    key = (runs["item"] * len(outputs) + output) * 2 + (runs["side"] == runs["outcome"])
    before = runs["side"] == 0
    runs = runs[key.isin(key[before]) & key.isin(key[~before])]
    found.items[runs["item"]] = True

    results = []
    for index, side in enumerate(comparison.sides):
        run = runs["run"][runs["side"] == index].to_numpy()
        rows = np.flatnonzero(np.isin(side.result_run, run[~side.crashed[run]]))
        rows = rows[side.results[rows] >= FAIL]
        reasons = side.experiment.checks["reason"].take(rows)
        part = {
            "item": side.result_item[rows],
            "check": side.result_check[rows],
            "broke": side.results[rows] != PASS,
            "hesitates": truth(
                reasons.str.contains(rf"\b(?:{'|'.join(HESITATIONS)})\b", case=False)
            ),
        }
        results.append(pd.DataFrame(part))
    # Every check that broke must be in doubt: one firm failure is a failure.
    checks = pd.concat(results).groupby(["item", "check"]).any()
    hesitant = checks[checks["broke"]].groupby("item")["hesitates"].all()
    found.hesitant[hesitant.index[hesitant]] = True
    return found
