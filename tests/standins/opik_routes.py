"""The routes of the Opik stand-in. Each takes the store, the request and the ids in the path."""

import json
import re
import uuid
from collections import defaultdict
from datetime import datetime

from tests.standins.opik_store import Suite, new_id, now

ROUTES = []


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def route(method, path):
    def register(handler):
        ROUTES.append((method, re.compile(path.replace("{id}", "([0-9a-f-]{36})")), handler))
        return handler

    return register


def answer(store, request):
    """A JSON object, a list to stream as JSON Lines, or None for no content."""
    for method, path, handler in ROUTES:
        if method == request.method and (match := path.fullmatch(request.path)):
            return handler(store, request, *match.groups())
    raise Refusal(404, "HTTP 404 Not Found")


def present(**fields):
    """Opik leaves out null fields, though not nulls inside the user's own JSON."""
    return {name: value for name, value in fields.items() if value is not None}


def found(record, kind):
    if record is None:
        raise Refusal(404, f"{kind} not found")
    return record


def newest_first(records):
    return sorted(records, key=lambda record: record["id"], reverse=True)


def page(request, records, render=lambda record: record, order=newest_first):
    number, size = int(request.query.get("page", 1)), int(request.query.get("size", 10))
    content = [render(r) for r in order(records)[(number - 1) * size : number * size]]
    return {"page": number, "size": len(content), "total": len(records), "content": content}


def stream(request, records):
    last = request.body.get("last_retrieved_id") or "g"
    limit = request.body.get("limit") or request.body.get("steam_limit") or 500
    return [record for record in newest_first(records) if record["id"] < last][:limit]


# Workspace and projects


@route("GET", "is-alive/(?:ping|ver)")
def alive(store, request):
    return {"healthy": True, "version": store.release}


@route("GET", "workspaces/versions")
def interface(store, request):
    return {"opik_version": found(store.interface, "Route")}


@route("GET", "auth/workspace")
def workspace(store, request):
    return {"workspace_name": store.workspace}


@route("GET", "projects")
def projects(store, request):
    wanted = request.query.get("name", "").lower()
    written = {
        t["project_id"]: t.get("start_time") for t in newest_first(store.traces.values())[::-1]
    }
    listed = [
        present(id=id, name=name, last_updated_trace_at=written.get(id))
        for name, id in store.projects.items()
    ]
    return page(request, [project for project in listed if wanted in project["name"].lower()])


@route("GET", "projects/{id}")
def project(store, request, id):
    names = {value: name for name, value in store.projects.items()}
    return {"id": id, "name": found(names.get(id), "Project")}


@route("POST", "projects/retrieve")
def project_by_name(store, request):
    name = request.body["name"]
    return {"id": found(store.projects.get(name), "Project"), "name": name}


# Datasets


def suite_named(store, body):
    named = [suite for suite in store.suites.values() if suite.name == body.get("dataset_name")]
    named.sort(key=lambda suite: suite.project != body.get("project_name"))
    return found(store.suites.get(body.get("dataset_id")) or next(iter(named), None), "Dataset")


def version_record(version):
    return present(**{**version, "items": None})


def version_summary(version):
    return version and {key: version[key] for key in ("id", "version_hash", "version_name")}


def suite_record(suite):
    return present(
        id=suite.id,
        name=suite.name,
        type=suite.type,
        project_id=suite.store.project_id(suite.project),
        dataset_items_count=len(suite.items),
        experiment_count=sum(
            record["dataset_id"] == suite.id and bool(suite.store.runs[id])
            for id, record in suite.store.experiments.items()
        ),
        latest_version=version_summary(suite.versions[-1]) if suite.versions else None,
    )


def items_at(suite, version_hash):
    versions = [v for v in suite.versions if v["version_hash"] == version_hash]
    return [present(**row) for row in (versions[0]["items"] if versions else suite.items).values()]


@route("POST", "datasets")
def create_dataset(store, request):
    body = request.body
    project = body.get("project_name") or "Default Project"
    suite = Suite(store, body["name"], project, body.get("type") or "dataset")
    store.suites[suite.id] = suite
    store.project_id(project)


@route("GET", "datasets")
def datasets(store, request):
    return page(request, [suite_record(suite) for suite in store.suites.values()])


@route("POST", "datasets/retrieve")
def dataset_by_name(store, request):
    return suite_record(suite_named(store, request.body))


@route("GET", "datasets/{id}")
def dataset(store, request, id):
    return suite_record(found(store.suites.get(id), "Dataset"))


@route("GET", "datasets/{id}/versions")
def versions(store, request, id):
    return page(request, found(store.suites.get(id), "Dataset").versions, version_record)


@route("POST", "datasets/{id}/versions/retrieve")
def version_by_name(store, request, id):
    named = {v["version_name"]: v for v in found(store.suites.get(id), "Dataset").versions}
    return version_record(found(named.get(request.body["version_name"]), "Version"))


@route("POST", "datasets/{id}/items/changes")
def change_settings(store, request, id):
    suite, body = store.suites[id], request.body
    settings = {key: body[key] for key in ("evaluators", "execution_policy") if key in body}
    suite.add_version(dict(suite.items), **settings)
    return version_record(suite.versions[-1])


@route("PUT", "datasets/items")
def put_items(store, request):
    suite = suite_named(store, request.body)
    rows = [present(**{**row, "id": row.get("id") or new_id()}) for row in request.body["items"]]
    suite.add_version({**suite.items, **{row["id"]: row for row in rows}})


@route("GET", "datasets/{id}/items")
def items(store, request, id):
    return page(
        request, items_at(found(store.suites.get(id), "Dataset"), request.query.get("version"))
    )


@route("POST", "datasets/items/stream")
def stream_items(store, request):
    suite = suite_named(store, request.body)
    return stream(request, items_at(suite, request.body.get("dataset_version")))


# Experiments


def version_of(store, record):
    suite = store.suites.get(record["dataset_id"])
    versions = suite.versions if suite else []
    return next((v for v in versions if v["id"] == record.get("dataset_version_id")), None)


def counted_traces(store, experiment_id):
    """Once the rows are cached, a deleted trace is no longer counted."""
    if experiment_id not in store.cached:
        return {run["trace_id"] for run in store.runs[experiment_id]}
    return {run["trace_id"] for run in store.cached[experiment_id] if "input" in run}


def assertion_scores(store, experiment_id):
    results = defaultdict(list)
    for run in store.runs[experiment_id]:
        for result in store.assertions.get(run["trace_id"], ()):
            results[result["value"]].append(bool(result.get("passed")))
    shares = {name: sum(own) * 10**9 // len(own) / 10**9 for name, own in results.items()}
    return [{"name": name, "value": shares[name]} for name in sorted(shares)]


def experiment_record(store, record):
    """A record's own `trace_count` wins, which is how a test makes the aggregates lag."""
    derived = {
        "trace_count": len(counted_traces(store, record["id"])),
        "dataset_version_summary": version_summary(version_of(store, record)),
        "assertion_scores": assertion_scores(store, record["id"]) or None,
        "duration": {"p50": 0.0, "p90": 0.0, "p99": 0.0},
    }
    return present(**{**derived, **record})


@route("POST", "experiments")
def create_experiment(store, request):
    suite_named(store, request.body).create_experiment(**present(**request.body))


@route("GET", "experiments")
def experiments(store, request):
    wanted = request.query.get("datasetId")
    listed = [e for e in store.experiments.values() if wanted in (None, e["dataset_id"])]
    return page(request, listed, lambda record: experiment_record(store, record))


@route("POST", "experiments/stream")
def stream_experiments(store, request):
    wanted = request.body["name"].lower()
    listed = [e for e in store.experiments.values() if wanted in e["name"].lower()]
    return [experiment_record(store, record) for record in stream(request, listed)]


@route("GET", "experiments/{id}")
def experiment(store, request, id):
    return experiment_record(store, found(store.experiments.get(id), "Experiment"))


@route("PATCH", "experiments/{id}")
def update_experiment(store, request, id):
    found(store.experiments.get(id), "Experiment").update(present(**request.body))


@route("POST", "experiments/finish")
def finish(store, request):
    for id in request.body["ids"]:
        store.experiments[id]["finished_at"] = now()


@route("POST", "experiments/items")
def add_runs(store, request):
    for run in request.body["experiment_items"]:
        store.runs[run["experiment_id"]].append(present(**{**run, "project_name": None}))


@route("GET", "datasets/{id}/items/experiments/items")
def compare(store, request, id):
    ids = json.loads(request.query.get("experiment_ids", "[]"))
    if not ids:
        raise Refusal(400, "experiment_ids cannot be empty")
    records = [e for e in store.experiments.values() if e["id"] in ids and e["dataset_id"] == id]
    latest = store.suites[id].items if id in store.suites else {}
    stored, runs, costs = {}, defaultdict(list), trace_costs(store)
    for record in sorted(records, key=lambda record: record.get("dataset_version_id") or ""):
        version = version_of(store, record)
        stored.update(version["items"] if version else latest)
        for run in store.cached.get(record["id"]) or store.runs[record["id"]]:
            runs[run["dataset_item_id"]].append(run)

    def render(row):
        compared = [
            run if run["experiment_id"] in store.cached else compared_run(store, run, costs)
            for run in runs[row["id"]]
        ]
        store.shuffle(compared)
        item = stored.get(row["id"], {"data": {}, "source": "sdk"})
        return present(
            **{**item, **row}, dataset_item_id=row["id"], dataset_id=id, experiment_items=compared
        )

    return page(request, [{"id": item} for item in runs], render)


def cache_rows(store, experiment_id):
    costs = trace_costs(store)
    runs = (compared_run(store, run, costs) for run in store.runs[experiment_id])
    store.cached[experiment_id] = [{"duration": 0.0, **run} for run in runs]


def compared_run(store, run, costs):
    trace = store.traces.get(run["trace_id"], {})
    results = list(store.assertions.get(run["trace_id"], ()))
    store.shuffle(results)
    passed = all(result.get("passed") for result in results)
    return present(
        **run,
        input=trace.get("input"),
        output=trace.get("output"),
        duration=trace.get("duration"),
        total_estimated_cost=(trace and costs[run["trace_id"]]) or None,
        assertion_results=results or None,
        status=("passed" if passed else "failed") if results else None,
        feedback_scores=store.scores.get(run["trace_id"]) or None,
    )


# Traces and spans


def trace_costs(store):
    costs = defaultdict(float)
    for span in store.spans.values():
        costs[span["trace_id"]] += span.get("total_estimated_cost", 0)
    return costs


def upsert(store, table, written):
    record = table.setdefault(written["id"], {})
    record.update(present(**written), project_id=store.project_id(written.get("project_name")))
    if "end_time" in record:
        start, end = (datetime.fromisoformat(record[key]) for key in ("start_time", "end_time"))
        record["duration"] = (end - start).total_seconds() * 1000
    if "total_cost" in record:
        record["total_estimated_cost"] = record.pop("total_cost")


@route("POST", "(traces|spans)/batch")
def add_records(store, request, kind):
    for written in request.body[kind]:
        upsert(store, getattr(store, kind), written)


@route("PUT", "traces/feedback-scores")
def add_scores(store, request):
    for score in request.body["scores"]:
        fields = ("name", "value", "reason", "source", "category_name")
        others = [old for old in store.scores[score["id"]] if old["name"] != score["name"]]
        store.scores[score["id"]] = [*others, present(**{key: score.get(key) for key in fields})]


@route("PUT", "assertion-results")
def add_assertions(store, request):
    for result in request.body["assertion_results"]:
        passed = result["status"] == "passed"
        store.assertions[result["entity_id"]].append(
            present(value=result["name"], passed=passed, reason=result.get("reason"))
        )


def trace_record(store, trace, costs):
    derived = {
        "total_estimated_cost": costs[trace["id"]] or None,
        "feedback_scores": store.scores.get(trace["id"]) or None,
    }
    return present(**{**trace, **derived})


@route("GET", "traces/{id}")
def trace(store, request, id):
    return trace_record(store, found(store.traces.get(id), "Trace"), trace_costs(store))


@route("GET", "experiments/feedback-scores/names")
def score_names(store, request):
    ids = json.loads(request.query["experiment_ids"])
    names = {
        (score["name"], "feedback_scores")
        for id in ids
        for run in store.runs[id]
        for score in store.scores.get(run["trace_id"], ())
    } | {
        (score["name"], "experiment_scores")
        for id in ids
        for score in store.experiments[id].get("experiment_scores", ())
    }
    return {"scores": [{"name": name, "type": kind} for name, kind in sorted(names)]}


def meets(store, record, field, operator, value):
    """One filter of a search. Opik refuses any that it does not know."""
    match field, operator:
        case ("id" | "trace_id", "<"):
            return record[field] < value
        case ("id" | "trace_id", ">"):
            return record[field] > value
        case ("name", "="):
            return record.get(field, "").lower() == value.lower()
        case ("output", "contains"):
            return value.lower() in json.dumps(record.get(field), separators=(",", ":")).lower()
        case ("usage.total_tokens", ">"):
            return record.get("usage", {}).get("total_tokens", 0) > float(value)
        case ("total_estimated_cost", "="):
            return record.get(field, 0) == float(value)
        case ("error_info", "is_not_empty"):
            return field in record
    raise Refusal(400, f"Invalid operator '{operator}' for field '{field}'")


def searched(store, request, records, render=lambda record: record, order=newest_first):
    for one in json.loads(request.query.get("filters", "[]")):
        field, operator, value = one["field"], one["operator"], one.get("value")
        if (field, operator) == ("experiment_id", "=") or (
            (field, operator) == ("experiment_ids", "in") and store.release >= "2.0.55"
        ):
            linked = {run["trace_id"] for id in value.split(",") for run in store.runs[id]}
            records = [record for record in records if record["id"] in linked]
        else:
            records = [r for r in records if meets(store, r, field, operator, value)]
    excluded = json.loads(request.query.get("exclude", "[]"))

    def shown(record):
        return {name: value for name, value in render(record).items() if name not in excluded}

    return page(request, records, shown, order)


@route("GET", "traces")
def traces(store, request):
    asked, costs = request.query, trace_costs(store)
    project = asked.get("project_id") or found(store.projects.get(asked["project_name"]), "Project")
    own = [t for t in store.traces.values() if t["project_id"] == project]
    return searched(store, request, in_period(own, asked), lambda t: trace_record(store, t, costs))


def in_period(records, asked):
    """Opik applies a time range to the time in a record's id."""
    start, end = (
        datetime.fromisoformat(asked[key]).timestamp() * 1000 if asked.get(key) else default
        for key, default in (("from_time", 0), ("to_time", float("inf")))
    )
    return [record for record in records if start <= uuid.UUID(record["id"]).int >> 80 <= end]


def matching_spans(store, asked):
    project = asked.get("project_id") or store.project_id(asked.get("project_name"))
    return [
        span
        for span in in_period(store.spans.values(), asked)
        if span["project_id"] == project and asked.get("trace_id") in (None, span["trace_id"])
    ]


@route("GET", "spans")
def spans(store, request):
    def by_trace(spans):
        """So a trace's root spans come last."""
        key = lambda span: (span["trace_id"], span.get("parent_span_id", ""), span["id"])  # noqa: E731
        return sorted(spans, key=key, reverse=True)

    return searched(store, request, matching_spans(store, request.query), order=by_trace)


@route("POST", "spans/search")
def search_spans(store, request):
    return stream(request, matching_spans(store, request.body))


@route("GET", "attachment/list")
def attachments(store, request):
    return {**page(request, []), "sortableBy": []}


@route("POST", "chat/completions")
def judge(store, request):
    """Fail every assertion on "wrong answer"; refuse to judge "unjudgeable"."""
    prompt = json.dumps(request.body["messages"]).lower()
    if "unjudgeable" in prompt:
        raise Refusal(400, "The judge is out of order.")
    passed = "wrong answer" not in prompt
    reason = "It holds." if passed else "It does not hold."
    asked = request.body["response_format"]["json_schema"]["schema"]["properties"]
    results = {key: {"score": passed, "reason": reason, "confidence": 0.9} for key in asked}
    message = {"role": "assistant", "content": json.dumps(results)}
    return {
        "id": new_id(),
        "object": "chat.completion",
        "created": 0,
        "model": request.body["model"],
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
    }
