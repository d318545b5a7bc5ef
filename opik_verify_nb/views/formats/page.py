"""The report as one offline page. Scripts add only the plots."""

import hashlib
from base64 import b64encode
from typing import Any

from markupsafe import Markup

from opik_verify_nb.gate.decision import Decision, with_figures
from opik_verify_nb.views.charts.figures import figures
from opik_verify_nb.views.charts.picture import picture
from opik_verify_nb.views.excerpt import Excerpt
from opik_verify_nb.views.explanation import explanation
from opik_verify_nb.views.item_detail import item_details
from opik_verify_nb.views.report import MOST_ROWS, Report
from opik_verify_nb.views.section import fitted
from opik_verify_nb.views.templating import render, static
from opik_verify_nb.views.theme import CHANGES

WIDTH = 400
MOST_DETAILS = 50
_DETAIL_ROOM = 6_000


def to_html(report: Report) -> str:
    """A whole page, whose content security policy lets it request nothing."""
    outcome, excerpt = report.outcome, report.excerpt(MOST_ROWS, WIDTH)
    named = (item for section in excerpt.sections for item in section.items if item)
    items = list(dict.fromkeys(named))
    details = _details(report, items[:MOST_DETAILS])
    plots = [figure.to_json() for figure in figures(outcome).values()]
    explained = explanation(outcome).sections if with_figures(outcome) else ()
    return page(
        excerpt,
        plots,
        picture(outcome),
        explanation=[fitted(section, MOST_ROWS, WIDTH) for section in explained],
        details=details,
        details_left_out=len(items) - len(details),
        details_of="items",
    )


def page(excerpt: Excerpt, plots: list[str], png: bytes | None, **parts: Any) -> str:
    """The page of any report. `plots` are figures as JSON, and `parts` fill the template."""
    scripts = [*([_plotly_js()] if plots else []), static("plot.js") + static("page.js")]
    return render(
        "page.html",
        **parts,
        report=excerpt,
        plots=plots,
        picture=png and b64encode(png).decode(),
        style=Markup(static("page.css")),
        scripts=[Markup(script) for script in scripts],
        script_hashes=[b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts],
    )


def _details(report: Report, ids: list[str]) -> dict[str, dict[str, object]]:
    """By `item_id`: a number for its anchor, its change in a word, and its detail."""
    if not isinstance(decision := report.outcome, Decision):
        return {}
    items = decision.comparison.items
    items = items.loc[items["item_id"].isin(ids), ["item_id", "change"]]
    details = item_details(decision, ids, _DETAIL_ROOM, redacted=report.redacted)
    found = {row.item_id: row for row in items.itertuples()}
    return {
        item_id: {
            "anchor": found[item_id].Index,
            "change": CHANGES[found[item_id].change].word,
            "html": Markup(details[item_id]),
        }
        for item_id in ids
    }


def _plotly_js() -> str:
    from plotly.offline import get_plotlyjs

    return get_plotlyjs()
