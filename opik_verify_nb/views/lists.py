"""The sections of a report that name items, or what differs between the experiments."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.distributions import item_means, measured
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.criteria.budgets import Budget, budgets_of
from opik_verify_nb.gate.decision import Blocked, Decision
from opik_verify_nb.gate.wording import (
    LISTED,
    digits_apart,
    increase,
    number,
    p_value,
    percent,
    signed,
)
from opik_verify_nb.views.links import item_url
from opik_verify_nb.views.plain import Words, apart
from opik_verify_nb.views.section import Cell, Link, Section, trace
from opik_verify_nb.views.templating import safe_url

_LINKS = ("Trace", "Compare")


def release_lists(decision: Decision, most: int) -> list[Section]:
    """The items behind a verdict under the release policy, at most `most` in each list."""
    sections = [
        _regressions(decision, most),
        _left_out(decision, most),
        *(_risen(decision, budget) for budget in _overspent(decision)),
        scores(decision, most),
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
        (row.item_id, row.field, *apart(row.baseline, row.candidate))
        for row in first_rows(frame, most)
    ]
    sides = ("Experiment", "Rerun") if pair.differences.empty else ("Baseline", "Candidate")
    return [list_section("Mismatches", len(frame), ("Item", "Field", *sides), rows)]


def scores(decision: Decision, most: int) -> Section:
    """Each score's two means and their difference, the clearest move first."""
    frame = decision.scores.sort_values("p_adjusted", kind="stable")
    rows = [_score_row(score) for score in frame.head(most).itertuples()]
    columns = ("Score", "Baseline", "Candidate", "Change", "95% interval", "Adjusted p", "Items")
    return replace(list_section("Scores", len(frame), columns, rows), whole=True)


def _score_row(score: Any) -> tuple[str, ...]:
    """A categorical score is shown by the share of one label."""
    labelled, means = pd.notna(score.label), (score.baseline, score.candidate)
    write = percent if labelled else number
    extra = min(digits_apart(write, *means), 3) if pd.notna(score.change) else 0

    def change(value: float) -> str:
        return "" if pd.isna(value) else increase(value) if labelled else signed(value)

    return (
        f"{score.name}={score.label}" if labelled else score.name,
        *(write(mean, extra) if pd.notna(mean) else "none" for mean in means),
        change(score.change),
        change(score.change_low) and f"{change(score.change_low)} to {change(score.change_high)}",
        p_value(score.p_adjusted)[2:].removeprefix("= ") if pd.notna(score.p_adjusted) else "",
        f"{int(score.items):,}" if score.items else "",
    )


def configs(settings: list[tuple[str, str, str]], most: int) -> list[Section]:
    rows = [(key, *apart(before, after)) for key, before, after in settings[:most]]
    columns = ("Key", "Baseline", "Candidate")
    section = list_section("Config differences", len(settings), columns, rows, folded=True)
    return [section] if settings else []


def _regressions(decision: Decision, most: int) -> Section:
    frame = decision.regressions
    rows = [
        (
            row.item_id,
            ", ".join(kind for kind in ("safety", "flaky") if getattr(row, kind)),
            f"{row.baseline_runs} → {row.candidate_runs}",
            _reruns(row),
            row.input,
            _failed_check(row),
            row.reason,
            *_links(decision, row),
        )
        for row in first_rows(frame, most)
    ]
    columns = ("Item", "Kind", "Runs passed", "Reruns", "Input", "Failed check", "Reason", *_LINKS)
    return item_section("Regressions", frame, columns, rows)


def _reruns(row: Any) -> str:
    if row.reproduced == "":
        return row.reruns
    return f"{'reproduced' if row.reproduced else 'not reproduced'}: {row.reruns}"


def _links(decision: Decision, row: Any) -> tuple[Cell, Cell]:
    return trace(row.trace_url), _compare(decision, row.item_id)


def _compare(decision: Decision, item_id: str) -> Cell:
    url = safe_url(item_url(decision.pair, item_id))
    return Link("compare", url) if url else ""


def _failed_check(row: Any) -> str:
    if row.score:
        return f"{row.assertion}: {row.score}"
    # A table's own column: to name it would read as if the item had passed.
    return "" if row.assertion == "passed" else row.assertion


def _left_out(decision: Decision, most: int) -> Section:
    comparison, items = decision.comparison, decision.comparison.items
    ids = comparison.ids(comparison.regressed & items["flaky"])
    ids = ids[~ids.isin(decision.regressions["item_id"])] if len(ids) else ids
    title, columns = "Flaky regressions, not counted", ("Item", "Runs passed", "Reruns")
    if ids.empty:
        return Section(title=title)
    # Only the rows on show are put into words: a large suite has thousands of flaky items.
    first = findings.flaky(replace(comparison, items=items.loc[ids.index[:most]]))
    rows = [
        (row.item_id, f"{row.baseline_runs} → {row.candidate_runs}", _reruns(row))
        for row in first_rows(first, most)
    ]
    return item_section(title, ids.astype(TEXT).to_frame(), columns, rows, folded=True)


def _overspent(decision: Decision) -> list[Budget]:
    budgets = budgets_of(decision.pair)
    failed = [b.name for b in budgets if decision.results[b.name].state == "failed"]
    return [b for b in measured(decision.comparison) if b.name in failed] if failed else []


def _risen(decision: Decision, budget: Budget) -> Section:
    means = item_means(decision.comparison, budget).assign(label=decision.pair.ids)
    rise = means["after"] - means["before"]
    risen = means.loc[rise[rise > 0].nlargest(LISTED).index]
    return Section(
        title=f"Largest rises in {budget.name}",
        columns=("Item", "Baseline mean", "Candidate mean", "Compare"),
        rows=tuple(
            (
                row.label,
                budget.write(row.before, 0),
                budget.write(row.after, 0),
                _compare(decision, row.label),
            )
            for row in risen.itertuples()
        ),
        items=tuple(risen["label"]),
    )


def _review(decision: Decision, most: int) -> Section:
    frame = decision.review_items
    rows = [
        (row.item_id or "(whole suite)", Words(row.why), *_links(decision, row))
        for row in first_rows(frame, most)
    ]
    # Beside a known failure, open questions can wait.
    folded = decision.status != decision.policy.undecided
    return item_section("To review", frame, ("Item", "Why", *_LINKS), rows, folded=folded)


def _missing(decision: Decision, most: int) -> Section:
    frame = decision.missing
    rows = [
        (row.item_id, "safety" if row.safety else "", Words(row.why), *_links(decision, row))
        for row in first_rows(frame, most)
    ]
    return item_section("Missing results", frame, ("Item", "Kind", "Why", *_LINKS), rows)


def first_rows(frame: pd.DataFrame, most: int) -> list[Any]:
    """The first rows, with empty text for what is missing."""
    if frame.empty:
        return []
    rows = frame.head(most).to_numpy(object, na_value="")
    return [SimpleNamespace(**dict(zip(frame.columns, row, strict=True))) for row in rows]


def item_section(
    title: str, frame: pd.DataFrame, columns: tuple[str, ...], rows: list[Any], folded: bool = False
) -> Section:
    items = tuple(frame["item_id"].head(len(rows)).fillna(""))
    return replace(list_section(title, len(frame), columns, rows, folded), items=items)


def list_section(
    title: str, total: int, columns: tuple[str, ...], rows: list[Any], folded: bool = False
) -> Section:
    return Section(
        title=f"{title} ({total:,})",
        columns=columns,
        rows=tuple(rows),
        left_out=total - len(rows),
        folded=folded,
    )
