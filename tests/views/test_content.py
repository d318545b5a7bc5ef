"""Content stays text in every format, and stays out under `redact`."""

import re
from functools import cache
from itertools import product
from xml.etree import ElementTree

import pandas as pd
import pytest

import opik_verify_nb as ov
from opik_verify_nb.views.formats.markdown import escape
from opik_verify_nb.views.templating import safe_url
from tests.builders import experiment, on, suite, verdict
from tests.case import receipts
from tests.views.formats import FORMATS, Reading, details, html, rendered, summary

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</details></table><!-- ]]>",
    "$5 or $6 \\(x\\) @@0@@",
    "a|b \\| =2+3",
    "[x](javascript:alert(1)) ![y](z)",
    "**b** _i_ ~~s~~ ``` &amp; {{ 7 }}",
    "@octocat #12 www.a.test http://a.test",
]
WITH_DETAILS = FORMATS | {"details": details}


def planted(text, url="https://t.test/1", expected=None):
    """A verdict with `text` in every field that users control."""

    def side(name, passed):
        rows = suite(
            item_id=lambda n: f"{text} {n}",
            input=text,
            expected=expected if name == "new" and expected else text,
            output=f"{text} {name}",
            reason=text,
            tags=text,
            data=lambda n: {"group": text, text: text},
            trace_url=url,
            checks=lambda n: {text: None if n == 2 and not passed else passed or n > 0},
            error=on({} if passed else {1: text}),
            duration_ms=100 if passed else 200,
        )
        info = {"suite_name": text, "url": url, "notes": (text,), "config": {text: text + name}}
        return experiment(rows, text + name, judge_model=text, **info)

    return verdict(side("old", True), side("new", False), subgroup_key="group")


def hypothetical(text):
    return planted(text).what_if(safety_tags=[text], without=f"{text} 5")


def mismatched(text):
    return planted(text, expected=text + "x")


def readings(result):
    comment = result.to_markdown().replace("<span>$</span>", "$")
    item = details(result, [0, 1])
    found = [rendered(summary(result)), rendered(comment), Reading(html(result))]
    # A blocked verdict has no item to open.
    return found if result.status == "blocked" else [*found, Reading(item)]


@cache
def tame(make):
    return readings(make("x" * 40))


@pytest.mark.parametrize(
    ("make", "text"),
    [*product([planted], HOSTILE), *product([hypothetical, mismatched], HOSTILE[1::2])],
)
def test_hostile_text_stays_text(make, text):
    result = make(text)
    for found, usual in zip(readings(result), tame(make), strict=True):
        assert text in found.text.replace("\u2060", "")
        assert set(found.tags) <= {*usual.tags, "code"}
        assert all(found.tags.count(tag) == usual.tags.count(tag) for tag in ("script", "img"))
        assert found.attributes <= usual.attributes
        assert all(link == "https://t.test/1" or link.startswith("#item-") for link in found.links)
    assert text in ElementTree.fromstring(result.to_junit()).find(".//testcase/*").text
    # JupyterLab looks for maths and its own markers everywhere but in code.
    assert not re.search(r"[$\\@<]", re.sub(r"(?s)(`+).*?\1", "", summary(result)))


@pytest.mark.parametrize(
    "text", ["@a", "a@b.test", "#12", "GH-12", ":tada:", ":+1:", "www.a.test", "https://a.test"]
)
def test_markdown_parts_what_github_would_link(text):
    shown = rendered(escape(text)).text.strip()
    assert text not in shown
    assert shown.replace("\u2060", "") == text


@pytest.mark.parametrize("text", ["# a", "- a", "+ a", "1. a", "2) a", "> a", "---", "[a]: b"])
def test_markdown_sentences_open_no_block(text):
    assert rendered(escape(text)).tags == ["p"]


@pytest.mark.parametrize("write", WITH_DETAILS.values(), ids=WITH_DETAILS)
def test_control_and_direction_characters_are_spelled_out(write):
    result = planted("a\x1b[2J\x00\x07\x9b\u202e\u2066b")
    text = write(result)
    assert not re.search("[\x00\x07\x1b\x9b\u202e\u2066]", text)
    assert "u202e" in text
    assert "\x1b" in result.items["input"][0]


@pytest.mark.parametrize(
    "url",
    [
        "javascript:alert(1)",
        "data:text/html,x",
        "file:///notes",
        "//t.test/1",
        "https:///1",
        "https://me:hunter2@t.test/",
        "java\nscript:alert(1)//https://t.test",
        "https://t.test/\x1b[2J",
    ],
)
def test_only_plain_web_addresses_become_links(url):
    result = planted("tame", url)
    assert safe_url(url) is None
    assert not rendered(summary(result) + "\n\n" + result.to_markdown() + details(result)).links
    assert url not in repr(result)


def test_an_address_cannot_break_out_of_its_link():
    result = planted("tame", 'https://t.test/a b">)|<i>$`?x=1&copy;=2')
    for found in (rendered(summary(result)), rendered(result.to_markdown())):
        assert set(found.links) == {"https://t.test/a%20b%22%3E%29%7C%3Ci%3E%24%60?x=1&copy;=2"}
    assert safe_url("http://[::1]:5173/a%5B?b=c#d") == "http://[::1]:5173/a%5B?b=c#d"


def private_pair(redact, expected="zq-expected"):
    def side(name, special, answer):
        rows = suite(
            special,
            rest="PP",
            item_id=lambda n: f"What is zq-id {n}?",
            input="zq-input",
            expected=answer,
            output=lambda n: "zq-same" if n == 0 else f"zq-output {name}",
            reason="zq-reason",
            error=on({1: "zq-error"} if special else {}),
            tags=on({0: "safety"}),
            data=lambda n: {"team": "billing", "customer": f"zq-data-{n % 2}"},
            duration_ms=200 if special else 100,
        )
        config = {"prompt": f"zq-prompt {name}", "shots": {"zq key": len(special)}, "model": name}
        return experiment(rows, name, config=config)

    after = side("new", {0: "FF", 2: "??", 3: "FP"}, expected)
    keys = {"subgroup_key": "team", "judge_validated": False}
    return verdict(side("old", {}, "zq-expected"), after, redact=redact, **keys)


@pytest.mark.parametrize("write", WITH_DETAILS.values(), ids=WITH_DETAILS)
@pytest.mark.parametrize(
    "make",
    [
        private_pair,
        lambda redact: private_pair(redact, expected="zq-other"),
        lambda redact: private_pair(redact).what_if(without="What is zq-id 0?"),
    ],
    ids=["hold", "blocked", "hypothetical"],
)
def test_redact_keeps_content_out(write, make):
    assert "zq" in write(make(False))
    assert "zq" not in write(make(True))


def test_redact_keeps_tags_the_subgroup_key_and_the_crash():
    text = Reading(details(private_pair(True))).text
    assert all(part in text for part in ("safety", "team: billing", "The task crashed."))


@pytest.mark.parametrize("write", WITH_DETAILS.values(), ids=WITH_DETAILS)
def test_redact_hashes_ids_mapped_from_another_column(write):
    before = pd.DataFrame({"email": [f"zq{n}" for n in range(12)], "passed": True})
    after = before.assign(passed=before.index > 0)
    result = ov.verify(before, after, columns={"item_id": "email"}, redact=True)
    assert result.status == "hold"
    assert "zq" not in write(result)


@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_a_case_policy_and_its_diff_keep_private_ids_out(write):
    cases = {"zq one": 1, "zq two": 0}
    mode = "preserve-baseline-passes"
    receipt = receipts.receipt(cases, cases | {"zq one": 0}, mode=mode, excepted=["zq two"])
    assert "zq" in write(receipts.verdict(receipt, redact=False))
    result = receipts.verdict(receipt)
    for shown in (result, result.what_if(accepted_baseline_failures=[])):
        assert "zq" not in write(shown)
    exception = {"case_id": "zq two", "evaluator": "right", "review_ref": "ticket-8"}
    assert "zq" not in write(result.what_if(accepted_baseline_failures=[exception]))
