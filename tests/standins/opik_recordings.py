"""What a real Opik answered, loaded into the stand-in as facts."""

import gzip
import json

from tests.standins.opik import Request
from tests.standins.opik_store import Suite

# The stand-in must work these out by itself, or comparing them would prove nothing.
_DERIVED = {
    "trace_count",
    "assertion_scores",
    "dataset_version_summary",
    "total_estimated_cost",
    "feedback_scores",
}
_LINK_FIELDS = ("id", "experiment_id", "dataset_item_id", "trace_id", "execution_policy")


def read_recording(path):
    """Each request, with the status and body of its reply. A stream's body is a list."""
    with gzip.open(path) as file:
        lines = [json.loads(line) for line in file]
    return [
        (
            Request(
                line["method"],
                line["path"].removeprefix("/api/").removeprefix("v1/private/"),
                line["query"],
                line.get("request") or {},
                {},
            ),
            line["status"],
            json_lines(line["body"]) if isinstance(line["body"], str) else line["body"],
        )
        for line in lines
    ]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.strip()]


def load_recording(server, recording):
    def bodies(wanted):
        return [body for request, status, body in recording if status == 200 and wanted(request)]

    def listed(wanted):
        return [entry for body in bodies(wanted) for entry in body["content"]]

    def stored(record):
        return {name: value for name, value in record.items() if name not in _DERIVED}

    records = {record["id"]: record for record in listed(lambda r: r.path == "experiments")}
    named = bodies(lambda r: r.path == "datasets/retrieve")[0]
    project = next(iter(records.values()))["project_name"]
    server.projects[project] = named["project_id"]
    suite = server.suites[named["id"]] = Suite(
        server, named["name"], project, named["type"], named["id"]
    )
    versions = {v["id"]: v | {"items": {}} for v in listed(lambda r: r.path.endswith("/versions"))}
    suite.versions = [versions[id] for id in sorted(versions)]
    server.experiments = {id: stored(records[id]) for id in sorted(records)}

    runs = {}
    for row in listed(lambda request: request.is_compare):
        item = {name: value for name, value in row.items() if name in _ITEM_FIELDS}
        for run in row["experiment_items"]:
            runs[run["id"]] = run
            versions[records[run["experiment_id"]]["dataset_version_id"]]["items"][row["id"]] = item
    latest = listed(lambda request: request.path == f"datasets/{suite.id}/items")
    suite.versions[-1]["items"] = {
        row["id"]: {name: value for name, value in row.items() if name in _ITEM_FIELDS}
        for row in latest
    }
    for run in runs.values():
        server.runs[run["experiment_id"]].append({k: run[k] for k in _LINK_FIELDS if k in run})
        server.assertions[run["trace_id"]] = run.get("assertion_results", [])
        server.scores[run["trace_id"]] = run.get("feedback_scores", [])
    traces = listed(lambda request: request.path == "traces")
    server.traces = {trace["id"]: stored(trace) for trace in traces}
    # A recording lists the traces of its pair alone. For a third experiment, its rows show them.
    listed_for = {trace["experiment"]["id"] for trace in traces}
    for run in runs.values():
        if run["experiment_id"] not in listed_for:
            own = {name: run[name] for name in ("input", "output", "duration")}
            own |= {"id": run["trace_id"], "project_id": named["project_id"]}
            server.traces[run["trace_id"]] = own
    for spans in bodies(lambda request: request.path == "spans/search"):
        server.spans |= {span["id"]: span for span in spans}
    # The rows keep the scores that they showed, and the traces have theirs.
    server.cache(*records)
    for trace in traces:
        server.scores[trace["id"]] = trace.get("feedback_scores", [])


_ITEM_FIELDS = {
    *("id", "source", "data", "tags", "description"),
    *("evaluators", "execution_policy", "created_at"),
}
