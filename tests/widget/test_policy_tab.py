"""The Policy tab's controls, and its one way to write a file."""

import pytest

import opik_verify_nb as ov
from tests.builders import experiment, on, suite
from tests.views.formats import Reading
from tests.widget.driver import Driver

FILE = "opik-release-policy.yaml"
OWN = "# Agreed in March.\njudge_validated: true\nmax_regressions: 0  # strict\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def policy_tab():
    """One steady regression, one item at 1 of 2 runs, and costs up by a tenth."""
    fields = {"rest": "PP", "tags": on({5: "legal"}), "scores": {"tone": 0.4}}
    fields |= {"data": lambda n: {"area": "ab"[n % 2], "plan": "xyz"[n % 3]}}
    before = experiment(suite({0: "FF"}, cost=1, **fields), "old", experiment_id="old-id")
    found = ov.verify(before, experiment(suite({5: "FF", 6: "PF"}, cost=1.1, **fields), "new"))
    return found, Driver(found).use("tab", "policy")


def words(shown):
    return " ".join(Reading(shown.canvas.html).text.split())


def test_there_is_a_control_for_every_key_and_the_pass_threshold():
    found, shown = policy_tab()
    keys = {control["data-key"].partition(":")[0] for control in shown.controls("policy.set")}
    assert keys == {*found.policy.values, "pass_threshold"}


@pytest.mark.parametrize(
    ("moves", "supposed"),
    [
        ([("max_regressions", "3")], {"max_regressions": 3}),
        ([("max_regressions", "3"), ("max_regressions", "0")], {}),
        ([("pass_rate:off", False)], {"pass_rate": 0.91}),
        ([("pass_rate:off", False), ("pass_rate", "1")], {"pass_rate": 1}),
        ([("cost_per_item_max_increase", "0.05")], {"cost_per_item_max_increase": 0.05}),
        ([("latency_p90_max_increase:off", True)], {"latency_p90_max_increase": None}),
        ([("flaky_policy", "count")], {"flaky_policy": "count"}),
        ([("pass_threshold", "2")], {"pass_threshold": 2}),
        ([("pass_threshold", "2"), ("pass_threshold", "")], {}),
        ([("safety_tags:1", True)], {"safety_tags": ["safety", "legal"]}),
        ([("safety_tags:0", False)], {"safety_tags": []}),
        ([("subgroup_key:0", True)], {"subgroup_key": "area"}),
        ([("subgroup_key:0", True), ("subgroup_key:1", True)], {"subgroup_key": ["area", "plan"]}),
        ([("subgroup_key:0", True), ("subgroup_key:0", False)], {}),
        ([("judge_validated", True)], {"judge_validated": True}),
        ([("baseline_run_id", "old-id")], {"baseline_run_id": "old-id"}),
        (
            [("evaluators:0:direction", "lower"), ("evaluators:0", "0.3")],
            {"evaluators": [{"name": "tone", "threshold": 0.3, "direction": "lower"}]},
        ),
        ([("evaluators:0:direction", "lower"), ("evaluators:0:direction", "")], {}),
    ],
)
def test_a_control_sets_what_it_says(moves, supposed, folder):
    found, shown = policy_tab()
    for control, value in moves:
        shown.use("policy.set", control, value)
    expected = found.what_if(**supposed)
    assert shown.widget.supposed == supposed
    assert shown.widget.policy == expected.policy
    status = expected.status.upper().replace("_", " ")
    assert (f"HYPOTHETICAL {status}" in words(shown)) == bool(supposed)
    assert not (folder / FILE).exists()


def test_the_hypothetical_verdict_stands_beside_the_real_one_until_reset(folder):
    (folder / FILE).write_text(OWN + "pass_rate: 0.5\n")
    found, shown = policy_tab()
    header = shown.header.value
    shown.use("policy.set", "max_regressions", "1")
    for part in ("HOLD", "HYPOTHETICAL SHIP", "-max_regressions: 0", "+max_regressions: 1"):
        assert part in words(shown)
    assert (found.status, shown.header.value) == ("hold", header)
    assert "HYPOTHETICAL" not in words(shown.use("policy.step", "reset"))


def test_a_changed_criterion_lists_its_hypothetical_items():
    _, shown = policy_tab()
    shown.use("policy.set", "pass_threshold", "2").use("policy.set", "flaky_policy", "count")
    assert shown.use("criterion", "regressions").ids == ["i05", "i06"]


def test_a_wrong_value_is_named_and_cannot_be_saved():
    _, shown = policy_tab()
    assert "must be a whole number" in words(shown.use("policy.set", "min_items", "-1"))
    assert "disabled" in next(c for c in shown.controls("policy.step") if c["data-key"] == "offer")


def test_saving_shows_the_path_and_the_text_before_it_writes_them(folder):
    (folder / FILE).write_text(OWN)
    _, shown = policy_tab()
    shown.use("policy.set", "max_regressions", "2").send("policy.step", "save")
    shown.use("policy.step", "offer")
    assert f"Overwrite {folder / FILE} with the text above" in words(shown)
    assert "# Agreed in March." in words(shown)
    assert "+max_regressions: 2 # strict" in words(shown)
    assert (folder / FILE).read_text() == OWN
    shown.use("policy.step", "save")
    assert (folder / FILE).read_text() == OWN.replace(": 0", ": 2")


def test_saving_never_validates_the_judge_and_says_so(folder):
    _, shown = policy_tab()
    shown.use("policy.set", "judge_validated", True).use("policy.step", "offer")
    assert "+judge_validated: false" in words(shown)
    assert "never turns judge_validated on" in words(shown)
    shown.use("policy.step", "save")
    assert "judge_validated: false" in (folder / FILE).read_text()


def test_a_file_that_changed_after_the_preview_is_left_alone(folder):
    _, shown = policy_tab()
    shown.use("policy.set", "max_regressions", "2").use("policy.step", "offer")
    (folder / FILE).write_text(OWN)
    assert "Nothing was written" in words(shown.use("policy.step", "save"))
    assert (folder / FILE).read_text() == OWN


def test_a_slider_reaches_the_value_at_which_its_criterion_passes():
    found = ov.verify(experiment(suite(cost=1), "old"), experiment(suite(cost=4.5), "new"), {})
    shown, key = Driver(found).use("tab", "policy"), "cost_per_item_max_increase"
    slider = next(c for c in shown.controls("policy.set") if c["data-key"] == key)
    assert float(slider["max"]) >= 3.5
