"""What a suite's version and an experiment's record say should have been run."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from opik_verify_nb.sources.opik.wire import (
    TEST_SUITE,
    ExecutionPolicy,
    Record,
    Version,
    assertion_texts,
)

RESUME_KEY = "_opik_resume"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What one experiment set out to do.

    Attributes:
        items_total: How many items, unless it ran a subset of unknown size.
        assertions: The suite-level assertions; None where they could not be read.
        policy: For runs that carry no policy of their own.
        resumable: Whether `evaluate_resume` may have made up for runs that did not finish.
        trials_uncounted: Whether `evaluate` ran it with no record of its `trial_count`, as SDK
            1.10 does. All of an item's trials must pass there too.
        subset: Whether it records that it ran chosen items only.
        version_is_sure: False where the items may have read otherwise when they were run.
    """

    items_total: int | None = None
    assertions: tuple[str, ...] | None = ()
    policy: ExecutionPolicy | None = None
    resumable: bool = False
    trials_uncounted: bool = False
    subset: bool = False
    version_is_sure: bool = False


class _Resume(msgspec.Struct):
    resumable: bool = False
    default_runs_per_item: int | None = None
    dataset_filter_string: str | None = None
    nb_samples: int | None = None
    requires_local_checkpoint: bool = False


def config_of(record: Record) -> dict[str, Any]:
    """The user's own config, without what `record` and the SDK keep there."""
    return {k: v for k, v in record.settings.items() if k not in ("verdict", RESUME_KEY)}


def plan_of(record: Record, history: list[Version]) -> Plan:
    """`history` is the experiment's version of the suite, then every earlier one, if known."""
    version = history[0] if history else record.dataset_version_summary or Version()
    if record.evaluation_method == TEST_SUITE:
        return Plan(
            items_total=version.items_total,
            assertions=tuple(assertion_texts(version.evaluators)) if history else None,
            policy=version.execution_policy,
            # `run_tests` stamps the latest version even on a run of an older one.
            version_is_sure=bool(history) and all(v.items_modified == 0 for v in history),
        )
    # `evaluate` ignores suite-level assertions and policy, and may run a subset.
    resume = _resume_state(record.settings.get(RESUME_KEY))
    subset = resume.dataset_filter_string or resume.requires_local_checkpoint
    total = version.items_total if resume.resumable and not subset else None
    return Plan(
        items_total=total and min(total, resume.nb_samples or total),
        policy=ExecutionPolicy(resume.default_runs_per_item, resume.default_runs_per_item),
        resumable=resume.resumable,
        trials_uncounted=resume.default_runs_per_item is None,
        subset=bool(subset or resume.nb_samples),
        version_is_sure=record.dataset_version_id is not None,
    )


def _resume_state(written: Any) -> _Resume:
    with suppress(msgspec.DecodeError, TypeError):
        return msgspec.json.decode(written, type=_Resume)
    return _Resume()
