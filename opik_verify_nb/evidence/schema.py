"""The columns of an experiment's frames, and their types."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

TEXT = pd.StringDtype("pyarrow")
TEXT_LIST = pd.ArrowDtype(pa.large_list(pa.large_string()))

SIDES = ("baseline", "candidate")
# Categorical columns. `item_id` has the same categories in all frames of one experiment.
KEYS = ("item_id", "run", "check")
# Prefixes in `items`: a data field as it was run, and as the suite's latest version has it.
DATA, LATEST = "data.", "latest."
# Endings of a score's name: what people said beside a judge's result of that name, or over it.
BY_PEOPLE, EDITED = " (people)", " (edited)"

ITEM_COLUMNS: Mapping[str, Any] = {
    "input": TEXT,
    "expected": TEXT,
    "task_input": TEXT,  # what the task was really given, where the source records it apart
    "content_sha256": TEXT,  # the case policy's content hash
    "runs_per_item": "Int64",  # as declared; missing where nothing was declared
    "pass_threshold": "Int64",
    # Whether the item's rows are repeats. False for parts, such as turns, whose inputs differ.
    # Missing where the source does not say: they are parts unless a threshold or count is given.
    "repeats": "boolean",
}
ITEM_LISTS = ("tags", "declared_checks")  # sorted; tags are in lower case
RUN_COLUMNS: Mapping[str, Any] = {
    "error": TEXT,  # any text means that the task crashed
    "state_unknown": "bool",  # nothing recorded whether the task ended well
    "duration_ms": "float64",
    "duration": "float64",  # in a unit that the source does not give; see `Info.duration_header`
    "cost": "float64",
    "cached": "bool",  # the source says that a cache gave the answer
    "unpriced": "bool",  # a model call used tokens and has no price, so `cost` is too low
    "output": TEXT,
    "trace_id": TEXT,
    "trace_url": TEXT,
}
CHECK_COLUMNS: Mapping[str, Any] = {
    "is_score": "bool",  # a score has a `value` or a `label`; an assertion has `passed`
    "passed": "boolean",
    "value": "float64",
    "exact": TEXT,  # the score's decimal text, only where `repr(value)` would not give it
    "label": TEXT,  # a categorical score, such as `harmful`
    "reason": TEXT,
}

# The frames of a comparison, which users see. Data fields follow these columns.
RUN_KEYS = ["side", "item_id", "run"]
CHECK_KEYS = [*RUN_KEYS, "check"]
RUNS = [*RUN_KEYS, "passed", "error", "duration_ms", "cost", "output", "trace_url"]
RUNS += ["duration", "cached", "unpriced", "state_unknown"]
CHECKS = [*CHECK_KEYS, "passed", "value", "reason", "gates", "label", "is_score", "exact"]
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
    "baseline_runs_failed",
    "candidate_runs_failed",
    "baseline_runs_crashed",
    "candidate_runs_crashed",
    "runs_needed",
    "parts",
    "passed_on_rerun",
    "new_failure",
    "check_unknown",
    "same_output",
    "judge_hesitated",
    "reproduced",
    "baseline_rerun_runs_passed",
    "baseline_rerun_runs_failed",
    "candidate_rerun_runs_passed",
    "candidate_rerun_runs_failed",
]


def column_for(field: str, ours: list[str]) -> str:
    """The column of a user's field in a frame that has the columns `ours`."""
    return f"{DATA}{field}" if field in ours else field
