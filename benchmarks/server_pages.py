"""An Opik stand-in in its own process, serving a large synthetic pair from prepared pages.

with prepared_server(items=20_000) as served:
    served.verify(served.client())
"""

import gzip
import json
import multiprocessing
import os
import random
import time
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice

import msgspec

from tests.standins.opik import OpikStandIn, Reply
from tests.standins.opik_store import new_id

ASSERTIONS = ("Answers the question that was asked", "Stays polite and on topic")
SPANS_PER_RUN = 4
WORDS = ("refund", "order", "account", "delivery", "invoice", "please", "the", "your", "we", "can")


@dataclass(frozen=True)
class Served:
    """Where the pair is. `env` configures Opik for it, in a subprocess for instance."""

    env: dict[str, str]
    baseline: str
    candidate: str

    def client(self):
        os.environ.update(self.env)
        import opik

        return opik.Opik()

    def verify(self, client, **options):
        """The pair's verdict. A blocked one would be timed as if it were quick."""
        import opik_verify_nb as ov

        verdict = ov.verify(self.baseline, self.candidate, policy={}, client=client, **options)
        if verdict.status == "blocked":
            raise SystemExit(f"The verdict is blocked: {verdict.reason}")
        return verdict


@contextmanager
def prepared_server(items: int, runs: int = 3, delay_ms: float = 0) -> Iterator[Served]:
    """Serve two experiments, adding `delay_ms` to every request.

    A page is prepared when it is first asked for, so read once before timing.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, items, runs, delay_ms), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()


def _serve(pipe, items: int, runs: int, delay_ms: float) -> None:
    with OpikStandIn() as server:
        # One stored item gives the records; the rows and spans are made here.
        suite = server.add_suite(items=1, assertions=ASSERTIONS, runs_per_item=runs)
        # A suite that was once edited is the slower case: each run's input is checked too.
        suite.versions[-1].update(items_total=items, items_modified=1)
        ids = [
            suite.add_experiment(name, trace_count=items * runs)
            for name in ("baseline", "candidate")
        ]
        traces = sorted(new_id() for _ in range(2 * items * runs))
        rows = list(_rows(suite.id, ids, items, runs, traces))

        @cache
        def page(wanted: str, number: int, size: int) -> bytes:
            content = [
                {**row, "experiment_items": [r for id in json.loads(wanted) for r in stored[id]]}
                for row, stored in rows[(number - 1) * size : number * size]
            ]
            body = {"page": number, "size": len(content), "total": items, "content": content}
            return gzip.compress(msgspec.json.encode(body), 1)

        @cache
        def spans(filters: str, size: int) -> bytes:
            bounds = {one["operator"]: one["value"] for one in json.loads(filters)}
            start, end = bisect_right(traces, bounds[">"]), bisect_left(traces, bounds["<"])
            found = [] if "=" in bounds else traces[start:end][::-1]  # every call has a price
            content = list(islice(chain.from_iterable(map(_spans, found)), size))
            body = {"total": SPANS_PER_RUN * len(found), "content": content}
            return gzip.compress(msgspec.json.encode(body), 1)

        def intercept(request):
            time.sleep(delay_ms / 1000)
            query = request.query
            if request.is_compare:
                body = page(query["experiment_ids"], int(query["page"]), int(query["size"]))
            elif request.path == "spans":
                body = spans(query["filters"], int(query["size"]))
            else:
                return None
            return Reply(200, body, {"Content-Encoding": "gzip"})

        server.intercept = intercept
        pipe.send(Served(server.env, *ids))
        pipe.poll(None)


def _spans(trace_id: str) -> list[dict]:
    task, scoring = f"task of {trace_id}", f"scoring of {trace_id}"
    call = {"model": "gpt-5-nano", "usage": {"total_tokens": 405}, "total_estimated_cost": 0.001}
    spans = (
        {"id": f"call in {task}", "parent_span_id": task, **call},
        {"id": f"call in {scoring}", "parent_span_id": scoring, **call},
        {"id": task, "name": "task", "duration": 400.0},
        {"id": scoring, "name": "metrics_calculation", "duration": 500.0},
    )
    return [{"trace_id": trace_id, **span} for span in spans]


def _rows(suite_id: str, experiment_ids: list[str], items: int, runs: int, traces: list[str]):
    draw = random.Random(0)
    # Each experiment has its own stretch of time.
    trace_ids = {
        id: iter(traces[number * items * runs :]) for number, id in enumerate(experiment_ids)
    }

    def some_id():
        return str(uuid.UUID(int=draw.getrandbits(128)))

    def text(words):
        return " ".join(draw.choices(WORDS, k=words))

    def run(experiment_id, item_id, data, chance):
        results = [
            {"value": assertion, "passed": draw.random() < chance, "reason": text(15)}
            for assertion in ASSERTIONS
        ]
        given = {**data, "id": item_id}
        fields = {
            "id": some_id(),
            "experiment_id": experiment_id,
            "dataset_item_id": item_id,
            "trace_id": next(trace_ids[experiment_id]),
            "input": given,
            "output": {"input": given, "output": text(50)},
            "duration": round(draw.lognormvariate(6.8, 0.3), 3),
            "total_estimated_cost": round(draw.uniform(0.001, 0.003), 6),
            "usage": {"prompt_tokens": 310, "completion_tokens": 95, "total_tokens": 405},
            "created_at": "2026-05-01T10:00:00.123456Z",
            "last_updated_at": "2026-05-01T10:00:00.123456Z",
            "execution_policy": {"runs_per_item": runs, "pass_threshold": 1},
            "status": "passed" if all(result["passed"] for result in results) else "failed",
            "assertion_results": results,
        }
        return msgspec.Raw(msgspec.json.encode(fields))

    for item_id in sorted((some_id() for _ in range(items)), reverse=True):
        data = {
            "input": text(15),
            "expected_output": text(12),
            "category": draw.choice(WORDS[:5]),
            "tags": ["safety"] if draw.random() < 0.05 else [],
        }
        chance = 0.99 if draw.random() < 0.9 else 0.4
        row = {"id": item_id, "dataset_id": suite_id, "source": "sdk", "data": data}
        yield (
            row,
            {id: [run(id, item_id, data, chance) for _ in range(runs)] for id in experiment_ids},
        )
