"""The Policy tab shows the price of a limit as it moves."""

import re

from tests.builders import suite, verdict
from tests.views.formats import Reading
from tests.widget.driver import Driver


def figures(shown, label):
    """The percentages after a label: the real policy's, then the tried one's."""
    text = " ".join(Reading(shown.canvas.html).text.split())
    return [int(n) for n in re.findall(rf"{label} (?:over |under )?(\d+)%", text)]


def loosened(result):
    shown = Driver(result).use("tab", "policy").use("policy.set", "max_regressions:off", True)
    return shown.use("policy.set", "max_drop:off", False).use("policy.set", "max_drop", "0.3")


def test_loosening_holds_less_and_stops_less():
    before = suite(dict.fromkeys(range(10), "F"), size=50)
    rerun = suite(dict.fromkeys(range(5, 15), "F"), size=50)
    shown = loosened(verdict(before, before, baseline_reruns=[rerun]))
    for label in ("Holds unchanged code", "Stops a 10-point drop"):
        real, tried = figures(shown, label)
        assert tried < real - 20


def test_single_runs_still_show_what_a_limit_lets_through():
    shown = loosened(verdict(suite(size=50), suite({0: "F"}, size=50)))
    assert not figures(shown, "Holds unchanged code")
    real, tried = figures(shown, "Stops a 10-point drop")
    assert real == 99 and tried < 10
