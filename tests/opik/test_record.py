import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

import opik_verify_nb as ov
from opik_verify_nb.cli import main
from opik_verify_nb.sources.opik.record import record_verdict
from tests.standins.opik import Reply


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        (None, {}),
        ({"a": None, "_opik_resume": "{}", "verdict": 1}, {"a": None, "_opik_resume": "{}"}),
        (["a", 1], {"config": ["a", 1]}),
        ("", {"config": ""}),
    ],
)
def test_the_config_as_it_is_now_is_kept(server, config, kept):
    id, _ = server.add_pair()
    info = ov.load(id).info
    server.experiments[id]["metadata"] = config
    record_verdict(info, {"status": "ship"})
    verdict = {"_status": "ship", "status": "ship", "candidate": id}
    assert server.experiments[id]["metadata"] == {**kept, "verdict": verdict}


def test_the_status_is_the_first_thing_that_opik_shows(server, verify):
    ids = server.add_pair({0: "F"})
    stored = server.experiments[ids[1]]
    stored["tags"] = ["nightly", "verdict: ship"]
    verify(*ids).record()
    assert stored["tags"] == ["verdict: hold", "nightly"]
    assert min(stored["metadata"]["verdict"].items()) == ("_status", "hold")


@pytest.mark.parametrize(("status", "cause"), [(403, "not change"), (405, "PATCH")])
def test_a_refused_write_names_its_cause(server, verify, status, cause):
    verdict = verify(*server.add_pair())
    server.intercept = lambda request: Reply(status) if request.method == "PATCH" else None
    with pytest.raises(ov.VerifyError, match=cause):
        verdict.record()


@pytest.mark.parametrize("elsewhere", [None, "https://opik.example/api"])
def test_nothing_is_sent_for_an_experiment_from_elsewhere(server, elsewhere):
    info = replace(ov.load(server.add_pair()[0]).info, server=elsewhere)
    server.requests.clear()
    with pytest.raises(ov.VerifyError, match="read from"):
        record_verdict(info, {})
    assert not server.requests


def test_a_write_that_is_redirected_is_not_taken_for_done(server, verify):
    verdict = verify(*server.add_pair())
    moved = Reply(302, headers={"Location": f"{server.url}/is-alive/ping"})
    server.intercept = lambda request: moved if request.method == "PATCH" else None
    with pytest.raises(ov.VerifyError, match="302"):
        verdict.record()


def test_the_command_writes_only_when_asked(server):
    _, candidate = server.add_pair({0: "F"})
    result = CliRunner().invoke(main, ["support", "--json"])
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (1, "hold")
    assert "metadata" not in server.experiments[candidate]
    result = CliRunner().invoke(main, ["support", "--json", "--record"])
    assert json.loads(result.stdout)["recorded"] is True
    assert server.experiments[candidate]["metadata"]["verdict"]["status"] == "hold"
