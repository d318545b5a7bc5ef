"""What applying a policy gives: a decision, or the fault that blocked one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd

from opik_verify_nb.evidence.changed_items import changed_items
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.labels import LabelStore
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.criterion import Criterion, review_suite
from opik_verify_nb.gate.next_step import next_step
from opik_verify_nb.gate.notes import comparison_notes, pair_notes
from opik_verify_nb.gate.review.coverage import WITHOUT_ACCEPTED, Reviewed
from opik_verify_nb.gate.review.file import ReviewFile
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.gate.score_table import SCORES, score_table
from opik_verify_nb.gate.wording import sentence

BLOCKED = "blocked"


@dataclass(frozen=True)
class Caveat:
    """A reason to think that these are not the right two experiments. It bars a passing verdict."""

    reason: str
    next_step: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Context:
    """How a pair and a policy came to be decided.

    Attributes:
        notes: Sentences on how the pair was chosen.
        labels: Where the explorer keeps people's labels.
        input_sha256: The hash of the receipt that held the policy and both experiments.
        review: The review file, if the policy takes one.
        real: The real result, if this one is hypothetical.
        changes: What a hypothetical one changed, by `what_if` argument.
    """

    notes: tuple[str, ...] = ()
    caveat: Caveat | None = None
    labels: LabelStore | None = None
    input_sha256: str | None = None
    review: ReviewFile | None = None
    real: Decision | Blocked | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def hypothetical(self) -> bool:
        return self.real is not None


@dataclass(frozen=True, kw_only=True, eq=False)
class Blocked:
    """A policy that could not be applied. `policy` or `pair` is `None` if it could not be read."""

    error: VerifyError
    policy: AnyPolicy | None = None
    pair: Pair | None = None
    context: Context = field(default_factory=Context)

    status: ClassVar[str] = BLOCKED
    exit_code: ClassVar[int] = 2

    @property
    def reason(self) -> str:
        return self.error.message

    @property
    def next_step(self) -> str:
        return self.error.next_step

    @property
    def notes(self) -> tuple[str, ...]:
        return _notes(self.context, self.pair)


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """A policy, applied.

    Attributes:
        results: Each rule's criterion by name, in the policy's order, with placeholders for ids.
        review: What the review file's entries did to them.
    """

    comparison: Comparison
    policy: AnyPolicy
    results: Mapping[str, Criterion]
    context: Context
    review: Reviewed = field(default_factory=Reviewed)

    @property
    def pair(self) -> Pair:
        return self.comparison.pair

    @cached_property
    def gated(self) -> Comparison:
        """The comparison without the accepted regressions, as counts, rates and tests take it."""
        left_out = self.review.left_out
        return self.comparison if left_out is None else self.comparison.leaving_out(left_out)

    def seen_by(self, criterion: str) -> Comparison:
        """The comparison on which a criterion was evaluated."""
        return self.gated if criterion in WITHOUT_ACCEPTED else self.comparison

    @cached_property
    def criteria(self) -> dict[str, Criterion]:
        """The criteria in finished words."""
        return {name: criterion.with_ids_named() for name, criterion in self.results.items()}

    @cached_property
    def implied(self) -> dict[str, str]:
        """The status that each unmet criterion implies."""
        implied = {}
        for rule in self.policy.rules:
            state = self.results[rule.name].state
            if state == "failed" and rule.on_failure:
                implied[rule.name] = self.results[rule.name].implies or rule.on_failure
            elif state == "not_evaluated":
                implied[rule.name] = self.policy.undecided
        return implied

    @cached_property
    def status(self) -> str:
        policy = self.policy
        best = policy.undecided if self.context.caveat else policy.precedence[-1]
        return min([*self.implied.values(), best], key=policy.precedence.index)

    @property
    def passing(self) -> bool:
        """Whether the status is the policy's best, hypothetical or not."""
        return self.status == self.policy.precedence[-1]

    @property
    def withheld(self) -> bool:
        """Whether aggregate figures are withheld: missing evidence outranks every other status."""
        return self.status == self.policy.undecided == self.policy.precedence[0]

    @property
    def exit_code(self) -> int:
        return int(self.context.hypothetical or not self.passing)

    @property
    def deciding(self) -> list[str]:
        """The criteria that gave the status."""
        names = [name for name, status in self.implied.items() if status == self.status]
        if self.withheld:
            # The others were left unevaluated because of these.
            return [name for name in names if self.results[name].state == "failed"]
        # Missing evidence comes first: supplying it may change everything else.
        return sorted(names, key=lambda name: self.results[name].state != "not_evaluated")

    @property
    def reason(self) -> str:
        """Why the status is what it is, in a line."""
        reasons = [self.results[name].finding for name in self.deciding]
        if self.context.caveat:
            reasons.insert(0, self.context.caveat.reason)
        reason = "; ".join(dict.fromkeys(reasons)) or "every criterion that applies is met"
        return f"{self.review.count:,} accepted; {reason}" if self.review.count else reason

    @property
    def next_step(self) -> str:
        if self.context.hypothetical and self.passing:
            return "This is not a verdict. Only `verify`, under a reviewed policy, gives one."
        if self.context.caveat and self.status == self.policy.undecided:
            return self.context.caveat.next_step
        if self.deciding:
            return next_step(self)
        if self.review.count:
            return "Commit the review file, and attach this report to the release review."
        return "Attach this report to the release review."

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What a reviewer should know about the evidence, beside the criteria."""
        notes = *_notes(self.context, self.pair), *comparison_notes(self.comparison)
        return tuple(dict.fromkeys(notes))

    @cached_property
    def counted(self) -> pd.Series:
        """A mask of `items`: the regressions that count."""
        return self.policy.counted(self.gated)

    @cached_property
    def open_regressions(self) -> pd.Series:
        """A mask of `items`: those that count, and any other that a failed rate rests on."""
        rates = any(name in self.implied for name in ("pass_rate", "subgroups"))
        return self.gated.regressed if rates else self.counted

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row per score, with both means and the interval of their difference."""
        found = self.results.get("scores")
        if found and found.table is not None and not found.partial and self.review.left_out is None:
            return found.table[SCORES]
        return score_table(self.gated, self.comparison.scoring.evaluators)[SCORES]

    @cached_property
    def regressions(self) -> pd.DataFrame:
        """The regressions that count and every safety regression, safety first."""
        return findings.regressions(self.comparison, self.counted)

    @cached_property
    def flaky(self) -> pd.DataFrame:
        """The flaky items, regressions first."""
        return findings.flaky(self.comparison)

    @cached_property
    def missing(self) -> pd.DataFrame:
        """The items without a result, and why."""
        return findings.missing(self.comparison)

    @cached_property
    def changed_items(self) -> pd.DataFrame:
        """The items that were added, removed or edited, and so not compared."""
        return changed_items(self.pair)

    @cached_property
    def review_items(self) -> pd.DataFrame:
        """What a person should look at. A null id concerns the whole suite."""
        caveat = self.context.caveat
        rows = [review_suite(sentence(caveat.reason))] if caveat else []
        for name, criterion in self.criteria.items():
            if criterion.state == "not_evaluated":
                rows.append(review_suite(f"{name} was not evaluated. {criterion.note}"))
            rows += criterion.review
        return findings.review_items(self.comparison, rows)


Outcome = Decision | Blocked


def with_figures(outcome: Outcome) -> Decision | None:
    """The decision, if rates and tests over it may be shown."""
    return outcome if isinstance(outcome, Decision) and not outcome.withheld else None


def _notes(context: Context, pair: Pair | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*context.notes, *(() if pair is None else pair_notes(pair))]))
