"""Runs that arrived more than once."""

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.errors import VerifyError


def drop_copies(
    name: str, runs: pd.DataFrame, checks: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Keep one of each run that shares an item and a run label or trace id with another.

    Returns:
        The runs, their checks, and how many copies were left out.

    Raises:
        VerifyError: Two such rows differ, so that neither can be trusted.
    """
    copy = np.zeros(len(runs), bool)
    for label in ("run", "trace_id"):
        if label in runs and runs[label].notna().any():
            copy |= _copies(name, runs, checks, label)
    if not copy.any():
        return runs, checks, 0
    kept = checks[~copy[checks["row"]]].reset_index(drop=True)
    kept["row"] = (np.cumsum(~copy) - 1)[kept["row"]]
    return runs[~copy].reset_index(drop=True), kept, int(copy.sum())


def _copies(name: str, runs: pd.DataFrame, checks: pd.DataFrame, label: str) -> Mask:
    codes, labels = pd.factorize(runs[label])
    keys = (runs["item"].to_numpy() * len(labels) + codes)[codes >= 0]
    copy = np.zeros(len(runs), bool)
    if np.diff(np.sort(keys)).all():
        return copy
    key = pd.Series(keys, index=np.flatnonzero(codes >= 0))
    key = key[key.duplicated(keep=False)]
    content = hash_pandas_object(
        runs.loc[key.index].drop(columns="run", errors="ignore"), index=False
    )
    results = checks[checks["row"].isin(key.index)]
    outcome = hash_pandas_object(results.drop(columns="row"), index=False)
    content += outcome.groupby(results["row"]).sum().reindex(key.index, fill_value=0)
    disagree = content.groupby(key).transform("nunique") > 1
    if disagree.any():
        item = runs.loc[key.index[disagree], "item_id"].min()
        raise VerifyError(
            "conflicting_copies",
            f"{name} holds copies of one run of item {item!r} that disagree.",
            "Remove the wrong copy, or give each run its own number.",
            redacted=f"{name} holds copies of one run that disagree.",
        )
    copy[key.index[key.duplicated()]] = True
    return copy
