"""Which outputs people are asked to label, and in what order.

Items are stratified by how the judge says that they changed, and ordered within a stratum by a
hash of their ids. However far labelling has got, the first items of each stratum are a random
sample of it. Nothing about the draw is stored, so every labeller and process finds the same one.
"""

import hashlib

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import key_of, per_row
from opik_verify_nb.evidence.schema import EDITED, RUN_KEYS, TEXT

# The most items that a round takes from each stratum. A false pass is the costliest error and
# hides in the largest stratum, so that one gets most.
ROUND = {"regressed": 10, "fixed": 10, "still_passing": 20, "still_failing": 10, "missing": 5}
FLIPS = ("regressed", "fixed")


def decisions(comparison: Comparison) -> pd.DataFrame:
    """The runs that the judge passed or failed. A crash fails without being judged."""
    runs = comparison.runs
    return runs[runs["passed"].notna() & runs["error"].isna() & ~edited(comparison)]


def edited(comparison: Comparison) -> pd.Series:
    """A column of `runs`: whether a person's value has taken the place of the judge's."""
    checks = comparison.checks
    marks = [name + EDITED for name in checks["check"][checks["gates"]].unique()]
    return key_of(comparison.runs, RUN_KEYS).isin(
        key_of(checks[checks["check"].isin(marks)], RUN_KEYS)
    )


def outputs(comparison: Comparison) -> pd.DataFrame:
    """A row per judged run that has an output, in the order in which they are offered.

    Columns: `RUN_KEYS`, `input`, `expected`, `output`, the item's `stratum`, its `rank` there, its
    `round`, and `output_id`. That is a hash of all that a labeller reads, so equal outputs share a
    label, and a label never passes to an output that nobody read.
    """
    runs, items = decisions(comparison).dropna(subset="output"), comparison.items
    rows = runs[[*RUN_KEYS, "output"]].assign(
        **{name: per_row(items[name], runs) for name in ("input", "expected")},
        stratum=per_row(items["change"], runs).astype(TEXT).replace("unscored", "missing"),
    )
    for name in ("input", "expected"):
        # Parts, such as turns, have content of their own.
        if f"run.{name}" in runs:
            rows[name] = runs[f"run.{name}"].astype(TEXT).fillna(rows[name])
    rows["output_id"] = "o" + _hashes(rows[["item_id", "input", "expected", "output"]])

    drawn = rows[["item_id", "stratum"]].drop_duplicates("item_id")
    draw = _hashes(drawn[["item_id"]])
    drawn = drawn.assign(draw=draw, turn=draw.str[-6:].map(lambda h: int(h, 16) / 16**6))
    drawn = drawn.sort_values("draw")
    rank, quota = drawn.groupby("stratum").cumcount(), drawn["stratum"].map(ROUND).astype(int)
    # Strata are mixed, so that an item's place does not tell the judge's decision.
    share = rank.groupby([drawn["stratum"], rank // quota]).transform("size")
    drawn = drawn.assign(
        rank=rank,
        round=rank // quota,
        later=~drawn["stratum"].isin(FLIPS),
        turn=(rank % quota + drawn["turn"].astype(float)) / share,
    )
    rows = rows.merge(drawn.drop(columns="stratum"), on="item_id")
    rows = rows.sort_values(["round", "later", "turn", "draw", "output_id"], ignore_index=True)
    return rows.drop(columns=["later", "turn", "draw"])


def in_sample(offered: pd.DataFrame, answered: pd.Series) -> pd.Series:
    """Which of the `outputs` make up the random sample, given the `output_id` of every answer.

    Each stratum's sample ends before its first item that lacks an answer. A label further on, as
    on an output that was a flip in an earlier comparison, was not drawn for this one.
    """
    open_ranks = offered["rank"].mask(offered["output_id"].isin(answered))
    return ~(offered["rank"] >= open_ranks.groupby(offered["stratum"]).transform("min"))


def stratum_sizes(offered: pd.DataFrame, drawn: pd.Series) -> pd.DataFrame:
    """By stratum, the `items` that have an output to label, and how many of them were `drawn`."""
    items = offered.assign(drawn=drawn).drop_duplicates("item_id")
    return items.groupby("stratum")["drawn"].agg(items="size", drawn="sum")


def _hashes(texts: pd.DataFrame) -> pd.Series:
    first, *rest = (column.astype(TEXT).fillna("") for _, column in texts.items())
    for column in rest:
        first = first + "\0" + column
    digests = [hashlib.sha256(text.encode()).hexdigest()[:20] for text in first.tolist()]
    return pd.Series(digests, texts.index, TEXT)
