"""What Opik's offline forms share on their way to the assembler."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.opik.assemble import assemble
from opik_verify_nb.sources.opik.collect import collect
from opik_verify_nb.sources.opik.versions import Plan
from opik_verify_nb.sources.opik.wire import Row


def offline_experiment(
    info: Info,
    rows: Sequence[Row],
    *,
    plan: Plan | None = None,
    trace_url: Callable[[pd.Series], pd.Series] | None = None,
    inputs_seen: bool = False,
) -> Experiment:
    """The Experiment that `rows` hold, with the gaps of every offline form.

    Args:
        info: The experiment's identity.
        rows: The items, whose runs it takes out of them. A run without a trace has "" as its id.
        plan: The policy for runs that carry none.
        trace_url: Makes links from trace ids.
        inputs_seen: Whether the form shows what each task was really given.

    Raises:
        VerifyError: There is no row, or runs contradict each other.
    """
    if not rows:
        raise VerifyError(
            "unreadable_source", f"{info.name} holds no item.", "Run or export it again."
        )
    # The server's order. The SDK lists items as its threads finish them.
    rows = sorted(rows, key=lambda row: row.id, reverse=True)
    experiment = assemble(
        info, collect(rows, inputs_seen=inputs_seen), plan or Plan(), trace_url=trace_url
    )
    info = experiment.info
    if experiment.items["pass_threshold"].hasnans and not info.gap(Fact.THRESHOLDS):
        info = info.with_gaps(Gap(Fact.THRESHOLDS, Remedy.SUPPLY_SUITE_OR_THRESHOLD))
    gap = Gap(Fact.ITEM_TAGS, Remedy.SUPPLY_ITEM_TAGS, lost=False)
    return replace(experiment, info=info.with_gaps(gap))


def without_id(data: Mapping[str, Any] | None) -> dict[str, Any]:
    """An item's data without the id that the SDK adds to it."""
    return {name: value for name, value in (data or {}).items() if name != "id"}


def convert[T](value: Any, shape: type[T], label: str) -> T:
    """A JSON value as `shape`.

    Raises:
        VerifyError: It has another shape. The message gives the place and quotes no content.
    """
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise VerifyError(
            "unreadable_source",
            f"{label} is not as Opik wrote it: {error}.",
            "Use the file as it was saved, or export it again.",
        ) from None
