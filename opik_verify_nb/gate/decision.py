"""The one function that decides, for every policy, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import pandas as pd

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.comparison import Comparison, compare
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate import findings
from opik_verify_nb.gate.criterion import WHOLE_SUITE, AnyPolicy, Criterion, to_review

BLOCKED = "blocked"


@dataclass(frozen=True)
class Caveat:
    """A doubt about whether these are the right two experiments. It bars a passing verdict."""

    reason: str
    next_step: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Decision:
    """A verdict as data. The frames are whole: views leave out content under `redact`.

    Attributes:
        policy: `None` if it could not be read.
        pair: `None` if the experiments could not be read.
        comparison: `None` if blocked.
        criteria: By name, in the policy's order; none if blocked.
        error: Why it is blocked.
        context: Sentences on how the pair was chosen.
        real: The real decision, if this one is hypothetical.
        supposed: What a hypothetical decision changed, by `what_if` argument.
        input_sha256: The hash of the receipt that held the policy and both experiments.
    """

    status: str = BLOCKED
    policy: AnyPolicy | None = None
    pair: Pair | None = None
    comparison: Comparison | None = None
    criteria: Mapping[str, Criterion] = field(default_factory=dict)
    error: VerifyError | None = None
    context: tuple[str, ...] = ()
    caveat: Caveat | None = None
    redact: bool = False
    recorded: bool = False
    real: "Decision | None" = None
    supposed: Mapping[str, Any] = field(default_factory=dict)
    input_sha256: str | None = None

    @property
    def hypothetical(self) -> bool:
        return self.real is not None

    @property
    def passing(self) -> bool:
        """Whether the status is the policy's best, hypothetical or not."""
        return self.policy is not None and self.status == self.policy.precedence[-1]

    @property
    def withheld(self) -> bool:
        """Whether aggregate figures are withheld: missing evidence outranks every other status."""
        policy = self.policy
        return policy is not None and self.status == policy.undecided == policy.precedence[0]

    @property
    def aggregable(self) -> Comparison | None:
        """The comparison, if rates and tests over it may be shown."""
        return None if self.withheld else self.comparison

    @property
    def exit_code(self) -> int:
        return 2 if self.error else int(self.hypothetical or not self.passing)

    @property
    def applied(self) -> tuple[Comparison, AnyPolicy]:
        """The comparison and the policy of a decision that is not blocked."""
        if self.comparison is None or self.policy is None:
            message = f"The verdict is blocked. {self.reason}"
            raise VerifyError(BLOCKED, message, self.next_step)
        return self.comparison, self.policy

    @cached_property
    def implied(self) -> dict[str, str]:
        """The status that each unmet criterion implies."""
        return _implied(self.policy, self.criteria) if self.policy and self.criteria else {}

    @property
    def deciding(self) -> list[str]:
        """The criteria that gave the status."""
        names = [name for name, status in self.implied.items() if status == self.status]
        if self.withheld:
            # The others were left unevaluated because of these.
            return [name for name in names if self.criteria[name].state == "failed"]
        # Missing evidence comes first: supplying it may change everything else.
        return sorted(names, key=lambda name: self.criteria[name].state != "not_evaluated")

    @property
    def reason(self) -> str:
        """Why the status is what it is, in a line."""
        if self.error:
            return self.error.redacted if self.redact else self.error.message
        reasons = [self.criteria[name].finding for name in self.deciding]
        if self.caveat:
            reasons.insert(0, self.caveat.reason)
        return "; ".join(dict.fromkeys(reasons)) or "every criterion that applies is met"

    @property
    def next_step(self) -> str:
        if self.error:
            return self.error.next_step
        if self.hypothetical and self.passing:
            return "This is not a verdict. Only `verify`, under a reviewed policy, gives one."
        if self.caveat and self.policy and self.status == self.policy.undecided:
            return self.caveat.next_step
        if self.deciding:
            first = "safety" if "safety" in self.deciding else self.deciding[0]
            return self.criteria[first].remedy
        return "Attach this report to the release review."

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What a reviewer should know about the evidence, beside the criteria."""
        return tuple(dict.fromkeys([*self.context, *(findings.notes(self.pair))]))

    @property
    def compare_url(self) -> str | None:
        if self.pair is None:
            return None
        before, after = (experiment.info for experiment in self.pair.experiments)
        template = after.compare_url
        if not template or not before.experiment_id or not after.experiment_id:
            return None
        if not before.compare_url or before.server != after.server:
            return None
        link = template.replace("{baseline}", quote(before.experiment_id, safe=""))
        return link.replace("{candidate}", quote(after.experiment_id, safe=""))

    @cached_property
    def safety(self) -> Mask:
        comparison, policy = self.applied
        return policy.safety(comparison.pair)

    @cached_property
    def counted(self) -> Mask:
        comparison, policy = self.applied
        return policy.counted(comparison)

    @cached_property
    def regressions(self) -> pd.DataFrame:
        """The regressions that count and every safety regression, safety first, by `item`."""
        return findings.regressions(self.applied[0], self.counted, self.safety)

    @cached_property
    def flaky(self) -> pd.DataFrame:
        """The flaky items, regressions first, by `item`."""
        return findings.flaky(self.applied[0])

    @cached_property
    def missing(self) -> pd.DataFrame:
        """The items without a result, and why, by `item`."""
        return findings.missing(self.applied[0], self.safety)

    @cached_property
    def review_items(self) -> pd.DataFrame:
        """What a person should look at, by `item`; `WHOLE_SUITE` has a null id."""
        rows = []
        if self.caveat:
            why = f"{self.caveat.reason[0].upper()}{self.caveat.reason[1:]}."
            rows.append(to_review(WHOLE_SUITE, why))
        for name, criterion in self.criteria.items():
            if criterion.state == "not_evaluated":
                rows.append(to_review(WHOLE_SUITE, f"{name} was not evaluated. {criterion.note}"))
            rows += criterion.review
        return findings.review_items(self.applied[0], rows)


def decide(case: Decision, scoring_changes: Mapping[str, Any] | None = None) -> Decision:
    """Apply `case.policy` to `case.pair`. A comparison that `case` holds is reused if it fits."""
    policy, pair, comparison = case.policy, case.pair, case.comparison
    if policy is None or pair is None:
        return case
    pair = policy.prepare(pair)
    case = replace(case, pair=pair)
    try:
        if fixed := [key for key in policy.beyond_what_if if key in case.supposed]:
            raise not_supposable(fixed[0])
        policy.check(pair)
    except VerifyError as error:
        return block(case, error)
    scoring = replace(policy.scoring, **(scoring_changes or {}))
    if comparison is None or comparison.pair is not pair or comparison.scoring != scoring:
        comparison = compare(pair, scoring)
    criteria = {rule.name: rule.evaluate(comparison, policy) for rule in policy.rules}
    statuses = {*_implied(policy, criteria).values(), policy.precedence[-1]}
    if case.caveat:
        statuses.add(policy.undecided)
    status = min(statuses, key=policy.precedence.index)
    return replace(case, status=status, comparison=comparison, criteria=criteria, error=None)


def block(case: Decision, error: VerifyError) -> Decision:
    """The same case, blocked."""
    return replace(case, status=BLOCKED, comparison=None, criteria={}, error=error)


def not_supposable(key: str) -> VerifyError:
    message = f"`{key}` cannot be supposed: a case policy takes each reviewed case at its worst."
    return VerifyError("bad_policy", message, "Verify again under a changed policy file.")


def _implied(policy: AnyPolicy, criteria: Mapping[str, Criterion]) -> dict[str, str]:
    implied = {}
    for rule in policy.rules:
        state = criteria[rule.name].state
        if state == "failed" and rule.on_failure:
            implied[rule.name] = rule.on_failure
        elif state == "not_evaluated":
            implied[rule.name] = policy.undecided
    return implied
