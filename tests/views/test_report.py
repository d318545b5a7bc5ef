import json
import re
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from nbconvert.filters import clean_html, markdown2html

import opik_verify_nb as ov
from opik_verify_nb.cli import DEMOS
from opik_verify_nb.evidence.digest import digest
from opik_verify_nb.evidence.pair import pair_up
from tests.builders import experiment, on, suite, verdict
from tests.case import receipts
from tests.views.formats import FORMATS, Reading, details, displayed, rendered, summary, table_rows

every_format = pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)


@every_format
def test_a_report_lets_a_reviewer_check_the_verdict(write):
    facts = {"input": "Where is it?", "reason": "It made that up", "trace_url": "https://t.test/1"}
    result = verdict(suite(input="Where is it?"), suite({3: "F"}, **facts))
    text = write(result)
    for expected in ("HOLD", "i03", "given inline", "max_regressions: 0", *facts.values()):
        assert expected in text
    assert all(name in text for name in result.criteria["name"])
    read = Reading(text).text if write is FORMATS["page"] else text
    assert result.next_step.replace("`", "") in " ".join(read.replace("`", "").split())
    assert ov.__version__ in text
    assert digest(pair_up(result.baseline, result.candidate))[:16] in text


@every_format
def test_an_unreadable_source_gives_the_cause_and_the_next_step(write, tmp_path):
    result = ov.verify(tmp_path / "old.csv", tmp_path / "new.csv")
    text = " ".join(write(result).split())
    assert "BLOCKED" in text
    assert "old.csv" in text
    assert "Next step" in text


@every_format
def test_a_blocked_verdict_shows_what_differs(write):
    text = write(verdict(suite(expected="Paris"), suite(expected=on({4: "Lyon"}, "Paris"))))
    assert all(word in text for word in ("Mismatches (1)", "i04", "Paris", "Lyon"))


@every_format
def test_a_hypothetical_verdict_says_so_first_and_shows_what_changed(write):
    text = write(verdict(suite(), suite({3: "F"})).what_if(max_regressions=1, pass_rate=0.9))
    assert re.search(r"(HYPOTHETICAL )?\b(SHIP|HOLD)\b", text)[0] == "HYPOTHETICAL SHIP"
    assert "The real verdict is HOLD" in text
    assert "+max_regressions: 1" in text


@every_format
def test_long_lists_count_the_rows_left_out(write):
    text = write(verdict(suite(size=90), suite(size=90, rest="F", trace_url="https://t.test/")))
    listed = text.partition("Regressions (90)")[2]
    left_out = re.search(r"(\d+) more rows left out", listed)
    shown = set(re.findall(r"\bi\d\d\b", listed[: left_out.start()]))
    assert len(shown) + int(left_out[1]) == 90


@every_format
def test_a_case_policy_is_reported_as_its_ledger(write):
    cases = {"greeting": 1, "refund": 1}
    text = write(receipts.verdict(receipts.receipt(cases, cases | {"refund": 0})))
    assert all(part in text for part in ("FAIL", "New failures (1)", "refund"))
    assert "Regressions" not in text


@pytest.mark.parametrize("status", DEMOS)
def test_text_fits_100_columns_in_any_encoding(status):
    result = ov.demo(status)
    for encoding in ("utf-8", "ascii", "cp1252"):
        lines = result.to_text(encoding).encode(encoding).decode(encoding).splitlines()
        assert status.replace("_", " ").upper() in lines[0]
        assert max(len(line) for line in lines if "http" not in line) <= 100
        assert "\\u" not in "".join(lines)


def test_row_order_does_not_change_the_report():
    rows = suite({0: "FFP", 1: "FFF", 2: "P??"}, rest="PPP", reason=lambda n: f"why {n}")
    before = suite(rest="PPP")
    assert repr(verdict(before, rows)) == repr(verdict(before[::-1], rows[::-1]))


def test_safety_regressions_come_first():
    tags = on({9: "safety"})
    result = verdict(suite(tags=tags), suite({1: "F", 9: "F"}, tags=tags))
    rows = table_rows(result, "Regressions (2)")
    assert [row[:2] for row in rows] == [["i09", "safety"], ["i01", ""]]


def test_flaky_regressions_that_were_left_out_are_listed_with_their_counts():
    result = verdict(suite({2: "PFP", 5: "PFP"}, rest="PPP"), suite({2: "FFF"}, rest="PPP"))
    assert table_rows(result, "Flaky regressions, not counted (1)") == [["i02", "2/3 → 0/3"]]


def test_missing_items_are_named():
    rows = table_rows(verdict(suite(), suite({7: "?"})), "Missing results (1)")
    assert rows[0][0] == "i07"
    assert "correct" in rows[0][1]


def test_a_hold_on_latency_names_the_items_that_slowed():
    slower = on({2: 300, 5: 900, 6: 50}, 100)
    result = verdict(suite(duration_ms=100), suite(duration_ms=slower))
    assert table_rows(result, "Largest rises in latency") == [
        ["i05", "100 ms", "900 ms"],
        ["i02", "100 ms", "300 ms"],
    ]


def test_a_long_mismatch_is_shown_where_it_differs():
    opening = "The same words. " * 100
    result = verdict(suite(input=opening + "Yes"), suite(input=opening + "No"))
    row = table_rows(result, "Mismatches (12)")[0]
    assert (row[2][-3:], row[3][-2:]) == ("Yes", "No")


def test_the_policy_file_is_named_without_its_folder_or_else_offered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair = verdict(suite(), suite())
    defaults = ov.verify(pair.baseline, pair.candidate)
    assert "policy.save()" in repr(defaults)
    defaults.policy.save()
    from_file = ov.verify(pair.baseline, pair.candidate)
    for text in (repr(from_file), summary(from_file)):
        assert "Policy: opik-release-policy.yaml" in text
        assert "policy.save()" not in text
        assert tmp_path.name not in text


def test_the_summary_is_markdown_and_one_picture():
    result = ov.demo()
    block, picture = displayed(result)
    assert set(block) == {"text/markdown", "text/plain"}
    assert set(picture) == {"image/png", "text/plain"}
    assert block["text/plain"] == repr(result) == repr(result.summary())
    assert "$0.00" in rendered(block["text/markdown"]).text


def test_a_clean_pairs_summary_is_short_and_names_every_criterion():
    result = ov.demo("ship")
    shown = rendered(summary(result))
    assert shown.tags.count("li") <= len(result.criteria)
    figures = ("120 items scored", "0 of 6 groups fell", "1,824 ms → 1,927 ms", "Crashed runs: 0")
    for words in (
        *result.criteria["name"],
        *figures,
        "helpfulness",
        "temperature",
        "min_items: 10",
    ):
        assert words in shown.text


def test_the_review_notebooks_own_text_shows_no_markup_when_sanitised():
    notebook = nbformat.read(Path(__file__).parents[2] / "notebooks/release_review.ipynb", 4)
    text = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    shown = "".join(Reading(clean_html(markdown2html(source))).text for source in text)
    assert "Reviewer's notes" in shown
    assert not re.search(r"</?[a-z]+|\*\*", shown)


def shown_in_a_notebook():
    hold = ov.demo("hold")
    verdicts = [*map(ov.demo, DEMOS), hold.what_if(max_regressions=9)]
    return [*map(summary, verdicts), hold.explain()._repr_markdown_()]


def test_a_notebooks_markdown_reads_the_same_where_html_is_escaped_or_sanitised():
    for source in shown_in_a_notebook():
        usual = rendered(source).text.split()
        assert (
            Reading(MarkdownIt("commonmark", {"html": False}).render(source)).text.split() == usual
        )
        assert Reading(clean_html(markdown2html(source))).text.split() == usual
        assert not re.search(r"[`*]|&#", " ".join(usual))


@pytest.mark.parametrize("write", [repr, summary, FORMATS["markdown"], FORMATS["page"]])
def test_what_decides_comes_first_and_what_does_not_apply_shares_a_line(write):
    text = write(verdict(suite(cost=1), suite(cost=2), judge_validated=False))
    assert text.index("not validated") < text.index("min_items") < text.index("Not applicable")
    assert text.index("at most +25%") < text.index("not validated")
    assert re.search("Not applicable: .*subgroups.*latency", text)


@every_format
def test_every_score_has_its_two_means_and_their_interval(write):
    def side(drop, **info):
        rows = suite(scores=lambda n: {f"s{k}": 0.5 + k - drop * (n % 2) for k in range(9)})
        return experiment(rows, str(drop), **info)

    text = write(verdict(side(0, scores={"f1": 0.81}), side(0.2, scores={"f1": 0.77})))
    # Twelve changes, half of them -0.2: the mean is -0.1, give or take 2.201 x 0.0302.
    assert text.count("0.17 to -0.034") >= 9
    assert all(part in text for part in ("8.5", "8.4", "0.81", "0.77"))


def test_a_label_is_shown_by_its_share():
    table = pd.DataFrame({"item_id": range(20), "passed": True, "score.tone": "good"})
    worse = table.assign(**{"score.tone": ["harmful"] * 5 + ["good"] * 15})
    result = ov.verify(table, worse, {})
    assert table_rows(result, "Scores (1)")[0][:4] == ["tone=harmful", "0%", "25%", "+25%"]
    assert "tone: harmful" in Reading(details(result, [0])).text


@pytest.mark.parametrize("write", [*FORMATS.values(), details])
def test_an_item_links_into_the_compare_view_unless_its_id_is_private(write):
    page = "https://o.test/c/{baseline}/{candidate}"
    info = {"server": "https://o.test", "compare_url": page, "item_url": page + "/{item}"}
    sides = [
        experiment(suite(special, item_id=lambda n: f"zq {n}"), name, experiment_id=name, **info)
        for name, special in (("old", {}), ("new", {1: "F"}))
    ]
    assert "https://o.test/c/old/new/zq%201" in write(verdict(*sides))
    assert "/old/new/" not in write(verdict(*sides, redact=True))


@pytest.mark.parametrize("write", [summary, FORMATS["markdown"], FORMATS["page"]])
def test_a_setting_in_a_reason_to_review_is_code(write):
    result = verdict(suite(), suite(), judge_validated=False)
    assert "`" in result.review_items["why"][0]
    text = write(result)
    assert "`" not in (Reading(text) if write is FORMATS["page"] else rendered(text)).text


def test_the_summary_does_not_grow_with_the_suite():
    def size(items):
        long = {"input": "word " * 500, "output": "word " * 500, "size": items}
        result = verdict(suite(**long), suite(rest="F", reason="why " * 500, **long))
        return len(json.dumps([summary(result), repr(result)]))

    assert size(1000) < size(20) * 1.05 < 60_000


@pytest.mark.parametrize("sign", ["$", "😀", "<", "\x00", "@"])
def test_markdown_fits_a_comment_whatever_the_content(sign):
    def rows(**special):
        long = sign * 3000
        fields = {"input": long, "reason": long, "trace_url": "https://t.test/" + "a" * 1900}
        return suite(size=60, item_id=lambda n: f"{n}{long}x", **fields, **special)

    text = verdict(rows(), rows(rest="F"), judge_validated=False).to_markdown()
    assert len(text.encode()) < 65_536
    assert all(part in rendered(text).text for part in ("HOLD", "stability", "rows left out"))


@pytest.mark.parametrize("status", DEMOS)
def test_junit_is_green_only_for_a_real_ship(status):
    real = ov.demo(status)
    for result in (real, real.what_if(max_regressions=9, subgroup_key=None)):
        root = ElementTree.fromstring(result.to_junit())
        red = [len(root.findall(f".//{tag}")) for tag in ("failure", "error")]
        assert red == [int(root[0].get(name)) for name in ("failures", "errors")]
        assert (sum(red) == 0) == (status == "ship" and result is real)
        assert int(root.get("tests")) == 1 + len(result.criteria)


def test_junit_fails_a_criterion_that_could_not_be_evaluated():
    root = ElementTree.fromstring(verdict(suite(cost=1.0), suite()).to_junit())
    assert [case.get("name") for case in root.findall(".//testcase[failure]")] == [
        "verdict",
        "cost",
    ]


@every_format
@pytest.mark.parametrize("name", ["bcbench", "mmlu-pro", "xstest"])
def test_public_runs_are_reported(write, name, shared):
    result = ov.verify(*(shared / "data" / name / f"{s}.csv" for s in ("baseline", "candidate")))
    assert ("BLOCKED" if name == "mmlu-pro" else "HOLD") in write(result)
