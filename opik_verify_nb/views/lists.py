"""The sections of a report that name items, or what differs between the experiments."""

from dataclasses import replace
from typing import Any

import pandas as pd

from opik_verify_nb.gate.criteria.budgets import Budget, budgets_of
from opik_verify_nb.gate.decision import Blocked, Decision
from opik_verify_nb.gate.wording import LISTED
from opik_verify_nb.views.plain import apart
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


def mismatches(blocked: Blocked, most: int) -> list[Section]:
    """The items on which a blocked verdict's two sides disagree."""
    pair = blocked.pair
    if pair is None or pair.mismatches.empty:
        return []
    frame = pair.mismatches
    rows = [
        (row.item_id, row.field, *apart(row.baseline, row.candidate)) for row in _first(frame, most)
    ]
    sides = ("Experiment", "Rerun") if pair.differences.empty else ("Baseline", "Candidate")
    return [_listing("Mismatches", len(frame), ("Item", "Field", *sides), rows)]


def configs(settings: list[tuple[str, str, str]], most: int) -> list[Section]:
    rows = [(key, *apart(before, after)) for key, before, after in settings[:most]]
    columns = ("Key", "Baseline", "Candidate")
    section = _listing("Config differences", len(settings), columns, rows, folded=True)
    return [section] if settings else []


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
        for row in _first(frame, most)
    ]
    columns = ("Item", "Kind", "Runs passed", "Input", "Failed check", "Reason", "Trace")
    return _item_listing("Regressions", frame, columns, rows)


def _failed_check(row: Any) -> str:
    if row.score:
        return f"{row.assertion}: {row.score}"
    # A table's own column: to name it would read as if the item had passed.
    return "" if row.assertion == "passed" else row.assertion


def _left_out(decision: Decision, most: int) -> Section:
    flaky = decision.flaky
    listed = flaky["item_id"].isin(decision.regressions["item_id"])
    frame = flaky[(flaky["change"] == "regressed") & ~listed]
    rows = [
        (row.item_id, f"{row.baseline_runs} → {row.candidate_runs}") for row in _first(frame, most)
    ]
    return _item_listing(
        "Flaky regressions, not counted", frame, ("Item", "Runs passed"), rows, folded=True
    )


def _overspent(decision: Decision) -> list[Budget]:
    return [b for b in budgets_of(decision.pair) if decision.criteria[b.name].state == "failed"]


def _risen(decision: Decision, budget: Budget) -> Section:
    from opik_verify_nb.analysis.distributions import item_means, movers

    chart = movers(decision.comparison, item_means(decision.comparison, budget))
    risen = chart.table[chart.table["after"] > chart.table["before"]].head(LISTED)
    return Section(
        title=f"Largest rises in {budget.name}",
        columns=("Item", "Baseline mean", "Candidate mean"),
        rows=tuple(
            (row.label, budget.write(row.before, 0), budget.write(row.after, 0))
            for row in risen.itertuples()
        ),
        items=tuple(risen["label"]),
    )


def _review(decision: Decision, most: int) -> Section:
    frame = decision.review_items
    rows = [
        (row.item_id or "(whole suite)", row.why, trace(row.trace_url))
        for row in _first(frame, most)
    ]
    # Beside a known failure, open questions can wait.
    folded = decision.status != decision.policy.undecided
    return _item_listing("To review", frame, ("Item", "Why", "Trace"), rows, folded=folded)


def _missing(decision: Decision, most: int) -> Section:
    frame = decision.missing
    rows = [
        (row.item_id, "safety" if row.safety else "", row.why, trace(row.trace_url))
        for row in _first(frame, most)
    ]
    return _item_listing("Missing results", frame, ("Item", "Kind", "Why", "Trace"), rows)


def _first(frame: pd.DataFrame, most: int) -> list[Any]:
    """The first rows, with empty text for what is missing."""
    first = frame.head(most).astype(object)
    return list(first.where(first.notna(), "").itertuples())


def _item_listing(
    title: str, frame: pd.DataFrame, columns: tuple[str, ...], rows: list[Any], folded: bool = False
) -> Section:
    items = tuple(frame["item_id"].head(len(rows)).fillna(""))
    return replace(_listing(title, len(frame), columns, rows, folded), items=items)


def _listing(
    title: str, total: int, columns: tuple[str, ...], rows: list[Any], folded: bool = False
) -> Section:
    return Section(
        title=f"{title} ({total:,})",
        columns=columns,
        rows=tuple(rows),
        left_out=total - len(rows),
        folded=folded,
    )
