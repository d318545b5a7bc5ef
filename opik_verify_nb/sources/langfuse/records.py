"""Items, runs and evaluations as either Langfuse reader finds them, and the Experiment of them."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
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
from opik_verify_nb.evidence.text import original
from opik_verify_nb.sources.langfuse import links
from opik_verify_nb.sources.values import as_text, content_text, data_frame


@dataclass(frozen=True, kw_only=True)
class Item:
    """One item.

    Attributes:
        content: Its fields in the API's spelling: `input`, `expectedOutput`, `metadata`, `id`.
        exact: Whether these are the original values, and not what a trace kept of them.
        runs: How many runs it should have, where the dataset is known.
        traced_input: How its trace shows the input, for comparing two stored experiments.
        latest: Its fields as the dataset has them now, where they were read.
    """

    id: str
    content: Mapping[str, Any]
    exact: bool = True
    runs: int | None = None
    traced_input: str | None = None
    latest: Mapping[str, Any] | None = None


class Evaluation(NamedTuple):
    """One evaluator's result. With no value, it is a result that was due and is missing."""

    name: str
    value: Any
    data_type: str | None = None
    comment: str | None = None
    by_person: bool = False


@dataclass(frozen=True, kw_only=True)
class Run:
    """One run of the item with the id `item_id`."""

    item_id: str
    output: Any = None
    error: str | None = None
    state_unknown: bool = False
    duration_ms: float | None = None
    cost: float | None = None
    unpriced: bool = False
    trace_id: str | None = None
    attempts: int | None = None
    evaluations: Sequence[Evaluation] = ()


def assemble(
    info: Info, items: Sequence[Item], runs: Sequence[Run], project_url: str | None
) -> Experiment:
    """The Experiment, with the settings and links that hold for all of Langfuse."""
    hashes, hash_notes = _hashes(info.name, items)
    info = replace(info, name=text(info.name) or "", measured="task", data_is_content=True)
    info = replace(info, notes=tuple(str(text(note)) for note in (*info.notes, *hash_notes)))
    if project_url and info.experiment_id:
        url = links.experiment_url(project_url, info.experiment_id)
        compare, item = links.compare_url(project_url), links.item_url(project_url)
        info = replace(info, url=url, compare_url=compare, item_url=item)
    ids = [text(item.id) for item in items]
    data = [_data(item.content) for item in items]
    latest = [_data(item.latest or item.content) for item in items]
    tags = [
        (item_id, text(value))
        for item_id, fields in zip(ids, data, strict=True)
        for key, value in fields.items()
        if key.partition(".")[0] == "tags"  # a trace keeps metadata under dotted keys
    ]
    return build_experiment(
        info,
        items=pd.DataFrame(
            {
                "item_id": ids,
                "input": [shown(item.content.get("input")) for item in items],
                "expected": [shown(item.content.get("expectedOutput")) for item in items],
                "task_input": [item.traced_input for item in items],
                "content_sha256": hashes,
                "runs_per_item": [item.runs for item in items],
            },
            dtype=object,
        ),
        runs=_runs(runs, project_url),
        checks=_checks(runs),
        data=data_frame(data),
        latest=None if latest == data else data_frame(latest),
        tags=pd.DataFrame(tags, columns=["item_id", "tags"]),
    )


def missing_results(names: Collection[str], why: str) -> list[Evaluation]:
    return [Evaluation(name, None, comment=why) for name in sorted(names)]


def failure_notes(name: str, failures: Counter[str]) -> list[str]:
    """Sentences on how often each evaluator raised."""
    return [
        f"{name}: the evaluator {evaluator} gave no result on {count:,} of its calls."
        for evaluator, count in sorted(failures.items())
    ]


def with_run_scores(info: Info, evaluations: Sequence[Evaluation]) -> Info:
    """With the scores of the run as a whole. Of two with one name, the later counts."""
    numbers = {each.name: _number(each) for each in evaluations}
    scores = {name: n for name, n in numbers.items() if n is not None and math.isfinite(n)}
    if others := sorted(numbers.keys() - scores.keys()):
        note = f"{info.name}: run-level evaluations with no number: {', '.join(others)}."
        info = info.with_notes(note)
    return replace(info, scores={str(text(name)): n for name, n in scores.items()})


def is_boolean(evaluation: Evaluation) -> bool:
    if evaluation.data_type is None:
        return isinstance(evaluation.value, bool | np.bool_)
    return evaluation.data_type == "BOOLEAN"


def text(value: Any, write: Callable[[Any], str | None] = as_text) -> str | None:
    """Text for whatever a task or a dataset may hold, JSON or not."""
    try:
        return write(value)
    except TypeError, ValueError, RecursionError:
        return ascii(value)


def shown(value: Any) -> str | None:
    """An input or output, whole but for inline images. A model's reply is shown by its fields."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        value = value.model_dump()  # as the SDK traces it
    return text(value, content_text)


def parsed(value: Any) -> Any:
    """The dict or list that a trace keeps as JSON text; any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except ValueError, RecursionError:
            pass
    return value


def timestamp(moment: datetime) -> str:
    """A time as Langfuse writes it. Like the SDK, this takes a naive time as local."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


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
    return {str(key): _field(value) for key, value in fields.items()}


def _field(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool | int | float):
        return value
    written = shown(value)
    written = written and original(written)  # `data_frame` makes text storable itself
    return parsed(written) if isinstance(value, dict) else written


def _runs(runs: Sequence[Run], project_url: str | None) -> pd.DataFrame:
    # Runs started inside the user's own span share its trace, and are not copies for that.
    traced = Counter(run.trace_id for run in runs)
    frame = pd.DataFrame(
        {
            "item_id": [text(run.item_id) for run in runs],
            "output": [shown(run.output) for run in runs],
            "error": [text(run.error) for run in runs],
            "state_unknown": [run.state_unknown for run in runs],
            "duration_ms": [run.duration_ms for run in runs],
            "cost": [run.cost for run in runs],
            "unpriced": [run.unpriced for run in runs],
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


def _checks(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per evaluation.

    A name that never has a value is an assertion, since nothing shows that it is a mere score.
    """
    found = [(row, each) for row, run in enumerate(runs) for each in run.evaluations]
    # A person's score may have a judge's name and another type.
    valued = {(e.name, e.by_person) for _, e in found if e.value is not None}
    boolean = {(e.name, e.by_person) for _, e in found if is_boolean(e)}
    scores = valued - boolean
    rows = []
    for row, each in found:
        value, is_score = _number(each), (each.name, each.by_person) in scores
        passed = value == 1 if is_boolean(each) and value in (0, 1) else None
        exact = str(each.value) if value is not None and isinstance(each.value, Decimal) else None
        label = text(each.value) if is_score and _is_label(each) else None
        prose = text(each.value) if isinstance(each.value, str) and label is None else None
        reason = ": ".join(filter(None, (prose, text(each.comment)))) or None
        rows.append((row, text(str(each.name)), is_score, passed, value, exact, label, reason))
    columns = ["row", "check", "is_score", "passed", "value", "exact", "label", "reason"]
    people = [each.by_person for _, each in found]
    return pd.DataFrame(rows, columns=columns, dtype=object).assign(by_person=people)


def _is_label(evaluation: Evaluation) -> bool:
    if evaluation.data_type is None:
        return isinstance(evaluation.value, str)
    return evaluation.data_type == "CATEGORICAL"


def _number(evaluation: Evaluation) -> float | None:
    """The value, unless it is a label: "1" and a category's code are not scores."""
    numeric = evaluation.data_type in (None, "NUMERIC", "BOOLEAN")
    if numeric and isinstance(evaluation.value, Real | Decimal | np.bool_):
        return float(evaluation.value)
    return None
