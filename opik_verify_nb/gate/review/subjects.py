"""What exactly is accepted with an item or a criterion: its content, its checks and its sides."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from opik_verify_nb.evidence.arrays import as_text_column
from opik_verify_nb.evidence.changed_items import changed_items
from opik_verify_nb.evidence.check_outcomes import CRASH
from opik_verify_nb.evidence.comparison import Comparison, with_changed_items
from opik_verify_nb.evidence.digest import experiment_digest
from opik_verify_nb.evidence.keyed import count_by_item, key_of, of_items
from opik_verify_nb.evidence.labels import without_people_scores
from opik_verify_nb.evidence.pair import Pair, aligned
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.findings import fails_safety
from opik_verify_nb.gate.review.file import DIGITS, Finding, fingerprint

REGRESSION = "regression"
CHANGED = "changed_items"


@dataclass(frozen=True, eq=False)
class Sides:
    """The digests by which entries know two experiments, each worked out when first needed."""

    pair: Pair

    @cached_property
    def baseline(self) -> str:
        # A label that someone leaves later does not make it another baseline.
        return experiment_digest(without_people_scores(self.pair.baseline)).hex()[:DIGITS]

    @cached_property
    def candidate(self) -> str:
        return experiment_digest(self.pair.candidate).hex()[:DIGITS]


def suite_finding(what: str, criterion: Criterion, sides: Sides) -> Finding:
    concerns = criterion.concerns
    return Finding(what=what, checks=concerns, baseline=sides.baseline, candidate=sides.candidate)


def item_findings(
    comparison: Comparison, what: str, mask: pd.Series, sides: Sides
) -> dict[str, Finding]:
    """By `item_id`, the finding on each item in `mask` that a person may accept."""
    if what == CHANGED:
        comparison = with_changed_items(comparison)
    mask = acceptable(comparison, what, mask)
    pair, items = comparison.pair, comparison.items[mask]
    ids, failed = as_text_column(items["item_id"]), _failed_checks(comparison, mask)
    # Nobody has read what another run of a safety item says. A removed one has no other run.
    this_pair = items["safety"] & (pair.run_counts["candidate"][mask] > 0)
    # A person's label, too, is on one run's output.
    this_pair |= what == "scores"
    same = items["same_output"] & (what == REGRESSION)
    columns = ids, redacted_ids(pair, items["item_id"]), _contents(pair, mask), this_pair, same
    return {
        item_id: Finding(
            item=shown,
            what=what,
            checks=failed.get(item_id, ()),
            outputs="same" if is_same else "",
            content=content,
            baseline=sides.baseline,
            candidate=sides.candidate if is_bound else "",
        )
        for item_id, shown, content, is_bound, is_same in zip(*columns, strict=True)
    }


def acceptable(comparison: Comparison, what: str, mask: pd.Series) -> pd.Series:
    """The items in `mask` whose finding is neither a safety regression nor missing evidence."""
    if what == CHANGED:
        return mask
    return mask & ~may_hide_safety(comparison) & ~lacks_a_result(comparison, mask)


def may_hide_safety(comparison: Comparison) -> pd.Series:
    """The safety regressions, and the safety items on which a crash or a gap may hide one."""
    items = comparison.items
    unknown = (items["change"] == "still_failing") & (items["baseline_runs_crashed"] > 0)
    return fails_safety(items) | (items["safety"] & (unknown | items["check_unknown"]))


def lacks_a_result(comparison: Comparison, mask: pd.Series) -> pd.Series:
    """The items in `mask` with a check that judged none of the candidate's answers.

    A known failure decides such an item, but to accept it would ship the other check unseen.
    """
    checks = of_items(comparison.checks[["side", "item_id", "check", "passed"]], mask)
    checks = checks[(checks["side"] == "candidate") & checks["passed"].notna()]
    judged = count_by_item(checks[~key_of(checks, ["item_id", "check"]).duplicated()])
    due = count_by_item(comparison.own_checks) + len(comparison.common_checks)
    answers = comparison.pair.run_counts["candidate"] - comparison.items["candidate_runs_crashed"]
    return mask & (answers > 0) & (judged < due)


def _failed_checks(comparison: Comparison, mask: pd.Series) -> dict[str, tuple[str, ...]]:
    """Each item's checks that any run of the candidate fails, a crash among them.

    Parts are different questions, so a check that fails on several is also named with how many.
    """
    checks = of_items(comparison.checks[["side", "item_id", "check", "passed"]], mask)
    checks = checks[(checks["side"] == "candidate") & ~checks["passed"].fillna(True)]
    crashed = comparison.items[mask & (comparison.items["candidate_runs_crashed"] > 0)]
    parts = checks[["item_id", "check"]], crashed[["item_id"]].assign(check=CRASH)
    rows = pd.concat([part.astype(TEXT) for part in parts])
    in_parts = rows["item_id"].isin(as_text_column(comparison.ids(comparison.items["parts"])))
    several = rows[in_parts].value_counts().reset_index().query("count > 1")
    several = several.astype(TEXT)
    several["check"] += " (" + several.pop("count") + " parts)"
    rows = pd.concat([rows, several]).drop_duplicates().sort_values("check")
    return rows.astype(object).groupby("item_id")["check"].agg(tuple).to_dict()


def _contents(pair: Pair, mask: pd.Series) -> list[str]:
    """A digest of each item as the candidate ran it, and of how that differs from the baseline."""
    texts = {"id": pair.ids, "input": pair.items["input"], "expected": pair.items["expected"]}
    rows = pd.DataFrame(texts)[mask].astype(TEXT).fillna("")
    changed = changed_items(pair)
    if changed.empty:
        return [fingerprint(row) for row in rows.to_numpy().tolist()]
    edits = pair.differences.fillna("").astype(object).groupby("item_id")["candidate"].agg(list)
    declared = aligned(pair.candidate.items, "declared_checks", pair.ids.dtype)[mask].tolist()
    edited = set(changed["item_id"])
    return [
        fingerprint([*row, edits.get(row[0]), str(checks)] if row[0] in edited else row)
        for row, checks in zip(rows.to_numpy().tolist(), declared, strict=True)
    ]
