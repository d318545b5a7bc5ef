"""Items, runs and evaluations as either Langfuse reader finds them, and the Experiment of them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.content import case_id, content_sha256
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.langfuse import links
from opik_verify_nb.sources.values import as_text, data_frame


@dataclass(frozen=True, kw_only=True)
class Item:
    """One item.

    Attributes:
        content: Its fields in the API's spelling: `input`, `expectedOutput`, `metadata`, `id`.
        exact: Whether these are the original values, and not what a trace kept of them.
        runs: How many runs it should have, where the dataset is known.
    """

    id: str
    content: Mapping[str, Any]
    exact: bool = True
    runs: int | None = None


class Evaluation(NamedTuple):
    """One evaluator's result. `routine` is False for one that only some items get."""

    name: str
    value: Any
    data_type: str | None = None
    comment: str | None = None
    routine: bool = True


class Failure(NamedTuple):
    """One call of an evaluator that left no result."""

    evaluator: str
    why: str


@dataclass(frozen=True, kw_only=True)
class Run:
    """One run of the item with the id `item_id`."""

    item_id: str
    output: Any = None
    error: str | None = None
    state_unknown: bool = False
    duration_ms: float | None = None
    cost: float | None = None
    trace_id: str | None = None
    attempts: int | None = None
    evaluations: Sequence[Evaluation] = ()


def assemble(
    info: Info,
    items: Sequence[Item],
    runs: Sequence[Run],
    failures: Sequence[Failure],
    project_url: str | None,
) -> Experiment:
    """The Experiment, with the settings and links that hold for all of Langfuse."""
    hashes, hash_notes = _hashes(info.name, items)
    runs, failure_notes = _with_failures(info.name, runs, failures)
    checks, declared = _checks(runs)
    data = [_data(item.content) for item in items]
    notes = (*info.notes, *failure_notes, *hash_notes)
    info = replace(info, measured="task", data_is_content=True, notes=notes)
    if project_url and info.experiment_id:
        url = links.experiment_url(project_url, info.experiment_id)
        info = replace(info, url=url, compare_url=links.compare_url(project_url))
    tags = [
        (position, text(value))
        for position, fields in enumerate(data)
        for key, value in fields.items()
        if key.partition(".")[0] == "tags"  # a trace keeps metadata under dotted keys
    ]
    return build_experiment(
        info,
        items=pd.DataFrame(
            {
                "item_id": [text(item.id) for item in items],
                "input": [text(item.content.get("input")) for item in items],
                "expected": [text(item.content.get("expectedOutput")) for item in items],
                "content_sha256": hashes,
                "runs_per_item": [item.runs for item in items],
            },
            dtype=object,
        ),
        runs=_runs(items, runs, project_url),
        checks=checks,
        data=data_frame(data),
        tags=pd.DataFrame(tags, columns=["item", "tags"]),
        declared=pd.DataFrame({"item": -1, "check": declared}),
    )


def text(value: Any) -> str | None:
    """`as_text` for whatever a task or a dataset may hold, JSON or not."""
    try:
        written = as_text(value)
    except (TypeError, ValueError, RecursionError):
        return ascii(value)
    return written and written.encode("utf-8", "backslashreplace").decode()


def parsed(value: Any) -> Any:
    """The dict or list that a trace keeps as JSON text; any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def timestamp(moment: datetime) -> str:
    """A time as Langfuse writes it. Like the SDK, this takes a naive time as local."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _with_failures(
    name: str, runs: Sequence[Run], failures: Sequence[Failure]
) -> tuple[list[Run], list[str]]:
    """The runs with a missing result for each evaluator that failed on all of them, and notes.

    Such an evaluator left no score whose absence from other runs would show. Failures are
    counted, since a success under the same name may be another evaluator's: lambdas share one.
    """
    judged = sum(not run.error for run in runs)
    counts, causes = Counter(failure.evaluator for failure in failures), dict(failures)
    broken = [
        Evaluation(evaluator, None, comment=f"It failed on every run, as here: {causes[evaluator]}")
        for evaluator, count in counts.items()
        if count >= judged
    ]
    notes = [
        f"{name}: the evaluator {evaluator} gave no result on {count:,} of its calls."
        for evaluator, count in sorted(counts.items())
    ]
    return [
        run if run.error or not broken else replace(run, evaluations=[*run.evaluations, *broken])
        for run in runs
    ], notes


def _hashes(name: str, items: Sequence[Item]) -> tuple[list[str | None], list[str]]:
    hashes: list[str | None] = [None] * len(items)
    refusals: Counter[str] = Counter()
    for position, item in enumerate(items):
        if item.exact:
            try:
                case_id(item.content)
                hashes[position] = content_sha256(item.content)
            except VerifyError as refusal:
                refusals[refusal.redacted] += 1
    return hashes, [
        f"{name}: {count:,} of {len(items):,} items have no content hash, which only the case "
        f"policy needs. {reason}"
        for reason, count in refusals.items()
    ]


def _data(content: Mapping[str, Any]) -> dict[str, Any]:
    """An item's metadata, with any other keys that a local item has."""
    metadata = content.get("metadata")
    if not isinstance(metadata, Mapping):
        metadata = {} if metadata is None else {"metadata": metadata}
    standard = {"id", "input", "expectedOutput", "metadata"}
    fields = {**{key: content[key] for key in content if key not in standard}, **metadata}
    return {str(text(key)): _storable(value) for key, value in fields.items()}


def _storable(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float):
        return value
    return parsed(text(value)) if isinstance(value, dict) else text(value)


def _runs(items: Sequence[Item], runs: Sequence[Run], project_url: str | None) -> pd.DataFrame:
    position = {item.id: number for number, item in enumerate(items)}
    # Runs started inside the user's own span share its trace, and are not copies for that.
    traced = Counter(run.trace_id for run in runs)
    frame = pd.DataFrame(
        {
            "item": [position[run.item_id] for run in runs],
            "output": [text(run.output) for run in runs],
            "error": [text(run.error) for run in runs],
            "state_unknown": [run.state_unknown for run in runs],
            "duration_ms": [run.duration_ms for run in runs],
            "cost": [run.cost for run in runs],
            "trace_id": [run.trace_id if traced[run.trace_id] == 1 else None for run in runs],
            "trace_url": [
                project_url and run.trace_id and links.trace_url(project_url, run.trace_id)
                for run in runs
            ],
        },
        dtype=object,
    )
    if any(run.attempts for run in runs):
        frame["attempts"] = pd.array([run.attempts for run in runs], dtype="Int64")
    return frame


def _checks(runs: Sequence[Run]) -> tuple[pd.DataFrame, list[str]]:
    """A row per evaluation, and the names of those that every item owes.

    The SDK calls each evaluator on each item and keeps nothing of a call that failed. So a
    boolean evaluation that an item lacks is a missing result, even where both sides lack it.
    So is one that never has a value, since nothing shows that it is a mere score.
    """
    found = [(row, each) for row, run in enumerate(runs) for each in run.evaluations]
    valued = {each.name for _, each in found if each.value is not None}
    boolean = {each.name for _, each in found if _is_boolean(each) or each.name not in valued}
    declared = {each.name for _, each in found if each.routine and each.name in boolean}
    rows = []
    for row, each in found:
        value = _number(each)
        passed = value == 1 if _is_boolean(each) and value in (0, 1) else None
        exact = str(each.value) if value is not None and isinstance(each.value, Decimal) else None
        said = [each.value if isinstance(each.value, str) else None, text(each.comment)]
        reason = text(": ".join(filter(None, said))) or None
        rows.append((row, str(each.name), each.name not in boolean, passed, value, exact, reason))
    columns = ["row", "check", "is_score", "passed", "value", "exact", "reason"]
    return pd.DataFrame(rows, columns=columns, dtype=object), sorted(map(str, declared))


def _is_boolean(evaluation: Evaluation) -> bool:
    if evaluation.data_type is None:
        return isinstance(evaluation.value, bool | np.bool_)
    return evaluation.data_type == "BOOLEAN"


def _number(evaluation: Evaluation) -> float | None:
    """The value, unless it is a label: "1" and a category's code are not scores."""
    numeric = evaluation.data_type in (None, "NUMERIC", "BOOLEAN")
    if numeric and isinstance(evaluation.value, Real | Decimal | np.bool_):
        return float(evaluation.value)
    return None
