"""Results as users hold them: synthetic tables of 40 items, with a baseline that passes all."""

import pandas as pd

import opik_verify_nb as ov


def table(size=40, runs=None, **columns):
    """A row per item, or per run. A column is a value, or a function of the item's number.

    With `runs`, there is a `run` column and a function also gets the run's number.
    """
    keys = [(n, *([run] if runs else [])) for n in range(size) for run in range(runs or 1)]
    rows = [
        {"item_id": f"i{key[0]:02}", "passed": True}
        | ({"run": key[1]} if runs else {})
        | {name: value(*key) if callable(value) else value for name, value in columns.items()}
        for key in keys
    ]
    return pd.DataFrame(rows)


def by_check(**checks):
    """A row per item and check, from each check's function of the item's number."""
    return pd.concat([table(check=name, passed=passed) for name, passed in checks.items()])


def verify(baseline, candidate, *, options=None, **keys):
    return ov.verify(baseline, candidate, {"judge_validated": True} | keys, **(options or {}))
