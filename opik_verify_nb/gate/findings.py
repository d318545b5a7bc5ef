"""The items that a report names. No list depends on the order of the rows that were read."""

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column
from opik_verify_nb.evidence.changed_items import is_changed
from opik_verify_nb.evidence.check_outcomes import CRASH, new_failures
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.keyed import (
    count_by_item,
    join_on_item,
    key_of,
    of_items,
    per_row,
    rows_where,
)
from opik_verify_nb.evidence.outcomes import run_tally, runs_scored
from opik_verify_nb.evidence.reruns import rerun_tallies
from opik_verify_nb.evidence.schema import CHECK_KEYS, ITEMS, RUN_KEYS, SIDES, TEXT

_TALLIES = ["baseline_runs", "candidate_runs"]
REGRESSIONS = ["item_id", "input", "assertion", "score", "reason", "trace_url", "safety", "flaky"]
REGRESSIONS += [*_TALLIES, "reproduced", "reruns"]
FLAKY = ["item_id", *_TALLIES, "change", "reproduced", "reruns"]
MISSING_ITEMS = ["item_id", "change", "safety", "why", "trace_url"]
REVIEW_ITEMS = ["item_id", "why", "trace_url"]


def regressions(comparison: Comparison, counted: pd.Series) -> pd.DataFrame:
    """Each regression that counts or concerns safety, with one of the candidate's failures."""
    listed = counted | fails_safety(comparison.items)
    frame = _listed(comparison, listed).merge(failures(comparison, listed), "left", "item_id")
    return _sorted(frame, ~frame["safety"])[REGRESSIONS]


def fails_safety(items: pd.DataFrame) -> pd.Series:
    """The safety items that regressed, or that failed before and now fail in a new way."""
    return items["safety"] & ((items["change"] == "regressed") | items["new_failure"])


def failures(comparison: Comparison, mask: pd.Series) -> pd.DataFrame:
    """For each item in `mask` that has one, a failure of the candidate: a crash, else a check."""
    runs = _rows(comparison.runs, mask, [*RUN_KEYS, "error", "trace_url"])
    runs = runs[runs["side"] == "candidate"]
    crashes = runs.dropna(subset="error").rename(columns={"error": "reason"}).assign(rank=0)
    checks = _rows(comparison.checks, mask, [*CHECK_KEYS, "passed", "value", "reason"])
    checks = checks[~checks["passed"].fillna(True)].merge(runs, on=RUN_KEYS).assign(rank=1)
    if (anew := mask & comparison.items["new_failure"]).any():
        # Name the check that is new, and not the one that failed before.
        new = _as_text(new_failures(comparison.items, comparison.checks, anew).query("certain"))
        checks["rank"] += checks.merge(new, "left", indicator=True)["_merge"].eq("left_only")
    frame = pd.concat([checks, crashes] if len(crashes) else [checks], ignore_index=True)
    frame = frame.sort_values(["rank", "check", "reason", "trace_url", "value"])
    frame = frame.drop_duplicates("item_id")
    limits = {
        e.name: f", {'below the floor' if e.direction == 'higher' else 'above the ceiling'}"
        f" of {e.threshold}"
        for e in comparison.scoring.marks
    }
    frame["assertion"] = frame["check"].astype(TEXT).fillna(CRASH)
    frame["score"] = frame["value"].astype(TEXT) + frame["assertion"].map(limits).astype(TEXT)
    return frame[["item_id", "assertion", "score", "reason", "trace_url"]]


def flaky(comparison: Comparison) -> pd.DataFrame:
    frame = _listed(comparison, comparison.items["flaky"])
    rank = (frame["change"] != "regressed").astype(int) + ~frame["change"].isin(
        ["regressed", "fixed"]
    )
    return _sorted(frame, rank)[FLAKY]


def short_of_runs(items: pd.DataFrame) -> pd.Series:
    """The items with any missing run, unscored ones included."""
    before, after = (runs_scored(items, side) < items[f"{side}_runs_total"] for side in SIDES)
    return before | after


def missing(comparison: Comparison) -> pd.DataFrame:
    """Missing and unscored items, and safety items with a missing run: safety first."""
    items = comparison.items
    listed = (~comparison.scored & ~is_changed(comparison.pair)) | (
        items["safety"] & short_of_runs(items)
    )
    if not listed.any():
        return pd.DataFrame(columns=MISSING_ITEMS).astype(TEXT).astype({"safety": bool})
    frame, lost = _listed(comparison, listed), checks_without_result(comparison, listed)
    why = pd.Series("", frame.index, TEXT)
    for side in SIDES:
        first = lost[lost["side"] == side].drop_duplicates("item_id").set_index("item_id")["check"]
        check = (
            ' (the check "' + frame["item_id"].map(first).astype(TEXT) + '" has no result)'
        ).fillna("")
        total = frame[f"{side}_runs_total"]
        short = total - runs_scored(frame, side)
        words = f"The {side} is missing " + run_tally(short, total) + " runs" + check + ". "
        why += words.where(short > 0, "")
    frame["why"] = why.str.strip().mask(frame["change"] == "unscored", "It has no checks.")
    frame["trace_url"] = _trace_urls(comparison, listed, frame["item_id"], failed=False)
    frame = frame.sort_values(["safety", "change"], ascending=[False, True], ignore_index=True)
    return frame[MISSING_ITEMS]


def checks_without_result(comparison: Comparison, mask: pd.Series) -> pd.DataFrame:
    """One row per `side`, `item_id` and `check` that has no result on one of its missing runs."""
    runs, checks = comparison.runs, comparison.checks
    runs = rows_where(runs, per_row(mask, runs) & runs["passed"].isna(), RUN_KEYS)
    given = rows_where(checks, per_row(mask, checks) & checks["passed"].notna(), CHECK_KEYS)
    names = checks["check"].cat.categories.union(comparison.own_checks["check"].cat.categories)
    names = pd.CategoricalDtype(names.union(pd.Index(comparison.common_checks, dtype=TEXT)))
    own = of_items(comparison.own_checks, mask).astype({"check": names})
    common = pd.DataFrame({"check": pd.Categorical(comparison.common_checks, dtype=names)})
    due = [join_on_item(runs, own)] if len(own) or common.empty else []
    due += [runs.merge(common, how="cross")] if len(common) else []
    answered = key_of(given.astype({"check": names}), CHECK_KEYS)
    lost = [_as_text(rows[~key_of(rows, CHECK_KEYS).isin(answered)]) for rows in due]
    found = pd.concat(lost)[["side", "item_id", "check"]].drop_duplicates()
    return found.sort_values(list(found), ignore_index=True)


def review_items(comparison: Comparison, parts: list[pd.DataFrame]) -> pd.DataFrame:
    parts = [part for part in parts if len(part)]
    if not parts:
        return pd.DataFrame(columns=REVIEW_ITEMS).astype(TEXT)
    named = sum(count_by_item(part) for part in parts if part["item_id"].notna().all())
    frame = pd.concat([_as_text(part) for part in parts], ignore_index=True)
    listed = pd.Series(named, comparison.items.index) > 0
    return frame.assign(trace_url=_trace_urls(comparison, listed, frame["item_id"], failed=True))


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A short list joins on text faster than on the categories of the whole suite."""
    return frame.assign(**{n: as_text_column(frame[n]) for n in ("item_id", "check") if n in frame})


def _rows(frame: pd.DataFrame, mask: pd.Series, columns: list[str]) -> pd.DataFrame:
    return _as_text(of_items(frame, mask, columns))


def _sorted(frame: pd.DataFrame, rank: pd.Series) -> pd.DataFrame:
    return frame.loc[rank.sort_values(kind="stable").index].reset_index(drop=True)


def _listed(comparison: Comparison, mask: pd.Series) -> pd.DataFrame:
    counts = [f"{side}_runs_{kind}" for side in SIDES for kind in ("passed", "failed", "total")]
    columns = ["item_id", "input", "change", "safety", "flaky", "baseline_passed", *counts]
    columns += ["reproduced", *(name for name in ITEMS if "_rerun_runs_" in name)]
    frame = _as_text(rows_where(comparison.items, mask, columns)).reset_index(drop=True)
    frame["reruns"] = rerun_tallies(frame)
    for name in _TALLIES:
        frame[name] = run_tally(frame[f"{name}_passed"], frame[f"{name}_total"])
    # Such an item regressed on one check while the baseline lacks another.
    unknown = (frame["change"] == "regressed") & frame["baseline_passed"].isna()
    total = "?/" + frame["baseline_runs_total"].astype(TEXT)
    return frame.assign(baseline_runs=frame["baseline_runs"].mask(unknown, total))


def _trace_urls(comparison: Comparison, mask: pd.Series, ids: pd.Series, failed: bool) -> pd.Series:
    """A trace for each id: of a failed run, or a missing one, if it can; the candidate's first."""
    if not comparison.runs["trace_url"].count():
        return pd.Series(index=ids.index, dtype=TEXT)
    runs = _rows(comparison.runs, mask, ["side", "item_id", "passed", "trace_url"])
    runs = runs[runs["trace_url"].notna()]
    other = runs["passed"].fillna(True) if failed else runs["passed"].notna()
    runs = runs.assign(other=other).sort_values(
        ["other", "side", "trace_url"], ascending=[True, False, True]
    )
    return ids.map(runs.drop_duplicates("item_id").set_index("item_id")["trace_url"]).astype(TEXT)
