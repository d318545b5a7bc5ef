"""One criterion, evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import pandas as pd

from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.gate.wording import item_listing, item_phrase

# `reported` is for a figure that is shown among the criteria and never gates.
State = Literal["passed", "failed", "not_applicable", "not_evaluated", "reported"]


def no_items() -> pd.Series:
    return pd.Series(pd.Categorical([]), name="item_id")


@dataclass(frozen=True, kw_only=True, eq=False)
class Criterion:
    """What a rule found. Its words quote no content, and name items only through placeholders.

    Attributes:
        implies: The status that its failure implies, where that is not its rule's usual one.
        threshold: The policy's limit, as a JSON value.
        observed: What was measured, as a JSON value.
        limit: `threshold` in words.
        finding: `observed` in words that stand alone, such as `2 regressions`.
        note: The arithmetic, or why there is none.
        remedy: The next step, should this criterion decide the verdict.
        items: The `item_id` of the items that account for it. `{items}` in the words lists them.
        mentions: Other lists of ids, by the name of their placeholder.
        review: Rows of `item_id` (missing for the whole suite) and `why`, for a person to look at.
        table: The figures that it judged, where reports show them too.
        partial: Whether it was found with some items left out, and so not on the whole frames.
        concerns: What its findings on the whole suite are about. Accepting one covers no other.
        acceptable: False where only more evidence can settle it, though it asks for a review.
    """

    state: State
    implies: str | None = None
    threshold: Any = None
    observed: Any = None
    limit: str = ""
    finding: str
    note: str
    remedy: str = ""
    items: pd.Series = field(default_factory=no_items)
    mentions: Mapping[str, pd.Series] = field(default_factory=dict)
    review: tuple[pd.DataFrame, ...] = ()
    table: pd.DataFrame | None = None
    partial: bool = False
    concerns: tuple[str, ...] = ()
    acceptable: bool = True

    @property
    def passed(self) -> bool | None:
        return {"passed": True, "failed": False}.get(self.state)

    def with_ids_named(self) -> Self:
        """The criterion with ids in place of its placeholders."""

        def named(text: str) -> str:
            if "{items}" in text:
                text = text.replace("{items}", item_phrase(self.items))
            for name, ids in self.mentions.items():
                text = text.replace(f"{{{name}}}", item_listing(ids))
            return text

        return replace(self, note=named(self.note), remedy=named(self.remedy))


def passed_if(met: bool) -> State:
    return "passed" if met else "failed"


def not_applicable(finding: str, note: str, **others: Any) -> Criterion:
    return Criterion(state="not_applicable", finding=finding, note=note, **others)


def no_pass_marks() -> Criterion:
    note = "No score has a pass mark, so no item passes or fails; `scores` judges the means."
    return not_applicable("no item passes or fails", note)


def nothing_scored(threshold: Any) -> Criterion:
    return Criterion(
        state="not_evaluated",
        threshold=threshold,
        finding="no item is scored on both sides",
        note="No item is scored on both sides.",
        remedy="Run both experiments again with their checks.",
    )


def review_items(ids: pd.Series, why: pd.Series | str) -> pd.DataFrame:
    """Review rows: some items, each with a sentence."""
    reasons = pd.array([why] * len(ids), TEXT) if isinstance(why, str) else why.array
    return pd.DataFrame({"item_id": ids.array, "why": reasons}, copy=False)


def review_suite(why: str) -> pd.DataFrame:
    """A review row that concerns the whole suite."""
    return review_items(pd.Series(pd.Categorical([None])), why)
