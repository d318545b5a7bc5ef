"""Which flips are the application's, and which may be the judge's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask, truth
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.memo import memo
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


def attributed_flips(comparison: Comparison) -> tuple[Mask, Mask]:
    """The fixes and the regressions, without those that a hesitant judge accounts for."""
    kept = ~unchanged_outputs(comparison).hesitant
    return comparison.fixed & kept, comparison.regressed & kept


@memo
def unchanged_outputs(comparison: Comparison) -> Unchanged:
    found = Unchanged(*np.zeros((2, len(comparison.pair)), bool))
    twins = _twins(comparison)
    if len(twins[0]):
        found.items[comparison.baseline.run_item[twins[0]]] = True
        found.hesitant[_hesitant(comparison, twins)] = True
    return found


def _twins(comparison: Comparison) -> list[Ints]:
    """Each side's runs of flipped items whose output had the other result on the other side."""
    flipped, runs, texts = comparison.fixed | comparison.regressed, [], []
    for side in comparison.sides:
        outputs = side.experiment.runs["output"]
        usable = flipped[side.run_item] & (side.runs >= FAIL) & outputs.notna().to_numpy()
        runs.append(np.flatnonzero(usable))
        texts.append(outputs.take(runs[-1]))
    code, outputs = pd.factorize(pd.concat(texts))
    blank = np.array((outputs == "") | outputs.str.isspace(), bool)
    keys, codes = [], np.split(code, [len(runs[0])])
    for index, side in enumerate(comparison.sides):
        written = ~blank[codes[index]]
        runs[index] = run = runs[index][written]
        # A baseline pass and a candidate failure share a key, and so do the reverse.
        output = side.run_item[run] * len(outputs) + codes[index][written]
        keys.append(output * 2 + (side.runs[run] == index))
    return [runs[0][np.isin(keys[0], keys[1])], runs[1][np.isin(keys[1], keys[0])]]


def _hesitant(comparison: Comparison, twins: list[Ints]) -> Ints:
    """The items on which the judge hesitated over each check that broke, on either side."""
    results = []
    for side, run in zip(comparison.sides, twins, strict=True):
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
    return hesitant.index[hesitant].to_numpy()
