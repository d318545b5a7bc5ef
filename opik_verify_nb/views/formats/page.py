"""The report as one offline page. Scripts add only the plots."""

import hashlib
from base64 import b64encode

import numpy as np
from markupsafe import Markup

from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.explanation import explanation
from opik_verify_nb.views.charts.figures import figures
from opik_verify_nb.views.item_detail import item_detail
from opik_verify_nb.views.theme import CHANGES
from opik_verify_nb.views.charts.picture import picture
from opik_verify_nb.views.report import report
from opik_verify_nb.views.section import fitted
from opik_verify_nb.views.templating import render, static

ROWS = 50
WIDTH = 400
MOST_DETAILS = 50
_DETAIL_ROOM = 6_000


def to_html(decision: Decision) -> str:
    """A whole page, whose content security policy lets it request nothing."""
    records = report(decision, ROWS, WIDTH)
    named = (item for section in records.sections for item in section.items if item >= 0)
    items = list(dict.fromkeys(named))
    details = items[:MOST_DETAILS]
    labels = decision.pair.labels(np.array(details, np.int64)) if decision.pair else []
    plots = [figure.to_json() for figure in figures(decision).values()]
    scripts = [*([_plotly_js()] if plots else []), static("page.js")]
    png = picture(decision)
    explained = explanation(decision).sections if decision.aggregable else ()
    return render(
        "page.html",
        report=records,
        explanation=[fitted(section, ROWS, WIDTH) for section in explained],
        details={
            item: (
                label,
                _change(decision, item),
                Markup(item_detail(decision, item, _DETAIL_ROOM)),
            )
            for item, label in zip(details, labels, strict=True)
        },
        details_left_out=len(items) - len(details),
        plots=plots,
        picture=png and b64encode(png).decode(),
        style=Markup(static("page.css")),
        scripts=[Markup(script) for script in scripts],
        script_hashes=[b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts],
    )


def _change(decision: Decision, item: int) -> str:
    return CHANGES[decision.comparison.change[item]].word if decision.comparison else ""


def _plotly_js() -> str:
    from plotly.offline import get_plotlyjs

    return get_plotlyjs()
