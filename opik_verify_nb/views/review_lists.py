"""The sections of a report on what people accepted, and on a suite that changed."""

from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.views.lists import first_rows, item_section, list_section
from opik_verify_nb.views.section import Section

WHOLE_SUITE = "(whole suite)"


def review_lists(decision: Decision, most: int) -> list[Section]:
    """At most `most` rows in each list."""
    sections = [
        _accepted(decision, most),
        _figures(decision),
        _changed(decision, most),
        _lapsed(decision, most),
    ]
    return [section for section in sections if section.rows]


def _accepted(decision: Decision, most: int) -> Section:
    frame = decision.review.accepted
    rows = [
        (row.item_id or WHOLE_SUITE, row.what, row.by, row.at[:10], row.why)
        for row in first_rows(frame, most)
    ]
    return item_section("Accepted", frame, ("Item", "Finding", "By", "On", "Why"), rows)


def _figures(decision: Decision) -> Section:
    return Section(
        title="With and without what was accepted",
        columns=("Criterion", "As measured", "As gated"),
        rows=tuple(
            (name, before, decision.results[name].finding)
            for name, before in decision.review.before.items()
        ),
    )


def _changed(decision: Decision, most: int) -> Section:
    frame = decision.changed_items
    rows = [(row.item_id, row.change) for row in first_rows(frame, most)]
    return list_section("Changed items, not compared", len(frame), ("Item", "Change"), rows)


def _lapsed(decision: Decision, most: int) -> Section:
    # The newest are the likeliest to matter to this pair.
    frame = decision.review.lapsed[::-1]
    rows = [
        (row.item_id or WHOLE_SUITE, row.what, row.by, row.because)
        for row in first_rows(frame, most)
    ]
    title, columns = "Entries that no longer apply", ("Item", "Finding", "By", "Why not")
    return list_section(title, len(frame), columns, rows, folded=True)
