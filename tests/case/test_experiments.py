"""The case policy apart from a receipt: its file, its draft, and any source."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from click.testing import CliRunner

import opik_verify_nb as ov
from opik_verify_nb.cli import main
from opik_verify_nb.policies import read_policy
from tests.builders import gaps
from tests.case.receipts import IDENTITY, PRESERVE, evaluator, receipt, sha

REVIEW = {"baseline_run_id": "old", "baseline_review_ref": "review-1"}


def loaded(run_id, scores, **columns):
    """`scores` holds a (case, score) for each run."""
    table = pd.DataFrame(scores, columns=["item_id", "score.right"])
    table = table.assign(**{"input": "secret " + table["item_id"], "output": "secret"} | columns)
    versions = {"right": "1", "passed": "1"}
    facts = {"experiment_id": run_id, "application_ref": "abc", "evaluator_versions": versions}
    return ov.load(table, **IDENTITY, **facts)


def reviewed(source, **keys):
    return ov.draft_manifest(source, critical=[]) | REVIEW | {"evaluators": [evaluator()]} | keys


def codes(found):
    return list(found.findings["code"])


GOOD = [("a", 1), ("a", 0.9), ("b", 1), ("b", 1)]
OLD = loaded("old", GOOD)
CANDIDATES = {
    "clean": (loaded("new", GOOD), []),
    "one bad run": (loaded("new", [("a", 0.1), *GOOD[1:]]), ["candidate-required-case-failed"]),
    "a run short": (loaded("new", GOOD[1:]), ["required-evaluation-missing"]),
    "no score": (loaded("new", [("a", None), *GOOD[1:]]), ["required-evaluation-missing"]),
    "out of range": (loaded("new", [("a", 5), *GOOD[1:]]), ["required-evaluation-missing"]),
    "crash": (
        loaded("new", GOOD, error=["secret", *[None] * 3]),
        ["task-execution-not-successful"],
    ),
    "content": (
        loaded("new", GOOD, input=["x", "x", *["secret b"] * 2]),
        ["case-content-not-comparable"],
    ),
    "other case": (
        loaded("new", [*GOOD[:2], ("c", 1)]),
        ["unexpected-case", "required-case-missing"],
    ),
    "same id": (loaded("old", GOOD), ["baseline-and-candidate-are-the-same-run"]),
}


@pytest.mark.parametrize("name", CANDIDATES)
def test_a_case_takes_its_worst_run_and_its_receipt_agrees(name, tmp_path):
    candidate, expected = CANDIDATES[name]
    found = ov.verify(OLD, candidate, reviewed(OLD))
    assert codes(found) == expected
    assert found.status == {"clean": "pass", "one bad run": "fail"}.get(name, "inconclusive")
    assert "secret" not in found.to_text() + str(found.to_dict())

    path = ov.write_receipt(OLD, candidate, reviewed(OLD), tmp_path / "receipt.json")
    assert ov.verify_receipt(path).findings.equals(found.findings)
    assert "secret" not in path.read_text()


def test_a_receipt_keeps_exact_decimals(tmp_path):
    document = receipt({"a": 1}, {"a": "0.79999999999999999999"})
    found = ov.verify_receipt(json.dumps(document).encode())
    path = ov.write_receipt(found.baseline, found.candidate, found.policy, tmp_path / "r.json")
    written = json.loads(path.read_text())
    assert (written["baseline"], written["candidate"]) == (
        document["baseline"],
        document["candidate"],
    )


def test_a_receipt_keeps_half_an_emoji_wherever_it_stands(tmp_path):
    half = "a\ud83d"
    document = receipt({half: 1}, {half: 1}, evaluators=[evaluator(half)])
    for part in ("policy", "baseline", "candidate"):
        document[part]["dataset_id"] = half
    found = ov.verify_receipt(json.dumps(document).encode())
    path = ov.write_receipt(found.baseline, found.candidate, found.policy, tmp_path / "r.json")
    assert found.status == "pass"
    assert json.loads(path.read_text())["candidate"] == document["candidate"]


def test_a_case_that_neither_side_scored_still_needs_every_evaluator():
    old, new = (loaded(run, [("a", 1), ("b", None)]) for run in ("old", "new"))
    found = ov.verify(old, new, reviewed(old))
    assert (found.status, codes(found)) == ("inconclusive", ["required-evaluation-missing"] * 2)


def test_a_pass_threshold_does_not_excuse_a_cases_worst_run():
    old = loaded("old", GOOD, pass_threshold=1)
    new = loaded("new", [("a", 0.1), *GOOD[1:]], pass_threshold=1)
    assert ov.verify(old, new, reviewed(old)).status == "fail"


def test_no_receipt_is_written_that_could_not_be_verified(tmp_path):
    nameless = replace(OLD, runs=OLD.runs.copy(), info=replace(OLD.info, experiment_id=None))
    with pytest.raises(ov.VerifyError, match=r"candidate\.run_id"):
        ov.write_receipt(OLD, nameless, reviewed(OLD), tmp_path / "r.json")
    with pytest.raises(ov.VerifyError, match="needs a case policy"):
        ov.write_receipt(
            OLD,
            CANDIDATES["clean"][0],
            {"evaluators": [{"name": "right", "threshold": 1, "direction": "higher"}]},
            tmp_path / "r.json",
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "facts",
    [{"gaps": gaps({loss: "Supply it."})} for loss in ("runs", "items", "checks")]
    + [{"export_complete": False}, {"status": "running"}],
)
def test_a_loss_never_reads_as_a_pass(facts):
    clean = CANDIDATES["clean"][0]
    found = ov.verify(OLD, replace(clean, info=replace(clean.info, **facts)), reviewed(OLD))
    assert codes(found) == ["export-completeness-not-established"]


def test_lost_tags_and_thresholds_are_nothing_to_a_case_policy():
    clean = CANDIDATES["clean"][0]
    losses = {"tags": "Add tags.", "thresholds": "Add thresholds."}
    lossy = replace(clean, info=replace(clean.info, gaps=gaps(losses)))
    assert ov.verify(OLD, lossy, reviewed(OLD)).status == "pass"
    worse = replace(clean, info=replace(clean.info, gaps=gaps(losses | {"runs": "Add runs."})))
    assert ov.verify(OLD, worse, reviewed(OLD)).next_step == "Add runs."


def test_a_changed_judge_model_outweighs_equal_stated_versions():
    old, new = (
        replace(side, info=replace(side.info, judge_model=model))
        for side, model in ((OLD, "strict"), (CANDIDATES["clean"][0], "lenient"))
    )
    found = ov.verify(old, new, reviewed(OLD))
    assert (found.status, "lenient" in found.reason) == ("blocked", True)
    assert ov.verify(OLD, new, reviewed(OLD)).status == "pass"


def test_a_fact_that_is_lacking_says_where_to_give_it():
    clean = CANDIDATES["clean"][0]
    found = ov.verify(OLD, replace(clean, info=replace(clean.info, project_id=None)), reviewed(OLD))
    assert "`project_id`" in found.next_step
    assert "`load`" in found.next_step


def test_saved_experiments_carry_their_facts_to_the_command(tmp_path):
    sides = (
        OLD.save(tmp_path / "old.parquet"),
        CANDIDATES["clean"][0].save(tmp_path / "new.parquet"),
    )
    policy = ov.CasePolicy(**reviewed(OLD)).save(tmp_path / "cases.yaml")
    result = CliRunner().invoke(main, [*map(str, sides), f"--policy={policy}"])
    assert (result.exit_code, "PASS" in result.stdout) == (0, True)


def test_a_manifest_too_long_for_yaml_is_written_only_as_json(tmp_path):
    scores = dict.fromkeys((f"{number:0250}" for number in range(6000)), 1)
    policy = ov.CasePolicy(**receipt(scores, {})["policy"])
    with pytest.raises(ov.VerifyError, match=r"2 MiB.*\.json"):
        policy.save(tmp_path / "cases.yaml")
    assert not list(tmp_path.iterdir())
    assert len(read_policy(policy.save(tmp_path / "cases.json")).cases) == 6000


def test_a_yaml_manifest_past_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "cases.yaml").write_text("mode: all-required\n" + "#" * 2**21)
    found = ov.verify(OLD, CANDIDATES["clean"][0], tmp_path / "cases.yaml")
    assert (found.status, "2 MiB" in found.reason) == ("blocked", True)


def test_a_required_case_that_neither_side_has_is_an_item():
    policy = reviewed(loaded("old", [("A", 1), *GOOD]))
    found = ov.verify(OLD, CANDIDATES["clean"][0], policy)
    assert codes(found) == ["required-case-missing"] * 2
    assert list(found.items["change"]) == ["missing", "still_passing", "still_passing"]


def test_versions_that_are_no_mapping_are_refused():
    with pytest.raises(ov.VerifyError, match="not a mapping"):
        ov.load(OLD, evaluator_versions="1")


def test_nothing_is_copied_from_the_policy():
    bare = pd.DataFrame(GOOD, columns=["item_id", "score.right"])
    found = ov.verify(OLD, bare, reviewed(OLD))
    failed = found.criteria.query("state == 'failed'")["name"]
    assert list(failed) == ["dataset", "application_ref", "evaluator_versions", "content"]


def test_an_assertion_is_an_evaluator_of_one_or_zero():
    policy = reviewed(OLD, evaluators=[evaluator("passed", 1)])
    old = loaded("old", GOOD, passed=True)
    for last, status in ((True, "pass"), (False, "fail"), (None, "inconclusive")):
        assert (
            ov.verify(old, loaded("new", GOOD, passed=[True] * 3 + [last]), policy).status == status
        )


def test_reruns_are_refused():
    found = ov.verify(
        OLD, CANDIDATES["clean"][0], reviewed(OLD), baseline_reruns=[loaded("x", GOOD)]
    )
    assert found.status == "blocked"


def test_a_draft_hashes_content_and_leaves_every_judgement_open(tmp_path):
    draft = ov.draft_manifest(OLD, tmp_path / "cases.yaml")
    digest = sha('{"input":"secret a"}')
    assert draft["expected_cases"][0] == {
        "case_id": "a",
        "content_sha256": digest,
        "critical": None,
    }
    assert draft["accepted_baseline_failures"] == []
    candidate = CANDIDATES["clean"][0]
    assert "baseline_run_id" in ov.verify(OLD, candidate, tmp_path / "cases.yaml").reason
    assert "critical" in ov.verify(OLD, candidate, draft | REVIEW).reason
    unreviewed = reviewed(OLD, baseline_review_ref=draft["baseline_review_ref"])
    assert ov.verify(OLD, candidate, unreviewed).status == "blocked"


def test_a_draft_refuses_a_critical_case_that_is_not_there():
    with pytest.raises(ov.VerifyError, match="lacks: c"):
        ov.draft_manifest(OLD, critical=["a", "c"])


def test_ids_and_limits_may_be_numbers_taken_from_a_frame():
    numbers = pd.Series([0, 1])
    old, new = (loaded(run, [("0", 1), ("1", 1)]) for run in ("old", "new"))
    draft = ov.draft_manifest(old, critical=numbers.max())
    assert [case["critical"] for case in draft["expected_cases"]] == [False, True]
    marks = [evaluator(threshold=numbers.max())]
    assert ov.verify(old, new, draft | REVIEW | {"evaluators": marks}).status == "pass"


def test_a_draft_from_a_list_has_the_javascript_producers_hash():
    draft = ov.draft_manifest([{"id": "q", "input": {"b": 1.0, "a": "x"}, "expected_output": None}])
    digest = sha('{"expectedOutput":null,"input":{"a":"x","b":1}}')
    assert draft["expected_cases"] == [{"case_id": "q", "content_sha256": digest, "critical": None}]


@pytest.mark.parametrize("name", ["cases.yaml", "cases.json"])
def test_a_saved_policy_reads_back_whole(name, tmp_path):
    scores = dict.fromkeys(["007", "no", "a: b # c", "😀\x85\u2028", '"\n', "\ud800"], 1)
    marks = [evaluator(threshold="0.80000000000000000001")]
    values = receipt(scores, scores, mode=PRESERVE, excepted=["007"], evaluators=marks)["policy"]
    policy = read_policy(ov.CasePolicy(**values).save(tmp_path / name))
    values["evaluators"][0] |= {"minimum": "0", "maximum": "1"}
    assert (policy.source, policy.to_dict()) == ("file", values)
    with pytest.raises(ov.VerifyError, match="exists already"):
        policy.save()


def test_an_unknown_key_in_a_case_policy_blocks():
    found = ov.verify(OLD, CANDIDATES["clean"][0], reviewed(OLD, expected_case=[]))
    assert (found.status, found.next_step) == ("blocked", "Did you mean `expected_cases`?")
