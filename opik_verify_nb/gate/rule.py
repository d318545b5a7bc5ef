"""What a policy is to the engine: ordered rules, what each failure implies, and a precedence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import pandas as pd

from opik_verify_nb.evidence.comparison import Comparison, Scoring
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate.criterion import Criterion
from opik_verify_nb.gate.margin import Margin, plain_margin
from opik_verify_nb.gate.trials import Statuses, Trials

HOLD, INSUFFICIENT, REVIEW, SHIP = "hold", "insufficient_evidence", "needs_review", "ship"


@dataclass(frozen=True)
class Only:
    """A fact that is required only where it could matter: always, never, or on some items."""

    fact: Fact
    where: Callable[[Comparison, Any], bool | pd.Series]


@dataclass(frozen=True)
class Rule:
    """A named criterion of a policy.

    Attributes:
        evaluate: The criterion, from a comparison and the policy.
        on_failure: The status that its failure implies; `None` if it never gates.
        requires: What the source must show for it to pass. `decide` enforces that.
        enabled: Whether the policy asks for it. If not, it requires nothing.
        margin: How far it is from its limit, from the criterion, the comparison and the policy.
        simulate: In which simulated trials it implies each status, from the trials and the policy.
            Without one, a stated chance names the rule as left out, unless it is `steady`.
        steady: Whether running the experiments again cannot change its result.
        keys: All the keys of the policy that it reads, so that a `what_if` on others need not
            evaluate it again. `None` stands for any.
    """

    name: str
    evaluate: Callable[[Comparison, Any], Criterion]
    on_failure: str | None
    requires: tuple[Fact | Only, ...] = ()
    enabled: Callable[[Any], object] = lambda policy: True
    margin: Callable[[Criterion, Comparison, Any], Margin] = plain_margin
    simulate: Callable[[Trials, Any], Statuses] | None = None
    steady: bool = False
    keys: tuple[str, ...] | None = None


class AnyPolicy(Protocol):
    """What `decide` and the views need of a policy."""

    @property
    def source(self) -> str:
        """`file`, `defaults` or `inline`."""

    @property
    def path(self) -> Path | None: ...

    @property
    def values(self) -> Mapping[str, Any]:
        """Every key, as JSON values."""

    @property
    def baseline_run_id(self) -> str | None: ...

    @property
    def scoring(self) -> Scoring: ...

    @property
    def rules(self) -> tuple[Rule, ...]: ...

    @property
    def precedence(self) -> tuple[str, ...]:
        """Its statuses, the one that outranks all others first and the passing one last."""

    @property
    def undecided(self) -> str:
        """The status that a criterion implies when it cannot be evaluated."""

    @property
    def redacts(self) -> bool:
        """Whether its reports leave out content unless told otherwise."""

    @property
    def discounts_crashes(self) -> bool:
        """Whether its rules must also pass without the items on which the baseline crashed."""

    @property
    def beyond_what_if(self) -> tuple[str, ...]:
        """The arguments of `what_if` that it refuses."""

    def prepare(self, pair: Pair) -> Pair:
        """The pair with the items and names that its rules expect; the same one if it has them."""

    def check(self, pair: Pair) -> None:
        """Raise a `VerifyError` if the policy cannot be applied to this pair."""

    def examine(self, comparison: Comparison) -> Comparison:
        """The comparison with whatever else its rules share, worked out once."""

    def counted(self, comparison: Comparison) -> pd.Series:
        """A mask of `items`: the regressions that count."""

    def changed(self, **values: Any) -> Self:
        """The policy with other values."""

    def to_yaml(self) -> str: ...

    def save(self, path: str | Path | None = None, *, overwrite: bool = False) -> Path: ...
