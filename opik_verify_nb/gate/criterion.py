"""What a policy is to the engine: ordered criteria, what each failure implies, and a precedence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, Mask
from opik_verify_nb.evidence.comparison import Comparison, Scoring
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.schema import TEXT

# `reported` is for a figure that is shown among the criteria and never gates.
State = Literal["passed", "failed", "not_applicable", "not_evaluated", "reported"]
WHOLE_SUITE = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Criterion:
    """One criterion, evaluated. Its words quote no content, so `redact` can show them.

    Attributes:
        threshold: The policy's limit, as a JSON value.
        observed: What was measured, as a JSON value.
        limit: `threshold` in words.
        finding: `observed` in words that stand alone, such as `2 regressions`.
        note: The arithmetic, or why there is none.
        remedy: The next step, should this criterion decide the verdict.
        items: The items that account for it.
        review: Rows of `item` (or `WHOLE_SUITE`) and `why`, for a person to look at.
    """

    state: State
    threshold: Any = None
    observed: Any = None
    limit: str = ""
    finding: str
    note: str
    remedy: str = ""
    items: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    review: tuple[pd.DataFrame, ...] = ()

    @property
    def passed(self) -> bool | None:
        return {"passed": True, "failed": False}.get(self.state)


@dataclass(frozen=True)
class Rule:
    """A named criterion of a policy, and the status that its failure implies."""

    name: str
    evaluate: Callable[[Comparison, Any], Criterion]
    on_failure: str | None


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
    def beyond_what_if(self) -> tuple[str, ...]:
        """The arguments of `what_if` that it refuses."""

    def prepare(self, pair: Pair) -> Pair:
        """The pair with the items and names that its rules expect; the same one if it has them."""

    def check(self, pair: Pair) -> None:
        """Raise a `VerifyError` if the policy cannot be applied to this pair."""

    def safety(self, pair: Pair) -> Mask:
        """The items on which nothing may be excused."""

    def counted(self, comparison: Comparison) -> Mask:
        """The regressions that count."""

    def changed(self, **values: Any) -> Self:
        """The policy with other values."""

    def to_yaml(self) -> str: ...

    def save(self, path: str | Path | None = None, *, overwrite: bool = False) -> Path: ...


def verdict_of(met: bool) -> State:
    return "passed" if met else "failed"


def to_review(items: Ints | int, why: pd.Series | str) -> pd.DataFrame:
    """Review rows: some items, or `WHOLE_SUITE`, each with a sentence."""
    rows = pd.DataFrame({"item": np.atleast_1d(items).astype(np.int64)})
    return rows.assign(why=why if isinstance(why, str) else why.array).astype({"why": TEXT})
