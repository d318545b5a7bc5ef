import pickle

import pytest

from opik_verify_nb import VerifyError
from opik_verify_nb.sources.opik import connection, pages
from opik_verify_nb.sources.opik.suite import choose_pair, read_suite
from tests.standins.opik import Reply
from tests.standins.opik_store import new_id

JUDGE_FAILED = dict.fromkeys(range(12), "JJ")


def recorded(status, **more):
    return {"verdict": {"status": status, **more}}


@pytest.fixture
def suite(server):
    suite = server.add_suite(runs_per_item=2)
    suite.add_experiment("first")
    suite.add_experiment("second", metadata=recorded("ship"))
    suite.add_experiment("third")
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


def test_a_run_that_grows_during_the_read_is_skipped(server, suite, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 5)
    runs = server.runs[suite.add_experiment("fourth")]
    server.intercept = lambda r: (
        runs.append(runs[0] | {"trace_id": new_id()}) if r.is_compare else None
    )
    assert names(choose_pair("support")) == ("second", "third", "fourth")


def test_an_unusable_run_before_the_candidate_raises_no_doubt(suite):
    suite.add_experiment("fourth", JUDGE_FAILED)
    suite.add_experiment("fifth")
    assert names(choose_pair("support")) == ("second", "fifth", None)


def test_a_run_in_which_every_task_crashed_is_verified(suite, verify):
    suite.add_experiment("fourth", dict.fromkeys(range(12), "CC"))
    assert verify("support").status == "hold"


def test_a_pinned_baseline_is_used_and_needs_a_newer_candidate(server, suite, verify):
    first, _, third = server.experiments
    assert verify("support", policy={"baseline_run_id": first}).baseline.name == "first"
    assert choose_pair("support", baseline_id="first").baseline.experiment_id == first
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


@pytest.mark.parametrize(
    ("earlier", "baseline", "approved"),
    [
        ([{}], "0", True),
        ([{}, {}], "1", False),
        ([{"metadata": recorded("hold")}], "0", False),
        ([{"outcomes": {0: ""}}, {"type": "trial"}, {}], "2", True),
        ([{"metadata": recorded("ship")}] * 2 + [{"metadata": recorded("hold")}] * 30, "1", True),
        ([{}, {"metadata": recorded("ship", candidate="another")}], "1", False),
    ],
)
def test_the_baseline_is_the_last_that_shipped_or_else_needs_approval(
    server, earlier, baseline, approved
):
    suite = server.add_suite()
    for number, experiment in enumerate([*earlier, {}]):
        suite.add_experiment(str(number), **experiment)
    chosen = choose_pair("support")
    assert (chosen.baseline.name, chosen.unapproved is None) == (baseline, approved)


def test_a_ship_on_another_version_approves_no_later_run(server):
    suite = server.add_suite()
    suite.add_experiment("old", metadata=recorded("ship"))
    suite.edit(0, input="Edited")
    suite.add_experiment("held", {1: "F"})
    suite.add_experiment("retry", {1: "F"})
    chosen = choose_pair("support")
    assert chosen.baseline.name == "held"
    assert "baseline_run_id" in chosen.unapproved[1]


def test_an_older_run_that_cannot_be_read_may_be_usable(server):
    suite = server.add_suite()
    oldest, *_ = (suite.add_experiment(name) for name in "abc")
    server.intercept = lambda r: Reply(500) if oldest in str(r.query) else None
    assert choose_pair("support").unapproved


@pytest.mark.parametrize("record", [True, False])
def test_a_held_run_never_ships_however_often_it_is_repeated(server, verify, record):
    suite = server.add_suite()
    suite.add_experiment("released")
    for attempt in range(3):
        suite.add_experiment(f"attempt {attempt}", {0: "F"})
        verdict = verify("support")
        assert verdict.status != "ship"
        if record:
            verdict.record()


def test_a_whole_suite_is_read_in_one_pass_oldest_first(server, suite):
    suite.add_experiment("trial", type="trial")
    suite.add_experiment("fourth", JUDGE_FAILED)
    entries = read_suite("support")
    assert [(e.experiment.name, e.recorded, bool(e.unusable)) for e in entries] == [
        ("first", None, False),
        ("second", "ship", False),
        ("third", None, False),
        ("fourth", None, True),
    ]
    assert sum(request.is_compare for request in server.requests) == 1
    assert [entry.name for entry in read_suite("support", last=2)] == ["third", "fourth"]


def test_one_unreadable_experiment_does_not_stop_the_rest(server, suite):
    _, second, _ = server.experiments
    server.runs[second][0]["execution_policy"] = {"runs_per_item": 2, "pass_threshold": 2}
    first, broken, third = read_suite("support")
    assert (len(first.experiment.runs), len(third.experiment.runs)) == (24, 24)
    assert (broken.experiment, broken.error.code) == (None, "unreadable_source")
