"""One experiment, in the form that every source yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

TEXT = pd.StringDtype("pyarrow")

ITEM_COLUMNS: Mapping[str, Any] = {
    "item_id": TEXT,
    "input": TEXT,
    "expected": TEXT,
    "task_input": TEXT,  # what the task was really given, where the source records it apart
    "content_sha256": TEXT,  # the case policy's content hash
    "runs_per_item": "Int64",  # as declared; missing where nothing was declared
    "pass_threshold": "Int64",
}
RUN_COLUMNS: Mapping[str, Any] = {
    "error": TEXT,  # any text means that the task crashed
    "state_unknown": "bool",  # nothing recorded whether the task ended well
    "duration_ms": "float64",
    "cost": "float64",
    "output": TEXT,
    "trace_id": TEXT,
    "trace_url": TEXT,
}
CHECK_COLUMNS: Mapping[str, Any] = {
    "row": "int64",  # position in `runs`
    "check": "category",
    "is_score": "bool",  # a score has `value`; an assertion has `passed`
    "passed": "boolean",
    "value": "float64",
    "exact": TEXT,  # the score's decimal text, only where `repr(value)` would not give it
    "reason": TEXT,
}

Loss = Literal["tags", "runs", "thresholds", "items", "checks", "version", "latency", "cost"]
Lack = Literal["item_tags", "latency", "cost"]


@dataclass(frozen=True, kw_only=True)
class Info:
    """What is known about an experiment as a whole. `None` means not recorded.

    Attributes:
        name: What reports call the experiment.
        source: The form it was read from, such as `opik`, `langfuse` or `table`.
        path: The resolved path of the file it was read from.
        server: The base address of the API it was read from, without credentials.
        url: The experiment's own page.
        compare_url: The compare page, with `{baseline}` and `{candidate}` for the two ids.
        status: The source's word; anything but `completed` is unfinished.
        items_total: How many items the suite holds, where all of them should have run.
        config: The experiment's configuration and prompts, as JSON values.
        measured: Whether duration and cost cover the whole `trace`, judge included, or the `task`.
        data_is_content: Whether item data is part of the item, so that a difference blocks.
            In tables it is not: only `input` and `expected` are.
        private_ids: Whether ids were mapped from another column, so that `redact` hashes them.
        losses: What this form of the results cannot show, each with a sentence on how to supply
            it: the items' `tags`, the other `runs` of a repeated item, pass `thresholds`, the
            `items` past an export's cap, some `checks`, the suite's `version` that was run, or
            a `latency` or `cost` that was measured.
        lacks: What the form has no place for, each with a sentence on where to get it: Opik's own
            `item_tags`, `latency` or `cost`. Unlike a loss, there may have been none.
        notes: Sentences for the report. They quote no content.
    """

    name: str
    source: str
    experiment_id: str | None = None
    path: str | None = None
    server: str | None = None
    url: str | None = None
    compare_url: str | None = None
    created_at: str | None = None
    status: str | None = None
    project_id: str | None = None
    suite_name: str | None = None
    suite_id: str | None = None
    suite_version: str | None = None
    items_total: int | None = None
    judge_model: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    measured: Literal["trace", "task"] | None = None
    data_is_content: bool = False
    private_ids: bool = False
    application_ref: str | None = None
    evaluator_versions: Mapping[str, str] = field(default_factory=dict)
    export_complete: bool = True
    losses: Mapping[Loss, str] = field(default_factory=dict)
    lacks: Mapping[Lack, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def noted(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Experiment:
    """The results of one experiment. Sources make it with `build_experiment`.

    Frames refer to each other by position, so that a verdict needs no join on text.

    Attributes:
        info: Its identity and settings.
        items: One row per item, sorted by id: `ITEM_COLUMNS`. An item may have no runs.
        data: The items' data fields, aligned with `items`; nested fields have dotted names.
        tags: One row per `item` (position) and lower-case `tag`.
        runs: One row per item-run, in the source's order: `item` (position), `item_id`, `run`,
            `RUN_COLUMNS`, then any run data.
        checks: One row per result of an assertion or score, sorted by run: `CHECK_COLUMNS`.
        declared: One row per `check` that the suite declares for an `item` (position), or for
            every item where `item` is -1.
    """

    info: Info
    items: pd.DataFrame
    data: pd.DataFrame
    tags: pd.DataFrame
    runs: pd.DataFrame
    checks: pd.DataFrame
    declared: pd.DataFrame

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def experiment_id(self) -> str | None:
        return self.info.experiment_id

    @property
    def url(self) -> str | None:
        return self.info.url

    @property
    def run_data(self) -> list[str]:
        """The columns of `runs` that came from the user."""
        return [c for c in self.runs if c not in {"item", "item_id", "run", *RUN_COLUMNS}]

    def save(self, path: str | Path) -> Path:
        """Write one Parquet file that `load` restores whole."""
        from opik_verify_nb.evidence.store import save_experiment

        return save_experiment(self, Path(path))

    def __repr__(self) -> str:
        return f"Experiment({self.name!r}, {len(self.items):,} items, {len(self.runs):,} runs)"
