"""Runs that are verified as soon as they end, while Langfuse is still at work on them."""

import pytest

import opik_verify_nb as ov
from opik_verify_nb.sources.langfuse.reading import QUIET_SECONDS
from opik_verify_nb.sources.waiting import SETTLE_SECONDS
from tests.langfuse.suite import add_judgement, double, run
from tests.standins.langfuse import iso

POLICY = {"judge_validated": True, "latency_p90_max_increase": None}


@pytest.fixture
def pair(server, dataset):
    """Two runs that have just ended, and that pass the SDK's evaluator."""
    server.age = 0
    return [run(dataset, name).experiment_url for name in ("old", "new")]


def judge(server, start, seconds_each):
    """The server's judge works through both runs, and fails the candidate's last item."""
    tasks = sorted(server.tasks.values(), key=lambda task: task["startTime"])
    for number, task in enumerate(tasks):
        at = server.now() + start + number * seconds_each
        add_judgement(server, task, task is not tasks[-1], at)


def test_a_run_with_all_its_scores_and_no_judge_is_not_waited_for(server, pair, waits):
    other = {"type": "stringOptions", "column": "datasetId", "operator": "any of", "value": ["x"]}
    server.add_rule(other)
    server.add_rule(enabled=False)
    assert (ov.verify(*pair, POLICY).status, waits) == ("ship", [])


def test_scores_that_lag_are_waited_for_in_sight(server, dataset, waits, capsys):
    server.age = 0
    sides = run(dataset, "old"), run(dataset, "new", double(wrong={3}))
    for score in server.scores.values():
        score["updatedAt"] = iso(server.now() + 5)
    verdict = ov.verify(*(side.experiment_url for side in sides), POLICY)
    assert (verdict.status, len(verdict.regressions)) == ("hold", 1)
    assert 5 <= sum(waits) < 10
    assert not any("spans" in note for note in verdict.notes)
    assert "Waiting for further scores or runs of old" in capsys.readouterr().err


def test_a_slow_judge_that_a_rule_announces_is_waited_for(server, pair):
    server.add_rule()
    judge(server, start=2 * QUIET_SECONDS, seconds_each=0.5)
    assert ov.verify(*pair, POLICY).status == "hold"


@pytest.mark.parametrize("minutes_later", [0, 60])
def test_a_judge_that_never_scores_leaves_missing_results(server, pair, clock, minutes_later):
    server.add_rule()
    clock.offset += 60 * minutes_later
    verdict = ov.verify(*pair, POLICY)
    assert (verdict.status, len(verdict.missing)) == ("insufficient_evidence", 12)
    assert sum(clock.waits) <= (0 if minutes_later else SETTLE_SECONDS)


def test_a_rule_made_after_the_run_owes_it_nothing(server, pair, clock):
    server.add_rule(updatedAt=iso(server.now() + 60))
    clock.offset += 3600
    assert ov.verify(*pair, POLICY).status == "ship"


@pytest.mark.parametrize("known", ["no rules", "a sample"])
def test_a_judge_that_may_come_is_waited_for_until_the_run_is_quiet(server, pair, known):
    if known == "no rules":
        server.rules = None
    else:
        server.add_rule(sampling=0.5)
    judge(server, start=8, seconds_each=1)
    assert ov.verify(*pair, POLICY).status == "hold"


def test_a_run_that_never_gets_quiet_blocks(server, pair, waits):
    server.rules = None
    judge(server, start=0, seconds_each=10)
    verdict = ov.verify(*pair, POLICY)
    assert (verdict.status, "still being written" in verdict.reason) == ("blocked", True)
    assert sum(waits) <= SETTLE_SECONDS


def test_waiting_for_quiet_reads_the_run_only_once_more(server, pair, waits):
    server.rules = None
    assert ov.verify(*pair, POLICY).status == "ship"
    assert QUIET_SECONDS - 5 < sum(waits) < 2 * QUIET_SECONDS
    assert [route for route, _ in server.requests].count("experiment-items") == 4


def test_a_clock_that_runs_ahead_of_ours_does_not_block(server, dataset):
    server.age, server.rules = -600, None
    pair = [run(dataset, name).experiment_url for name in ("old", "new")]
    assert ov.verify(*pair, POLICY).status == "ship"


def test_spans_that_lag_are_waited_for(server, pair, waits):
    server.edits["v2/observations"] = lambda reply: sum(waits) < 5 and reply["data"].clear()
    assert ov.verify(*pair, POLICY).status == "ship"
