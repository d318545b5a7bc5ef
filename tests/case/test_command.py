"""`opik-verify --receipt`."""

import hashlib
import json

import pytest

from tests.case.receipts import command, encoded, receipt, sha

FAILING = receipt({"refund": 1, "hello": 0.5, "bye": 1}, {"refund": 0.5, "hello": 1, "bye": 1})


def test_the_answer_holds_hashes_and_no_plain_id():
    result = command(FAILING)
    answer = json.loads(result.stdout)
    assert (result.exit_code, result.stderr) == (1, "")
    assert answer["input_sha256"] == hashlib.sha256(encoded(FAILING)).hexdigest()
    assert answer["summaries"] == [
        {
            "evaluator_sha256": sha("right"),
            "required_cases": 3,
            "baseline_passes": 2,
            "candidate_passes": 2,
            "new_failures": 1,
            "candidate_pass_fraction": "0." + "6" * 31 + "7",
        }
    ]
    assert [finding["case_id_sha256"] for finding in answer["findings"]] == [sha("refund")]
    assert not any(word in result.stdout for word in ("refund", "right", "shop", "review-1"))


def test_a_file_and_standard_input_give_one_answer(tmp_path):
    (tmp_path / "r.json").write_bytes(encoded(FAILING))
    expected = command(FAILING).stdout
    assert command(b"", str(tmp_path / "r.json")).stdout == expected
    assert command(FAILING, "-").stdout == expected


def test_an_absent_file_is_held(tmp_path):
    result = command(b"", str(tmp_path / "absent.json"))
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr == '{"status": "held", "code": "unreadable-or-invalid-json"}\n'


def test_exports_leave_standard_output_alone(tmp_path):
    files = {kind: tmp_path / kind for kind in ("html", "markdown", "junit")}
    result = command(FAILING, *(f"--{kind}={path}" for kind, path in files.items()))
    assert (result.exit_code, result.stdout) == (1, command(FAILING).stdout)
    assert all("refund" in path.read_text() for path in files.values())


def test_missing_cases_come_in_policy_order_and_are_cut_at_100():
    ids = [f"case-{number}" for number in range(130, 0, -1)]
    answer = json.loads(command(receipt(dict.fromkeys(ids, 1), {})).stdout)
    assert [found["case_id_sha256"] for found in answer["findings"]] == list(map(sha, ids[:100]))
    assert (answer["finding_count"], answer["findings_truncated"]) == (130, True)


@pytest.mark.parametrize("extra", [["--policy", "p.yaml"], ["--record"], ["-", "other.csv"]])
def test_a_receipt_takes_no_other_source_or_policy(extra):
    result = command(FAILING, *extra)
    assert result.exit_code == 2
    assert "holds its own policy" in result.stderr
