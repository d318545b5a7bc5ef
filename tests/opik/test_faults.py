import copy
import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from unittest.mock import Mock

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources import http, waiting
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
    assert sum(request.path.startswith("experiments/") for request in server.requests) == 3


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
    assert (bool(server.requests), bool(configured.requests)) == (False, True)


def test_a_link_for_another_workspace_names_it(server, ids):
    link = server.compare_url(ids[0]).replace("/default/", "/acme/").replace(ids[0], new_id())
    assert "OPIK_WORKSPACE to 'acme'" in fault(link).next_step


def test_runs_that_arrive_during_the_read_block(server, ids):
    late = {**server.runs[ids[0]][0], "trace_id": new_id()}
    on_second_page(server, lambda page: server.runs[ids[0]].append(late))
    assert fault(ids[0]).code == "unfinished_experiment"


def enters_the_cache(server, id, during):
    """Leave an experiment out of the first reply to such a request, as Opik does in that moment."""
    pending = [id]

    def intercept(request):
        if not (during(request) and pending):
            return None
        pending.clear()
        others = copy.copy(server)
        others.experiments = {key: each for key, each in server.experiments.items() if key != id}
        return others.reply(request)

    server.intercept = intercept
    return pending


@pytest.mark.parametrize("page", ["1", "2", "3"])
def test_rows_that_enter_the_cache_during_the_first_read_are_asked_for_again(
    server, ids, verify, page
):
    for read in (lambda: verify(*ids).baseline, lambda: ov.load(ids[0])):
        pending = enters_the_cache(
            server, ids[0], lambda request: request.is_compare and request.query["page"] == page
        )
        assert (len(read().runs), pending) == (12, [])


def test_a_record_that_enters_the_cache_is_asked_for_again(server, ids, verify):
    pending = enters_the_cache(server, ids[0], lambda request: request.path.endswith(ids[0]))
    assert (verify(*ids).status, pending) == ("ship", [])


@pytest.mark.parametrize("left_out", range(3))
def test_a_list_that_lacks_an_experiment_entering_the_cache_chooses_no_other_pair(
    server, verify, left_out
):
    suite = server.add_suite()
    ids = [suite.add_experiment(f"run {n}", {0: letter}) for n, letter in enumerate("PFF")]
    enters_the_cache(server, ids[left_out], lambda request: request.path == "experiments")
    verdict = verify(suite.name)
    assert verdict.status == "needs_review"
    assert [verdict.baseline.experiment_id, verdict.candidate.experiment_id] == ids[1:]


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


def another_judge(server, suite):
    suite.add_experiment("candidate", judge_model="o3")


def another_judge_on_a_1x_record(server, suite):
    another_judge(server, suite)
    for record in server.experiments.values():
        del record["project_id"]


def a_slower_task(server, suite):
    suite.add_experiment("candidate", task_ms=450)


def a_crash(server, suite):
    suite.add_experiment("candidate", {0: "C"})


def an_item_that_neither_ran(server, suite):
    suite.add_experiment("candidate")
    for runs in server.runs.values():
        runs.pop()


def a_score_lowered_behind_the_cache(server, suite):
    id = suite.add_experiment("candidate")
    for trace in server.traces:
        server.scores[trace] = [{"name": "exact", "value": 1.0}]
    server.cache(*server.experiments)
    server.scores[server.runs[id][0]["trace_id"]] = [{"name": "exact", "value": 0.0}]
    return {"evaluators": [{"name": "exact", "threshold": 1, "direction": "higher"}]}


@pytest.mark.parametrize("status", [403, 404, 429])
@pytest.mark.parametrize(
    ("fault_in_the_pair", "task_only"),
    [
        (another_judge, None),
        (another_judge, False),
        (another_judge_on_a_1x_record, None),
        (a_slower_task, None),
        (a_crash, None),
        (an_item_that_neither_ran, None),
        (a_score_lowered_behind_the_cache, False),
    ],
)
def test_no_one_failed_request_makes_a_pair_ship(
    server, verify, fault_in_the_pair, task_only, status
):
    suite = server.add_suite()
    suite.add_experiment("baseline")
    options = {"policy": fault_in_the_pair(server, suite) or {}, "task_only": task_only}
    options["client"] = server.client()
    ids = list(server.experiments)
    assert verify(*ids, **options).status != "ship"
    for failing in [(request.path, request.query) for request in server.requests]:
        server.intercept = lambda r, one=failing: (
            Reply(status) if (r.path, r.query) == one else None
        )
        assert verify(*ids, **options).status != "ship", failing


def test_a_wait_for_the_rate_limit_is_shown(server, verify, monkeypatch, capsys):
    ids, slept = server.add_pair(), []
    monkeypatch.setattr(waiting, "time", Mock(wraps=time, sleep=slept.append))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    limited = [Reply(429, headers={"RateLimit-Reset": "42"})]
    server.intercept = lambda r: limited.pop() if limited and r.path == "spans" else None
    assert verify(*ids).status == "ship"
    assert slept == [42]
    assert "Waiting 42 s for Opik's rate limit" in capsys.readouterr().err


def test_a_page_that_is_too_much_for_the_server_is_followed_by_smaller_ones(
    server, verify, monkeypatch
):
    monkeypatch.setattr(pages, "PAGE_SIZE", 64)
    ids = server.add_pair({0: "F", 70: "F"}, items=80)

    def intercept(request):
        size, number = (int(request.query.get(name, 1)) for name in ("size", "page"))
        too_much = (size, number) == (64, 2) if request.is_compare else size > 2000
        return Reply(504) if too_much else None

    server.intercept = intercept
    verdict = verify(*ids)
    assert (len(verdict.items), len(verdict.regressions)) == (80, 2)
    assert set(verdict.runs["duration_ms"]) == {300}


def test_a_huge_reply_is_dropped_for_smaller_ones(server, monkeypatch):
    id, _ = server.add_pair(items=80)
    monkeypatch.setattr(http, "LARGE_REPLY_BYTES", 30_000)
    assert len(ov.load(id).runs) == 80
    assert [r.query["size"] for r in server.requests if r.is_compare][-1] == "40"


def test_ctrl_c_does_not_wait_for_a_stalled_server(server):
    id, _ = server.add_pair()
    stalled, over = threading.Event(), threading.Event()
    server.intercept = lambda r: (stalled.set(), over.wait(120), None)[-1] if r.is_compare else None
    # A test run that a shell put in the background ignores Ctrl-C, and so would its child.
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    code += f"import opik_verify_nb as ov; ov.load({id!r})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        try:
            assert stalled.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(http.SILENCE_SECONDS / 2) != 0
        finally:
            over.set()
            process.kill()


def test_a_server_that_is_too_old_is_refused_as_such(server, ids):
    server.release = "1.9.68"
    error = fault(ids[0])
    assert (error.code, "1.9.68" in error.message) == ("opik_too_old", True)
    server.release = "latest"
    assert len(ov.load(ids[0]).runs) == 12


def test_versioning_that_is_off_is_not_blamed_on_the_key(server, verify):
    suite = server.add_suite()
    tests = suite.add_experiment("a"), suite.add_experiment("b")
    plain = [suite.add_experiment(name, evaluation_method="dataset") for name in "cd"]
    server.intercept = lambda r: Reply(403) if r.path.endswith("/versions") else None
    assert "versioning is off" in verify(*tests).next_step
    assert verify(*plain).status == "ship"


def test_a_workspace_that_sign_in_rejects_is_named():
    with OpikStandIn(api_key=KEY, workspace="acme") as server:
        server.intercept = lambda request: Reply(400, {"message": KEY})
        error = fault(new_id())
    assert (error.code, "'acme'" in error.message) == ("opik_refused", True)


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
