"""Tables of 40 items that all pass, and their verdicts under a validated judge."""

import pandas as pd

import opik_verify_nb as ov


def table(size=40, **columns):
    return pd.DataFrame({"item_id": [f"q{n:03}" for n in range(size)], "passed": True} | columns)


def verdict(baseline, candidate, policy=None, **options):
    return ov.verify(baseline, candidate, {"judge_validated": True} | (policy or {}), **options)


def results(experiment, column):
    """Each check's or score's values in one column of `checks`, with None for missing."""
    groups = experiment.checks.groupby("check")[column]
    return {name: [None if pd.isna(v) else v for v in group] for name, group in groups}
