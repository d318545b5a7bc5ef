"""A Guardian receipt: its envelope, and each of its two runs as an Experiment."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, positions
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.evidence.grading import Evaluator, in_range
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import original
from opik_verify_nb.guardian.document import parse_json
from opik_verify_nb.guardian.error_codes import MAX_BYTES, MAX_EVALUATIONS, MAX_ROWS, refusal
from opik_verify_nb.guardian.values import (
    ObjectList,
    is_id,
    is_list,
    read_id,
    read_number,
    text_or_none,
    text_values,
)

ReceiptSource = str | os.PathLike[str] | bytes | IO[Any]

_NAME = "The receipt"
_STATES = ("ok", "error", "unknown")
_NUMBERS = (float, int)
_CRASHED = "The receipt records the task's state as an error."
_NOT_AN_OBJECT = object()


@dataclass(frozen=True)
class Evaluations:
    """The `name` and `value` of every evaluation in a receipt, as two columns.

    They are most of its objects. Letting each go during the parse saves memory and time.
    """

    names: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)

    def collect(self, entries: Any) -> Any:
        """Add a row's list of evaluations, and give their range. Any other value stays as it is."""
        if not isinstance(entries, list):
            return entries
        start = len(self.names)
        for entry in entries:
            is_object = isinstance(entry, dict)
            self.names.append(entry.get("name") if is_object else _NOT_AN_OBJECT)
            self.values.append(entry.get("value") if is_object else None)
        return range(start, len(self.names))


@dataclass(frozen=True)
class Receipt:
    """A parsed receipt. In `document`, each list of `evaluations` is a range of `evaluations`."""

    document: Mapping[str, Any]
    evaluations: Evaluations


def read_content(source: ReceiptSource) -> bytes:
    """The bytes of a path or a stream. No more than the limit is read."""
    try:
        if isinstance(source, str | os.PathLike):
            with user_path(source).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        elif isinstance(source, bytes):
            content = source
        elif hasattr(source, "read"):
            content = getattr(source, "buffer", source).read(MAX_BYTES + 1)
        else:
            message = f"A value of type {type(source).__name__} is not a receipt."
            raise VerifyError("unreadable-or-invalid-json", message, "Pass a path, or JSON bytes.")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it cannot be opened"
        raise refusal("unreadable-or-invalid-json", f"{_NAME} ({cause})") from None
    if len(content) > MAX_BYTES:
        raise refusal("input-too-large", _NAME)
    return content.encode("utf-8", "surrogatepass") if isinstance(content, str) else content


def parse_receipt(content: bytes) -> Receipt:
    """A receipt of a known schema, whose `policy` is an object."""
    evaluations = Evaluations()
    receipt = parse_json(content, _NAME, ("evaluations", evaluations.collect))
    version = receipt.get("schema_version") if isinstance(receipt, dict) else None
    if type(version) is not int or version != 1:
        raise refusal("unsupported-receipt-schema", _NAME)
    if not isinstance(receipt.get("policy"), dict):
        raise refusal("missing-policy", "`policy`")
    return Receipt(receipt, evaluations)


def read_run(
    receipt: Receipt, side: str, case_ids: pd.Series, evaluators: Sequence[Evaluator]
) -> Experiment:
    """One side of a receipt. Only the results for `case_ids` and `evaluators` are read.

    Raises:
        VerifyError: The first fault, in the order of the file's rows.
    """
    run = receipt.document.get(side)
    if not isinstance(run, dict):
        raise refusal("missing-run-receipt", f"`{side}`")
    info = _info(run, side)
    if not is_list(run.get("cases"), 0, MAX_ROWS):
        raise refusal("invalid-case-results", f"`{side}.cases`")

    cases = ObjectList(run["cases"], f"{side}.cases", "invalid-case-result")
    ids = cases.unique_ids("case_id", "duplicate-result-case")
    listed = (positions(ids, case_ids) >= 0).tolist()

    def column(key: str, unlisted: Any) -> list[Any]:
        return [
            row.get(key) if read else unlisted
            for row, read in zip(cases.rows, listed, strict=False)
        ]

    states = column("task_state", "unknown")
    cases.require(map(_STATES.__contains__, states), "invalid-task-state", "task_state")
    ranges = column("evaluations", range(0))
    sound = (isinstance(each, range) and len(each) <= MAX_EVALUATIONS for each in ranges)
    cases.require(sound, "invalid-evaluations", "evaluations")
    checks = _checks(cases, ranges[: len(cases)], receipt.evaluations, evaluators)
    cases.finish()

    state = np.array(states, object)
    hashes = text_values(cases.column("content_sha256"))
    runs = {
        "item_id": ids,
        "error": pd.array([_CRASHED], TEXT).take(
            np.where(state == "error", 0, -1), allow_fill=True
        ),
        "state_unknown": state == "unknown",
    }
    items = pd.DataFrame({"item_id": ids, "content_sha256": hashes})
    return build_experiment(info, items=items, runs=pd.DataFrame(runs), checks=checks)


def _info(run: Mapping[str, Any], side: str) -> Info:
    run_id = read_id(run.get("run_id"), f"`{side}.run_id`")
    if not isinstance(versions := run.get("evaluator_versions"), dict):
        raise refusal("missing-evaluator-versions", f"`{side}.evaluator_versions`")
    return Info(
        name=run_id,
        source="receipt",
        experiment_id=run_id,
        project_id=text_or_none(run.get("project_id")),
        suite_id=text_or_none(run.get("dataset_id")),
        suite_version=text_or_none(run.get("dataset_version")),
        application_ref=text_or_none(run.get("application_ref")),
        evaluator_versions={
            text_or_none(name) or "": text
            for name, version in versions.items()
            if (text := text_or_none(version))
        },
        export_complete=run.get("export_complete") is True,
    )


def _checks(
    cases: ObjectList, ranges: list[range], written: Evaluations, evaluators: Sequence[Evaluator]
) -> pd.DataFrame:
    """The scores of the policy's evaluators. A fault is noted in `cases`."""
    places = list(chain.from_iterable(ranges))
    row = np.repeat(np.arange(len(ranges)), np.fromiter(map(len, ranges), np.int64))
    names = [written.names[place] for place in places]
    slots = {original(evaluator.name): slot for slot, evaluator in enumerate(evaluators)}
    slot = np.array([slots.get(n, -1) if isinstance(n, str) else -1 for n in names], np.int64)
    key = row * len(evaluators) + slot

    # A row's values are checked in the policy's order of evaluators, not in the file's.
    selected = np.flatnonzero(slot >= 0)
    selected = selected[np.argsort(key[selected], kind="stable")]
    repeats = selected[1:][np.diff(key[selected]) == 0].tolist()
    nameless = [at for at in np.flatnonzero(slot < 0).tolist() if not is_id(names[at])]
    if (first := min(repeats + nameless, default=None)) is not None:
        if slot[first] >= 0:
            cases.stop(row[first], "duplicate-selected-evaluation", "evaluations")
        elif names[first] is _NOT_AN_OBJECT:
            cases.stop(row[first], "invalid-evaluation", "evaluations")
        else:
            cases.stop(row[first], "invalid-identity", "evaluations[].name")
    selected = selected[row[selected] < len(cases)]
    scores, fault = _scores([written.values[places[at]] for at in selected.tolist()])

    row, slot = row[selected], slot[selected]
    if (outside := _first_outside(scores, slot[: len(scores)], evaluators)) is not None:
        cases.stop(row[outside], "score-outside-declared-range", "evaluations")
    elif fault:
        cases.stop(row[len(scores)], fault, "evaluations")
    known = pd.Index([evaluator.name for evaluator in evaluators], dtype=TEXT)
    check = pd.Categorical.from_codes(slot[: len(scores)], known)
    return scores.assign(row=row[: len(scores)], check=check, is_score=True)


def _scores(values: list[Any]) -> tuple[pd.DataFrame, str | None]:
    """`value` and `exact` of each score before the first that is no number, and that one's code."""
    # Numbers of an everyday size are valid, and exact as floats. Only the rest need a decimal.
    floats = np.array(
        [v if type(v) in _NUMBERS and (1e-50 < abs(v) < 1e15 or not v) else np.nan for v in values],
        float,
    )
    exact: list[str | None] = [None] * len(values)
    end, fault = len(values), None
    for at in np.flatnonzero(np.isnan(floats)).tolist():
        if values[at] is not None:
            try:
                exact[at] = text = str(read_number(values[at], ""))
            except VerifyError as error:
                end, fault = at, error.code
                break
            floats[at] = float(text)
    return pd.DataFrame({"value": floats[:end], "exact": pd.array(exact[:end], TEXT)}), fault


def _first_outside(scores: pd.DataFrame, slot: Ints, evaluators: Sequence[Evaluator]) -> int | None:
    outside = np.zeros(len(scores), bool)
    for number, evaluator in enumerate(evaluators):
        own = (slot == number) & scores["value"].notna().to_numpy()
        outside[own] = ~in_range(scores[own], evaluator)
    return int(outside.argmax()) if outside.any() else None
