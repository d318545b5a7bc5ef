import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.evidence.digest import digest
from opik_verify_nb.evidence.pair import pair_up

TABLE = pd.DataFrame(
    {
        "item_id": ["a", "a", "a", "b", "b", "é"],
        "passed": [True, False, False, True, None, True],
        "score.tone": [0.5, 0.25, 0.25, 1.0, None, 0.1],
        "duration_ms": [10.5, 20.0, 20.0, 1 / 3, 50.0, None],
        "cost": [0.1, 0.2, 0.2, 0.1 + 0.2, None, 0.0],
        "input": ["x", "x", "x", "y", "y", "z"],
        "output": ["one", "two", "three", "", None, "six"],
        "reason": ["r1", "r2", "r3", None, None, "r6"],
        "error": None,
        "tags": ["safety"] * 3 + [None] * 3,
    }
)


def of(candidate, baseline=TABLE, *reruns):
    return digest(pair_up(ov.load(baseline), ov.load(candidate), [ov.load(r) for r in reruns]))


def test_a_digest_in_an_old_report_still_matches():
    assert of(TABLE) == "3c0b7706069afa54352cb1299e9a2de438f78730cd181b35093111ee16452a29"


@pytest.mark.parametrize("seed", range(5))
def test_row_and_column_order_do_not_matter(seed):
    shuffled = TABLE.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert of(shuffled) == of(TABLE)


def test_the_file_format_does_not_matter(tmp_path):
    TABLE.to_csv(tmp_path / "a.csv", index=False)
    TABLE.to_parquet(tmp_path / "b.parquet")
    TABLE.to_excel(tmp_path / "c.xlsx", index=False)
    TABLE.to_json(tmp_path / "d.jsonl", orient="records", lines=True, double_precision=15)
    ov.load(TABLE).save(tmp_path / "e.parquet")
    assert {of(path) for path in tmp_path.iterdir()} == {of(TABLE)}


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("item_id", "c"),
        ("passed", False),
        ("passed", None),
        ("score.tone", 0.1000000000000001),
        ("duration_ms", 0.0),
        ("cost", 1e-9),
        ("input", "Z"),
        ("output", "six "),
        ("reason", "r7"),
        ("error", "Timeout"),
        ("tags", "safety"),
    ],
)
def test_any_change_changes_it(column, value):
    changed = TABLE.copy()
    changed.loc[5, column] = value
    assert of(changed) != of(TABLE)


def test_it_knows_which_run_had_which_result():
    assert of(TABLE.assign(passed=[False, True, False, True, None, True])) != of(TABLE)


def test_sides_and_reruns_count():
    other = TABLE.assign(passed=True)
    assert len({of(other, TABLE), of(TABLE, other), of(other, TABLE, TABLE)}) == 3
