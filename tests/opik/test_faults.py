import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import traceback

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources import http
from opik_verify_nb.sources.opik import pages
from tests.standins.opik import OpikStandIn, Reply
from tests.standins.opik_store import new_id

KEY = "secret-key-123"


@pytest.fixture
def ids(server, monkeypatch):
    """A pair that fills three pages."""
    monkeypatch.setattr(pages, "PAGE_SIZE", 5)
    return server.add_pair()


def on_second_page(server, spoil):
    def intercept(request):
        if request.is_compare and request.query["page"] == "2":
            return spoil(server.reply(request).body)
        return None

    server.intercept = intercept


def fault(id):
    with pytest.raises(ov.VerifyError) as raised:
        ov.load(id)
    assert KEY not in "".join(traceback.format_exception(raised.value))
    return raised.value


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda page: Reply(503), "opik_unreachable"),
        (lambda page: Reply(403, {"message": KEY}), "opik_refused"),
        (lambda page: Reply(400, {"errors": [KEY]}), "unreadable_source"),
        (lambda page: Reply(200, b"<html>Sign in</html>"), "unreadable_source"),
        (lambda page: Reply(200, json.dumps(page).encode()[:-40]), "unreadable_source"),
        (
            lambda page: Reply(200, gzip.compress(b"{}" * 99)[:-9], {"Content-Encoding": "gzip"}),
            "unreadable_source",
        ),
        (lambda page: Reply(200, {}), "unreadable_source"),
        (lambda page: Reply(200, page | {"content": [{"id": 7}]}), "unreadable_source"),
        (lambda page: Reply(200, page | {"content": []}), "unreadable_source"),
        (lambda page: Reply(200, page | {"content": page["content"][1:]}), "unreadable_source"),
        (lambda page: Reply(200, page | {"content": page["content"][:1] * 5}), "unreadable_source"),
        (lambda page: Reply(200, page | {"total": 13}), "unfinished_experiment"),
        (lambda page: Reply(200, page | {"content": [{"id": new_id()}] * 5}), "unreadable_source"),
    ],
)
def test_a_bad_page_blocks(server, ids, verify, spoil, code):
    on_second_page(server, spoil)
    assert fault(ids[0]).code == code
    verdict = verify(*ids)
    assert (verdict.status, verdict.exit_code, len(verdict.criteria)) == ("blocked", 2, 0)


def test_passing_faults_are_retried_a_bounded_number_of_times(server, ids, verify):
    faults = [Reply(502), Reply(429, headers={"RateLimit-Reset": "0"})]
    on_second_page(server, lambda page: faults.pop() if faults else None)
    assert verify(*ids).status == "ship"
    server.requests.clear()
    server.intercept = lambda request: Reply(500)
    fault(ids[0])
    assert len(server.requests) == 3


def test_a_server_that_stalls_blocks(server, ids, monkeypatch):
    monkeypatch.setattr(http, "SILENCE_SECONDS", 0.3)
    over = threading.Event()
    on_second_page(server, lambda page: over.wait(10) and None)
    assert "did not answer in time" in fault(ids[0]).message
    over.set()


def test_a_server_that_is_down_blocks_without_showing_its_password(monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("OPIK_URL_OVERRIDE", f"http://me:{KEY}@{address}/api")
        error = fault(new_id())
    assert (error.code, address in error.message) == ("opik_unreachable", True)


def test_credentials_in_the_address_reach_no_link(server, ids, verify, monkeypatch):
    monkeypatch.setenv("OPIK_URL_OVERRIDE", server.url.replace("//", f"//me:{KEY}@"))
    verdict = verify(*ids)
    assert verdict.status == "ship"
    assert KEY not in f"{verdict.to_dict()} {verdict.candidate.info} {set(verdict.runs.trace_url)}"


def test_the_key_is_checked_and_links_name_its_workspace(monkeypatch):
    with OpikStandIn(api_key="right", workspace="acme") as server, monkeypatch.context() as patch:
        id, _ = server.add_pair()
        patch.setenv("OPIK_WORKSPACE", "default")
        assert ov.load(id).url.startswith(f"{server.ui}/acme/projects/")
        patch.setenv("OPIK_API_KEY", KEY)
        assert fault(id).code == "opik_refused"


@pytest.mark.parametrize("address", [None, "localhost:5173", "http://"])
def test_unusable_settings_block_before_any_request(monkeypatch, address):
    monkeypatch.setattr(http, "_attempt", lambda *request: pytest.fail("A request was made."))
    monkeypatch.delenv("OPIK_API_KEY", raising=False)
    monkeypatch.delenv("OPIK_URL_OVERRIDE")
    if address:
        monkeypatch.setenv("OPIK_URL_OVERRIDE", address)
    assert fault(new_id()).code == "opik_not_configured"


def test_a_pasted_address_never_receives_a_request(server):
    with OpikStandIn(api_key=KEY) as configured:
        error = fault(server.compare_url(server.add_pair()[0]))
    assert server.ui.removeprefix("http://") in error.next_step
    assert (len(server.requests), len(configured.requests)) == (0, 1)


def test_a_link_for_another_workspace_names_it(server, ids):
    link = server.compare_url(ids[0]).replace("/default/", "/acme/").replace(ids[0], new_id())
    assert "OPIK_WORKSPACE to 'acme'" in fault(link).next_step


def test_runs_that_arrive_during_the_read_block(server, ids):
    late = {**server.runs[ids[0]][0], "trace_id": new_id()}
    on_second_page(server, lambda page: server.runs[ids[0]].append(late))
    assert fault(ids[0]).code == "unfinished_experiment"


def test_rows_that_lag_the_count_block_and_a_count_that_lags_does_not(server, ids, verify):
    server.experiments[ids[1]]["trace_count"] = 7
    assert verify(*ids).status == "ship"
    server.experiments[ids[1]]["trace_count"] = 13
    assert "12 of the 13 runs" in fault(ids[1]).message


def test_a_repeated_row_blocks_even_where_the_count_lags(server, ids):
    server.experiments[ids[0]]["trace_count"] = 7
    on_second_page(server, lambda page: Reply(200, page | {"content": page["content"][:1] * 5}))
    assert "twice" in fault(ids[0]).message


def test_an_experiment_without_runs_or_still_running_blocks(server, verify):
    suite = server.add_suite()
    baseline = suite.add_experiment("baseline")
    empty = suite.add_experiment("empty", dict.fromkeys(range(12), ""))
    assert verify(baseline, empty).status == "blocked"
    assert len(ov.load(empty, task_only=True).runs) == 0
    assert verify(baseline, suite.add_experiment("early", status="running")).status == "blocked"


def test_trace_and_span_faults_never_block(server, verify):
    ids = server.add_pair({0: "C"})
    server.intercept = lambda r: Reply(500) if r.path.startswith(("traces", "spans")) else None
    verdict = verify(*ids)
    assert (verdict.status, verdict.candidate.info.judge_model) == ("hold", None)


def test_the_config_file_is_used_and_only_telemetry_that_it_asks_for_is_on(server, ids, tmp_path):
    config = tmp_path / "opik.config"
    config.write_text(f"[opik]\nurl_override = {server.url}\nanalytics_enable = true\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPIK_")}
    env |= {"OPIK_CONFIG_PATH": str(config), "OPIK_ANALYTICS_URL": server.url}
    code = f"""
import sys
hosts = set()
def only_loopback(event, args):
    if event == "socket.getaddrinfo":
        hosts.add(args[0])
        assert args[0] == "127.0.0.1"
sys.addaudithook(only_loopback)
import opik_verify_nb as ov
runs = len(ov.load({ids[0]!r}).runs)
from opik.config import OpikConfig
print(runs, OpikConfig().sentry_enable, OpikConfig().analytics_enable, *hosts)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed.split() == ["12", "False", "True", "127.0.0.1"]
