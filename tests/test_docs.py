"""The manual's examples run, and its links and names lead somewhere."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

import opik_verify_nb as ov
from tests.builders import suite, verdict
from tests.langfuse.suite import ITEMS, run
from tests.standins.langfuse import LangfuseStandIn
from tests.standins.opik import JUDGE_MODEL, OpikStandIn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?:<!-- needs: (\w+) -->\n)?```python\n(.*?)```", re.DOTALL)


def serve_opik(stack, monkeypatch):
    server = stack.enter_context(OpikStandIn())
    server.add_pair({3: "F"})
    for name, value in (server.env | {"OPIK_DEFAULT_LLM": JUDGE_MODEL}).items():
        monkeypatch.setenv(name, value)
    server.client()
    return {}


def serve_langfuse(stack, monkeypatch):
    server = stack.enter_context(LangfuseStandIn())
    server.put_dataset("sums", ITEMS)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    dataset = server.client().get_dataset("sums")
    return {f"{side}_ID": run(dataset, side).experiment_id for side in ("BASELINE", "CANDIDATE")}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdicts, verify = [], ov.verify

    def noting(*sources, **options):
        verdicts.append(verify(*sources, **options))
        return verdicts[-1]

    # `verify` does not raise, so an example that is broken would only come out blocked.
    monkeypatch.setattr(ov, "verify", noting)
    names, served = {}, {}
    with ExitStack() as stack:
        for needs, code in EXAMPLE.findall(page.read_text("utf-8")):
            if needs and needs not in served:
                served[needs] = {"opik": serve_opik, "langfuse": serve_langfuse}[needs](
                    stack, monkeypatch
                )
            for placeholder, value in served.get(needs, {}).items():
                code = code.replace(placeholder, value)
            exec(compile(code, page.name, "exec"), names)
            if "blocked" not in code:
                assert [v.reason for v in verdicts if v.status == "blocked"] == []
            verdicts.clear()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    public = [*ov.__all__, *(name for name in vars(ov.Verdict) if not name.startswith("_"))]
    assert [name for name in public if not re.search(rf"[`.]{name}\b", page)] == []


def test_the_criterion_in_the_architecture_page_works_once_it_is_listed(monkeypatch):
    names = {}
    exec(EXAMPLE.search((ROOT / "docs" / "architecture.md").read_text("utf-8"))[2], names)
    monkeypatch.setattr("opik_verify_nb.gate.policy.RULES", (*ov.Policy().rules, names["RULE"]))
    result = verdict(suite(rest="PPP"), suite({3: "PPX"}, rest="PPP"))
    assert (result.status, result.next_step) == ("needs_review", "Read the errors on i03.")
    assert "`crashes` fails: 1 item over" in repr(result.explain())
