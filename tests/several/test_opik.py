import pytest

import opik_verify_nb as ov
from tests.opik.conftest import server, short_waits  # noqa: F401
from tests.several.runs import POLICY
from tests.standins.opik_store import new_id

SHIPPED = {"verdict": {"status": "ship"}}


@pytest.fixture
def opik(request):
    return request.getfixturevalue("server")


def statuses(result):
    return result.table.set_index("name")["status"].dropna().to_dict()


def passes(opik):
    return sum(request.is_compare for request in opik.requests)


def test_a_link_is_read_in_one_pass_and_its_order_means_nothing(opik):
    suite = opik.add_suite()
    ids = [suite.add_experiment(*each) for each in (["first"], ["a", {0: "F"}], ["b"])]
    link = opik.compare_url(*ids[::-1])
    assert statuses(ov.compare(link, policy=POLICY)) == {"a": "hold", "b": "ship"}
    assert passes(opik) == 1
    assert ov.history(link, POLICY).table["name"].tolist() == ["first", "a", "b"]
    assert list(ov.compare(ids[1], link, POLICY).verdicts) == ["b", "first"]
    assert passes(opik) == 3


def test_an_experiment_that_is_gone_is_a_blocked_row(opik):
    suite = opik.add_suite()
    ids = [suite.add_experiment("first"), suite.add_experiment("a"), gone := new_id()]
    assert statuses(ov.compare(ids[0], ids[1:], POLICY)) == {"a": "ship", gone: "blocked"}
    found = statuses(ov.history(opik.compare_url(*ids), POLICY))
    assert found == {"a": "ship", gone: "blocked"}


def test_a_suites_candidates_are_the_runs_since_the_last_recorded_ship(opik):
    suite = opik.add_suite()
    suite.add_experiment("older", {1: "F"})
    suite.add_experiment("released", metadata=SHIPPED)
    suite.add_experiment("a", {1: "F"})
    suite.add_experiment("trial", type="trial")
    suite.add_experiment("a")
    suite.add_experiment("b")
    result = ov.compare("support", policy=POLICY)
    assert (statuses(result), passes(opik)) == ({"a": "hold", "b": "ship"}, 1)
    assert set(ov.compare("older", "support", POLICY).may_ship) == {"released", "a", "b"}


def test_a_suites_baseline_that_nobody_approved_cannot_ship_anything(opik):
    suite = opik.add_suite()
    for name, outcomes in {"first": {}, "held": {1: "F"}, "retry": {1: "F"}}.items():
        suite.add_experiment(name, outcomes)
    assert statuses(ov.compare("support", policy=POLICY)) == {"held": "hold", "retry": "hold"}
    assert statuses(ov.compare("support", policy=POLICY, last=1)) == {"retry": "needs_review"}
    assert statuses(ov.history("support", POLICY)) == {"held": "hold", "retry": "needs_review"}
    assert statuses(ov.history("support", POLICY, last=2)) == {"retry": "needs_review"}


def test_a_suites_newest_runs_can_be_calibrated_on(opik):
    suite = opik.add_suite()
    for name, outcomes in {"old": {1: "F"}, "a": {}, "b": {}}.items():
        suite.add_experiment(name, outcomes)
    assert ov.calibrate("support", POLICY).policy_diff
    assert not ov.calibrate("support", POLICY, last=2).policy_diff


def test_a_suites_history_has_the_verdict_that_each_night_got(opik):
    suite, nightly = opik.add_suite(), {}
    suite.add_experiment("n0")
    for day, outcomes in enumerate([{}, {1: "F"}, {1: "F"}, {}], 1):
        suite.add_experiment(f"n{day}", outcomes)
        verdict = ov.verify("support", policy=POLICY)
        verdict.record()
        nightly[f"n{day}"] = verdict.status
    before = passes(opik)
    result = ov.history("support", POLICY)
    assert statuses(result) == nightly == {"n1": "ship", "n2": "hold", "n3": "hold", "n4": "ship"}
    assert result.table["recorded"].tolist()[1:] == list(nightly.values())
    assert passes(opik) - before == 1
