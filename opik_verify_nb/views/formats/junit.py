"""The verdict and its criteria as JUnit XML, which CI systems show as tests."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.report import report
from opik_verify_nb.views.section import text_of
from opik_verify_nb.views.formats.text import to_text

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(decision: Decision) -> str:
    """A test named `verdict`, which passes only when the exit code is 0, and one per criterion.

    A criterion that is unmet or cannot be evaluated fails. One that does not apply, or gates
    nothing, is skipped, and so is each that a hypothetical verdict meets.
    """
    records = report(decision)
    name = "opik-verify.hypothetical" if decision.hypothetical else "opik-verify"
    root = Element("testsuites", name=f"{name}: {records.look.word}")
    suite = SubElement(root, "testsuite", name=name)
    facts = {
        "status": records.status,
        "hypothetical": str(decision.hypothetical).lower(),
        **{label.lower(): text_of(cell) for label, cell in records.facts},
        "policy_source": decision.policy and decision.policy.source,
        "compare_url": records.compare_url,
        "version": records.version,
        "digest": records.digest,
    }
    properties = SubElement(suite, "properties")
    for key, value in facts.items():
        if value:
            SubElement(properties, "property", name=key, value=value)

    def test(title: str, outcome: str | None, message: str, body: str) -> None:
        case = SubElement(suite, "testcase", classname=name, name=title)
        told = {"message": message} if outcome else {}
        SubElement(case, outcome or "system-out", told).text = body

    outcome = (None, "failure", "error")[decision.exit_code]
    test("verdict", outcome, records.headline, to_text(decision))
    for line in records.criteria:
        met = line.state == "passed" and not decision.hypothetical
        outcome = "failure" if line.implies else None if met else "skipped"
        test(line.name, outcome, line.measured, f"{line.measured}\n{line.note}")

    counts = {key: str(len(suite.findall(f"testcase/{tag}"))) for key, tag in _COUNTS.items()}
    for element in (root, suite):
        element.attrib |= {"tests": str(len(suite.findall("testcase"))), **counts}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>{tostring(root, encoding="unicode")}\n'
