"""The routes of Langfuse's public API that hold an experiment, and the fields read from each."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.json import encode

from opik_verify_nb.sources.http import NotFound
from opik_verify_nb.sources.langfuse.records import timestamp
from opik_verify_nb.sources.langfuse.server import Server

# The experiment routes demand a lower bound. No Langfuse project is older than this one.
_BEGINNING = "2020-01-01T00:00:00.000Z"
_PAGE, _SPAN_PAGE = 100, 1000
# Many proxies refuse an address of 8 kB. A page of scores holds 100, so more traces gain nothing.
_TRACES_FOR_SCORES, _TRACES_FOR_SPANS = 100, 160
_REPLY_BYTES = 4_000_000  # Langfuse Cloud sends at most 5 MB


class Named(Struct):
    id: str
    name: str


class Summary(Struct, rename="camel"):
    id: str
    name: str
    start_time: datetime
    item_count: int
    end_time: datetime | None = None
    dataset_id: str | None = None
    metadata: dict[str, Any] | None = None


class Task(Struct, rename="camel"):
    """The span of one call of the task. The API calls it an experiment item."""

    id: str
    trace_id: str
    start_time: datetime
    level: str
    experiment_item_id: str
    environment: str | None = None
    end_time: datetime | None = None
    experiment_item_version: datetime | None = None
    input: Any = None
    output: Any = None
    expected_output: Any = None
    experiment_item_metadata: dict[str, Any] | None = None


class Subject(Struct, rename="camel"):
    kind: str
    id: str


class Score(Struct, rename="camel"):
    id: str
    name: str
    value: Any
    data_type: str
    source: str
    subject: Subject
    timestamp: datetime
    updated_at: datetime
    comment: str | None = None
    metadata: Any = None


class Observation(Struct, rename="camel"):
    id: str
    type: str
    project_id: str
    parent_observation_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    total_cost: float | None = None
    cost_details: dict[str, Any] | None = None
    usage_details: dict[str, Any] | None = None


class Returned(Struct):
    """What an evaluator's span holds of its results."""

    id: str
    output: Any = None


class Condition(Struct):
    column: str
    operator: str
    value: Any = None


class Assignment(Struct, rename="camel"):
    evaluator_id: str


class Rule(Struct, rename="camel"):
    """When the server runs judges of its own."""

    id: str
    name: str
    enabled: bool
    sampling: float
    updated_at: datetime
    target: str | None = None
    filter: list[Condition] = []
    evaluator_assignments: list[Assignment] = []


class DatasetItem(Struct, rename="camel"):
    id: str
    created_at: datetime  # when this version of the item was written
    input: Any = None
    expected_output: Any = None
    metadata: Any = None

    @property
    def content(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "input": self.input,
            "expectedOutput": self.expected_output,
            "metadata": self.metadata,
        }


def summaries(server: Server, column: str, values: Sequence[str]) -> list[Summary]:
    """The experiments whose `id` or `name` is among `values`."""
    # A comma would split a value of the plain parameter.
    plain = not any("," in value for value in values)
    query = {column: ",".join(values)} if plain else {"filter": _any_of(**{column: values})}
    rows = server.rows(
        "experiments",
        Summary,
        fromStartTime=_BEGINNING,
        fields="core,metadata",
        limit=_PAGE,
        **query,
    )
    return list({row.id: row for row in rows if getattr(row, column) in values}.values())


def tasks(server: Server, experiment_id: str) -> list[Task]:
    """Oldest first. A row that came on two pages is kept once."""
    rows = server.rows(
        "experiment-items",
        Task,
        experimentId=experiment_id,
        fromStartTime=_BEGINNING,
        fields="core,dataset,io,itemMetadata",
        limit=_PAGE,
    )
    return list({row.id: row for row in reversed(rows)}.values())


def scores(server: Server, trace_ids: Sequence[str]) -> list[Score]:
    """All scores in these traces. Those embedded in task rows are cut off without notice."""
    found = {
        row.id: row
        for batch in _batches(trace_ids, _TRACES_FOR_SCORES)
        for row in server.rows(
            "v3/scores", Score, traceId=",".join(batch), fields="details,subject", limit=_PAGE
        )
    }
    return list(found.values())


def run_scores(server: Server, experiment_ids: Sequence[str]) -> list[Score]:
    """The scores of these experiments as wholes."""
    ids = ",".join(experiment_ids)
    return server.rows("v3/scores", Score, experimentId=ids, fields="subject", limit=_PAGE)


def observations(server: Server, trace_ids: Sequence[str]) -> dict[str, Observation]:
    """All observations in these traces, by id."""
    return {
        row.id: row
        for batch in _batches(trace_ids, _TRACES_FOR_SPANS)
        for row in server.rows(
            "v2/observations",
            Observation,
            filter=_any_of(traceId=batch),
            fields="core,basic,usage",
            limit=_SPAN_PAGE,
        )
    }


def evaluator_outputs(server: Server, tasks: Sequence[Task]) -> dict[str, Any]:
    """The output of each evaluator's span in these tasks' traces, by the span's id."""
    trace_ids = list(dict.fromkeys(task.trace_id for task in tasks))
    # The output comes only with the span's input, which repeats all of the task's row.
    row_bytes = 1000 + 2 * len(encode(tasks)) // max(len(tasks), 1)
    return {
        row.id: row.output
        for batch in _batches(trace_ids, _TRACES_FOR_SPANS)
        for row in server.rows(
            "v2/observations",
            Returned,
            filter=_any_of(traceId=batch, type=["EVALUATOR"]),
            fields="core,io",
            limit=max(1, min(_SPAN_PAGE, _REPLY_BYTES // row_bytes)),
        )
    }


def rules(server: Server) -> list[Rule] | None:
    """The project's evaluation rules; None where the server is too old to list them."""
    try:
        return server.rows("v2/evaluation-rules", Rule, limit=_PAGE)
    except NotFound:
        return None


def datasets(server: Server) -> list[Named]:
    return server.rows("v2/datasets", Named, limit=_PAGE)


def dataset_items(server: Server, name: str, version: datetime | None) -> list[DatasetItem]:
    """A dataset's items as they were at a time, or are now, archived ones aside."""
    then = {"version": timestamp(version)} if version else {}
    return server.rows("dataset-items", DatasetItem, datasetName=name, limit=_PAGE, **then)


def _any_of(**columns: Sequence[str]) -> str:
    conditions = [
        {"type": "stringOptions", "column": column, "operator": "any of", "value": values}
        for column, values in columns.items()
    ]
    return json.dumps(conditions, separators=(",", ":"))


def _batches(ids: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    for start in range(0, len(ids), size):
        yield ids[start : start + size]
