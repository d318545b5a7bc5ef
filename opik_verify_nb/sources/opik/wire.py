"""The parts of Opik's replies that are read. Unknown fields are skipped; null ones are omitted.

These hold no cycles, so the many small ones are kept from the garbage collector's sight.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

TEST_SUITE = "evaluation_suite"
ASSERTION_CATEGORY = "suite_assertion"
NO_INPUT = Raw(b"null")

_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Page[T](Struct):
    total: int
    content: list[T] = []


class Named(Struct):
    id: str
    name: str | None = None


class Dataset(Named):
    experiment_count: int | None = None  # of those that have runs


class Project(Struct):
    name: str
    last_updated_trace_at: datetime | None = None


class Workspace(Struct):
    workspace_name: str


class Release(Struct):
    version: str


class Interface(Struct):
    opik_version: str


class ExecutionPolicy(Struct, gc=False, frozen=True):
    runs_per_item: _Count | None = None
    pass_threshold: _Count | None = None


class _Assertion(Struct, gc=False):
    description: str | None = None


class _JudgeConfig(Struct, gc=False):
    schema: tuple[_Assertion, ...] | None = None


class Evaluator(Struct, gc=False):
    type: str = "llm_judge"
    config: _JudgeConfig | None = None


def assertion_texts(evaluators: tuple[Evaluator, ...] | None) -> list[str]:
    """The assertions that these evaluators declare, named as their results will be."""
    return [
        assertion.description
        for evaluator in evaluators or ()
        if evaluator.type == "llm_judge" and evaluator.config
        for assertion in evaluator.config.schema or ()
        if assertion.description
    ]


class Version(Struct):
    id: str | None = None
    version_name: str | None = None
    version_hash: str | None = None
    items_total: int | None = None
    items_modified: int | None = None
    evaluators: tuple[Evaluator, ...] | None = None
    execution_policy: ExecutionPolicy | None = None


class Authored(Struct, gc=False):
    value: float | None = None
    reason: str | None = None
    category_name: str | None = None
    source: str | None = None


class Score(Struct, gc=False):
    """`value` is the mean over its authors. A `source` of `ui` is a person."""

    name: str
    value: float | None = None
    reason: str | None = None
    category_name: str | None = None
    source: str | None = None
    value_by_author: dict[str, Authored] | None = None


class ScoreName(Struct):
    type: str | None = None


class ScoreNames(Struct):
    scores: tuple[ScoreName, ...]


class Record(Struct):
    """An experiment without its runs."""

    id: str
    dataset_id: str
    name: str | None = None
    dataset_name: str | None = None
    project_id: str | None = None
    project_name: str | None = None
    type: str | None = None
    evaluation_method: str | None = None
    status: str | None = None
    metadata: Any = None
    created_at: str | None = None
    dataset_version_id: str | None = None
    dataset_version_summary: Version | None = None
    trace_count: int | None = None
    tags: tuple[str, ...] | None = None
    assertion_scores: tuple[Score, ...] | None = None
    experiment_scores: tuple[Score, ...] | None = None

    @property
    def label(self) -> str:
        return self.name or self.id

    @property
    def settings(self) -> dict[str, Any]:
        """The metadata as an object, which Opik does not require it to be."""
        if isinstance(self.metadata, dict):
            return self.metadata
        return {} if self.metadata is None else {"config": self.metadata}


class AssertionResult(Struct, gc=False):
    value: str = "unnamed assertion"
    passed: bool | None = None
    reason: str | None = None


class Answer(Struct, gc=False, forbid_unknown_fields=True):
    """The usual output. Decoding it as this skips the copy of the input beside it."""

    output: str
    input: Raw = NO_INPUT


class Run[T](Struct, gc=False):
    experiment_id: str
    trace_id: str
    input: Raw = NO_INPUT  # the same for most runs of an item, so decoded only once
    output: T | None = None
    duration: float | None = None
    total_estimated_cost: float | None = None
    execution_policy: ExecutionPolicy | None = None
    assertion_results: tuple[AssertionResult, ...] | None = None
    feedback_scores: tuple[Score, ...] | None = None
    # Not in Opik's rows. A reader that has the run's trace at hand fills them in.
    crash: str | None = None
    unpriced: bool = False


class Row[T](Struct, gc=False):
    """An item, with its runs in every experiment that was asked for."""

    id: str
    data: dict[str, Any] | None = None
    description: str | None = None
    tags: tuple[str, ...] | None = None
    evaluators: tuple[Evaluator, ...] | None = None
    execution_policy: ExecutionPolicy | None = None
    experiment_items: tuple[Run[T], ...] = ()


class StoredItem(Row[Any], gc=False):
    """An item as the suite lists it."""

    created_at: datetime | None = None


class ErrorInfo(Struct):
    exception_type: str | None = None
    message: str | None = None


class Trace(Struct, gc=False):
    name: str | None = None
    duration: float | None = None
    total_estimated_cost: float | None = None
    project_id: str | None = None
    error_info: ErrorInfo | None = None


class ListedTrace(Trace, kw_only=True):
    """A trace as the server has it now. Unlike the rows, it never comes from a cache."""

    id: str
    feedback_scores: tuple[Score, ...] | None = None


class ScoringRecord(Struct, gc=False):
    """One scoring of one run: a span of its trace or, after `evaluate_experiment`, a trace."""

    id: str
    project_id: str
    trace_id: str | None = None
    duration: float | None = None
    output: Raw = Raw(b"null")


class ScoringResult(Struct, gc=False):
    name: str
    reason: str | None = None
    scoring_failed: bool = False
    category_name: str | None = None

    @property
    def is_assertion(self) -> bool:
        """A judge that failed as a whole gives one result, under its own name."""
        return self.name == "llm_judge" or self.category_name == ASSERTION_CATEGORY


class ScoredCase(Struct):
    trace_id: str = ""
    dataset_item: dict[str, Any] | None = None


class Scoring(Struct):
    """The SDK logs the whole test result on the span that scored it, failures included."""

    test_case: ScoredCase
    score_results: tuple[ScoringResult, ...]


class LoggedScoring(Struct):
    output: Scoring


class Usage(Struct, gc=False):
    total_tokens: float | None = None


class Span(Struct, gc=False):
    id: str
    trace_id: str | None = None
    parent_span_id: str | None = None
    name: str | None = None
    tags: tuple[str, ...] | None = None
    error_info: ErrorInfo | None = None
    model: str | None = None
    usage: Usage | None = None
    duration: float | None = None
    total_estimated_cost: float | None = None
