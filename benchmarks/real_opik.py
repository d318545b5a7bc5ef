"""From a running Opik to a verdict, beside the plain SDK recipe.

    python -m benchmarks.real_opik http://localhost:5173/api

Each synthetic suite goes into a new project, among unrelated traces, and is removed afterwards.
The default sizes write about 55,000 traces and 200,000 spans, so mind a plan's quota.
OPIK_API_KEY and OPIK_WORKSPACE apply as usual.
"""

import argparse
import os
import random
import string
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import urljoin

os.environ.update(OPIK_SENTRY_ENABLE="false", OPIK_ANALYTICS_ENABLE="false")

import opik
import pandas as pd
import tenacity
from opik import httpx_client
from opik.id_helpers import generate_id

import opik_verify_nb as ov
from tests.deployment.project import BATCH, temporary_project

ASSERTIONS = ("Is correct", "Is polite")
PASS_RATES = {"baseline": 0.97, "candidate": 0.96}
JUDGE_SECONDS = 1.0
# Opik caches an experiment's rows about a minute after its last write, and reads get faster.
SETTLE_SECONDS = 90
EVERYTHING = 10**9


@dataclass(frozen=True)
class Shape:
    items: int
    runs: int
    answer_words: int = 110
    steps: int = 1  # model calls in each task


class Writer:
    """Uploads what `run_tests` would log for a task and a judge, without running either."""

    def __init__(self, client, project):
        self.client, self.project = client, project
        self.random = random.Random(0)
        self.words = [
            "".join(self.random.choices(string.ascii_lowercase, k=self.random.randint(2, 9)))
            for _ in range(3000)
        ]
        self.pending = defaultdict(list)

    def write_suite(self, shape):
        """Write a suite named as the project, and its two experiments."""
        policy = {"runs_per_item": shape.runs, "pass_threshold": shape.runs // 2 + 1}
        suite = self.client.create_test_suite(
            self.project,
            global_assertions=list(ASSERTIONS),
            global_execution_policy=policy,
            project_name=self.project,
        )
        suite.insert([{"data": {"input": self.text(40)}} for _ in range(shape.items)])
        items = suite.get_items()
        for side, pass_rate in PASS_RATES.items():
            experiment = self.client.create_experiment(
                self.project, side, evaluation_method="evaluation_suite", project_name=self.project
            )
            for number, item in enumerate(items * shape.runs):
                trace_id = self.add_run(item, shape, pass_rate)
                link = {"experiment_id": experiment.id, "dataset_item_id": item["id"]}
                self.add("experiment_items", **link, trace_id=trace_id, execution_policy=policy)
                if number % 2:
                    self.add_unrelated_trace(datetime.now(UTC))
                if len(self.pending["spans"]) >= 4 * BATCH:
                    self.upload()
            self.upload()
            self.client.rest_client.experiments.finish_experiments(ids=[experiment.id])

    def add_run(self, item, shape, pass_rate):
        start, seconds = datetime.now(UTC), self.random.uniform(0.2, 0.6)
        question, answer = {**item["data"], "id": item["id"]}, self.text(shape.answer_words)
        trace_id = self.add(
            "traces",
            name="evaluation_task",
            source="experiment",
            input=question,
            output={"input": question, "output": answer},
            **period(start, seconds + JUDGE_SECONDS),
        )
        logged = {"trace_id": trace_id, "input": question, "output": {"output": answer}}
        span = partial(self.add, "spans", source="experiment", **logged)
        working = period(start, seconds)
        task = span(name="task", type="general", **working)
        for _ in range(shape.steps):
            span(name="chat", parent_span_id=task, **model_call("gpt-4o"), **working)
        judging = period(start + timedelta(seconds=seconds), JUDGE_SECONDS)
        scoring = span(
            name="metrics_calculation", type="general", tags=["__opik_eval_internal__"], **judging
        )
        judge = span(name="llm_judge", type="general", parent_span_id=scoring, **judging)
        span(name="completion", parent_span_id=judge, **model_call("gpt-5-nano"), **judging)
        for assertion in ASSERTIONS:
            status = "passed" if self.random.random() < pass_rate else "failed"
            result = {"name": assertion, "status": status, "reason": self.text(20)}
            self.add("assertion_results", entity_id=trace_id, source="sdk", **result)
        return trace_id

    def add_unrelated_trace(self, start):
        """A request that the application served, which belongs to no experiment."""
        logged = {"input": {"input": self.text(40)}, "output": {"output": self.text(110)}}
        logged |= {"source": "sdk", **period(start, 3)}
        trace_id = self.add("traces", start, name="request", **logged)
        span = partial(self.add, "spans", start, trace_id=trace_id, **logged)
        handler = span(name="request", type="general")
        span(name="chat", parent_span_id=handler, **model_call("gpt-4o"))

    def add(self, kind, created=None, /, **fields):
        record = {"id": generate_id(created), "project_name": self.project, **fields}
        self.pending[kind].append(record)
        return record["id"]

    def upload(self):
        config = self.client.config
        http = httpx_client.get(
            config.workspace, config.api_key, config.check_tls_certificate, True
        )
        base = f"{config.url_override.rstrip('/')}/v1/private/"
        with http:
            for kind, method, path, extra in (
                ("traces", "POST", "traces/batch", {}),
                ("spans", "POST", "spans/batch", {}),
                ("assertion_results", "PUT", "assertion-results", {"entity_type": "TRACE"}),
                ("experiment_items", "POST", "experiments/items", {}),
            ):
                records = self.pending.pop(kind, [])
                for start in range(0, len(records), BATCH):
                    body = {kind: records[start : start + BATCH], **extra}
                    send(http, method, urljoin(base, path), body).raise_for_status()

    def text(self, words):
        return " ".join(self.random.choices(self.words, k=words))


@tenacity.retry(
    retry=tenacity.retry_if_result(lambda reply: reply.status_code == 429),
    wait=tenacity.wait_fixed(15),
    stop=tenacity.stop_after_attempt(6),
)
def send(http, method, url, body):
    return http.request(method, url, json=body)


def period(start, seconds):
    end = start + timedelta(seconds=seconds)
    return {"start_time": start.isoformat(), "end_time": end.isoformat()}


def model_call(model):
    usage = {"prompt_tokens": 100, "completion_tokens": 150, "total_tokens": 250}
    return {"type": "llm", "provider": "openai", "model": model, "usage": usage}


def recipe(client, ids):
    """The regressed items, by `get_items` with its limit lifted and plain loops."""
    passing = []
    for id in ids:
        runs = defaultdict(list)
        for run in client.get_experiment_by_id(id).get_items(max_results=EVERYTHING):
            passed = all(result["passed"] for result in run.assertion_results)
            runs[run.dataset_item_id].append(passed)
        passing.append({item for item, passes in runs.items() if 2 * sum(passes) > len(passes)})
    return passing[0] - passing[1]


def recipe_with_spans(client, ids, project):
    """The recipe, and the two searches that give the task's own latency and cost."""
    for spans in ('name = "task"', 'type = "llm"'):
        client.search_spans(project, filter_string=spans, max_results=EVERYTHING)
    return recipe(client, ids)


def library(client, ids, **options):
    """The regressed items, from a whole verdict."""
    verdict = ov.verify(*ids, policy={"flaky_policy": "count"}, client=client, **options)
    if verdict.status == "blocked":
        raise SystemExit(f"The verdict is blocked: {verdict.reason}")
    return set(verdict.regressions["item_id"])


def measure(client, project, repeats):
    """Each contender's best seconds on a project's suite, and the library's speed-ups."""
    experiments = client.get_test_suite_experiments(project, project_name=project)
    named = {experiment.name: experiment.id for experiment in experiments}
    ids = [named[side] for side in PASS_RATES]
    contenders = {
        "recipe with spans": partial(recipe_with_spans, client, ids, project),
        "default verdict": partial(library, client, ids),
        "recipe": partial(recipe, client, ids),
        "task_only=False": partial(library, client, ids, task_only=False),
    }
    seconds, regressed = defaultdict(list), {}
    # Taking turns spreads the server's warm-up and any other load over all the contenders.
    for _ in range(repeats):
        for label, contender in contenders.items():
            start = time.perf_counter()
            regressed[label] = contender()
            seconds[label].append(time.perf_counter() - start)
    if differing := [label for label in regressed if regressed[label] != regressed["recipe"]]:
        raise SystemExit(f"In {project}, {differing} found other regressions than the recipe.")
    best = {label: min(times) for label, times in seconds.items()}
    return {f"{label} (s)": took for label, took in best.items()} | {
        "speed-up, default verdict": best["recipe with spans"] / best["default verdict"],
        "speed-up, task_only=False": best["recipe"] / best["task_only=False"],
    }


def size(text):
    items, runs = map(int, text.split("x"))
    if min(items, runs) < 1:
        raise ValueError(text)
    return items, runs


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("url", help="the API's address")
    sizes = [(100, 1), (1000, 3), (5000, 3)]
    add("--sizes", nargs="+", type=size, default=sizes, metavar="ITEMSxRUNS", help="such as 100x1")
    add("--answer-words", type=int, default=Shape.answer_words, help="the length of each output")
    add("--steps", type=int, default=Shape.steps, help="model calls in each task")
    add("--repeats", type=int, default=3, help="tries, of which the best counts")
    add("--keep", action="store_true", help="leave the projects on the server")
    add("--reuse", nargs="+", metavar="PROJECT", help="time kept projects, and write nothing")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    client = opik.Opik(host=arguments.url)
    with ExitStack() as cleanup:
        projects = arguments.reuse or []
        if not projects:
            for items, runs in arguments.sizes:
                prefix = f"opik-verify-benchmark-{items}x{runs}"
                project = cleanup.enter_context(
                    temporary_project(client, prefix, keep=arguments.keep)
                )
                print(f"Writing {project}", flush=True)
                shape = Shape(items, runs, arguments.answer_words, arguments.steps)
                Writer(client, project).write_suite(shape)
                projects.append(project)
            print(f"Waiting {SETTLE_SECONDS} s for Opik to cache the rows", flush=True)
            time.sleep(SETTLE_SECONDS)
        for project in projects:
            figures = pd.Series(measure(client, project, arguments.repeats))
            print(f"\n{project}\n{figures.to_string(float_format='{:.2f}'.format)}", flush=True)


if __name__ == "__main__":
    main()
