"""What is known about an experiment as a whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from opik_verify_nb.evidence.gaps import Fact, Gap


@dataclass(frozen=True, kw_only=True)
class Info:
    """An experiment's identity and settings. `None` means not recorded.

    Attributes:
        name: What reports call the experiment.
        source: The form it was read from, such as `opik`, `langfuse` or `table`.
        path: The resolved path of the file it was read from.
        server: The base address of the API it was read from, without credentials.
        url: The experiment's own page.
        compare_url: The compare page, with `{baseline}` and `{candidate}` for the two ids.
        item_url: The same page opened on one item, with `{item}` for its id too, and `{trace}`
            for that of the candidate's trace where the page needs it.
        ended_at: When its last run ended, to tell whether two experiments ran at the same time.
        status: The source's word; anything but `completed` is unfinished.
        items_total: How many items the suite holds.
        subset: Whether the experiment records that it was run on chosen items only.
        declared_checks: The checks that the suite declares for every item.
        people_scores: The results that are people's labels. They are scores, and never checks.
        possible_scores: A table's data fields that could be scores under an unusual name.
        scores: Scores of the experiment as a whole, by name.
        config: The experiment's configuration and prompts, as JSON values.
        measured: Whether duration and cost cover the whole `trace`, judge included, or the `task`.
        duration_header: The header that `runs["duration"]` was read from, which gives no unit.
        data_is_content: Whether item data is part of the item, so that a difference blocks.
            In tables it is not: only `input` and `expected` are.
        private_ids: Whether ids were mapped from another column, so that `redact` hashes them.
        gaps: What this form of the results cannot show, at most one for each fact.
        notes: Sentences for the report. They quote no content.
    """

    name: str
    source: str
    experiment_id: str | None = None
    path: str | None = None
    server: str | None = None
    url: str | None = None
    compare_url: str | None = None
    item_url: str | None = None
    created_at: str | None = None
    ended_at: str | None = None
    status: str | None = None
    project_id: str | None = None
    suite_name: str | None = None
    suite_id: str | None = None
    suite_version: str | None = None
    items_total: int | None = None
    subset: bool = False
    declared_checks: tuple[str, ...] = ()
    people_scores: tuple[str, ...] = ()
    possible_scores: tuple[str, ...] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    judge_model: str | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    measured: Literal["trace", "task"] | None = None
    duration_header: str | None = None
    data_is_content: bool = False
    private_ids: bool = False
    application_ref: str | None = None
    evaluator_versions: Mapping[str, str] = field(default_factory=dict)
    export_complete: bool = True
    gaps: tuple[Gap, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def losses(self) -> dict[str, str]:
        """The gaps in words: each fact that was lost, and how to supply it."""
        return {gap.fact.value: gap.next_step for gap in self.gaps if gap.lost}

    def gap(self, fact: Fact) -> Gap | None:
        return next((gap for gap in self.gaps if gap.fact == fact), None)

    def with_gaps(self, *gaps: Gap) -> Self:
        """With these gaps, in place of any others on the same facts."""
        by_fact = {gap.fact: gap for gap in (*self.gaps, *gaps)}
        return replace(self, gaps=tuple(by_fact.values()))

    def without_gaps(self, *facts: Fact) -> Self:
        return replace(self, gaps=tuple(gap for gap in self.gaps if gap.fact not in facts))

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))
