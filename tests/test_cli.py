"""The `opik-verify` command, as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import opik_verify_nb as ov
from opik_verify_nb.cli import DEMOS, main
from tests.standins.opik import OpikStandIn

PAIR = ("old.csv", "new.csv")


def table(name, special=None, rest="P", header="item_id,passed,input"):
    """A file of 12 items, each with a run for each of its letters."""
    rows = [
        f"i{number:02},{letter == 'P'},Où est {number}?"
        for number in range(12)
        for letter in (special or {}).get(number, rest)
    ]
    Path(name).write_text("\n".join([header, *rows]), encoding="utf-8")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder with a policy, and a candidate that has one regression."""
    monkeypatch.chdir(tmp_path)
    Path("opik-release-policy.yaml").write_text("judge_validated: true\n")
    table("old.csv")
    table("new.csv", {3: "F"})


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def verdict(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def installed(*arguments, **environment):
    command = Path(sys.executable).with_name("opik-verify")
    return subprocess.run([command, *arguments], capture_output=True, env=os.environ | environment)


def test_the_installed_command_reports_on_an_ascii_terminal():
    done = installed(*PAIR, PYTHONIOENCODING="ascii")
    text = done.stdout.decode("ascii")
    assert (done.returncode, done.stderr) == (1, b"")
    assert text.startswith("x HOLD: 1 regression")
    assert "1/1 -> 0/1" in text
    assert "O\\xf9 est 3?" in text


def test_the_demo_imports_no_heavy_library():
    done = installed("--demo", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "pandas" in imported
    assert not imported & {"jinja2", "matplotlib", "plotly", "opik", "httpx", "scipy.stats"}


@pytest.mark.parametrize("status", DEMOS)
def test_the_exit_code_follows_the_status(status):
    done = run("--demo", status, "--json")
    assert json.loads(done.stdout)["status"] == status
    assert done.exit_code == {"ship": 0, "blocked": 2}.get(status, 1)


def test_the_default_demo_is_a_synthetic_hold():
    text = run("--demo").stdout
    assert "HOLD" in text.splitlines()[0]
    assert "synthetic" in text


def test_json_is_the_verdict_and_nothing_else():
    assert verdict(*PAIR, "--markdown", "a.md") == ov.verify(*PAIR).to_dict()


def test_a_policy_is_found_or_given():
    assert verdict(*PAIR)["policy"]["source"] == "file"
    Path("lax.yaml").write_text("judge_validated: true\nmax_regressions: 1\npass_rate: 0.9\n")
    assert run(*PAIR, "--policy", "lax.yaml").exit_code == 0


@pytest.mark.parametrize("arguments", [("old.csv", "lost.csv"), (*PAIR, "--policy", "lost.yaml")])
def test_a_missing_file_blocks_and_is_named(arguments):
    done = run(*arguments, "--junit", "a.xml")
    assert done.exit_code == 2
    assert "BLOCKED" in done.stdout
    assert arguments[-1] in done.stdout
    assert ElementTree.parse("a.xml").getroot().get("errors") == "1"


@pytest.mark.parametrize(("side", "letter"), [("baseline", "F"), ("candidate", "P")])
def test_a_rerun_marks_an_item_flaky(side, letter):
    table("again.csv", {3: letter})
    found = verdict(*PAIR, f"--{side}-rerun", "again.csv")
    assert [item["dataset_item_id"] for item in found["flaky"]] == ["i03"]
    assert found["regressions"] == []


def test_the_pass_threshold_applies_to_both_sides():
    table("old.csv", {1: "PFF"}, rest="PPP")
    table("new.csv", {2: "PFF", 3: "PFF"}, rest="PPP")
    found = verdict(*PAIR, "--pass-threshold", "2")["evidence"]
    assert (found["fixes"], found["regressions"]) == (1, 2)
    assert verdict(*PAIR, "--pass-threshold", "1")["evidence"]["regressions"] == 0


def test_data_supplies_the_tags_of_both_sides():
    Path("suite.csv").write_text("item_id,tags\n" + "".join(f"i{n:02},safety\n" for n in range(12)))
    assert "safety regression" not in run(*PAIR).output
    assert "1 safety regression" in run(*PAIR, "--data", "suite.csv").output


def test_columns_are_mapped():
    table("old.csv", header="ticket,grade,input")
    table("new.csv", {3: "F"}, header="ticket,grade,input")
    assert verdict(*PAIR)["status"] == "blocked"
    mapped = verdict(*PAIR, "--column", "item_id=ticket", "--column", "passed=grade")
    assert mapped["status"] == "hold"


@pytest.mark.parametrize("redact", [True, False])
def test_every_export_is_written_and_follows_redact(redact):
    files = {"--html": "a.html", "--markdown": "a.md", "--junit": "a.xml"}
    flags = [word for flag in files.items() for word in flag]
    done = run(*PAIR, *flags, "--redact" if redact else "--no-redact")
    assert done.exit_code == 1
    for text in (done.stdout, *(Path(name).read_text("utf-8") for name in files.values())):
        assert "HOLD" in text
        assert ("Où est 3?" in text) is not redact


def test_an_unwritable_export_loses_nothing_else():
    Path("nowhere").write_text("a file, where a folder is needed")
    done = run("--demo", "ship", "--markdown", "nowhere/a.md", "--junit", "a.xml")
    assert done.exit_code == 2
    assert "SHIP" in done.stdout
    assert "nowhere" in done.stderr
    assert Path("a.xml").exists()


def test_a_suite_is_verified_and_recorded():
    with OpikStandIn() as server:
        ids = server.add_pair({3: "F"})
        by_ids = verdict(*ids)
        assert "verdict" not in (server.experiments[ids[1]].get("metadata") or {})
        done = run(by_ids["suite"]["name"], "--record")
        assert server.experiments[ids[1]]["metadata"]["verdict"]["status"] == "hold"
        assert verdict(by_ids["compare_url"])["regressions"] == by_ids["regressions"]
        assert verdict(by_ids["suite"]["name"], "--project", "elsewhere")["status"] == "blocked"
    assert done.exit_code == 1
    assert "recorded in Opik" in done.stdout


def test_latency_leaves_the_judge_out_unless_whole_traces_are_asked_for():
    with OpikStandIn() as server:
        ids = server.add_pair()
        options = [], ["--task-only"], ["--whole-traces"]
        default, task, whole = (verdict(*ids, *flags)["criteria"][5] for flags in options)
    assert default == task
    assert task["observed"]["baseline"] < whole["observed"]["baseline"]


def test_a_verdict_on_files_cannot_be_recorded():
    done = run(*PAIR, "--record")
    assert done.exit_code == 2
    assert "HOLD" in done.stdout
    assert "Opik" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("a", "b", "c"),
        ("--demo", "maybe"),
        ("--demo", "ship", "--record"),
        (*PAIR, "--demo"),
        (*PAIR, "--column", "ticket"),
        (*PAIR, "--pass-threshold", "0"),
        (*PAIR, "--html", "."),
    ],
)
def test_a_wrong_call_exits_with_2_and_gives_no_verdict(arguments):
    done = run(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "Error:" in done.stderr


def test_help_and_version():
    assert "BASELINE CANDIDATE" in run("-h").stdout
    assert ov.__version__ in run("--version").stdout
