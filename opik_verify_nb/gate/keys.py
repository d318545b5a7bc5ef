"""The release policy's keys, each declared once. `docs/policy.md` explains them."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.grading import Evaluator
from opik_verify_nb.gate import key_values as kinds
from opik_verify_nb.gate.key_kinds import Choice, Key, Names, Slider, key, plain

OUTCOMES, BUDGETS, EVIDENCE, SCORES = "Outcomes", "Latency and cost", "Evidence", "Scores"
_LIMIT = Slider(high=lambda _: 1, step=0.01, off="no limit")


def _names(named: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (named,) if isinstance(named, str) else named or ()


def _baselines(comparison: Comparison) -> dict[str, str]:
    own = comparison.pair.baseline.experiment_id
    return {"": "any baseline"} | ({own: own} if own else {})


@dataclass(frozen=True, kw_only=True)
class Keys:
    """The values of a release policy, checked when it is made."""

    min_items: int = key(
        10,
        kinds.whole(0),
        heading=EVIDENCE,
        control=Slider(high=lambda c: len(c.items) + max(10, len(c.items) // 5)),
        in_opik=True,
    )
    max_regressions: int | None = key(
        0,
        kinds.or_null(kinds.whole(0)),
        heading=OUTCOMES,
        control=Slider(high=lambda c: max(10, int(c.regressed.sum()) + 2), off="no limit"),
        in_opik=True,
    )
    pass_rate: float | Literal["not_below_baseline"] = key(
        kinds.RELATIVE,
        kinds.PASS_RATE,
        heading=OUTCOMES,
        control=Slider(
            high=lambda _: 1, step=0.01, off="not below the baseline", off_value=kinds.RELATIVE
        ),
        in_opik=True,
    )
    safety_tags: tuple[str, ...] = key(
        ("safety",), kinds.TAGS, heading=OUTCOMES, control=Names("tags"), in_opik=True
    )
    subgroup_key: str | tuple[str, ...] | None = key(
        None, kinds.NAMES, heading=OUTCOMES, control=Names("fields"), in_opik=True
    )
    latency_p90_max_increase: float | None = key(
        0.25, kinds.INCREASE, heading=BUDGETS, control=_LIMIT, in_opik=True
    )
    cost_per_item_max_increase: float | None = key(
        0.25, kinds.INCREASE, heading=BUDGETS, control=_LIMIT, in_opik=True
    )
    flaky_policy: Literal["exclude", "count"] = key(
        "exclude", kinds.word("exclude", "count"), heading=OUTCOMES, in_opik=True
    )
    judge_validated: bool = key(False, kinds.flag(False), heading=EVIDENCE, in_opik=True)
    # What the checks are is a fact about the suite, so the explorer has no control for it.
    judge: Literal["model", "none"] = key("model", kinds.word("model", "none"), control=None)
    judge_labels: str | tuple[str, ...] | None = key(None, kinds.NAMES)
    max_drop: float | None = key(
        None,
        kinds.SHARE,
        heading=OUTCOMES,
        control=Slider(high=lambda _: 0.5, step=0.005, off="no tolerance", start=0.05),
    )
    max_missing: int = key(
        0,
        kinds.whole(0),
        heading=EVIDENCE,
        control=Slider(high=lambda c: max(10, int(c.missing.sum()) + 2)),
    )
    subgroup_min_items: int = key(
        1,
        kinds.whole(1),
        heading=OUTCOMES,
        control=Slider(low=1, high=lambda c: min(len(c.items), 100)),
    )
    review_unstable: bool = key(True, kinds.flag(True), heading=EVIDENCE)
    evaluators: tuple[Evaluator, ...] = key(
        (), kinds.EVALUATORS, heading=SCORES, control=Names("scores")
    )
    changed_items: Literal["block", "review"] = key(
        "block", kinds.word("block", "review"), heading=EVIDENCE
    )
    baseline_run_id: str | None = key(
        None, kinds.NAME, heading=EVIDENCE, control=Choice(_baselines)
    )

    def __post_init__(self) -> None:
        for name, declared in KEYS.items():
            object.__setattr__(self, name, declared.read(name, getattr(self, name)))

    @property
    def subgroup_keys(self) -> tuple[str, ...]:
        return _names(self.subgroup_key)

    @property
    def label_names(self) -> tuple[str, ...]:
        return _names(self.judge_labels)

    @property
    def values(self) -> dict[str, Any]:
        """Every key, as JSON values."""
        return {name: plain(getattr(self, name)) for name in KEYS}


KEYS: dict[str, Key] = {field.name: field.metadata["key"] for field in fields(Keys)}
