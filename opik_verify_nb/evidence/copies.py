"""Runs that arrived more than once."""

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from opik_verify_nb.evidence.arrays import distinct, find
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.keyed import key_of
from opik_verify_nb.evidence.schema import TEXT


def find_copies(name: str, runs: pd.DataFrame, checks: pd.DataFrame) -> pd.Series:
    """Whether each run shares an item, and a run label or trace id, with an earlier one.

    Args:
        name: The experiment's.
        runs: Its runs as they were read.
        checks: Their results, each with the index of its run as `row`.

    Raises:
        VerifyError: Two such runs differ, so that neither can be trusted.
    """
    copy = pd.Series(False, runs.index)
    for label in ("run", "trace_id"):
        if label not in runs or runs[label].isna().all():
            continue
        keys = ["item_id", label]
        shared = _shares_label(runs, label)
        if shared.any():
            _check_agree(name, runs[shared], checks, keys)
            copy |= shared & runs.duplicated(keys)
    return copy


def _shares_label(runs: pd.DataFrame, label: str) -> pd.Series:
    """`duplicated` by item and label, for all rows that have one, without hashing the ids."""
    codes, known = pd.factorize(runs[label])
    key = key_of(runs, ["item_id"]).to_numpy() * (len(known) + 1) + codes + 1
    group = find(key, distinct(key))
    return runs[label].notna() & (np.bincount(group)[group] > 1)


def _check_agree(name: str, runs: pd.DataFrame, checks: pd.DataFrame, keys: list[str]) -> None:
    content = hash_pandas_object(runs.drop(columns="run", errors="ignore"), index=False)
    results = checks[checks["row"].isin(runs.index)]
    outcome = hash_pandas_object(results.drop(columns="row"), index=False)
    content += outcome.groupby(results["row"]).sum().reindex(runs.index, fill_value=0)
    disagree = content.groupby([runs[key] for key in keys]).transform("nunique") > 1
    if disagree.any():
        item = runs["item_id"][disagree].astype(TEXT).min()
        raise VerifyError(
            "conflicting_copies",
            f"{name} holds copies of one run of item {item!r} that disagree.",
            "Remove the wrong copy, or give each run its own number.",
            redacted=f"{name} holds copies of one run that disagree.",
        )
