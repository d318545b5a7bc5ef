import hashlib
import json
from datetime import date

import pytest

from opik_verify_nb.evidence.content import case_id, content_sha256
from opik_verify_nb.evidence.errors import VerifyError


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def cyclic():
    value = []
    value.append({"again": value})
    return value


@pytest.mark.parametrize(
    ("item", "text"),
    [
        ({"id": "x", "expected_output": "unread"}, "{}"),
        ({"metadata": None, "input": "é\n"}, '{"input":"é\\n","metadata":null}'),
        ({"input": (2.0, -0.0, 1e-5, 2.5e-7, True)}, '{"input":[2,0,0.00001,2.5e-7,true]}'),
        ({"input": {"～": 1, "😀": 2, "2": 3, "10": 4}}, '{"input":{"10":4,"2":3,"😀":2,"～":1}}'),
        (
            {"input": [1.0, {"\uffff": 0, "\ud83d": "é\ude00\t\ud83d\ude00"}]},
            '{"input":[1,{"\\ud83d":"é\\ude00\\t😀","\uffff":0}]}',
        ),
    ],
    ids=["other keys", "null", "numbers", "key order", "lone surrogates"],
)
def test_the_hash_is_that_of_the_canonical_text(item, text):
    assert content_sha256(item) == hashlib.sha256(text.encode()).hexdigest()


def test_hashes_equal_those_of_the_javascript_producer(shared):
    recorded = json.loads((shared / "guardian" / "digests.json").read_text("utf-8"))
    assert recorded
    for case in recorded:
        assert content_sha256(json.loads(case["item_json"])) == case["digest"], case["name"]


@pytest.mark.parametrize(
    ("accepted", "refused", "code"),
    [
        (2**53 - 1, 2**53, "unsafe-json-number"),
        (-1e15, -1e21, "unsafe-json-number"),
        (0.5, float("nan"), "unsafe-json-number"),
        (nested(63), nested(64), "case-content-too-complex"),
        ([None] * 199_998, [None] * 199_999, "case-content-too-complex"),
        ("é" * (2**20 - 6), "é" * (2**20 - 6) + "x", "case-content-too-large"),
        ([[1]] * 2, cyclic(), "cyclic-case-content"),
        ("2027-01-01", date(2027, 1, 1), "case-content-must-be-json"),
        ({"1": 0}, {1: 0}, "case-content-must-be-json"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_content_just_past_a_limit_is_refused(accepted, refused, code):
    assert len(content_sha256({"input": accepted})) == 64
    with pytest.raises(VerifyError) as raised:
        content_sha256({"input": refused})
    assert raised.value.code == code


def test_the_case_id_is_the_id_or_else_the_one_in_the_metadata():
    assert case_id({"id": "a", "metadata": "text"}) == "a"
    assert case_id({"metadata": {"guardian_case_id": "b"}}) == "b"
    assert case_id({"id": "a", "metadata": {"guardian_case_id": "a"}}) == "a"
    assert case_id({"input": "q"}) is None


def test_two_different_ids_are_refused():
    with pytest.raises(VerifyError) as raised:
        case_id({"id": "secret", "metadata": {"guardian_case_id": "b"}})
    assert raised.value.code == "ambiguous-case-identity"
    assert "secret" not in raised.value.redacted
