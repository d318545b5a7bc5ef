"""Any bytes end in a decision or a held code, and the first fault wins."""

import copy
import json
import random
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opik_verify_nb as ov
from tests.case import reference
from tests.case.receipts import PRESERVE, command, encoded, evaluator, receipt, verdict

SCORES = [0, 1, 1, 0.8, "0.80", 0.2, "0.79999999999999999999", " 0.2000000000000000000001 "]
ODD = [None, True, [], {}, "", " ", "x", "a", "right", "calm", "error", "unknown", "ok", "NaN"]
ODD += [2, -0.5, 1e-101, 1e-100, 10**128, "1" * 129, "1.00000000000000000001", "0e200", "y" * 257]
JSON = st.recursive(
    st.sampled_from([*ODD, "\ud800"]) | st.text() | st.floats() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


def random_receipt(rng):
    before, after = ({case: rng.choices(SCORES, k=2) for case in "cab"} for _ in range(2))
    preserving = rng.random() < 0.6
    document = receipt(
        before,
        dict(rng.sample(list(after.items()), 3)),
        mode=PRESERVE if preserving else "all-required",
        critical=rng.sample("abc", 1),
        excepted=rng.sample("abc", rng.randint(1, 3)) if preserving else (),
        evaluators=[evaluator(), evaluator("calm", rng.choice([0.2, 1]), "lower")],
    )
    for row in document["candidate"]["cases"]:
        rng.shuffle(row["evaluations"])
    return document


def places(value):
    """Every (container, key) inside a document."""
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def assert_decided_or_held(content):
    result = command(content)
    if result.exit_code == 2:
        assert result.stdout == ""
        assert list(json.loads(result.stderr)) == ["status", "code"]
    else:
        assert (json.loads(result.stdout)["decision"] == "pass") == (result.exit_code == 0)


@given(st.binary())
def test_any_bytes_end_in_a_held_code(content):
    assert_decided_or_held(content)


@given(st.integers(0, 10**6), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_file_ends_in_a_decision_or_a_held_code(at, cut, patch):
    content = encoded(random_receipt(random.Random(at)))
    at %= len(content)
    assert_decided_or_held(content[:at] + patch + content[at + cut :])


@given(st.integers(), JSON)
def test_any_value_in_any_place_ends_in_a_decision_or_a_held_code(seed, value):
    rng = random.Random(seed)
    document = random_receipt(rng)
    container, key = rng.choice(places(document))
    container[key] = value
    assert_decided_or_held(document)


@pytest.mark.parametrize("faults", [0, 1, 5])
def test_decisions_findings_and_first_faults_match_plain_loops(faults, rounds=40):
    rng = random.Random(faults)
    for _ in range(rounds):
        document = random_receipt(rng)
        for _ in range(faults):
            container, key = rng.choice(
                places(document[rng.choice(["baseline", "candidate"])]["cases"])
            )
            container[key] = copy.deepcopy(rng.choice(ODD))
        found = verdict(document)
        rows = found.findings.iloc[:, :4].to_numpy(object, na_value=None)
        ours = found.to_dict()["error"] if found.exit_code == 2 else None
        assert (ours or (found.status, list(map(tuple, rows)))) == reference.outcome(document)


def test_an_earlier_row_outranks_an_earlier_rule_and_is_named():
    document = receipt({"a": 1, "b": 1}, {"a": 7, "b": 1})
    document["candidate"]["cases"][1] = "no object"
    assert verdict(document).reason.startswith("`candidate.cases[0].evaluations` has a score out")


def test_evaluations_outside_a_row_are_ignored():
    document = receipt({"a": 1}, {"a": 0})
    stray = {"evaluations": [{"name": "right", "value": 1}, "no object"]}
    row = document["candidate"]["cases"][0]
    row["evaluations"][0] |= stray
    row["notes"] = stray
    assert verdict(stray | document).status == "fail"


def test_a_fault_in_the_policy_outranks_one_in_a_run():
    document = receipt({"a": 1}, {"a": 1}) | {"baseline": None}
    document["policy"]["expected_cases"] += [{"case_id": "b", "content_sha256": "F" * 64}, 3]
    assert json.loads(command(document).stderr)["code"] == "invalid-case-content-hash"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b'{"a": {"b": 1, "b": 1}, oops', "duplicate-json-field"),
        (b'{"b": 1, "b": NaN}', "nonstandard-json-number"),
        (b'{"b": ' + b"9" * 5000 + b"}", "unreadable-or-invalid-json"),
        (b"", "unreadable-or-invalid-json"),
        (b"[]", "unsupported-receipt-schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_is_strict(content, code):
    assert json.loads(command(content).stderr) == {"status": "held", "code": code}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_other_unicode_encodings_are_read(encoding):
    text = json.dumps(receipt({"é": 1}, {"é": 1}), ensure_ascii=False)
    assert ov.verify_receipt(text.encode(encoding)).status == "pass"


def test_half_a_surrogate_pair_is_not_confused_with_its_escape():
    scores = {"\ud800": 1, "\\ud800": 1, "\U0010fffd\\ud800": 1}
    assert command(receipt(scores, scores)).exit_code == 0
    assert command(receipt(scores, scores | {"\U0010fffd\\ud800": 0})).exit_code == 1
    assert command(receipt(scores, scores | {"\ud800": 0})).exit_code == 2


def test_the_row_limit_is_200_000():
    document = receipt({"a": 1}, {"a": 1})
    for rows, code in ((200_000, "invalid-case-result"), (200_001, "invalid-case-results")):
        document["baseline"]["cases"] = [0] * rows
        assert json.loads(command(document).stderr)["code"] == code


CAPPED = """
import resource, sys
import opik_verify_nb as ov
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        ov.verify_receipt(path).to_guardian()
    except ov.VerifyError as error:
        print(error.code)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_oversized_and_deeply_nested_files_are_refused_under_a_memory_cap(tmp_path):
    huge, deep = tmp_path / "huge.json", tmp_path / "deep.json"
    with huge.open("wb") as file:
        file.truncate(8 * 2**30)
    deep.write_bytes(b'[{"a":' * 3_000_000)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, huge, deep], capture_output=True, text=True, timeout=120
    )
    assert done.stdout.split() == ["input-too-large", "unreadable-or-invalid-json"], done.stderr
