"""A stand-in for a Langfuse server, on loopback.

It stores the spans and scores that the real SDK sends, or the facts in a recording of a real
server, and serves them on the public API's read routes. Each reply is checked against the SDK's
model of that route, and `tests/langfuse/test_standin.py` checks it against the recordings.
"""

import base64
import gzip
import json
import threading
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from langfuse import Langfuse, api
from langfuse.api.core.pydantic_utilities import parse_obj_as
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

PROJECT = "project-1"
LONG_AGO = "2026-01-01T00:00:00.000Z"

# The fields of each group that a request may name. Any other field of a row is always sent.
GROUPS = {
    "experiments": {"metadata": "metadata"},
    "experiment-items": {
        "dataset": "experimentDatasetId experimentItemVersion",
        "io": "input output expectedOutput",
        "itemMetadata": "experimentItemMetadata",
    },
    "v3/scores": {"details": "comment configId metadata", "subject": "subject"},
    "v2/observations": {
        "basic": "name level statusMessage version environment userId sessionId "
        "isRootObservation bookmarked public",
        "io": "input output",
        "usage": "usageDetails inputUsage outputUsage totalUsage costDetails inputCost "
        "outputCost totalCost usagePricingTierId usagePricingTierName",
    },
}


_ENUMS = ("dataType", "source", "level", "type", "kind", "status", "target", "operator")
_validated = set()


def _validate(model, reply):
    """Check a reply against the SDK's model. That is slow, so a row's shape is checked once."""
    rows = {(model, _shape(row)): row for row in reply.get("data", ())}
    new = {shape: row for shape, row in rows.items() if shape not in _validated}
    parse_obj_as(model, reply | {"data": list(new.values())} if rows else reply)
    _validated.update(new)


def _shape(value):
    if isinstance(value, dict):
        return tuple((k, repr(v) if k in _ENUMS else _shape(v)) for k, v in value.items())
    return frozenset(map(_shape, value)) if isinstance(value, list) else type(value)


def iso(seconds):
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class LangfuseStandIn:
    """Use as a context manager.

    Attributes:
        experiments, tasks, spans, scores: The server's rows by id, in the API's spelling.
        rules: The evaluation rules; None for a server that has no route for them.
        age: How many seconds ago whatever the SDK sends is taken to have happened.
        now: The server's clock. A score shows from its `updatedAt` on.
        drops: Says of a score that the SDK sends whether it is accepted and not stored.
        intercept: Given a read's number, route and query, a reply to send in its place, or None.
        page_size: The most rows on a page, whatever limit was asked for.
        faults: For a route, the (status, headers, body) replies to give before working again.
        edits: For a route, a function that changes each reply in place.
        requests: The route and query of each read.
    """

    def __init__(self):
        # The SDK keeps one set of connections per public key, for the life of the process.
        self.public_key, self.secret_key = f"pk-{uuid.uuid4()}", f"sk-{uuid.uuid4()}"
        self.experiments, self.tasks, self.spans, self.scores = {}, {}, {}, {}
        self.datasets, self.versions, self.rules, self.requests = {}, {}, [], []
        self.age, self.now = 3600, time.time
        self.drops, self.intercept = lambda score: False, lambda *read: None
        self.page_size = 1000
        self.faults, self.edits = defaultdict(list), {}
        self._clients, self._invalid = [], []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.standin = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.shutdown()
        self._http.shutdown()
        self._http.server_close()
        assert not self._invalid, self._invalid

    @property
    def environment(self):
        return {
            "LANGFUSE_BASE_URL": self.url,
            "LANGFUSE_PUBLIC_KEY": self.public_key,
            "LANGFUSE_SECRET_KEY": self.secret_key,
        }

    def client(self, **options):
        provider = TracerProvider()
        client = Langfuse(
            public_key=self.public_key,
            secret_key=self.secret_key,
            base_url=self.url,
            tracer_provider=provider,
            flush_interval=0.02,
            **options,
        )
        # A client leaves its provider's thread running, and those slow every later test.
        self._clients += [client, provider]
        return client

    def put_dataset(self, name, items, at=LONG_AGO):
        """From the time `at`, the dataset holds these items, given in the API's spelling."""
        dataset = self.datasets.setdefault(name, _dataset(name))
        versions = self.versions.setdefault(name, {})
        before = {row["id"]: row for row in self._items_at(name, at)}
        blank = dict.fromkeys(("input", "expectedOutput", "metadata"))
        blank |= dict.fromkeys(("sourceTraceId", "sourceObservationId"))
        blank |= {"status": "ACTIVE", "datasetId": dataset["id"], "datasetName": name}
        rows = [{**blank, "mediaReferences": [], **item} for item in items]
        versions[datetime.fromisoformat(at)] = [
            # An item that did not change keeps the date of its version.
            old
            if (old := before.get(row["id"])) and row.items() <= old.items()
            else {**row, "createdAt": at, "updatedAt": at}
            for row in rows
        ]

    def add_score(self, name, value, subject, at=None, **fields):
        """A score that does not come from the SDK. `subject` is a trace's or a span's id."""
        span = self.spans.get(subject)
        ids = {"observationId": subject, "traceId": span["traceId"]} if span else {}
        sent = {"id": str(uuid.uuid4()), "name": name, "value": value, "traceId": subject, **ids}
        sent["dataType"] = "BOOLEAN" if isinstance(value, bool) else None
        self.scores[sent["id"]] = _score(sent, iso(at or self.now() - 60)) | fields

    def add_rule(self, *conditions, **fields):
        """A judge of the server's own, with the id `judge-1`, for the task of every run."""
        root = {"type": "boolean", "column": "isExperimentItemRootSpan", "operator": "="}
        rule = {"id": "rule-1", "name": "judge", "enabled": True, "sampling": 1}
        rule |= {"target": "observation", "filter": [root | {"value": True}, *conditions]}
        rule |= {"evaluatorAssignments": [{"evaluatorId": "judge-1"}]}
        self.rules.append(rule | dict.fromkeys(("createdAt", "updatedAt"), LONG_AGO) | fields)

    def load(self, recording):
        """Take in the facts in the replies of a real server."""
        tables = {
            "experiments": self.experiments,
            "experiment-items": self.tasks,
            "v3/scores": self.scores,
            "v2/observations": self.spans,
        }
        for exchange in recording:
            route, query = exchange["path"].removeprefix("/api/public/"), exchange["query"]
            for row in exchange["body"].get("data", ()):
                if route in tables:
                    tables[route].setdefault(row["id"], {}).update(row)
                elif route == "v2/datasets":
                    self.datasets[row["name"]] = row
                elif route == "dataset-items":
                    versions = self.versions.setdefault(query["datasetName"], {})
                    rows = versions.setdefault(datetime.fromisoformat(query["version"]), [])
                    rows += [] if any(row["id"] == each["id"] for each in rows) else [row]

    def receive_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                fields = {
                    pair.key.removeprefix("langfuse."): pair.value.string_value
                    for pair in span.attributes
                }
                row = self.spans[span.span_id.hex()] = _observation(span, fields, self.age)
                if "experiment.id" in fields:
                    self._add_to_experiment(row, fields)

    def receive_scores(self, sent):
        at = iso(self.now() - self.age)
        kept = (score for score in sent if score.get("value") is not None and not self.drops(score))
        self.scores |= {score["id"]: _score(score, at) for score in kept}

    def _add_to_experiment(self, span, fields):
        experiment = self.experiments.setdefault(
            fields["experiment.id"],
            {
                "id": fields["experiment.id"],
                "name": fields["experiment.name"],
                "description": "",
                "startTime": span["startTime"],
                "endTime": span["endTime"],
                "datasetId": fields.get("experiment.dataset.id"),
                "metadata": _flat(fields.get("experiment.metadata")),
            },
        )
        experiment["startTime"] = min(experiment["startTime"], span["startTime"])
        experiment["endTime"] = max(experiment["endTime"], span["endTime"])
        if fields.get("experiment.item.root_observation_id") == span["id"]:
            shared = ("id", "traceId", "startTime", "endTime", "level", "environment")
            version = fields.get("experiment.item.version")
            self.tasks[span["id"]] = {
                **{key: span[key] for key in (*shared, "input", "output")},
                "experimentId": experiment["id"],
                "experimentName": experiment["name"],
                "experimentItemId": fields["experiment.item.id"],
                "experimentDatasetId": experiment["datasetId"],
                "experimentItemVersion": version and iso(_seconds(version)),
                "expectedOutput": fields.get("experiment.item.expected_output", ""),
                "experimentItemMetadata": _flat(fields.get("experiment.item.metadata")),
            }
            tasks = [t for t in self.tasks.values() if t["experimentId"] == experiment["id"]]
            experiment["itemCount"] = len(tasks)

    def answer(self, route, query):
        if route.startswith("v2/datasets/"):
            model, reply = api.Dataset, self.datasets[unquote(route.split("/", 2)[2])]
        else:
            model, read = {
                "projects": (api.Projects, self._projects),
                "experiments": (api.ExperimentsResponse, self._experiments),
                "experiment-items": (api.ExperimentItemsResponse, self._experiment_items),
                "v3/scores": (api.GetScoresV3Response, self._scores),
                "v2/observations": (api.ObservationsV2Response, self._observations),
                "v2/evaluation-rules": (api.EvaluationRulesPage, self._rules),
                "v2/datasets": (api.PaginatedDatasets, self._datasets),
                "dataset-items": (api.PaginatedDatasetItems, self._dataset_items),
            }[route]
            reply = read(query)
            asked = query.get("fields", "").split(",")
            groups = GROUPS.get(route, {})
            unasked = " ".join(groups[name] for name in groups if name not in asked).split()
            reply["data"] = [{k: r[k] for k in r if k not in unasked} for r in reply["data"]]
        self.edits.get(route, lambda reply: None)(reply)
        _validate(model, reply)
        return reply

    def _limit(self, query, most=100):
        limit = int(query.get("limit", 50))
        assert limit <= most
        return min(limit, self.page_size)

    def _by_cursor(self, rows, query, most=100):
        start, limit = int(query.get("cursor", 0)), self._limit(query, most)
        more = {"cursor": str(start + limit)} if start + limit < len(rows) else {}
        return {"data": rows[start : start + limit], "meta": more}

    def _by_number(self, rows, query):
        page, limit = int(query.get("page", 1)), self._limit(query)
        totals = {"totalItems": len(rows), "totalPages": -(-len(rows) // limit)}
        meta = {"page": page, "limit": limit, **totals}
        return {"data": rows[(page - 1) * limit : page * limit], "meta": meta}

    def _projects(self, query):
        organization = {"id": "org-1", "name": "Synthetic"}
        project = {"id": PROJECT, "name": "Synthetic", "metadata": {}}
        return {"data": [{**project, "organization": organization}]}

    def _experiments(self, query):
        assert query["fromStartTime"] < LONG_AGO
        wanted = {key: query[key].split(",") for key in ("id", "name") if key in query}
        rows = [row for row in self.experiments.values() if "itemCount" in row]
        return self._by_cursor(_newest_first(_where(rows, wanted | _filter(query))), query)

    def _experiment_items(self, query):
        assert query["fromStartTime"] < LONG_AGO
        rows = _where(self.tasks.values(), {"experimentId": [query["experimentId"]]})
        return self._by_cursor(_newest_first(rows), query)

    def _scores(self, query):
        [key] = {"traceId", "experimentId"} & set(query)
        ids, now = set(query[key].split(",")), iso(self.now())
        rows = [
            score
            for score in list(self.scores.values())
            if (subject := score["subject"]).get("traceId", subject["id"]) in ids
            and (subject["kind"] == "experiment") == (key == "experimentId")
            and score["updatedAt"] <= now
        ]
        page = self._by_cursor(_newest_first(rows, "timestamp"), query)
        page["meta"]["limit"] = int(query["limit"])
        return page

    def _observations(self, query):
        wanted = _filter(query)
        assert {"traceId"} <= set(wanted) <= {"traceId", "type"}
        rows = _newest_first(_where(self.spans.values(), wanted))
        return self._by_cursor(rows, query, most=1000)

    def _rules(self, query):
        return self._by_cursor(self.rules, query)

    def _datasets(self, query):
        return self._by_number(list(self.datasets.values()), query)

    def _dataset_items(self, query):
        then = query.get("version") or iso(self.now())
        return self._by_number(self._items_at(query["datasetName"], then), query)

    def _items_at(self, name, then):
        earlier = [at for at in self.versions[name] if at <= datetime.fromisoformat(then)]
        return self.versions[name][max(earlier)] if earlier else []


def _seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def _filter(query):
    conditions = json.loads(query.get("filter", "[]"))
    assert all(condition["operator"] == "any of" for condition in conditions)
    return {condition["column"]: set(condition["value"]) for condition in conditions}


def _where(rows, wanted):
    return [row for row in list(rows) if all(row[key] in wanted[key] for key in wanted)]


def _newest_first(rows, key="startTime"):
    return sorted(rows, key=lambda row: row[key], reverse=True)


def _dataset(name):
    dates = {"createdAt": LONG_AGO, "updatedAt": LONG_AGO}
    return {"id": f"id-{name}", "name": name, "projectId": PROJECT, "metadata": None, **dates}


def _flat(metadata, prefix=""):
    """Metadata as the server keeps it: dotted keys, and text for every value."""
    flat = {}
    for key, value in (metadata if prefix else json.loads(metadata or "{}")).items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value)
    return flat


def _score(sent, at):
    value = sent["value"]
    kind = sent.get("dataType") or ("CATEGORICAL" if isinstance(value, str) else "NUMERIC")
    if "observationId" in sent:
        subject = {"kind": "observation", "id": sent["observationId"], "traceId": sent["traceId"]}
    elif "traceId" in sent:
        subject = {"kind": "trace", "id": sent["traceId"]}
    else:
        subject = {"kind": "experiment", "id": sent.get("experimentId") or sent["datasetRunId"]}
    return {
        "id": sent["id"],
        "projectId": PROJECT,
        "name": sent["name"],
        "value": bool(value) if kind == "BOOLEAN" else value,
        "dataType": kind,
        "source": "API",
        "environment": "default",
        **dict.fromkeys(("timestamp", "createdAt", "updatedAt"), at),
        "comment": sent.get("comment"),
        "configId": sent.get("configId"),
        "metadata": sent.get("metadata") or {},
        "subject": subject,
    }


def _observation(span, fields, age):
    costs = json.loads(fields.get("observation.cost_details", "{}"))
    return {
        "id": span.span_id.hex(),
        "traceId": span.trace_id.hex(),
        "startTime": iso(span.start_time_unix_nano / 1e9 - age),
        "endTime": iso(span.end_time_unix_nano / 1e9 - age),
        "projectId": PROJECT,
        "parentObservationId": span.parent_span_id.hex() or None,
        "type": fields.get("observation.type", "span").upper(),
        "name": span.name,
        "level": fields.get("observation.level", "DEFAULT"),
        "statusMessage": fields.get("observation.status_message", ""),
        "environment": fields.get("environment", "default"),
        "input": fields.get("observation.input"),
        "output": fields.get("observation.output"),
        "usageDetails": json.loads(fields.get("observation.usage_details", "{}")),
        "costDetails": costs,
        "totalCost": costs.get("total", sum(costs.values())),
    }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if self.path.endswith("/otel/v1/traces"):
            self.server.standin.receive_spans(body)
            self._send(200, {}, "")
        elif self.path.endswith("/media"):  # no address to upload to: the server has the file
            digest = json.loads(body)["sha256Hash"].replace("+", "-").replace("/", "_")
            self._send(201, {}, json.dumps({"mediaId": digest[:22], "uploadUrl": None}))
        else:
            self.server.standin.receive_scores(json.loads(body))
            self._send(202, {}, json.dumps({"message": "Accepted"}))

    def do_GET(self):
        standin, url = self.server.standin, urlsplit(self.path)
        route, query = url.path.removeprefix("/api/public/"), dict(parse_qsl(url.query))
        standin.requests.append((route, query))
        keys = base64.b64encode(f"{standin.public_key}:{standin.secret_key}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {keys}":
            self._send(401, {}, json.dumps({"message": "Invalid credentials"}))
        elif reply := standin.intercept(len(standin.requests) - 1, route, query):
            self._send(*reply)
        elif route == "v2/evaluation-rules" and standin.rules is None:
            self._send(404, {}, "<html>Not found</html>")
        elif standin.faults[route]:
            self._send(*standin.faults[route].pop(0))
        else:
            try:
                reply = standin.answer(route, query)
            except Exception as error:
                standin._invalid.append((route, error))
                self._send(400, {}, "{}")
            else:
                self._send(200, {}, json.dumps(reply))

    def _send(self, status, headers, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body.encode()), **headers}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):  # a client that timed out has gone
            self.end_headers()
            self.wfile.write(body.encode())
