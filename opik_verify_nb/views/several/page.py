"""Several verdicts as one offline page."""

from dataclasses import replace

from markupsafe import Markup

from opik_verify_nb.views.formats.page import MOST_DETAILS, WIDTH, page
from opik_verify_nb.views.several.figures import figures
from opik_verify_nb.views.several.picture import picture
from opik_verify_nb.views.several.report import SeveralReport
from opik_verify_nb.views.templating import render

_ROWS, _MOST_OPEN = 200, 15


def to_html(report: SeveralReport) -> str:
    """The report and its plots. A row's name leads to its own verdict's report, further down."""
    excerpt, panels = report.excerpt(_ROWS, WIDTH), report.panels
    details = {
        name: {
            "anchor": at,
            "change": own.look.word.lower(),
            "html": Markup(render("several_verdict.html", report=own.excerpt())),
        }
        for at, (name, own) in enumerate(list(report.verdicts.items())[:MOST_DETAILS])
    }
    # Long lists would push the plots out of sight.
    sections = (replace(s, folded=s.folded or len(s.rows) > _MOST_OPEN) for s in excerpt.sections)
    return page(
        replace(excerpt, sections=tuple(sections)),
        [figure.to_json() for figure in figures(panels).values()],
        picture(panels, report.title),
        explanation=[],
        details=details,
        details_left_out=len(report.verdicts) - len(details),
        details_of="verdicts",
    )
