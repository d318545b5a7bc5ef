import pytest

from opik_verify_nb.evidence.secrets import without_secrets

RANDOM = "9fQ2xLr7TzKp41mWv8Ya"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("token_limit", 4096),
        ("max_tokens", 10),
        ("eos_token", "<|EOT|>"),
        ("eos_token_id", 128009),
        ("padToken", "[PAD]"),
        ("prompt_key", "supportV2"),
        ("retrieval_key", "user_question"),
        ("key", "answer"),
        ("pass_threshold", 2),
        ("use_auth_token", True),
        ("api_key_env", "OPENAI_API_KEY"),
        ("signature", "question -> answer"),
        ("header", "Réponds en 2 phrases."),
        ("headers", {"Content-Type": "application/json"}),
        ("prompt", 'Reply as {"key": "answer"}, sorted with key=len.'),
        ("password_reset_prompt", "Help them reset it."),
    ],
)
def test_a_setting_is_kept(name, value):
    assert without_secrets({"llm": {name: value}}) == {"llm": {name: value}}


@pytest.mark.parametrize(
    "name",
    ["api_key", "OPENAI_API_KEY_2", "x-api-key", "hf_token", "token", "db_pass", "clientSecret"],
)
@pytest.mark.parametrize("value", ["word", 1234, RANDOM])
def test_anything_under_the_name_of_a_credential_is_masked(name, value):
    assert without_secrets({name: [value]}) == {name: ["(secret)"]}


@pytest.mark.parametrize("name", ["key", "acme_key", "vendorToken", "key_prod", "headers"])
@pytest.mark.parametrize("value", [RANDOM, "hunter2", "3f2b8c1e-77aa-4c0d-9e21-5b6a7c8d9e0f"])
def test_under_an_ambiguous_name_a_value_that_is_not_words_is_masked(name, value):
    assert without_secrets({name: {"a": value}}) == {name: {"a": "(secret)"}}


@pytest.mark.parametrize(
    "text",
    [
        "https://host/v1?v=2&key={}&page=1",
        "url=https://host/v1?sig={}",
        'Call with {{"api_key": "{}"}} first',
        "{{'key': '{}'}}",
        "export PASSWORD='{}'",
        "Authorization: Bearer {}",
        "postgres://{}@db/app",
    ],
)
def test_in_text_only_the_secret_is_masked(text):
    assert without_secrets(text.format(RANDOM)) == text.format("(secret)")


def test_a_key_of_a_known_format_is_masked_under_any_name():
    assert without_secrets({"prompt_key": f"sk-{RANDOM}"}) == {"prompt_key": "(secret)"}
