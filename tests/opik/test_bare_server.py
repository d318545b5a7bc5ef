"""A second server that shares no code with the stand-in: few routes, few fields, short ids."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources.opik.live import read_experiments

ITEMS = [f"I{number}" for number in range(12, 0, -1)]
VERSION = {
    "id": "V3",
    "items_total": len(ITEMS),
    "evaluators": [{"config": {"schema": [{"description": "Is polite"}]}}],
}


def record(id):
    return {
        "id": id,
        "name": f"run {id}",
        "dataset_id": "D",
        "created_at": f"2026-05-0{id[1]}T10:00:00Z",
        "project_id": "P",
        "evaluation_method": "evaluation_suite",
        "metadata": ["not an object"],
        "dataset_version_id": "V3",
        "duration": {"p90": 0.0},
        "from_a_later_version": {},
    }


def run(experiment, item):
    return {
        "experiment_id": experiment,
        "trace_id": f"T-{experiment}-{item}",
        "input": {"input": "hi", "id": item},
        "output": {"input": "hi", "output": f"hello from {experiment}"},
        "duration": 812,
        "assertion_results": [{"value": "Is polite", "passed": True}],
    }


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        found = self.answer(url.path.removeprefix("/api/v1/private/"), dict(parse_qsl(url.query)))
        self.send_response(200 if found else 404)
        self.end_headers()
        self.wfile.write(json.dumps(found or {"errors": ["Not found"]}).encode())

    do_GET = do_POST = serve

    def answer(self, path, query):
        if path == "datasets/D/items/experiments/items":
            ids, page, size = (json.loads(query[key]) for key in ("experiment_ids", "page", "size"))
            rows = [
                {
                    "id": item,
                    "data": {"input": "hi", "tags": ["safety"] if item == "I2" else []},
                    "experiment_items": [self.server.runs[id, item] for id in ids],
                }
                for item in ITEMS[(page - 1) * size : page * size]
            ]
            return {"total": len(ITEMS), "content": rows}
        if path in ("spans", "traces"):
            found = self.spans() if path == "spans" else self.traces()
            for one in json.loads(query["filters"]):
                field, value = one["field"], one["value"]
                keep = {"<": value.__gt__, ">": value.__lt__, "=": value.__eq__}[one["operator"]]
                found = [entry for entry in found if keep(entry.get(field, ""))]
            return {"total": len(found), "content": found}
        return {
            "projects": {"total": 1, "content": [{"name": "bot"}]},
            "datasets/retrieve": {"id": "D"},
            "datasets/D/versions": {"total": 1, "content": [VERSION]},
            "experiments": {"total": 2, "content": [record("E2"), record("E1")]},
            "experiments/E1": record("E1"),
            "experiments/E2": record("E2"),
        }.get(path)

    def traces(self):
        runs = sorted(self.server.runs.values(), key=lambda run: run["trace_id"], reverse=True)
        return [
            {"id": run["trace_id"], "experiment_id": run["experiment_id"], "duration": 812}
            | ({} if "output" in run else {"error_info": {}})
            for run in runs
            if "input" in run
        ]

    def spans(self):
        return [
            span | {"trace_id": trace["id"]}
            for trace in self.traces()
            for span in self.server.spans.get(trace["experiment_id"], ())
        ]

    def log_message(self, *line):
        pass


@pytest.fixture
def bare(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.runs = {(id, item): run(id, item) for id in ("E1", "E2") for item in ITEMS}
        server.spans = {}
        ui = f"http://127.0.0.1:{server.server_port}"
        server.link = f'{ui}/default/experiments/D/compare?experiments=["E1","E2"]'
        monkeypatch.setenv("OPIK_URL_OVERRIDE", f"{ui}/api")
        monkeypatch.setenv("OPIK_CONFIG_PATH", os.devnull)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("changed", "status"),
    [
        ({}, "ship"),
        ({"output": ["a list"], "status": "a new word"}, "ship"),
        ({"input": None, "output": None, "duration": None}, "ship"),  # a deleted trace
        ({"assertion_results": [{"value": "Is polite", "passed": False}]}, "hold"),
        ({"output": None, "assertion_results": None}, "hold"),  # a crash
        ({"assertion_results": None}, "insufficient_evidence"),
        ({"assertion_results": [], "status": "skipped"}, "insufficient_evidence"),
    ],
)
def test_a_name_a_link_and_two_ids_give_the_right_verdict(bare, verify, changed, status):
    fields = bare.runs["E2", "I1"] | changed
    bare.runs["E2", "I1"] = {name: value for name, value in fields.items() if value is not None}
    for sources in (["faq"], [bare.link], read_experiments(["E1", "E2"])):
        verdict = verify(*sources)
        assert (verdict.status, verdict.candidate.experiment_id) == (status, "E2")


def test_a_pinned_id_keeps_its_case(bare, verify):
    assert verify("faq", policy={"baseline_run_id": "E1"}).status == "ship"


def test_a_saved_experiment_gives_the_same_report(bare, verify, tmp_path):
    bare.runs["E2", "I2"]["assertion_results"][0]["passed"] = False
    live = read_experiments(["E1", "E2"])
    saved = [ov.load(side.save(tmp_path / f"{side.name}.parquet")) for side in live]
    report = verify(*saved).to_dict()
    assert report == verify(*live).to_dict()
    assert report["regressions"][0]["trace_url"].endswith("trace=T-E2-I2")


def judge_spans(*calls):
    below = [{"id": f"S{n}", "parent_span_id": "S", **call} for n, call in enumerate(calls)]
    return [{"id": "T", "duration": 5}, {"id": "S", "name": "metrics_calculation"}, *below]


def test_the_judge_is_the_model_that_answered_below_the_scoring_span(bare, verify):
    answered = {"model": "gpt-5-nano-2025-08-07"}
    retried = {"model": "gpt-5-nano", "error_info": {"exception_type": "RateLimitError"}}
    bare.spans = {"E1": judge_spans(answered), "E2": judge_spans(retried, answered)}
    assert verify("faq").status == "ship"
    bare.spans["E2"] = judge_spans({"model": "o3"})
    assert verify("faq").status == "blocked"
