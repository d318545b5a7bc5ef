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


def policy_tab(policy=None):
    """One steady regression, one item at 1 of 2 runs, and costs up by a tenth."""
    fields = {"rest": "PP", "tags": on({5: "legal"}), "scores": {"tone": 0.4}}
    fields |= {"data": lambda n: {"area": "ab"[n % 2], "plan": "xyz"[n % 3]}}
    before = experiment(suite({0: "FF"}, cost=1, **fields), "old", experiment_id="old-id")
    found = ov.verify(
        before, experiment(suite({5: "FF", 6: "PF"}, cost=1.1, **fields), "new"), policy
    )
    return found, Driver(found).use("tab", "policy")


def words(shown):
    return " ".join(Reading(shown.canvas.html).text.split())


def test_there_is_a_control_for_every_key_and_the_pass_threshold():
    found, shown = policy_tab()
    keys = {control["data-key"].partition(":")[0] for control in shown.controls("policy.set")}
    # These two state facts about the suite, and are no limits to try.
    assert keys == {*found.policy.values, "pass_threshold"} - {"judge", "judge_labels"}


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
            [
                ("evaluators:0:direction", "lower"),
                ("evaluators:0:threshold:off", False),
                ("evaluators:0:threshold", "0.3"),
            ],
            {"evaluators": [{"name": "tone", "threshold": 0.3, "direction": "lower"}]},
        ),
        (
            [
                ("evaluators:0:direction", "higher"),
                ("evaluators:0:max_drop:off", False),
                ("evaluators:0:max_drop", "0.1"),
            ],
            {"evaluators": [{"name": "tone", "direction": "higher", "max_drop": 0.1}]},
        ),
        (
            [
                ("evaluators:0:direction", "higher"),
                ("evaluators:0:threshold:off", False),
                ("evaluators:0:direction", "none"),
            ],
            {"evaluators": [{"name": "tone", "direction": "none"}]},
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
    assert "HYPOTHETICAL" not in words(shown.use("policy.reset"))


def test_a_changed_criterion_lists_its_hypothetical_items():
    _, shown = policy_tab()
    shown.use("policy.set", "pass_threshold", "2").use("policy.set", "flaky_policy", "count")
    assert shown.use("policy.criterion", "regressions").ids == ["i05", "i06"]


def test_a_wrong_value_is_named_and_cannot_be_saved():
    _, shown = policy_tab()
    assert "must be a whole number" in words(shown.use("policy.set", "min_items", "-1"))
    assert "disabled" in shown.controls("policy.offer")[0]


def test_saving_shows_the_path_and_the_text_before_it_writes_them(folder):
    (folder / FILE).write_text(OWN)
    _, shown = policy_tab()
    shown.use("policy.set", "max_regressions", "2").send("policy.save")
    shown.use("policy.offer")
    assert f"Overwrite {folder / FILE} with the text above" in words(shown)
    assert "# Agreed in March." in words(shown)
    assert "+max_regressions: 2 # strict" in words(shown)
    assert (folder / FILE).read_text() == OWN
    shown.use("policy.save")
    assert (folder / FILE).read_text() == OWN.replace(": 0", ": 2")


def test_saving_never_validates_the_judge_and_says_so(folder):
    _, shown = policy_tab()
    shown.use("policy.set", "judge_validated", True).use("policy.offer")
    assert "+judge_validated: false" in words(shown)
    assert "never turns judge_validated on" in words(shown)
    shown.use("policy.save")
    assert "judge_validated: false" in (folder / FILE).read_text()


def test_a_file_that_changed_after_the_preview_is_left_alone(folder):
    _, shown = policy_tab()
    shown.use("policy.set", "max_regressions", "2").use("policy.offer")
    (folder / FILE).write_text(OWN)
    assert "Nothing was written" in words(shown.use("policy.save"))
    assert (folder / FILE).read_text() == OWN


def test_a_slider_reaches_the_value_at_which_its_criterion_passes():
    found = ov.verify(experiment(suite(cost=1), "old"), experiment(suite(cost=4.5), "new"), {})
    shown, key = Driver(found).use("tab", "policy"), "cost_per_item_max_increase"
    slider = next(c for c in shown.controls("policy.set") if c["data-key"] == key)
    assert float(slider["max"]) >= 3.5


def save(shown, *moves):
    for control, value in moves:
        shown.use("policy.set", control, value)
    return shown.use("policy.offer").use("policy.save")


def test_a_second_save_keeps_the_first_and_an_edit_by_hand(folder):
    (folder / FILE).write_text("judge_validated: false\nmax_regressions: 0\nmax_missing: 0\n")
    _, shown = policy_tab()
    save(shown, ("max_regressions", "2"), ("max_missing", "1"))
    edited = "judge_validated: true\nmax_regressions: 2\nmax_missing: 4\n"
    (folder / FILE).write_text(edited)
    save(shown, ("min_items", "5"))
    assert (folder / FILE).read_text() == edited + "min_items: 5\n"
    save(shown, ("max_regressions", "0"))
    assert (folder / FILE).read_text() == edited.replace(": 2", ": 0") + "min_items: 5\n"


def test_a_policy_given_inline_does_not_reset_the_repositorys_file(folder):
    (folder / FILE).write_text(OWN + "min_items: 50\n")
    _, shown = policy_tab({"max_missing": 3})
    assert "would change nothing" in words(shown.use("policy.offer"))
    save(shown, ("max_regressions", "2"))
    assert (folder / FILE).read_text() == OWN.replace(": 0", ": 2") + "min_items: 50\n"
    assert "The file keeps its own min_items, judge_validated, max_missing" in words(shown)


def test_after_saving_the_diff_is_of_what_was_written(folder):
    (folder / FILE).write_text("judge_validated: false\n")
    _, shown = policy_tab()
    text = words(save(shown, ("judge_validated", True), ("min_items", "5")))
    assert "Wrote" in text and "+min_items: 5" in text
    assert "judge_validated: true" not in text


def test_save_sets_only_the_changed_keys_in_the_file_as_it_is_now(folder):
    def text(tone, other, rest):
        return (
            f"evaluators:\n  - {{name: tone, direction: higher, max_drop: {tone}}}\n"
            f"  - {{name: other, direction: {other}}}\n{rest}"
        )

    (folder / FILE).write_text(text(0.1, "none", "min_items: 10\n"))
    policy = policy_tab()[0].policy
    (folder / FILE).write_text(text(0.1, "lower", "min_items: 7\njudge_validated: true\n"))
    tone, other = policy.values["evaluators"]
    policy.changed(evaluators=[tone | {"max_drop": 0.2}, other]).save(overwrite=True)
    assert (folder / FILE).read_text() == text(
        0.2, "lower", "min_items: 7\njudge_validated: true\n"
    )
    policy.changed(min_items=10).save(overwrite=True)
    assert "min_items: 10\njudge_validated: true" in (folder / FILE).read_text()


def test_a_dict_saves_the_keys_that_it_gave_and_a_whole_policy_saves_all(folder):
    (folder / FILE).write_text("min_items: 50\nmax_regressions: 3\n")
    policy_tab({"max_regressions": 0})[0].policy.save(overwrite=True)
    assert (folder / FILE).read_text() == "min_items: 50\nmax_regressions: 0\n"
    ov.Policy().save(overwrite=True)
    assert (folder / FILE).read_text() == "min_items: 10\nmax_regressions: 0\n"
