"""Experiments for tests of more than two."""

import pandas as pd

from tests.builders import experiment, suite

POLICY = {"judge_validated": True}
LENIENT = POLICY | {"max_regressions": 5, "pass_rate": 0.5}


def failing(name, numbers=(), *, size=40, info=None, **fields):
    """An experiment in which the items with these numbers fail."""
    rows = suite(dict.fromkeys(numbers, "F"), size=size, **fields)
    return experiment(rows, name, **(info or {}))


def on_day(day):
    return {"created_at": f"2026-03-{day:02}T02:00:00Z"}


def write(path, numbers=(), size=40, **columns):
    path.parent.mkdir(exist_ok=True, parents=True)
    rows = {"item_id": [f"i{n:02}" for n in range(size)]}
    rows["passed"] = [n not in numbers for n in range(size)]
    pd.DataFrame(rows | columns).to_csv(path, index=False)
    return path
