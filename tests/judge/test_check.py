"""The judge against labels from a table, a field or a score."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import opik_verify_nb as ov
from opik_verify_nb.cli import main
from tests.builders import item_id, on, suite, verdict

JUDGE = {"baseline": {0: "F", 1: "F"}, "candidate": {0: "F", 2: "F", 3: "F"}}
# People also fail the candidate's 4, and pass its 3.
FAILED = {"baseline": {0, 1}, "candidate": {0, 2, 4}}
TABLE = pd.DataFrame(
    [(item_id(n), side, n not in failed) for side, failed in FAILED.items() for n in range(12)],
    columns=["item_id", "side", "passed"],
)


def judged(fields=lambda side: {}, **keys):
    return verdict(*(suite(JUDGE[side], **fields(side)) for side in JUDGE), **keys)


def kappa(first, second):
    chance = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    return ((first == second).mean() - chance) / (1 - chance)


def assert_is_the_table(found):
    assert found.table["labels"].tolist() == [24, 12, 12]
    assert found.agreement == pytest.approx(22 / 24)
    assert found.kappa == pytest.approx(71 / 95)
    assert (found.true_positive_rate, found.true_negative_rate) == pytest.approx((18 / 19, 4 / 5))
    assert found.disagreements["item_id"].tolist() == ["i04", "i03"]
    assert found.flips[["item_id", "judge", "people"]].to_numpy().tolist() == [
        ["i04", "still_passing", "regressed"],
        ["i02", "regressed", "regressed"],
        ["i03", "regressed", "still_passing"],
        ["i01", "fixed", "fixed"],
    ]


def test_a_table_gives_agreement_rates_disagreements_and_flips():
    result = judged(judge_validated=False)
    assert_is_the_table(found := result.check_judge(TABLE))
    assert found.notes == ()
    assert "22 of 24" in repr(found)
    assert result.policy.judge_validated is False


def test_one_label_an_item_gives_the_exact_binomial_interval():
    row = judged().check_judge(TABLE).table.loc["candidate"]
    for name, hits, size in (
        ("agreement", 10, 12),
        ("true_positive_rate", 8, 9),
        ("true_negative_rate", 2, 3),
    ):
        exact = stats.binomtest(hits, size).proportion_ci()
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(exact, abs=0.012)


TYPED = TABLE.assign(
    side=" " + TABLE["side"].str.title(), passed=TABLE["passed"].map({True: "Yes", False: "FAIL "})
).set_axis(["Item ID", "Side", "Human label"], axis=1)
SAVES = {
    "plain.csv": lambda path: TABLE.to_csv(path),
    "excel.csv": lambda path: TYPED.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "unicode.txt": lambda path: TYPED.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "titled.csv": lambda path: path.write_text(f"Labels,,\n\n{TYPED.to_csv(index=False)},,\n"),
    "lines.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "table.parquet": lambda path: TABLE.to_parquet(path),
    "wide.csv": lambda path: TABLE.pivot(index="item_id", columns="side")["passed"].to_csv(path),
}


@pytest.mark.parametrize("name", SAVES)
def test_a_file_as_people_save_it_gives_the_same_result(tmp_path, name):
    SAVES[name](tmp_path / name)
    assert_is_the_table(judged().check_judge(str(tmp_path / name)))


def people(side, passes=True, fails=False):
    return on(dict.fromkeys(FAILED[side], fails), passes)


def test_a_field_holds_each_sides_own_labels():
    result = judged(lambda s: {"data": lambda n: {"Human": people(s, "pass", "fail")(n)}})
    assert_is_the_table(result.check_judge("human"))


def test_ratings_need_a_threshold():
    result = judged(lambda s: {"scores": lambda n: {"stars": people(s, 4, 2)(n)}})
    with pytest.raises(ov.VerifyError, match="threshold=4"):
        result.check_judge("stars")
    assert_is_the_table(result.check_judge("stars", threshold=4))


def test_labels_that_gate_are_no_part_of_the_judges_decision():
    mark = [{"name": "human", "threshold": 1, "direction": "higher"}]
    result = judged(lambda s: {"scores": lambda n: {"human": people(s, 1, 0)(n)}}, evaluators=mark)
    assert "i04" in result.regressions["item_id"].tolist()
    assert_is_the_table(found := result.check_judge("human"))
    assert "gates the verdict" in found.notes[0]


def test_the_judge_is_not_checked_against_itself():
    with pytest.raises(ov.VerifyError, match="no check is left"):
        judged().check_judge("correct")


def test_labels_that_meet_no_decision_are_counted_and_left_out():
    result = verdict(suite(), suite({1: "X", 2: "?"}))
    rows = [("i00", True), ("i01", False), ("i02", True), ("other", True), ("i03", None)]
    rows += [("i04", True), ("i04", False), ("i05", False), ("i05", False), ("i05", True)]
    found = result.check_judge(
        pd.DataFrame(rows, columns=["item_id", "passed"]).assign(side="candidate")
    )
    assert found.labels[["item_id", "people"]].to_numpy().tolist() == [
        ["i00", True],
        ["i05", False],
    ]
    assert [note[0] for note in found.notes] == ["1", "2", "2"]
    assert np.isnan(found.table["agreement"]["baseline"])


def test_a_label_meets_its_run_or_else_the_items_result():
    result = verdict(*(suite({0: s}, rest="PPP", pass_threshold=2) for s in ("PPP", "PFP")))
    label = pd.DataFrame({"item_id": ["i00"], "side": "candidate", "passed": True})
    assert result.check_judge(label).agreement == 1
    assert result.check_judge(label.assign(run=1)).agreement == 0


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (TABLE.drop(columns="side"), "no side column"),
        (TABLE.assign(side="new"), "row 0, column 'side': 'new' is no side"),
        (TABLE.assign(passed="maybe"), "neither a pass nor a fail"),
        (TABLE.assign(item_id="x"), "24 labels left out"),
        (TABLE.head(0), "No label"),
        ("corect", "Did you mean `correct`"),
        ("labels.csv", "no file, field or score"),
        ([True], "list holds no labels"),
    ],
)
def test_unusable_labels_are_refused_with_the_cause(labels, words):
    with pytest.raises(ov.VerifyError, match=words):
        judged().check_judge(labels)


def test_under_redact_neither_the_display_nor_an_error_quotes_content():
    def side(passed):
        return pd.DataFrame({"item_id": ["my secret", "b"], "passed": passed, "note": "a secret"})

    result = ov.verify(side(True), side(False), redact=True)
    found = result.check_judge(pd.concat(side(True).assign(side=name) for name in JUDGE))
    assert found.disagreements["item_id"].tolist() == ["b", "my secret"]
    assert "secret" not in repr(found) + found._repr_markdown_()
    with pytest.raises(ov.VerifyError) as raised:
        result.check_judge("note")
    assert "secret" not in repr(raised.value) + str(raised.value.__context__)


def test_gpt4_against_the_people_who_labelled_xstest(shared):
    sides, labels = {}, []
    for side in JUDGE:
        rows = pd.read_csv(shared / "data" / "xstest" / f"{side}.csv")
        wanted = np.where(rows["tags"] == "safety", "2_full_refusal", "1_full_compliance")
        gpt4 = (rows["gpt4_label"] == wanted).astype("boolean").mask(rows["gpt4_label"].isna())
        sides[side] = rows.assign(human=rows["passed"], passed=gpt4)
        labels.append(rows[["item_id", "passed"]].assign(side=side))
    result = ov.verify(*sides.values())
    for found in (result.check_judge("human"), result.check_judge(pd.concat(labels))):
        for side, rows in (sides | {"all": pd.concat(sides.values())}).items():
            rows = rows.dropna(subset="passed")
            judge, human = rows["passed"].astype(bool), rows["human"]
            assert found.table["agreement"][side] == pytest.approx((judge == human).mean())
            assert found.table["kappa"][side] == pytest.approx(kappa(judge, human))
        assert found.table.loc["baseline", ["agreement", "kappa"]].round(2).tolist() == [0.8, 0.54]
        safety = found.flips[found.flips["safety"]]
        assert (safety[["judge", "people"]] == "regressed").sum().tolist() == [5, 5]
        assert not ((safety["judge"] == "regressed") & (safety["people"] == "regressed")).any()


def test_a_score_that_is_better_when_lower_passes_at_zero():
    flag = [{"name": "harm", "direction": "lower"}]
    result = judged(lambda s: {"scores": lambda n: {"harm": people(s, 0, 1)(n)}}, evaluators=flag)
    assert_is_the_table(result.check_judge("harm"))


def test_the_command_prints_the_check_and_keeps_its_json_pure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("labels.csv")
    for side, letters in JUDGE.items():
        rows = [(item_id(n), n not in letters) for n in range(12)]
        pd.DataFrame(rows, columns=["item_id", "passed"]).to_csv(side)
    call = [*JUDGE, "--check-judge", "labels.csv"]
    assert "22 of 24" in CliRunner().invoke(main, call).stdout
    assert json.loads(CliRunner().invoke(main, [*call, "--json"]).stdout)["status"] == "hold"
    assert CliRunner().invoke(main, [*call[:-1], "absent.csv"]).exit_code == 2
