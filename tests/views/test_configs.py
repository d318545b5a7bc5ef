import pytest

from tests.builders import experiment, suite, verdict
from tests.views.formats import table_rows


def differences(before, after, redact=False):
    sides = (experiment(suite(), config=config) for config in (before, after))
    return table_rows(verdict(*sides, redact=redact), "Config differences")


def test_only_differing_values_are_listed():
    before = {"top_k": 3, "max_tokens": 10, "prompts": {"system": "Be kind"}, "t": 1}
    after = {"max_tokens": 20, "prompts": {"system": "Be brief"}, "t": 1.0, "verdict": {"a": 1}}
    assert differences(before, after) == [
        ["max_tokens", "10", "20"],
        ["prompts.system", "Be kind", "Be brief"],
        ["top_k", "3", "(not set)"],
    ]


@pytest.mark.parametrize(
    "key",
    ["api_key", "OPENAI_API_KEY", "apikey", "clientSecret", "hf_token", "password", "authToken"],
)
def test_a_secret_is_said_to_differ_and_is_never_shown(key):
    assert differences({"a": [{key: "one"}]}, {"a": [{key: "two"}]}) == [
        [f"a.0.{key}", "(secret)", "(secret)"]
    ]


@pytest.mark.parametrize(
    "value",
    [
        "postgres://me:hunter2@db.test/x",
        "https://a.test/?api_key=hunter2&b=1",
        "sk-hunter2hunter2hunter2",
        "Bearer hunter2",
        '{"password": "hunter2"}',
    ],
)
def test_a_secret_inside_a_value_is_masked(value):
    assert "hunter2" not in differences({}, {"setting": value})[0][2]


def test_redact_keeps_numbers_and_model_names():
    before = {"model": "m-1", "temperature": 0.2, "prompts": {"system": "Be kind"}}
    after = {"model": "m-2", "temperature": 0.4, "prompts": {"system": "Be brief"}}
    assert differences(before, after, redact=True) == [
        ["model", "m-1", "m-2"],
        ["prompts", "(redacted)", "(redacted)"],
        ["temperature", "0.2", "0.4"],
    ]
