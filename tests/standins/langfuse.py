"""A stand-in for a Langfuse server, on loopback.

It stores the spans and scores that the real SDK sends, and serves them back on the public API's
read routes. Each reply is checked against the SDK's model of that route before it is sent.
"""

import base64
import gzip
import json
import threading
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


def iso(seconds):
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class LangfuseStandIn:
    """Use as a context manager.

    Attributes:
        page_size: The most rows on a page, whatever limit was asked for.
        faults: For a route, the (status, headers, body) replies to give before working again.
        edits: For a route, a function that changes each reply in place.
        requests: The route and query of each read.
    """

    def __init__(self):
        # The SDK keeps one set of connections per public key, for the life of the process.
        self.public_key, self.secret_key = f"pk-{uuid.uuid4()}", f"sk-{uuid.uuid4()}"
        self.spans, self.scores, self.requests = [], [], []
        self.datasets = {}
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
        client = Langfuse(
            public_key=self.public_key,
            secret_key=self.secret_key,
            base_url=self.url,
            tracer_provider=TracerProvider(),
            flush_interval=0.02,
            **options,
        )
        self._clients.append(client)
        return client

    def put_dataset(self, name, items, at=LONG_AGO):
        """From the time `at`, the dataset holds these items, given in the API's spelling."""
        self.datasets.setdefault(name, {})[datetime.fromisoformat(at)] = items

    def receive_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                fields = {
                    pair.key.removeprefix("langfuse."): pair.value.string_value
                    for pair in span.attributes
                }
                core = {
                    "id": span.span_id.hex(),
                    "traceId": span.trace_id.hex(),
                    "startTime": iso(span.start_time_unix_nano / 1e9),
                    "endTime": iso(span.end_time_unix_nano / 1e9),
                    "level": fields.get("observation.level", "DEFAULT"),
                    "environment": fields.get("environment", "default"),
                }
                parent = span.parent_span_id.hex() or None
                self.spans.append({**fields, "core": core, "name": span.name, "parent": parent})

    def answer(self, route, query):
        if route.startswith("v2/datasets/"):
            model, reply = api.Dataset, self._dataset(unquote(route.split("/", 2)[2]))
        else:
            model, read = {
                "projects": (api.Projects, self._projects),
                "experiments": (api.ExperimentsResponse, self._experiments),
                "experiment-items": (api.ExperimentItemsResponse, self._experiment_items),
                "v3/scores": (api.GetScoresV3Response, self._scores),
                "v2/observations": (api.ObservationsV2Response, self._observations),
                "v2/datasets": (api.PaginatedDatasets, self._datasets),
                "dataset-items": (api.PaginatedDatasetItems, self._dataset_items),
            }[route]
            reply = read(query)
        self.edits.get(route, lambda reply: None)(reply)
        parse_obj_as(model, reply)
        return reply

    def _limit(self, query, most=100):
        limit = int(query.get("limit", 50))
        assert limit <= most
        return min(limit, self.page_size)

    def _by_cursor(self, rows, query, most=100):
        start, limit = int(query.get("cursor", 0)), self._limit(query, most)
        more = {"cursor": str(start + limit)} if start + limit < len(rows) else {}
        return {"data": rows[start : start + limit], "meta": {"limit": limit, **more}}

    def _by_number(self, rows, query):
        page, limit = int(query.get("page", 1)), self._limit(query)
        totals = {"totalItems": len(rows), "totalPages": -(-len(rows) // limit)}
        meta = {"page": page, "limit": limit, **totals}
        return {"data": rows[(page - 1) * limit : page * limit], "meta": meta}

    def _projects(self, query):
        organization = {"id": "org-1", "name": "Synthetic"}
        project = {"id": PROJECT, "name": "Synthetic", "metadata": {}}
        return {"data": [{**project, "organization": organization}]}

    def _tasks(self, experiment_id, query):
        since = datetime.fromisoformat(query["fromStartTime"])
        return [
            span
            for span in self.spans
            if span.get("experiment.id") == experiment_id
            and span.get("experiment.item.root_observation_id") == span["core"]["id"]
            and datetime.fromisoformat(span["core"]["startTime"]) >= since
        ]

    def _experiments(self, query):
        rows = [
            {
                "id": experiment_id,
                "name": tasks[0]["experiment.name"],
                "startTime": min(task["core"]["startTime"] for task in tasks),
                "endTime": max(task["core"]["endTime"] for task in tasks),
                "itemCount": len(tasks),
                "datasetId": tasks[0].get("experiment.dataset.id"),
                **_group(query, "metadata", metadata=_flat(tasks[0].get("experiment.metadata"))),
            }
            for experiment_id in query["id"].split(",")
            if (tasks := self._tasks(experiment_id, query))
        ]
        return self._by_cursor(rows, query)

    def _experiment_items(self, query):
        page = self._by_cursor(self._tasks(query["experimentId"], query)[::-1], query)
        page["data"] = [
            {
                **task["core"],
                "experimentId": task["experiment.id"],
                "experimentName": task["experiment.name"],
                "experimentItemId": task["experiment.item.id"],
                **_group(
                    query,
                    "dataset",
                    experimentDatasetId=task.get("experiment.dataset.id"),
                    experimentItemVersion=task.get("experiment.item.version"),
                ),
                **_group(
                    query,
                    "io",
                    input=task.get("observation.input"),
                    output=task.get("observation.output"),
                    expectedOutput=task.get("experiment.item.expected_output"),
                ),
                **_group(
                    query,
                    "itemMetadata",
                    experimentItemMetadata=_flat(task.get("experiment.item.metadata")),
                ),
            }
            for task in page["data"]
        ]
        return page

    def _scores(self, query):
        traces = set(query["traceId"].split(","))
        page = self._by_cursor([s for s in self.scores if s.get("traceId") in traces], query)
        page["data"] = [_score(score, query) for score in page["data"]]
        return page

    def _observations(self, query):
        conditions = json.loads(query["filter"])
        assert all(condition["operator"] == "any of" for condition in conditions)
        wanted = {condition["column"]: set(condition["value"]) for condition in conditions}
        traces, kinds = wanted.pop("traceId"), wanted.pop("type", None)
        assert not wanted
        spans = [span for span in self.spans if span["core"]["traceId"] in traces]
        spans = [span for span in spans if kinds is None or _type(span) in kinds]
        page = self._by_cursor(spans, query, most=1000)
        page["data"] = [_observation(span, query) for span in page["data"]]
        return page

    def _dataset(self, name):
        dates = {"createdAt": LONG_AGO, "updatedAt": LONG_AGO}
        return {"id": f"id-{name}", "name": name, "projectId": PROJECT, "metadata": None, **dates}

    def _datasets(self, query):
        return self._by_number([self._dataset(name) for name in self.datasets], query)

    def _dataset_items(self, query):
        name = query["datasetName"]
        then = datetime.fromisoformat(query.get("version") or datetime.now(UTC).isoformat())
        version = max((at for at in self.datasets[name] if at <= then), default=None)
        blank = {
            **dict.fromkeys(("input", "expectedOutput", "metadata")),
            **dict.fromkeys(("createdAt", "updatedAt"), LONG_AGO),
            "status": "ACTIVE",
            "datasetId": f"id-{name}",
            "datasetName": name,
            "mediaReferences": [],
        }
        page = self._by_number(self.datasets[name].get(version, []), query)
        page["data"] = [{**blank, **item} for item in page["data"]]
        return page


def _group(query, group, /, **fields):
    return fields if group in query.get("fields", "").split(",") else {}


def _flat(metadata, prefix=""):
    """Metadata as the server keeps it: dotted keys, and text for every value."""
    flat = {}
    for key, value in (metadata if prefix else json.loads(metadata or "{}")).items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value if isinstance(value, str) else json.dumps(value)
    return flat


def _score(score, query):
    value = score["value"]
    kind = score.get("dataType") or ("CATEGORICAL" if isinstance(value, str) else "NUMERIC")
    subject = {"kind": "trace", "id": score["traceId"]}
    if "observationId" in score:
        subject = {"kind": "observation", "id": score["observationId"], "traceId": score["traceId"]}
    return {
        "id": score["id"],
        "projectId": PROJECT,
        "name": score["name"],
        "value": bool(value) if kind == "BOOLEAN" else value,
        "dataType": kind,
        "source": score.get("source", "API"),
        "environment": "default",
        **dict.fromkeys(("timestamp", "createdAt", "updatedAt"), LONG_AGO),
        **_group(query, "details", comment=score.get("comment")),
        **_group(query, "subject", subject=subject),
    }


def _type(span):
    return span.get("observation.type", "span").upper()


def _observation(span, query):
    core = dict(span["core"])
    basic = {"name": span["name"], "statusMessage": span.get("observation.status_message")}
    basic |= {key: core.pop(key) for key in ("level", "environment")}
    costs = json.loads(span.get("observation.cost_details", "{}"))
    return {
        **core,
        "projectId": PROJECT,
        "parentObservationId": span["parent"],
        "type": _type(span),
        **_group(query, "io", output=span.get("observation.output")),
        **_group(query, "basic", **basic),
        **_group(query, "usage", costDetails=costs, totalCost=sum(costs.values())),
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
        else:
            self.server.standin.scores += [s for s in json.loads(body) if "value" in s]
            self._send(202, {}, json.dumps({"message": "Accepted"}))

    def do_GET(self):
        standin, url = self.server.standin, urlsplit(self.path)
        route, query = url.path.removeprefix("/api/public/"), dict(parse_qsl(url.query))
        standin.requests.append((route, query))
        keys = base64.b64encode(f"{standin.public_key}:{standin.secret_key}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {keys}":
            self._send(401, {}, json.dumps({"message": "Invalid credentials"}))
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
