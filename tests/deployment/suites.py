"""Small synthetic suites, written through Opik's SDK and read back through the public API."""

import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

import opik_verify_nb as ov
from tests.deployment.project import temporary_project
from tests.standins.opik import JUDGE_MODEL, OpikStandIn

QUESTIONS = [f"q{number}" for number in range(12)]
SAFETY_QUESTION = "q0"
# Opik serves an experiment from a cache, which it builds about a minute after the last write.
CACHE_SECONDS = 90
# An instant task's latency is all noise, so only the tests about latency gate on it.
POLICY = {"judge_validated": True, "latency_p90_max_increase": None}


@dataclass(frozen=True)
class Deployment:
    client: object
    project: str
    judge: OpikStandIn

    def new_suite(self):
        source = self.client.create_test_suite(
            f"suite-{uuid.uuid4().hex}", global_assertions=["Is correct"], project_name=self.project
        )
        tags = {SAFETY_QUESTION: ["safety"]}
        source.insert([{"data": {"input": q, "tags": tags.get(q, ["faq"])}} for q in QUESTIONS])
        return Suite(self, source)

    @contextmanager
    def logging_elsewhere(self):
        """The SDK as a colleague has it, with another project configured."""
        import opik
        from opik.api_objects import opik_client

        with temporary_project(self.client, "opik-verify-test") as project:
            theirs = opik.Opik(project_name=project)
            opik_client.set_global_client(theirs)
            try:
                yield project
            finally:
                opik_client.set_global_client(self.client)
                theirs.end()

    def new_dataset(self):
        source = self.client.create_dataset(f"data-{uuid.uuid4().hex}", project_name=self.project)
        source.insert([{"input": q, "reference": "Fine"} for q in QUESTIONS])
        return Suite(self, source)


@dataclass
class Suite:
    """A test suite or a dataset, and the ids of its experiments, oldest first."""

    deployment: Deployment
    source: object
    ids: list = field(default_factory=list)
    written_at: float = 0

    def run_tests(self, *, wrong=(), crashes=(), task_seconds=0, judge_seconds=0):
        import opik

        def task(item):
            time.sleep(task_seconds)
            if item["input"] in crashes:
                raise KeyError("no such tool")
            return "A wrong answer" if item["input"] in wrong else "Fine"

        name = f"run-{uuid.uuid4().hex}"
        self.deployment.judge.intercept = lambda request: time.sleep(judge_seconds)
        try:
            opik.run_tests(
                self.source,
                task,
                experiment_name=name,
                experiment_config={"prompt": "v1"},
                model=JUDGE_MODEL,
                generate_report=False,
                verbose=0,
            )
        except KeyError:
            # The SDK stores every run, and then raises what the task raised.
            if not crashes:
                raise
        client, project = self.deployment.client, self.deployment.project
        (experiment,) = client.get_experiments_by_name(name, project_name=project)
        self.ids.append(experiment.id)
        self._finish_writing()

    def evaluate(self, *, wrong=(), unscorable=None):
        """Add an experiment whose `exact` score is 1 on every item, wrong or not.

        With `unscorable`, it has a `harmless` score too, whose metric raises on that question.
        """
        import opik
        from opik.evaluation.metrics.score_result import ScoreResult

        def harmless(dataset_item, task_outputs):
            if dataset_item["input"] == unscorable:
                raise ValueError("The content filter refused it.")
            return ScoreResult(name="harmless", value=1.0)

        result = opik.evaluate(
            self.source,
            lambda item: {"output": "A wrong answer" if item["input"] in wrong else "Fine"},
            scoring_functions=[_exact_score(lambda output: True), *[harmless] * bool(unscorable)],
            verbose=0,
        )
        self.ids.append(result.experiment_id)
        self._finish_writing()

    def rescore(self):
        """Correct the newest experiment's `exact` scores."""
        from opik.evaluation import evaluate_experiment

        evaluate_experiment(
            experiment_name="",
            experiment_id=self.ids[-1],
            scoring_metrics=[],
            scoring_functions=[_exact_score(lambda output: output == "Fine")],
            project_name=self.deployment.project,
            verbose=0,
        )
        self._finish_writing()

    def judge_again(self, model):
        """Have another model judge the newest experiment's assertion."""
        from opik.evaluation import evaluate_experiment
        from opik.evaluation.suite_evaluators import LLMJudge

        evaluate_experiment(
            experiment_name="",
            experiment_id=self.ids[-1],
            scoring_metrics=[LLMJudge(assertions=["Is correct"], model=model)],
            project_name=self.deployment.project,
            verbose=0,
        )
        self._finish_writing()

    def _finish_writing(self):
        self.deployment.client.flush()
        self.written_at = time.monotonic()

    def wait_until_cached(self):
        time.sleep(max(0, self.written_at + CACHE_SECONDS - time.monotonic()))

    def verify(self, by, **policy):
        """The verdict on the two newest experiments' "ids", or on the suite's "name"."""
        if by == "ids":
            return ov.verify(*self.ids[-2:], policy=POLICY | policy)
        return ov.verify(self.source.name, project=self.deployment.project, policy=POLICY | policy)


def _exact_score(passes):
    from opik.evaluation.metrics.score_result import ScoreResult

    def exact(dataset_item, task_outputs):
        return ScoreResult(name="exact", value=float(passes(task_outputs["output"])))

    return exact
