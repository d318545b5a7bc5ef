import pytest
from ruamel.yaml import YAML

import opik_verify_nb as ov
from opik_verify_nb.policies import read_policy
from tests.builders import experiment, suite

NAME = "opik-release-policy.yaml"
WRITTEN = """\
# Reviewed for the spring release.
max_regressions: 1  # agreed with support
safety_tags:
  - safety
  - pii

# The judge times out now and then.
max_missing: 2
# Latency is in the contract.
latency_p90_max_increase: 0.1
"""


def verify(policy=None):
    return ov.verify(experiment(suite()), experiment(suite()), policy)


def policy_of(repository, text):
    (repository / NAME).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_policy(None)


def test_the_root_file_comes_before_the_opik_folder_and_the_defaults(repository):
    assert verify().to_dict()["policy"]["source"] == "defaults"
    (repository / ".opik").mkdir()
    for path, items in ((repository / ".opik" / NAME, 3), (repository / NAME, 4)):
        path.write_text(f"min_items: {items}")
        policy = verify().to_dict()["policy"]
        assert (policy["source"], policy["path"]) == ("file", str(path))
        assert policy["values"]["min_items"] == items
    assert verify({}).to_dict()["policy"]["source"] == "inline"


def test_outside_a_repository_the_working_folder_is_searched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert policy_of(tmp_path, "min_items: 3").min_items == 3


def test_a_policy_that_cannot_be_read_never_falls_back_to_the_defaults(repository):
    assert verify(repository / "absent.yaml").status == "blocked"
    (repository / NAME).symlink_to(repository / "absent.yaml")
    assert verify().status == "blocked"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_read_and_save_alike(repository, encoding, newline):
    expected = policy_of(repository, WRITTEN)
    policy = policy_of(repository, WRITTEN.replace("\n", newline).encode(encoding))
    assert policy == expected
    saved = policy.changed(min_items=5).save(overwrite=True).read_bytes()
    assert saved == (WRITTEN + "min_items: 5\n").replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "{}"])
def test_an_empty_file_is_the_defaults_and_can_be_saved_over(repository, text):
    assert policy_of(repository, text) == ov.Policy()
    ov.Policy(min_items=3).save(overwrite=True)
    assert read_policy(None) == ov.Policy(min_items=3)


@pytest.mark.parametrize(
    ("text", "named", "suggested"),
    [
        ("max_regresions: 1", "max_regresions", "`max_regressions`"),
        ("min_items: 1\nmin_items: 2", "min_items", "once"),
        ("min_items: 1\nMin_Items: 2", "min_items", "Keep one"),
        ("pass_rate: 90", "pass_rate", "`pass_rate: 0.9`"),
        ("pass_rate: 90%", "pass_rate", "`pass_rate: 0.9`"),
        ("pass_rate: 0,9", "pass_rate", "`pass_rate: 0.9`"),
        ("pass_rate: .nan", "pass_rate", "not_below_baseline"),
        ("pass_rate:", "pass_rate", "not_below_baseline"),
        ("min_items: -1", "min_items", "`min_items: 0`"),
        ("min_items: 2.5", "min_items", "`min_items: 2`"),
        ("max_regressions: true", "max_regressions", "`max_regressions: 0`"),
        ("latency_p90_max_increase: 25", "latency_p90", ": 0.25`"),
        ("cost_per_item_max_increase: .inf", "cost_per_item", ": 0.25`"),
        ("safety_tags: safety", "safety_tags", "[safety]"),
        ("safety_tags: ['safety; pii']", "safety_tags", "[safety, pii]"),
        ("flaky_policy: exlude", "flaky_policy", "exclude"),
        ("judge_validated: maybe", "judge_validated", "false"),
        ("subgroup_min_items: 0", "subgroup_min_items", ": 1`"),
        ("evaluators: [{name: a, threshold: 1}]", "direction", "higher"),
        ("evaluators: [{name: a, direction: none, threshold: 1}]", "direction", "higher"),
        ("evaluators: [{name: a, direction: lower, max_drop: -1}]", "max_drop", "1"),
        ("evaluators: [{name: a, threshold: 80, direction: higher, maximum: 1}]", "threshold", "1"),
        ("- min_items", NAME, "key: value"),
        ("min_items: 1\n\tpass_rate: 1", "line 2", "key: value"),
    ],
)
def test_a_wrong_key_or_value_blocks_and_gives_a_valid_form(repository, text, named, suggested):
    (repository / NAME).write_text(text)
    result = verify()
    assert result.status == "blocked"
    assert named in result.reason
    assert suggested in result.next_step


def test_a_new_file_has_opiks_keys_and_ours_only_where_they_differ(repository):
    path = ov.Policy(max_missing=2).save()
    assert path == repository / NAME
    assert list(YAML().load(path)) == [*list(ov.Policy().values)[:9], "max_missing"]


def test_every_key_survives_saving(repository):
    marks = [{"name": "no", "threshold": 0.1, "direction": "lower", "minimum": 0}]
    policy = ov.Policy(
        pass_rate=0.9,
        safety_tags=["yes", "a # b"],
        subgroup_key=["a", "b.c"],
        cost_per_item_max_increase=None,
        review_unstable=False,
        evaluators=marks,
        baseline_run_id="007",
    )
    assert read_policy(policy.save()) == policy
    assert read_policy(policy.changed(safety_tags=[]).save(overwrite=True)).safety_tags == ()


def test_saving_keeps_comments_and_order(repository):
    policy = policy_of(repository, WRITTEN)
    assert policy.to_yaml() == WRITTEN
    policy.changed(max_regressions=2, safety_tags=["legal"], max_missing=0).save(overwrite=True)
    assert (repository / NAME).read_text() == (
        WRITTEN.replace("max_regressions: 1", "max_regressions: 2")
        .replace("  - safety\n  - pii\n", "  - legal\n")
        .replace("max_missing: 2\n", "")
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"latency_p90_max_increase": 0.1, "subgroup_key": "a #1", "max_missing": 1}',
        "latency_p90_max_increase: &limit 0.1\ncost_per_item_max_increase: *limit\n",
        "%YAML 1.1\n---\nLatency_P90_Max_Increase: 0.1\nsubgroup_key: 'a #1' # why\n...\n",
        "<<: {latency_p90_max_increase: 0.1}\nmin_items: 3\n",
        "max_missing: 1\n",
    ],
)
def test_other_yaml_styles_save_with_their_meaning(repository, text):
    policy = policy_of(repository, text)
    changed = policy.changed(latency_p90_max_increase=0.5, subgroup_key="b", max_missing=0)
    assert read_policy(changed.save(overwrite=True)) == changed
    assert "#1" not in (repository / NAME).read_text()


def test_saving_overwrites_only_when_told_to(repository):
    with pytest.raises(ov.VerifyError, match="overwrite=True"):
        policy_of(repository, WRITTEN).changed(min_items=1).save()
    assert (repository / NAME).read_text() == WRITTEN


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, False), ("", False), ("judge_validated: no", False), ("judge_validated: true", True)],
)
def test_saving_never_turns_judge_validated_on(repository, before, after):
    if before is not None:
        (repository / NAME).write_text(before)
    verify().what_if(judge_validated=True).policy.save(overwrite=True)
    assert read_policy(None).judge_validated is after


def test_a_path_that_cannot_be_written_is_an_error_that_says_so(repository):
    (repository / "file").touch()
    with pytest.raises(ov.VerifyError, match="cannot be written"):
        ov.Policy().save(repository / "file" / NAME)
