from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import opik_verify_nb as ov
from tests.builders import experiment, on, suite
from tests.several.runs import LENIENT, POLICY, failing, on_day, write


def nights(*fails, **fields):
    return [failing(f"n{day}", each, **fields) for day, each in enumerate(fails)]


def from_strips(*strips):
    """Runs in which item n has the results in `strips[n]`."""
    return [
        experiment(suite(dict(enumerate(letters)), size=20), f"n{day}")
        for day, letters in enumerate(zip(*strips, strict=True))
    ]


def test_each_run_is_verified_against_the_one_before():
    runs = nights([0], [0, 1], [1], duration_ms=lambda n: 100.0 + n, cost=lambda n: n / 100)
    result = ov.history(runs, POLICY)
    assert result.table["pass_rate"].tolist() == [39 / 40, 38 / 40, 39 / 40]
    assert result.table["status"].tolist()[1:] == ["hold", "ship"]
    for before, run in pairwise(runs):
        assert result.verdicts[run.name].to_dict() == ov.verify(before, run, POLICY).to_dict()
    assert result.experiments == runs


def test_intervals_agree_with_scipy():
    fields = {"duration_ms": lambda n: 100.0 + n, "cost": lambda n: 1 + n / 100}
    result = ov.history(nights([0], range(9), scores=lambda n: {"f1": n**2}, **fields), POLICY)
    row, values = result.table.iloc[1], np.arange(40)
    wilson = stats.binomtest(31, 40).proportion_ci(method="wilson")
    assert [row["pass_rate_low"], row["pass_rate_high"]] == pytest.approx(wilson)
    cost = stats.ttest_1samp(1 + values / 100, 0).confidence_interval()
    assert [row["cost_low"], row["cost_high"]] == pytest.approx(cost)
    assert row["p90_low"] < row["p90"] == np.quantile(100 + values, 0.9) < row["p90_high"]
    score = stats.ttest_1samp(values**2, 0).confidence_interval()
    assert result.scores.iloc[1][["mean_low", "mean_high"]].tolist() == pytest.approx(score)


def test_an_item_that_broke_is_told_from_one_that_flips():
    expected = {
        "PPPPPPPPPPPPP": ["always_passing", 0, ""],
        "FFFFFFFFFFFFF": ["always_failing", 0, "n0"],
        "PPPPPPPFFFFFF": ["broke", 1, "n7"],
        "PPPPPPP?F?FFF": ["broke", 1, "n8"],
        "PFPPPPFFFFFFF": ["broke", 3, "n6"],
        "PPFPFFPFPPFFF": ["flaky", 7, "n10"],
        "PPPPFPPPPPPPP": ["flaky", 2, ""],
        "PPPPPPPPPPPPF": ["just_failed", 1, "n12"],
        "FFFFPPPPPPPPP": ["fixed", 1, ""],
    }
    result = ov.history(from_strips(*expected), LENIENT)
    items = result.items.sort_values("item_id").fillna({"failing_since": ""})
    found = items[["pattern", "flips", "failing_since"]].head(len(expected))
    assert found.to_numpy().tolist() == list(expected.values())
    assert (result.status, result.exit_code) == ("broken", 1)


def test_two_failures_at_the_end_of_a_short_noisy_history_may_be_chance():
    result = ov.history(from_strips("PPFF", "FPFP", "PFPF", "FFPP", "PFFP", "FPPF"), LENIENT)
    assert result.status == "steady"
    assert "may be chance" in result.reason


def test_a_newest_run_with_no_results_is_not_steady():
    result = ov.history([*nights([], []), experiment(suite(rest="?", size=40), "n2")], POLICY)
    assert (result.status, result.exit_code) == ("unsettled", 1)


def test_a_slow_decline_is_found_though_every_step_ships():
    result = ov.history(nights(*(range(day) for day in range(12))), LENIENT)
    assert set(result.table["status"][1:]) == {"ship"}
    (trend,) = result.trends.itertuples()
    assert (trend.first, trend.last, trend.held, result.status) == ("n0", "n11", 0, "declining")
    assert (trend.before, trend.after) == pytest.approx((1 - 1.5 / 40, 1 - 9.5 / 40))
    assert "though no step was held" in result.reason


def test_one_bad_night_and_a_rise_are_no_decline():
    assert ov.history(nights(*[[]] * 7, range(30), []), LENIENT).status == "steady"
    rising = ov.history(nights(*(range(12 - day) for day in range(12))), LENIENT)
    assert (rising.status, rising.trends["worse"].tolist()) == ("steady", [False])


def test_a_recent_slide_is_not_hidden_by_an_earlier_rise():
    runs = nights(*[range(20)] * 12, *(range(day) for day in range(12)))
    (trend,) = ov.history(runs, LENIENT).trends.itertuples()
    assert (trend.first, trend.worse) == ("n12", True)


def test_cost_that_creeps_past_its_budget_is_a_decline():
    result = ov.history([failing(f"n{day}", cost=1.1**day) for day in range(6)], POLICY)
    assert set(result.table["status"][1:]) == {"ship"}
    assert (result.status, result.trends["figure"].tolist()) == ("declining", ["cost"])


@pytest.mark.parametrize(("direction", "status"), [("higher", "declining"), ("lower", "steady")])
def test_a_score_declines_only_in_its_bad_direction(direction, status):
    runs = [failing(f"n{day}", scores={"f1": 0.9 - day / 100}) for day in range(6)]
    marks = [{"name": "f1", "direction": direction}]
    assert ov.history(runs, POLICY | {"evaluators": marks}).status == status


def test_a_new_version_keeps_its_figures_and_an_edited_item_starts_anew():
    def run(day, version):
        edited = version == "v2"
        inputs = on({0: "new" if edited else "old"}, "same")
        return failing(f"n{day}", [0] * edited, input=inputs, info={"suite_version": version})

    result = ov.history([run(day, "v1" if day < 4 else "v2") for day in range(8)], POLICY)
    assert result.table["status"].tolist()[3:6] == ["ship", "blocked", "ship"]
    assert result.table["pass_rate"].tolist() == [1] * 4 + [39 / 40] * 4
    row = result.items.set_index("item_id").loc["i00"]
    assert (row["pattern"], row["runs"], result.status) == ("always_failing", 4, "steady")


def test_an_unreadable_or_unjudged_run_is_a_blocked_row_and_no_baseline(tmp_path):
    first, last = nights([], [3])
    unjudged = experiment(suite(rest="?", size=40, output="text"), "unjudged")
    result = ov.history([first, tmp_path / "lost.csv", unjudged, last], POLICY)
    assert result.table["status"].tolist()[1:] == ["blocked", "blocked", "hold"]
    assert result.table["pass_rate"].isna().tolist() == [False, True, True, False]
    assert (result.table["baseline"].iloc[-1], result.experiments) == ("n0", [first, last])
    assert (result.status, result.exit_code) == ("held", 1)


def test_a_folder_is_in_the_order_of_its_dates_or_else_its_names(tmp_path):
    for day in (9, 10, 8):
        write(tmp_path / "tables" / f"run-{day}.csv")
    assert ov.history(tmp_path / "tables").table["name"].tolist() == ["run-8", "run-9", "run-10"]
    assert ov.history(tmp_path / "tables", last=2).table["name"].tolist() == ["run-9", "run-10"]
    (tmp_path / "saved").mkdir()
    for name, day in {"a": 3, "b": 1, "c": 2}.items():
        failing(name, info=on_day(day)).save(tmp_path / "saved" / f"{name}.parquet")
    assert ov.history(tmp_path / "saved").table["name"].tolist() == ["b", "c", "a"]


def test_runs_of_one_name_each_have_a_row():
    result = ov.history([failing("nightly") for _ in range(3)], POLICY)
    assert list(result.verdicts) == ["nightly (2)", "nightly (3)"]


def test_a_pinned_baseline_is_the_baseline_of_every_later_run():
    result = ov.history(nights([], [], [], [1], [1]), POLICY | {"baseline_run_id": "n2"})
    assert result.table["status"].tolist()[1:] == ["needs_review"] * 2 + ["hold"] * 2
    assert result.table["baseline"].tolist()[1:] == ["n0", "n1", "n2", "n2"]


def test_runs_of_unchanged_code_go_in_as_reruns():
    *earlier, newest = ov.history(nights([1], [], []), POLICY).experiments
    assert ov.verify(newest, failing("new", [1]), POLICY).regressions["item_id"].tolist() == ["i01"]
    assert ov.verify(newest, failing("new", [1]), POLICY, baseline_reruns=earlier).regressions.empty


@pytest.mark.parametrize("runs", [[], [failing("only")], 7])
def test_too_few_runs_are_a_clear_fault(runs):
    result = ov.history(runs)
    assert (result.status, result.exit_code, len(result.table)) == ("blocked", 2, 0)
    assert result.next_step in " ".join(str(result).split())
    assert result.items.empty and result.trends.empty and result.to_dict()["error"]


def test_a_break_is_no_chance_in_a_suite_that_never_flakes():
    result = ov.history(nights([], [], [], [0], [0], [0]), POLICY)
    assert (result.status, result.exit_code) == ("broken", 1)
    assert "chance" not in result.reason


def test_a_safety_item_that_broke_is_never_put_down_to_chance():
    fails = [1], [2], [0, 1], [0]
    assert ov.history(nights(*fails), POLICY).status == "steady"
    assert ov.history(nights(*fails, tags=on({0: "safety"})), POLICY).status == "broken"


def test_a_newest_run_whose_results_need_review_is_not_steady():
    runs = nights([], [], output=str)
    assert ov.history(runs, {}).status == "steady"
    assert ov.history(runs, {"baseline_run_id": "later"}).status == "steady"
    assert ov.history([*runs, failing("n2", output="")], {}).status == "unsettled"


def test_a_score_that_moved_in_an_undeclared_way_is_not_steady():
    runs = [failing(f"n{day}", scores={"f1": 0.9 if day < 3 else 0.2}) for day in range(6)]
    result = ov.history(runs, POLICY)
    assert result.status == "unsettled" and "f1 fell from 0.9 to 0.2" in result.reason
    shown = {"evaluators": [{"name": "f1", "direction": "none"}]}
    assert ov.history(runs, POLICY | shown).status == "steady"
