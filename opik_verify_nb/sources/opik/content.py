"""What an Opik item's data and a task's output mean, in whichever form they were saved."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.content import AS_STORED
from opik_verify_nb.sources.values import content_text, data_frame, text_array

INPUT_FIELDS = ("input", "question", "user_input", "query", "prompt")
EXPECTED_FIELDS = ("expected_output", "expected", "expected_answer", "reference", "ground_truth")


def item_content(contents: Sequence[Mapping[str, Any]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split items' data into a frame of `input` and `expected`, and one of all other fields.

    An item with none of `INPUT_FIELDS` shows all its data as its input.
    """
    inputs, expected, others = [], [], []
    for content in contents:
        rest = dict(content)
        given = _take(rest, INPUT_FIELDS)
        expected.append(_take(rest, EXPECTED_FIELDS))
        inputs.append(content_text(rest or None) if given is None else given)
        others.append(rest)
    columns = {"input": text_array(inputs), "expected": text_array(expected)}
    return pd.DataFrame(columns, copy=False), data_frame(others)


def _take(content: dict[str, Any], names: tuple[str, ...]) -> str | None:
    for name in names:
        if content.get(name) is not None:
            return content_text(content.pop(name))
    return None


def task_input(stored: Mapping[str, Any], given: Any) -> str:
    """The fields in which a run's input is not the item as stored, or else `AS_STORED`.

    A test suite run on an old version is stamped with the latest, and only its input shows that.
    But the SDK logs the very dict that it hands to the task, so what a task adds to it (retrieved
    context, a reply appended to the messages) is the application's doing and does not count.
    """
    if not isinstance(given, dict) or stored.items() <= given.items():
        return AS_STORED
    other = {
        name: given.get(name)
        for name, value in stored.items()
        if name not in _NOT_GIVEN and not _holds(given.get(name), value)
    }
    return str(content_text(other)) if other else AS_STORED


# The SDK keeps data fields with these names from the task.
_NOT_GIVEN = {
    "id",
    "trace_id",
    "span_id",
    "source",
    "description",
    "evaluators",
    "execution_policy",
}


def _holds(given: Any, stored: Any) -> bool:
    if given == stored:
        return True
    if isinstance(given, dict) and isinstance(stored, dict):
        return all(_holds(given.get(name), value) for name, value in stored.items())
    if isinstance(given, list) and isinstance(stored, list):
        remaining = iter(given)
        return all(any(_holds(entry, value) for entry in remaining) for value in stored)
    # The SDK moves long base64 text out of a trace, under a name that differs for every run.
    return isinstance(given, str) and "[input-attachment-" in given
