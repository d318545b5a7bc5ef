"""A metric under a name that no list holds must not fall unseen."""

import numpy as np
import pandas as pd
import pytest

import opik_verify_nb as ov

POLICY = {"judge": "none"}
ITEMS = np.arange(40)
HIGH, LOW = 0.8 + ITEMS / 400, 0.1 + ITEMS / 400


def sides(name, before, after):
    return [pd.DataFrame({"item_id": ITEMS, "passed": True, name: v}) for v in (before, after)]


@pytest.mark.parametrize(
    ("before", "after", "means"),
    [
        (HIGH, LOW, "0.849 → 0.149"),
        (True, False, "1 → 0"),
        ("yes", ["No"] * 30 + ["Yes"] * 10, "1 → 0.25"),
        ("pass", ["fail"] * 39 + ["unknown"], "1 → 0"),
        (["90%", "80%"] * 20, ["10%", "20 %"] * 20, "85 → 15"),
        (4 + ITEMS % 2, ["Failed", "Failed", *(1 + ITEMS[2:] % 2)], "4.5 → 1.5"),
    ],
)
@pytest.mark.parametrize("redact", [False, True])
def test_a_column_that_fell_needs_review(tmp_path, before, after, means, redact):
    paths = [tmp_path / "old.csv", tmp_path / "new.csv"]
    for path, table in zip(paths, sides("on_brand", before, after), strict=True):
        table.to_csv(path, index=False)
    verdict = ov.verify(*paths, POLICY, redact=redact)
    assert (verdict.status, verdict.reason) == ("needs_review", f"the column on_brand {means}")
    assert "on_brand" in verdict.to_markdown()


def test_each_next_step_settles_it():
    tables = sides("on_brand", HIGH, LOW)
    verdict = ov.verify(*tables, POLICY)
    assert '`columns={"score.on_brand": "on_brand"}`' in verdict.next_step
    as_score = ov.verify(*tables, POLICY, columns={"score.on_brand": "on_brand"})
    assert list(as_score.scores["change"]) == [pytest.approx(-0.7)]
    assert ov.verify(*tables, POLICY, columns={"data.on_brand": "on_brand"}).status == "ship"


def test_a_finding_keeps_the_spelling_of_the_name():
    report = ov.verify(*sides("score.gpt4_tone", HIGH, LOW), POLICY).to_text()
    assert "(whole suite)  gpt4_tone 0.849" in report


def test_a_direction_in_the_policy_does_not_hide_it():
    evaluators = [{"name": "on_brand", "direction": "higher"}]
    verdict = ov.verify(*sides("on_brand", HIGH, LOW), POLICY | {"evaluators": evaluators})
    assert verdict.status != "ship"


def test_a_person_can_accept_it(tmp_path):
    verdict = ov.verify(*sides("on_brand", HIGH, LOW), POLICY, review=tmp_path / "review.yaml")
    assert verdict.accept("scores", why="The new tone is intended", by="team").status == "ship"


def test_an_accepted_move_covers_no_other(tmp_path):
    def against(after):
        return ov.verify(*sides("on_brand", HIGH, after), POLICY, review=tmp_path / "review.yaml")

    against(HIGH - 0.01).accept("scores", why="A small fall", by="team")
    assert (against(HIGH - 0.01).status, against(LOW).status) == ("ship", "needs_review")


def test_a_setting_is_one_whatever_the_number_of_runs():
    tables = [pd.concat([t.assign(run=n) for n in range(3)]) for t in sides("top_p", 0.1, 0.7)]
    assert ov.verify(*(table.iloc[:-1] for table in tables), POLICY).status == "ship"


@pytest.mark.parametrize("name", ["on_brand", "side", "hit_at_5"])
def test_it_is_found_in_saved_experiments_and_in_repeats(tmp_path, name):
    tables = [
        pd.concat([table.assign(run=0), table.assign(run=1, **{name: table[name] / 2})])
        for table in sides(name, HIGH, LOW)
    ]
    saved = [ov.load(table).save(tmp_path / f"{n}.parquet") for n, table in enumerate(tables)]
    assert ov.verify(*saved, POLICY).status == "needs_review"


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("on_brand", HIGH, HIGH),
        ("on_brand", HIGH, HIGH[::-1]),
        ("completion_tokens", 50 + ITEMS, 500 + ITEMS),
        ("created", 1.7e9 + ITEMS, 1.8e9 + ITEMS),
        ("when", 1.7e9 + ITEMS, 1.8e9 + ITEMS),
        ("word_count", 50 + ITEMS, 90 + ITEMS),
        ("on_brand", True, "yes"),
        ("top_k", 3, 6),
        ("model", "small", "large"),
    ],
)
def test_what_did_not_move_or_measures_no_quality_is_left_alone(name, before, after):
    assert ov.verify(*sides(name, before, after), POLICY).status == "ship"
