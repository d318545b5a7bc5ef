"""The verdict and its criteria as JUnit XML, which CI systems show as tests."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from opik_verify_nb.evidence.version import __version__
from opik_verify_nb.views.formats.text import to_text
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.section import text_of

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(report: Report) -> str:
    """A test named `verdict`, which passes only when the exit code is 0, and one per criterion.

    A criterion that is unmet or cannot be evaluated fails. One that does not apply, or gates
    nothing, is skipped, and so is each that a hypothetical verdict meets.
    """
    excerpt, policy = report.excerpt(), report.outcome.policy
    hypothetical = report.outcome.context.hypothetical
    name = "opik-verify.hypothetical" if hypothetical else "opik-verify"
    root = Element("testsuites", name=f"{name}: {excerpt.look.word}")
    suite = SubElement(root, "testsuite", name=name)
    facts = {
        "status": report.outcome.status,
        "hypothetical": str(hypothetical).lower(),
        **{label.lower(): text_of(cell) for label, cell in excerpt.facts},
        "policy_source": policy and policy.source,
        "compare_url": excerpt.compare_url,
        "version": __version__,
        "digest": excerpt.digest,
    }
    properties = SubElement(suite, "properties")
    for key, value in facts.items():
        if value:
            SubElement(properties, "property", name=key, value=value)

    def test(title: str, outcome: str | None, message: str, body: str) -> None:
        case = SubElement(suite, "testcase", classname=name, name=title)
        told = {"message": message} if outcome else {}
        SubElement(case, outcome or "system-out", told).text = body

    outcome = (None, "failure", "error")[report.outcome.exit_code]
    test("verdict", outcome, excerpt.headline, to_text(report))
    for line in excerpt.criteria:
        met = line.state == "passed" and not hypothetical
        outcome = "failure" if line.implies else None if met else "skipped"
        test(line.name, outcome, line.measured, f"{line.measured}\n{line.note}")

    counts = {key: str(len(suite.findall(f"testcase/{tag}"))) for key, tag in _COUNTS.items()}
    for element in (root, suite):
        element.attrib |= {"tests": str(len(suite.findall("testcase"))), **counts}
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>{tostring(root, encoding="unicode")}\n'
