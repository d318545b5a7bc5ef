"""The frames that a verdict hands to its user. Under `redact` only their display is cut."""

from typing import Any

import pandas as pd

from opik_verify_nb.evidence.groups import find_key
from opik_verify_nb.views.captioned import captioned
from opik_verify_nb.views.formats.data import CRITERIA, criteria_records
from opik_verify_nb.views.plain import visible
from opik_verify_nb.views.report import Report


def criteria_frame(report: Report) -> pd.DataFrame:
    records = [row | {"note": visible(row["note"])} for row in criteria_records(report)]
    return pd.DataFrame(records, columns=CRITERIA, dtype=object)


def groups_frame(report: Report, key: Any, bins: Any, score: str | None) -> pd.DataFrame:
    from opik_verify_nb.analysis.breakdown import FIGURES, SCORE_FIGURES, by

    frame = by(report.whole, key, bins=bins, score=score)
    shown = all(_can_show(report, k) for k in (key if isinstance(key, list | tuple) else [key]))
    return captioned(
        frame,
        report.whole,
        () if shown else frame.columns.drop(SCORE_FIGURES if score else FIGURES),
    )


def slices_frame(report: Report) -> pd.DataFrame:
    from opik_verify_nb.analysis.group_keys import slice_fields
    from opik_verify_nb.analysis.slices import find_slices
    from opik_verify_nb.gate.decision import with_figures

    frame, decision = find_slices(report.whole), with_figures(report.whole)
    fields = slice_fields(decision) if decision and report.redacted else []
    shown = all(_can_show(report, name) for name in fields)
    return captioned(frame, report.whole, () if shown else ["slice"])


def _can_show(report: Report, key: Any) -> bool:
    """Whether the groups of `key` are named by nothing that the report leaves out."""
    if not report.redacted or report.whole.pair is None or report.outcome.pair is None:
        return True
    if not isinstance(key, str):
        return False
    name = find_key(report.whole.pair, key)
    return name is None or name == find_key(report.outcome.pair, key)
