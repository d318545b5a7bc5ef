from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import pytest

import opik_verify_nb as ov
from tests.builders import experiment, suite
from tests.several.runs import LENIENT, POLICY, failing, on_day, write


def rows(result):
    return result.table.set_index("name")


def test_each_row_is_the_pairwise_verdict():
    def run(name, numbers, slow=1):
        times = {"duration_ms": lambda n: slow * (100.0 + n), "cost": lambda n: 0.01 + n / 1000}
        return failing(name, numbers, **times)

    baseline = run("baseline", range(10))
    candidates = [run("fixes", [0]), run("breaks", range(4, 13)), run("slow", range(10), 2)]
    result = ov.compare(baseline, candidates, POLICY)
    assert rows(result)["status"].to_dict() == {"fixes": "ship", "breaks": "hold", "slow": "hold"}
    for candidate in candidates:
        pair, row = ov.verify(baseline, candidate, POLICY), rows(result).loc[candidate.name]
        assert result.verdicts[candidate.name].to_dict() == pair.to_dict()
        observed = pair.criteria.set_index("name")["observed"]
        assert row["pass_rate"] == pair.to_dict()["candidate"]["pass_rate"]
        assert row["change"] == pytest.approx(pair.evidence["difference"])
        interval = pair.evidence["difference_interval"]
        assert [row["change_low"], row["change_high"]] == pytest.approx(interval)
        assert row["p"] == pytest.approx(pair.evidence["sign_test_p"])
        assert row["p90"] == observed["latency"]["candidate"]
        assert row["cost"] == observed["cost"]["candidate"]


def test_p_values_are_adjusted_over_the_candidates():
    runs = [failing("nine", [0]), failing("six", range(4)), failing("none", range(10))]
    table = rows(ov.compare(failing("baseline", range(10)), runs, POLICY))
    assert table["p"].tolist() == pytest.approx([2 / 2**9, 2 / 2**6, 1])
    assert table["p_adjusted"].tolist() == pytest.approx([3 * 2 / 2**9, 2 * 2 / 2**6, 1])
    assert table["better"].tolist() == [True, False, False]


def test_a_candidate_is_as_good_as_its_worst_run():
    runs = [failing("short", [0]), failing("short", [0, 1, 20]), failing("other", [0, 1])]
    result = ov.compare(failing("baseline", [0, 1]), runs, POLICY)
    row = rows(result).loc["short"]
    assert (row["status"], row["runs"], row["pass_rate"]) == ("hold", 2, pytest.approx(38 / 40))
    assert result.verdicts["short"].regressions["item_id"].tolist() == ["i20"]
    assert [v.status for v in result.run_verdicts["short"].values()] == ["ship", "hold"]
    assert result.may_ship == ["other"]


def test_the_test_of_several_runs_equals_a_count_of_permutations():
    baseline, runs = [0, 1, 2, 3], [[0, 4], [0, 1], [2]]
    named = {"new": [failing(f"run {n}", each) for n, each in enumerate(runs)]}
    (p,) = ov.compare(failing("baseline", baseline), named, LENIENT).table["p"]
    results = [[n not in each for each in (baseline, *runs)] for n in range(5)]
    # Each item's baseline result could be any of its four.
    totals = [sum(choice) for choice in product(*results)]
    observed = sum(own[0] for own in results)
    assert p == pytest.approx(2 * np.mean(np.array(totals) <= observed))


def test_a_run_that_is_listed_twice_counts_once(tmp_path):
    baseline, new = write(tmp_path / "base.csv", range(4)), write(tmp_path / "new.csv")
    (row,) = ov.compare(baseline, [new, str(new)], POLICY).table.itertuples()
    assert (row.runs, row.p) == (1, pytest.approx(2 / 2**4))


def test_losing_a_run_blocks_its_candidate_and_leaves_it_no_figures(tmp_path):
    named = {"a": [failing("a1"), tmp_path / "lost.csv"], "b": failing("b", [0])}
    result = ov.compare(failing("baseline", [0]), named, POLICY)
    assert rows(result)["status"].to_dict() == {"b": "ship", "a": "blocked"}
    assert pd.isna(rows(result).loc["a", "pass_rate"])
    assert (result.leaders, result.best, result.exit_code) == (["b"], None, 0)
    assert "lost.csv" in str(result)


def test_an_unreadable_baseline_blocks_every_row(tmp_path):
    result = ov.compare(tmp_path / "gone.csv", [failing("a"), failing("b")], POLICY)
    assert (result.table["status"].tolist(), result.exit_code) == (["blocked"] * 2, 2)
    assert "The baseline cannot be read" in result.reason


def test_leaders_that_cannot_be_told_apart_have_no_best():
    runs = [failing("a"), failing("b", [0, 1]), failing("c", range(15))]
    result = ov.compare(failing("baseline", range(15)), runs, POLICY)
    assert (result.leaders, result.best) == (["a", "b"], None)
    assert "the leaders cannot be told apart: a, b." in result.reason
    assert ov.compare(failing("baseline", range(15)), runs[::2], POLICY).best == "a"


def test_a_leader_that_is_held_is_not_the_best():
    runs = [failing("fast", range(15), cost=1.0), failing("dear", cost=9.0)]
    result = ov.compare(failing("baseline", range(15), cost=1.0), runs, POLICY)
    assert (result.may_ship, result.leaders, result.best) == (["fast"], ["dear"], None)
    assert "verdict of fast" in result.next_step


def test_the_lead_is_adjusted_for_every_pair():
    # Seven items to none give p = 0.016: enough for one pair, and not for six.
    baseline, top, second = failing("baseline", range(20)), failing("a"), failing("b", range(7))
    assert ov.compare(baseline, [top, second], POLICY).best == "a"
    more = [failing(name, range(20)) for name in "cd"]
    assert 0.05 / comb(4, 2) < 2 / 2**7
    assert ov.compare(baseline, [top, second, *more], POLICY).leaders == ["a", "b"]


def test_disagreements_are_the_items_on_which_some_two_differ():
    fails = {"a": {0, 1}, "baseline": {0, 2}, "item_id": {0, 1, 3}}
    runs = {name: failing("run", each) for name, each in fails.items()}
    found = ov.compare(failing("old", [0, 3]), runs, LENIENT).disagreements.set_index("item_id")
    expected = {n for one, other in combinations(fails.values(), 2) for n in one ^ other}
    assert set(found.index) == {f"i{n:02}" for n in expected}
    assert found.loc["i03"].to_dict() == {
        "baseline": 0,
        "a": 1,
        "data.baseline": 1,
        "data.item_id": 0,
    }


def test_files_of_one_name_in_several_folders_are_several_candidates(tmp_path):
    baseline, *runs = (write(tmp_path / name / "results.csv") for name in ("main", "x", "y"))
    assert list(ov.compare(baseline, runs, POLICY).verdicts) == ["x/results.csv", "y/results.csv"]
    frames = [pd.read_csv(run) for run in runs]
    assert list(ov.compare(baseline, frames, POLICY).verdicts) == ["table 1", "table 2"]


@pytest.fixture
def folder(tmp_path):
    for name, numbers in {"baseline": [0], "short_1": [], "short_2": [0, 5], "long": [0]}.items():
        write(tmp_path / "runs" / f"{name}.csv", numbers)
    (tmp_path / "runs" / "notes.txt").write_text("not a result")
    return tmp_path / "runs"


def test_an_undated_folder_needs_its_baseline_named(folder):
    result = ov.compare(folder, policy=POLICY)
    assert (result.exit_code, len(result.table)) == (2, 0)
    assert 'ov.compare("baseline", source)' in result.next_step
    for named in (
        ov.compare("baseline", folder, POLICY),
        ov.compare(folder / "baseline.csv", folder, POLICY),
        ov.compare(folder, policy=POLICY | {"baseline_run_id": "baseline"}),
    ):
        assert (named.may_ship, len(named.table)) == (["short_1", "long"], 3)


def test_numbered_runs_can_count_together_and_the_report_says_how(folder):
    assert "numbered_runs=True" in ov.compare("baseline", folder, POLICY).next_step
    short = sorted(folder.glob("short*"))
    assert "numbered_runs=True" in ov.compare(folder / "baseline.csv", short).next_step
    result = ov.compare("baseline", folder, POLICY, numbered_runs=True)
    assert rows(result)["status"].to_dict() == {"long": "ship", "short": "hold"}


def test_the_oldest_is_the_baseline_unless_names_say_otherwise():
    runs = [failing("b", [1], info=on_day(3)), failing("a", info=on_day(2))]
    result = ov.compare([*runs, failing("first", info=on_day(1))], policy=POLICY)
    assert rows(result)["status"].to_dict() == {"a": "ship", "b": "hold"}
    assert "first, is taken as the baseline" in result.notes[0]
    assert ov.compare([*runs, failing("baseline", info=on_day(4))], policy=POLICY).exit_code == 2


def test_losing_the_oldest_does_not_make_a_candidate_the_baseline(tmp_path):
    runs = [failing(name, [1], info=on_day(day)) for day, name in enumerate("ab", 2)]
    result = ov.compare([tmp_path / "main.csv", *runs], policy=POLICY)
    assert rows(result)["status"].to_dict() == {"b": "needs_review", "main": "blocked"}


@pytest.mark.parametrize(("direction", "best"), [("higher", "up"), ("lower", "down")])
def test_a_suite_of_scores_alone_is_ranked_by_its_score(direction, best):
    def run(name, shift):
        rows = suite(rest="-", size=30, cost=1.0, scores=lambda n: {"f1": 1 + shift * (2 + n % 3)})
        return experiment(rows, name)

    policy = POLICY | {"evaluators": [{"name": "f1", "direction": direction, "max_drop": 0.05}]}
    result = ov.compare(run("baseline", 0), [run("up", 0.1), run("down", -0.1)], policy)
    assert (result.may_ship, result.best, result.table["better"].tolist()) == ([best], best, [1, 0])
    assert rows(result)["change"].to_dict() == pytest.approx({"up": 0.3, "down": -0.3})
    assert result.table["p"][0] == pytest.approx(result.verdicts[best].scores["p_adjusted"][0])
    assert result.figures()["cost"].layout.title.text == "f1 against mean cost"


@pytest.mark.parametrize("candidates", [[], {}, None])
def test_no_candidate_is_a_clear_fault(candidates):
    result = ov.compare(failing("baseline"), candidates, POLICY)
    assert (result.exit_code, result.to_dict()["error"]) == (2, "too_few_experiments")


def test_four_real_runs_of_one_prompt_count_together(shared):
    folder, columns = shared / "data/azure-rag/prompts", {"item_id": ["question", "truth"]}
    marks = [{"name": "gpt_groundedness", "threshold": 4, "direction": "higher"}]
    policy = POLICY | {"evaluators": marks}
    result = ov.compare("baseline_3", folder, policy, numbered_runs=True, columns=columns)
    files = sorted(folder.glob("*trimmed*"))
    rates = [(pd.read_json(f, lines=True)["gpt_groundedness"] >= 4).mean() for f in files]
    row = rows(result).loc["refinedprompt_trimmed"]
    assert (row["runs"], row["pass_rate"]) == (4, pytest.approx(np.mean(rates)))
    assert row["change"] == pytest.approx(np.mean(rates) - 188 / 200)


def test_none_is_best_while_a_rival_cannot_be_read(tmp_path):
    runs = {"a": failing("a", range(5)), "b": failing("b", range(20))}
    assert ov.compare(failing("baseline", range(20)), runs, POLICY).best == "a"
    runs["c"] = [failing("c"), tmp_path / "lost.csv"]
    result = ov.compare(failing("baseline", range(20)), runs, POLICY)
    assert result.best is None and "the others that have figures" in result.reason


def test_a_candidate_with_no_runs_is_a_blocked_row():
    result = ov.compare(failing("baseline"), {"a": failing("a"), "b": []}, POLICY)
    assert rows(result)["status"].to_dict() == {"a": "ship", "b": "blocked"}


def test_other_results_under_one_id_are_another_run():
    lucky, other = (failing("a", each, info={"experiment_id": "e1"}) for each in ([], [3]))
    result = ov.compare(failing("baseline"), [lucky, other, lucky], POLICY)
    assert rows(result).loc["a", ["status", "runs"]].tolist() == ["hold", 2]


def test_a_crash_does_not_give_a_suite_of_scores_a_pass_rate():
    def run(name, f1):
        scored = suite(size=40, rest="-", scores=lambda n: {"f1": f1 + n / 1000})
        return experiment([{"item_id": "i00", "error": "TimeoutError"}, *scored[1:]], name)

    policy = POLICY | {"evaluators": [{"name": "f1", "direction": "higher", "max_drop": 0.2}]}
    result = ov.compare(run("baseline", 0.5), [run("a", 0.5), run("b", 0.9)], policy)
    assert result.leaders == ["b"] and result.table["pass_rate"].isna().all()


@pytest.mark.parametrize("by_name", [False, True])
def test_a_run_that_is_listed_twice_counts_in_both_places_and_is_no_baseline(by_name):
    main, good, bad = failing("main"), failing("good"), failing("bad", [3])
    runs = {"main": main, "a": [good, bad], "b": bad}
    result = ov.compare("main" if by_name else main, runs, POLICY)
    assert rows(result)["status"].to_dict() == {"a": "hold", "b": "hold"}
