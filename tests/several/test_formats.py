import json
from unittest import mock

import pytest
from click.testing import CliRunner

import opik_verify_nb as ov
from opik_verify_nb.cli import main
from opik_verify_nb.views.formats import page
from tests.builders import experiment, suite
from tests.several.runs import POLICY, failing, write
from tests.views.formats import Reading, displayed, rendered

MARKUP = "<img src=x> [a](http://b.example) $x$"


def runs(names):
    """Runs whose ids, inputs, outputs and reasons are all content."""
    content = dict.fromkeys(("input", "output", "reason"), "PRIVATE")
    return [
        experiment(
            suite({1: "F"} if at > 1 else {}, item_id="PRIVATE {}".format, cost=1.0, **content),
            name,
        )
        for at, name in enumerate(names)
    ]


def compared(names, **options):
    baseline, *others = runs(names)
    return ov.compare(baseline, others, POLICY, **options)


def followed(names, **options):
    return ov.history(runs(names), POLICY, **options)


def formats(result, folder):
    with mock.patch.object(page, "_plotly_js", return_value=""):
        html = result.to_html(folder / "page.html").read_text(encoding="utf-8")
    summary, picture = displayed(result)
    assert picture["image/png"]
    widget = result.widget()
    table = widget.children[0].value
    widget.close()
    return {
        "text": repr(result),
        "markdown": result.to_markdown(),
        "json": json.dumps(result.to_dict(), allow_nan=False),
        "summary": summary["text/markdown"],
        "page": html,
        "table": table,
    }


@pytest.mark.parametrize("make", [compared, followed])
def test_redact_keeps_content_out_of_every_format(make, tmp_path):
    whole = make("abcd")
    assert all("PRIVATE" in text for text in (repr(whole), json.dumps(whole.to_dict())))
    for name, text in formats(make("abcd", redact=True), tmp_path).items():
        assert "PRIVATE" not in text, name


@pytest.mark.parametrize("make", [compared, followed])
def test_a_name_stays_text(make, tmp_path):
    found = formats(make(["a", "b", MARKUP]), tmp_path)
    readings = [rendered(found[name]) for name in ("markdown", "summary")]
    for reading in (*readings, Reading(found["table"]), Reading(found["page"])):
        assert "<img src=x>" in reading.text
        assert not [link for link in reading.links if not link.startswith("#")]
    assert "<img src=x" not in found["page"]


def test_a_link_that_is_no_source_is_not_quoted():
    result = ov.compare(failing("a"), [failing("b"), "https://files.example/r?token=KEY"], POLICY)
    assert result.table["status"].tolist() == ["ship", "blocked"]
    assert "KEY" not in repr(result) + json.dumps(result.to_dict())


def test_the_plot_sets_pass_rate_against_cost():
    candidates = [failing("cheap", range(4), cost=0.5), failing("dear", cost=1.1)]
    figure = ov.compare(failing("old", [0], cost=1.0), candidates, POLICY).figures()["cost"]
    points = {each.name: (each.x[0], each.y[0]) for each in figure.data if each.mode == "markers"}
    assert points == {"hold": (0.5, 0.9), "ship": (pytest.approx(1.1), 1), "baseline": (1, 0.975)}


def test_choosing_a_verdict_opens_its_explorer_and_closes_the_last():
    widget = compared("abc").widget()
    first = widget.explorer
    widget.choice.value = "c"
    assert ("SHIP" in repr(first), first.comm, "HOLD" in repr(widget.explorer)) == (
        True,
        None,
        True,
    )
    widget.close()


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.json").write_text(json.dumps(POLICY))
    for name, numbers in {"a": [], "b": [], "c": [1]}.items():
        write(tmp_path / f"{name}.csv", numbers)
    return lambda line: CliRunner().invoke(main, [*line.split(), "--policy", "policy.json"])


@pytest.mark.parametrize(
    ("line", "code", "statuses"),
    [
        ("compare a.csv b.csv c.csv", 0, ["ship", "hold"]),
        ("compare a .", 0, ["ship", "hold"]),
        ("compare a.csv --candidate x b.csv --candidate x c.csv", 1, ["hold"]),
        ("compare .", 2, []),
        ("history a.csv b.csv", 0, [None, "ship"]),
        ("history .", 1, [None, "ship", "hold"]),
        ("history a.csv b.csv gone.csv", 2, [None, "ship", "blocked"]),
    ],
)
def test_the_commands(run, line, code, statuses):
    result = run(f"{line} --json")
    found = [row["status"] for row in json.loads(result.stdout)["table"]]
    assert (result.exit_code, found) == (code, statuses)


def test_a_command_writes_its_markdown(run, tmp_path):
    assert "1 OF 2 MAY SHIP" in run("compare a.csv b.csv c.csv --markdown out.md").stdout
    assert "1 OF 2 MAY SHIP" in (tmp_path / "out.md").read_text(encoding="utf-8")


def test_a_suite_may_have_a_commands_name(run):
    with mock.patch("opik_verify_nb.api.verify", return_value=ov.demo("ship")) as verify:
        assert run("history").exit_code == 0
    assert verify.call_args.args == ("history",)
