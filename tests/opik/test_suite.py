import pickle

import pytest

from opik_verify_nb import VerifyError
from opik_verify_nb.sources.opik import connection
from opik_verify_nb.sources.opik.suite import choose_pair
from tests.standins.opik_store import new_id

JUDGE_FAILED = dict.fromkeys(range(12), "JJ")


@pytest.fixture
def suite(server):
    suite = server.add_suite(runs_per_item=2)
    for name in ("first", "second", "third"):
        suite.add_experiment(name)
    return suite


def names(chosen):
    return chosen.baseline.name, chosen.candidate.name, chosen.unverified


def test_trials_are_passed_over_without_doubt(suite, verify, monkeypatch):
    monkeypatch.setattr(connection, "LIST_SIZE", 2)
    for number in range(7):
        suite.add_experiment(f"trial {number}", type="trial")
    chosen = choose_pair("support")
    assert names(chosen) == ("second", "third", None)
    assert "by date" in chosen.notes[0]
    assert chosen.notes[1].endswith("trial 2 and 2 more.")
    assert verify("support").status == "ship"


@pytest.mark.parametrize(
    ("newest", "reason"),
    [
        ({"outcomes": JUDGE_FAILED}, "judge failed"),
        ({"status": "running"}, "status running"),
        ({"outcomes": {11: ""}}, "11 of 12 items"),
        ({"outcomes": {11: "P"}}, "runs are missing"),
        ({"outcomes": dict.fromkeys(range(12), "")}, "no runs"),
    ],
)
def test_an_unusable_newest_run_is_named_and_prevents_ship(suite, verify, newest, reason):
    suite.add_experiment("fourth", **newest)
    chosen = choose_pair("support")
    assert names(chosen) == ("second", "third", "fourth")
    assert reason in chosen.notes[1]
    verdict = verify("support")
    assert verdict.status == "needs_review"
    assert "newest run was not verified" in repr(verdict).splitlines()[0]


def test_a_suite_may_share_its_name_with_a_folder(suite, verify, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "support").mkdir()
    (tmp_path / "support" / "bot.py").touch()
    assert verify("support").candidate.name == "third"
    assert verify("./support").status == "blocked"
    (tmp_path / "support" / "results.csv").touch()
    assert "its project" in verify("support").next_step
    assert verify("support", project="Default Project").candidate.name == "third"


def test_a_run_that_grows_during_the_read_is_skipped(server, suite):
    runs = server.runs[suite.add_experiment("fourth")]
    server.intercept = lambda r: (
        runs.append(runs[0] | {"trace_id": new_id()}) if r.is_compare else None
    )
    assert names(choose_pair("support")) == ("second", "third", "fourth")


def test_an_unusable_run_before_the_candidate_raises_no_doubt(suite):
    suite.add_experiment("fourth", JUDGE_FAILED)
    suite.add_experiment("fifth")
    assert names(choose_pair("support")) == ("third", "fifth", None)


def test_a_run_in_which_every_task_crashed_is_verified(suite, verify):
    suite.add_experiment("fourth", dict.fromkeys(range(12), "CC"))
    assert verify("support").status == "hold"


def test_a_pinned_baseline_is_used_and_needs_a_newer_candidate(server, suite, verify):
    first, _, third = server.experiments
    assert verify("support", policy={"baseline_run_id": first}).baseline.name == "first"
    with pytest.raises(VerifyError, match="newer than the pinned baseline"):
        choose_pair("support", baseline_id=third)


def test_a_project_narrows_the_search(server, suite):
    server.add_pair(project="other")
    assert names(choose_pair("support")) == ("second", "third", None)
    assert names(choose_pair("support", project="other")) == ("baseline", "candidate", None)
    with pytest.raises(VerifyError, match="in the project 'unknown'"):
        choose_pair("support", project="unknown")


def test_too_few_experiments_names_those_skipped(server):
    server.add_pair(dict.fromkeys(range(12), "J"))
    with pytest.raises(VerifyError, match="Skipped candidate") as raised:
        choose_pair("support")
    assert raised.value.code == "too_few_experiments"


def test_a_mistyped_name_gets_the_nearest(suite, verify):
    assert "'support'" in verify("suport").next_step


def test_a_pickled_verdict_leaves_its_client_behind(server, suite, verify):
    verdict = verify("support", client=server.client())
    assert pickle.loads(pickle.dumps(verdict)).to_dict() == verdict.to_dict()
