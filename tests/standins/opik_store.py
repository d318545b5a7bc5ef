"""What the Opik stand-in holds, and a short way to fill it."""

import itertools
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

JUDGE_TAG = "__opik_eval_internal__"
_serial = itertools.count()


def new_id():
    """A UUIDv7, later than every one before it."""
    milliseconds = time.time_ns() // 10**6
    return str(uuid.UUID(int=milliseconds << 80 | 7 << 76 | 2 << 62 | next(_serial)))


def now():
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


def evaluators(assertions):
    schema = [{"name": text, "type": "BOOLEAN", "description": text} for text in assertions]
    config = {"name": "llm_judge", "model": {}, "messages": [], "variables": {}, "schema": schema}
    return [{"name": "llm_judge", "type": "llm_judge", "config": config}] if schema else None


def assertions_of(holder):
    judges = holder.get("evaluators") or ()
    return [entry["description"] for judge in judges for entry in judge["config"]["schema"]]


class Store:
    """Plain records in the shapes that the SDK writes. Tests may edit them."""

    def __init__(self):
        self.release = "2.1.24"
        self.interface = "version_2"  # None for a server that has only one
        self.cached = {}  # experiment id -> its runs as they were when Opik cached them
        self.projects = {}  # name -> id
        self.suites = {}
        self.experiments = {}
        self.runs = defaultdict(list)  # experiment id -> experiment items
        self.traces = {}
        self.spans = {}
        self.assertions = defaultdict(list)  # trace id -> results
        self.scores = defaultdict(list)  # trace id -> feedback scores

    def project_id(self, name):
        return self.projects.setdefault(name or "Default Project", new_id())

    def add_suite(
        self,
        name="support",
        items=12,
        *,
        assertions=("Is correct",),
        runs_per_item=1,
        pass_threshold=1,
        project="Default Project",
    ):
        """Add a test suite. `items` is a count, or a list of each item's data."""
        if isinstance(items, int):
            items = [
                {"input": f"Question {n}", "expected_output": f"Answer {n}"} for n in range(items)
            ]
        suite = Suite(self, name, project)
        self.suites[suite.id] = suite
        rows = [{"id": new_id(), "source": "sdk", "data": data} for data in items]
        suite.add_version(
            {row["id"]: row for row in rows},
            evaluators=evaluators(assertions),
            execution_policy={"runs_per_item": runs_per_item, "pass_threshold": pass_threshold},
        )
        return suite

    def add_pair(self, candidate=None, baseline=None, **suite):
        """Add a suite and two experiments with these outcomes, and return the two ids."""
        made = self.add_suite(**suite)
        return made.add_experiment("baseline", baseline), made.add_experiment(
            "candidate", candidate
        )

    def traces_of(self, experiment_id):
        return [self.traces[run["trace_id"]] for run in self.runs[experiment_id]]


@dataclass
class Suite:
    """A dataset and its versions, oldest first."""

    store: Store
    name: str
    project: str
    type: str = "evaluation_suite"
    id: str = field(default_factory=new_id)
    versions: list = field(default_factory=list)

    @property
    def items(self):
        """The rows of the latest version, by id."""
        return self.versions[-1]["items"] if self.versions else {}

    @property
    def item_ids(self):
        return list(self.items)

    def add_version(self, items, **settings):
        earlier = self.items
        self.versions.append(
            {
                **(self.versions[-1] if self.versions else {}),
                **settings,
                "id": new_id(),
                "dataset_id": self.id,
                "version_name": f"v{len(self.versions) + 1}",
                "version_hash": uuid.uuid4().hex[:8],
                "items_total": len(items),
                "items_modified": sum(earlier.get(id, row) != row for id, row in items.items()),
                "items": items,
            }
        )

    def edit(self, position, **data):
        """Make a new version in which one item has other data."""
        row = self.items[self.item_ids[position]]
        self.add_version({**self.items, row["id"]: {**row, "data": {**row["data"], **data}}})

    def create_experiment(self, **record):
        project = record.get("project_name") or self.project
        record = {
            "id": new_id(),
            "type": "regular",
            "status": "completed",
            "created_at": now(),
            "dataset_version_id": self.versions[-1]["id"] if self.versions else None,
            **record,
            "dataset_id": self.id,
            "dataset_name": self.name,
            "project_name": project,
            "project_id": self.store.project_id(project),
        }
        self.store.experiments[record["id"]] = record
        return record

    def add_experiment(
        self,
        name,
        outcomes=None,
        *,
        task_ms=300.0,
        task_cost=0.001,
        judge_model="gpt-5-nano",
        **record,
    ):
        """Add an experiment on the latest version, as `run_tests` stores it, and return its id.

        Args:
            name: Its name.
            outcomes: For an item's position, a letter per run: `P` passed, `F` failed, `J` the
                judge failed, `C` the task crashed. Items left out pass every run.
            task_ms: The task's time. The judge adds 500 ms to the trace.
            task_cost: The task's cost, or None for a model without a price. The judge adds 0.002.
            judge_model: The model on the judge's spans.
            **record: Fields of the record, such as `metadata`, `status` or `type`.
        """
        record = self.create_experiment(
            **{"name": name, "evaluation_method": "evaluation_suite", **record}
        )
        version = self.versions[-1]
        for position, row in enumerate(self.items.values()):
            policy = row.get("execution_policy") or version["execution_policy"]
            for letter in (outcomes or {}).get(position, "P" * policy["runs_per_item"]):
                trace = self._add_trace(record, row, letter, task_ms, task_cost, judge_model)
                self.store.runs[record["id"]].append(
                    {
                        "id": new_id(),
                        "experiment_id": record["id"],
                        "dataset_item_id": row["id"],
                        "trace_id": trace,
                        "execution_policy": policy,
                    }
                )
                reason = "It holds." if letter == "P" else "It does not hold."
                self.store.assertions[trace] = [
                    {"value": text, "passed": letter == "P", "reason": reason}
                    for text in assertions_of(version) + assertions_of(row)
                    if letter in "PF"
                ]
        return record["id"]

    def _add_trace(self, record, row, letter, task_ms, task_cost, judge_model):
        given = {**row["data"], "id": row["id"]}
        common = {"project_id": record["project_id"], "start_time": now()}
        trace = {"id": new_id(), "name": "evaluation_task", **common}
        trace.update(input=given, duration=task_ms)
        self.store.traces[trace["id"]] = trace

        def span(name, **fields):
            id = new_id()
            self.store.spans[id] = dict(id=id, trace_id=trace["id"], name=name, **common, **fields)
            return id

        def model_call(parent, model, cost):
            priced = {"total_estimated_cost": cost} if cost else {}
            used = {"usage": {"total_tokens": 120}} if cost != 0 else {}
            span("llm", parent_span_id=parent, type="llm", model=model, **used, **priced)

        task = span("task", duration=task_ms)
        if letter == "C":
            trace["error_info"] = self.store.spans[task]["error_info"] = {
                "exception_type": "TimeoutError",
                "message": "The tool timed out.",
                "traceback": "Traceback (most recent call last): ...",
            }
            return trace["id"]
        model_call(task, "model-under-test", task_cost)
        scoring = span("metrics_calculation", tags=[JUDGE_TAG], duration=500.0)
        model_call(span("llm_judge", parent_span_id=scoring), judge_model, 0.002)
        answer = "A wrong answer" if letter == "F" else "A good answer"
        trace.update(output={"input": given, "output": answer}, duration=task_ms + 500)
        return trace["id"]
