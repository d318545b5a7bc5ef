"""The routes of Langfuse's public API that hold an experiment, and the fields read from each."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from opik_verify_nb.sources.langfuse.records import timestamp
from opik_verify_nb.sources.langfuse.server import Server

# The experiment routes demand a lower bound. No Langfuse project is older than this one.
_BEGINNING = "2020-01-01T00:00:00.000Z"
_PAGE = 100
_TRACES_PER_REQUEST = 100  # keeps an address near 4 kB


class Named(Struct):
    id: str
    name: str


class Summary(Struct, rename="camel"):
    id: str
    name: str
    start_time: datetime
    item_count: int
    dataset_id: str | None = None
    metadata: dict[str, Any] | None = None


class Task(Struct, rename="camel"):
    """The span of one call of the task. The API calls it an experiment item."""

    id: str
    trace_id: str
    start_time: datetime
    level: str
    experiment_item_id: str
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
    comment: str | None = None


class Observation(Struct, rename="camel"):
    id: str
    type: str
    parent_observation_id: str | None = None
    name: str | None = None
    level: str | None = None
    status_message: str | None = None
    total_cost: float | None = None
    cost_details: dict[str, Any] | None = None


class Returned(Struct):
    """What an evaluator's span holds of its results."""

    id: str
    output: Any = None


class DatasetItem(Struct, rename="camel"):
    id: str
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


def projects(server: Server) -> list[Named]:
    return server.rows("projects", Named)


def summary(server: Server, experiment_id: str) -> Summary | None:
    rows = server.rows(
        "experiments", Summary, id=experiment_id, fromStartTime=_BEGINNING, fields="core,metadata"
    )
    return next((row for row in rows if row.id == experiment_id), None)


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
        for batch in _batches(trace_ids)
        for row in server.rows(
            "v3/scores", Score, traceId=",".join(batch), fields="details,subject", limit=_PAGE
        )
    }
    return list(found.values())


def observations(server: Server, trace_ids: Sequence[str]) -> dict[str, Observation]:
    """All observations in these traces, by id."""
    return {
        row.id: row
        for batch in _batches(trace_ids)
        for row in server.rows(
            "v2/observations",
            Observation,
            filter=_any_of(traceId=batch),
            fields="core,basic,usage",
            limit=1000,
        )
    }


def evaluator_outputs(server: Server, trace_ids: Sequence[str]) -> dict[str, Any]:
    """The output of each evaluator's span in these traces, by the span's id."""
    return {
        row.id: row.output
        for batch in _batches(trace_ids)
        for row in server.rows(
            "v2/observations",
            Returned,
            filter=_any_of(traceId=batch, type=["EVALUATOR"]),
            fields="core,io",
            limit=_PAGE,
        )
    }


def datasets(server: Server) -> list[Named]:
    return server.rows("v2/datasets", Named, limit=_PAGE)


def dataset_items(server: Server, name: str, version: datetime) -> list[DatasetItem]:
    """A dataset's items as they were at a time, archived ones aside."""
    return server.rows(
        "dataset-items", DatasetItem, datasetName=name, version=timestamp(version), limit=_PAGE
    )


def _any_of(**columns: Sequence[str]) -> str:
    conditions = [
        {"type": "stringOptions", "column": column, "operator": "any of", "value": values}
        for column, values in columns.items()
    ]
    return json.dumps(conditions, separators=(",", ":"))


def _batches(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(ids), _TRACES_PER_REQUEST):
        yield ids[start : start + _TRACES_PER_REQUEST]
