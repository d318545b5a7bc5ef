"""An Opik server on loopback, for tests.

    with OpikStandIn() as server:
        baseline, candidate = server.add_pair({3: "F"})  # of 12 items, the fourth now fails
        ov.verify(baseline, candidate, client=server.client())

While it is open, the environment points Opik and OpenAI clients at it, in subprocesses too. So
`client=` may be left out, and the real SDK can write to it and export from it:

        suite = server.client().create_test_suite("faq", global_assertions=["Is correct"])
        suite.insert([{"data": {"input": "Hello"}}])
        opik.run_tests(suite, task, model=JUDGE_MODEL, generate_report=False, verbose=0)

The stub judge passes everything but outputs with "wrong answer", and breaks on "unjudgeable".
"""

import gzip
import json
import os
import random
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qsl, quote, urlsplit

from tests.standins.opik_routes import Refusal, answer, cache_rows
from tests.standins.opik_store import Store

JUDGE_MODEL = "openai/gpt-5-nano"


@dataclass
class Request:
    method: str
    path: str  # without /api/v1/private/
    query: dict
    body: dict
    headers: dict

    @property
    def is_compare(self):
        return self.path.endswith("/experiments/items")


@dataclass
class Reply:
    status: int = 200
    body: object = b""  # bytes, or a JSON value
    headers: dict = field(default_factory=dict)


class OpikStandIn(Store):
    """The server, and the `Store` of what it holds.

    Attributes:
        url: The API's address.
        env: The variables that configure a client for it.
        requests: Every request so far.
        intercept: For faults: a function of a `Request` that returns a `Reply`, or None to let
            the request through. It may call `reply(request)` and spoil the result.
    """

    def __init__(self, *, api_key=None, workspace="default"):
        super().__init__()
        self.api_key, self.workspace = api_key, workspace
        self.requests = []
        self.intercept = lambda request: None
        self.shuffle = random.Random(0).shuffle
        self._lock = threading.RLock()
        self._stack = ExitStack()
        self._client = None

    def __enter__(self):
        http = self._stack.enter_context(_Server(("127.0.0.1", 0), _Handler))
        http.standin = self
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(http.shutdown)
        self.ui = f"http://127.0.0.1:{http.server_port}"
        self.url = f"{self.ui}/api"
        self.env = {
            "OPIK_URL_OVERRIDE": self.url,
            "OPIK_WORKSPACE": self.workspace,
            "OPIK_API_KEY": self.api_key or "",
            "OPIK_CONFIG_PATH": os.devnull,
            "OPIK_SENTRY_ENABLE": "false",
            "OPIK_ANALYTICS_ENABLE": "false",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENAI_BASE_URL": f"{self.url}/v1/private",
            "OPENAI_API_KEY": "stub",
        }
        self._stack.enter_context(mock.patch.dict(os.environ, self.env))
        return self

    def __exit__(self, *fault):
        self._stack.close()

    def client(self):
        """A real `opik.Opik` for this server. It is also the SDK's global client until exit."""
        if self._client is None:
            import opik
            from opik.api_objects import opik_client

            self._client = opik.Opik()
            opik_client.set_global_client(self._client)
            self._stack.callback(opik_client.reset_global_client)
        return self._client

    def compare_url(self, *ids):
        """The address that Opik's compare view shows for these experiments."""
        first = self.experiments[ids[0]]
        page = f"projects/{first['project_id']}/experiments/{first['dataset_id']}/compare"
        return f"{self.ui}/{self.workspace}/{page}?experiments={quote(json.dumps(ids))}"

    def cache(self, *ids):
        """Serve these experiments' rows as they are now, as Opik does a minute after a write."""
        for id in ids:
            cache_rows(self, id)

    def reply(self, request):
        """What a healthy server answers."""
        try:
            if request.path != "chat/completions":
                self._admit(request.headers)
            with self._lock:
                body = answer(self, request)
        except Refusal as refusal:
            return Reply(refusal.status, {"code": refusal.status, "message": refusal.message})
        if isinstance(body, list):
            return Reply(200, "".join(json.dumps(line) + "\r\n" for line in body).encode())
        return Reply(204) if body is None else Reply(200, body)

    def _admit(self, headers):
        if self.api_key and headers.get("authorization") != self.api_key:
            raise Refusal(401, "User with provided api key not found!")
        if headers.get("comet-workspace", "default") not in ("default", self.workspace):
            raise Refusal(404, "Workspace not found")


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a client that gave up
            super().handle()

    def serve(self):
        standin, url = self.server.standin, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            sent = gzip.decompress(sent)
        request = Request(
            self.command,
            url.path.removeprefix("/api/").removeprefix("v1/private/").rstrip("/"),
            dict(parse_qsl(url.query)),
            json.loads(sent or "{}"),
            {name.lower(): value for name, value in self.headers.items()},
        )
        standin.requests.append(request)
        reply = standin.intercept(request) or standin.reply(request)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Type": "application/json", **reply.headers}
        if len(body) > 256 and "Content-Encoding" not in headers and self._takes_gzip():
            body, headers["Content-Encoding"] = gzip.compress(body, 1), "gzip"
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = serve

    def _takes_gzip(self):
        return "gzip" in self.headers.get("Accept-Encoding", "")

    def log_message(self, *line):
        pass
