"""Experiments that the real SDK runs against the stand-in, once, and saves in each form."""

import shutil
from contextlib import chdir
from types import SimpleNamespace

import pytest

import opik_verify_nb as ov
from tests.offline import ui_export
from tests.standins.opik import JUDGE_MODEL, OpikStandIn

MARKS = {"evaluators": [{"name": "exact", "threshold": 1, "direction": "higher"}]}
NO_COST = {"cost_per_item_max_increase": None}
ITEMS = 10


def verify(*sources, policy=(), **options):
    """With a validated judge, and no latency gate: these tasks take no time."""
    base = {"judge_validated": True, "latency_p90_max_increase": None}
    return ov.verify(*sources, policy=base | dict(policy), **options)


def compared(path, baseline="base", policy=(), **options):
    """The verdict on a comparison's export, with its baseline named."""
    return verify(path, policy={"baseline_run_id": baseline} | dict(policy), **options)


def unevaluated(verdict):
    criteria = verdict.criteria
    return set(criteria["name"][criteria["note"].str.startswith("The source does not show")])


def lost(experiment):
    """Each fact that an experiment's form lost, with the next step."""
    return {gap.fact.value: gap.next_step for gap in experiment.info.gaps if gap.lost}


def opik_export(name, folder, *options):
    from click.testing import CliRunner
    from opik.cli import cli

    command = ["export", "default", "Default Project", "experiment", name, "--path", str(folder)]
    assert CliRunner().invoke(cli, [*command, *options]).exit_code == 0
    return folder


def _forms(server, home, name, result):
    id = next(id for id, record in server.experiments.items() if record["name"] == name)
    rows, live = ui_export.export_rows(server, id), ov.load(id)
    return {
        "live": live,
        "saved": live.save(home / f"{name}.parquet"),
        "result": result,
        "report": home / "opik_test_suite_reports" / f"{name}.json",
        "export": opik_export(name, home / f"export-{name}"),
        "ui_csv": ui_export.save(rows, home / f"{name}.csv"),
        "ui_json": ui_export.save(rows, home / f"{name}.json"),
    }


def _item(n):
    data = {
        "question": f'Is "{n}", or ½, enough?\nSay so.',
        "expected_output": n,
        "meta": {"lang": "de" if n % 2 else "en", "level": n % 3},
    }
    data |= {"tags": ["Safety", "core"]} if n < 2 else {}
    return {"data": data, "assertions": ["Is short"] if n == 3 else []}


def _answering(answers):
    def task(item):
        item["context"] = f"Added by the task that differs on {list(answers)}."
        answer = answers.get(item["expected_output"], "Fine")
        if isinstance(answer, Exception):
            raise answer
        return answer

    return task


def _run_suites(server, home):
    import opik

    suite = server.client().create_test_suite("faq", global_assertions=["Is correct"])
    suite.insert([_item(n) for n in range(ITEMS)])
    repeated = server.client().create_test_suite(
        "repeated",
        global_assertions=["Is correct"],
        global_execution_policy={"runs_per_item": 3, "pass_threshold": 2},
    )
    repeated.insert([{"data": {"input": f"q{n}"}, "description": "A case."} for n in range(2)])
    slips = ["A wrong answer"] * 2

    def slipping(item):
        answer = slips.pop() if item["input"] == "q0" and slips else "Fine"
        return {"input": f"A prompt around {item['input']}", "output": answer}

    for name, on, task in (
        ("base", suite, _answering({})),
        ("same", suite, _answering({5: "Also fine"})),
        ("worse", suite, _answering({0: "A wrong answer"})),
        ("unjudged", suite, _answering({4: "Unjudgeable"})),
        ("crashed", suite, _answering({6: KeyError("no such tool")})),
        ("steady", repeated, lambda item: {"input": item["input"], "output": "Fine"}),
        ("slipping", repeated, slipping),
    ):
        try:
            result = opik.run_tests(
                on, task, experiment_name=name, model=JUDGE_MODEL, verbose=0, worker_threads=1
            )
        except KeyError:
            result = None
        server.client().flush()
        yield name, _forms(server, home, name, result)
    yield from {"suite": suite, "repeated": repeated}.items()


def _run_evaluations(server, home):
    import opik
    from opik.evaluation.metrics import BaseMetric, score_result

    class Exact(BaseMetric):
        def score(self, output, reference, **_):
            if output == "unscorable":
                raise ValueError("The metric broke.")
            return score_result.ScoreResult("exact", float(output == reference), "Compared.")

    dataset = server.client().create_dataset("sums")
    dataset.insert([{"input": n, "reference": str(n + 1)} for n in range(ITEMS)])
    for name, answers in (("sums", {}), ("wrong", {3: "?"}), ("broken", {3: "unscorable"})):
        result = opik.evaluate(
            dataset,
            lambda item, answers=answers: {"output": answers.get(item["input"], item["reference"])},
            [Exact("exact")],
            experiment_name=name,
            trial_count=2,
            verbose=0,
        )
        yield name, _forms(server, home, name, result)

    def aborting(item):
        return {"answer" if item["input"] == 3 else "output": item["reference"]}

    with pytest.raises(opik.exceptions.ScoreMethodMissingArguments):
        opik.evaluate(
            dataset, aborting, [Exact("exact")], experiment_name="aborted", trial_count=2, verbose=0
        )
    server.client().flush()
    yield "aborted", _forms(server, home, "aborted", None)
    yield "dataset", dataset


@pytest.fixture(scope="package")
def made(tmp_path_factory):
    """Each experiment's forms by its name, and the suites that they ran on."""
    home = tmp_path_factory.mktemp("opik")
    with OpikStandIn() as server:
        with chdir(home):
            runs = dict(_run_suites(server, home)) | dict(_run_evaluations(server, home))
        yield SimpleNamespace(server=server, home=home, **runs)


@pytest.fixture
def copied(tmp_path):
    """A copy of an export's folder that a test may spoil: the folder of its project."""

    def copy(folder):
        return next(shutil.copytree(folder, tmp_path / folder.name).glob("*/projects/*"))

    return copy
