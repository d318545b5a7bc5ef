"""The sections of a report that name items, or what differs between the experiments."""

from typing import Any

import pandas as pd

from opik_verify_nb.analysis.configs import REDACTED, config_differences
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.criteria.budgets import BUDGETS, Budget
from opik_verify_nb.gate.wording import LISTED
from opik_verify_nb.views.plain import apart
from opik_verify_nb.views.redaction import shown
from opik_verify_nb.views.section import Section, trace


def release_lists(decision: Decision, most: int) -> list[Section]:
    """The items behind a verdict under the release policy, at most `most` in each list."""
    sections = [
        _regressions(decision, most),
        _left_out(decision, most),
        *(_risen(decision, budget) for budget in _overspent(decision)),
        _review(decision, most),
        _missing(decision, most),
    ]
    return [section for section in sections if section.rows or section.left_out]


def mismatches(decision: Decision, most: int) -> list[Section]:
    """The items on which a blocked verdict's two sides disagree."""
    if decision.pair is None or decision.pair.mismatches.empty:
        return []
    frame = decision.pair.mismatches
    rows = [
        (row.item_id or REDACTED, row.field)
        + (("", "") if decision.redact else apart(row.baseline, row.candidate))
        for row in _first(decision, frame, most)
    ]
    sides = (
        ("Experiment", "Rerun") if decision.pair.differences.empty else ("Baseline", "Candidate")
    )
    columns = ("Item", "Field", *sides)
    return [_listing("Mismatches", frame, columns, rows)]


def configs(decision: Decision, most: int) -> list[Section]:
    frame = config_differences(decision)
    if frame.empty:
        return []
    first = frame.head(most).fillna("(not set)").itertuples()
    rows = [(row.key, *apart(row.baseline, row.candidate)) for row in first]
    columns = ("Key", "Baseline", "Candidate")
    return [_listing("Config differences", frame, columns, rows, folded=True)]


def _regressions(decision: Decision, most: int) -> Section:
    frame = decision.regressions
    rows = [
        (
            row.item_id,
            ", ".join(kind for kind in ("safety", "flaky") if getattr(row, kind)),
            f"{row.baseline_runs} → {row.candidate_runs}",
            row.input,
            _failed_check(row),
            row.reason,
            trace(row.trace_url),
        )
        for row in _first(decision, frame, most)
    ]
    columns = ("Item", "Kind", "Runs passed", "Input", "Failed check", "Reason", "Trace")
    return _listing("Regressions", frame, columns, rows)


def _failed_check(row: Any) -> str:
    if row.score:
        return f"{row.assertion}: {row.score}"
    # A table's own column: to name it would read as if the item had passed.
    return "" if row.assertion == "passed" else row.assertion


def _left_out(decision: Decision, most: int) -> Section:
    flaky = decision.flaky
    frame = flaky[(flaky["change"] == "regressed") & ~flaky.index.isin(decision.regressions.index)]
    rows = [
        (row.item_id, f"{row.baseline_runs} → {row.candidate_runs}")
        for row in _first(decision, frame, most)
    ]
    return _listing(
        "Flaky regressions, not counted", frame, ("Item", "Runs passed"), rows, folded=True
    )


def _overspent(decision: Decision) -> list[Budget]:
    return [b for b in BUDGETS if decision.criteria[b.name].state == "failed"]


def _risen(decision: Decision, budget: Budget) -> Section:
    from opik_verify_nb.analysis.distributions import movers

    chart = movers(decision, budget)
    risen = chart.table[chart.table["after"] > chart.table["before"]].head(LISTED)
    return Section(
        title=f"Largest rises in {budget.name}",
        columns=("Item", "Baseline mean", "Candidate mean"),
        rows=tuple(
            (row.label, budget.write(row.before, 0), budget.write(row.after, 0))
            for row in risen.itertuples()
        ),
        items=tuple(int(chart.members(row)[0]) for row in risen.index),
    )


def _review(decision: Decision, most: int) -> Section:
    frame = decision.review_items
    rows = [
        (row.item_id or "(whole suite)", row.why, trace(row.trace_url))
        for row in _first(decision, frame, most)
    ]
    # Beside a known failure, doubts can wait.
    folded = decision.policy is not None and decision.status != decision.policy.undecided
    return _listing("To review", frame, ("Item", "Why", "Trace"), rows, folded=folded)


def _missing(decision: Decision, most: int) -> Section:
    frame = decision.missing
    rows = [
        (row.item_id, "safety" if row.safety else "", row.why, trace(row.trace_url))
        for row in _first(decision, frame, most)
    ]
    return _listing("Missing results", frame, ("Item", "Kind", "Why", "Trace"), rows)


def _first(decision: Decision, frame: pd.DataFrame, most: int) -> list[Any]:
    """The first rows as they may be shown, with empty text for what is missing."""
    first = shown(decision, frame.head(most)).astype(object)
    return list(first.where(first.notna(), "").itertuples())


def _listing(
    title: str,
    frame: pd.DataFrame,
    columns: tuple[str, ...],
    rows: list[Any],
    *,
    folded: bool = False,
) -> Section:
    return Section(
        title=f"{title} ({len(frame):,})",
        columns=columns,
        rows=tuple(rows),
        left_out=len(frame) - len(rows),
        items=tuple(frame.index[: len(rows)].tolist()) if frame.index.name == "item" else (),
        folded=folded,
    )
