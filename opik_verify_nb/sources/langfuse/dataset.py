"""The items of a stored experiment: what its dataset held, checked against what was traced."""

import base64
import binascii
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from opik_verify_nb.evidence.content import AS_STORED, MAX_NUMBER
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.langfuse.records import Item, parsed, shown
from opik_verify_nb.sources.langfuse.routes import DatasetItem, Summary, Task

ItemsAt = Callable[[datetime | None], list[DatasetItem]]

_DATA_URI = re.compile(r"data:[^,]*;base64,(.*)", re.DOTALL)
_MEDIA_REFERENCE = re.compile(r"@@@langfuseMedia:.*?\|id=([^|@]+).*@@@")
_MEDIA_ID_LENGTH = 22
# A version's `createdAt` is a few milliseconds later than the time from which it holds.
_JUST_BEFORE = timedelta(seconds=1)


def is_prompt_experiment(tasks: Sequence[Task]) -> bool:
    """Whether it was started in the UI. There, a row has its own item's version and a prompt."""
    return any(task.environment == "langfuse-prompt-experiment" for task in tasks)


def pinned_version(summary: Summary, tasks: Sequence[Task]) -> datetime | None:
    """The version of the dataset that the run was told to use."""
    if not is_prompt_experiment(tasks):
        return next((task.experiment_item_version for task in tasks), None)
    with suppress(ValueError):
        return datetime.fromisoformat(str((summary.metadata or {}).get("dataset_version")))
    return None


def traced_content(task: Task) -> dict[str, Any]:
    return {
        "input": parsed(task.input),
        "expectedOutput": parsed(task.expected_output),
        "metadata": task.experiment_item_metadata,
    }


def dataset_items(
    info: Info, summary: Summary, tasks: Sequence[Task], items_at: ItemsAt
) -> tuple[Info, list[Item]]:
    """The dataset's items, run or not. One that ran with other content keeps what it ran with."""
    version = pinned_version(summary, tasks)
    listed = {each.id: each for each in items_at(version or summary.start_time)}
    latest = {each.id: each.content for each in items_at(None)}
    ran = {task.experiment_item_id: task for task in tasks}
    known = {key: task for key, task in ran.items() if key in listed}
    prompts = is_prompt_experiment(tasks)
    other_input = {k for k, t in known.items() if not prompts and _differ(t.input, listed[k].input)}
    edited = {k for k, t in known.items() if _differ(t.expected_output, listed[k].expected_output)}
    if version is None and _was_edited([listed[key] for key in other_input], items_at):
        edited |= other_input

    items = []
    for key, each in listed.items():
        item = Item(id=key, content=each.content, runs=1, latest=latest.get(key))
        if key in known and not prompts:
            traced = shown(parsed(known[key].input)) if key in other_input else AS_STORED
            item = replace(item, traced_input=traced, exact=key not in other_input)
        if key in edited:
            content = each.content | {"expectedOutput": parsed(known[key].expected_output)}
            content |= {"input": parsed(known[key].input)} if key in other_input else {}
            item = replace(item, content=content, exact=False)
        items.append(item)
    strangers = [
        Item(id=key, content=traced_content(task), exact=False, latest=latest.get(key))
        for key, task in ran.items()
        if key not in listed
    ]

    info = replace(info, items_total=len(items) + len(strangers))
    if version is None and not prompts:
        info = info.with_notes(
            f"{info.name} recorded no dataset version, so it was checked against the dataset as "
            "it was when the run began."
        )
    if differing := len(edited | other_input):
        info = info.with_notes(
            f"{info.name}: the traces of {differing:,} of {info.items_total:,} items differ from "
            "the dataset in input or expected output (an edit, or masking). They have no content "
            "hash."
        )
    if strangers:
        gap = Gap(Fact.ITEMS, Remedy.RUN_ON_PINNED_DATASET, {"count": len(strangers)})
        info = replace(info, export_complete=False).with_gaps(gap)
    return info, [*items, *strangers]


def _was_edited(suspects: Sequence[DatasetItem], items_at: ItemsAt) -> bool:
    """Whether these items' traces may differ by an edit, and not only by a mask.

    A run can use items that were fetched before an edit. The edited ones were then written later
    than all the others that ran, so the history of the newest settles it.
    """
    if not suspects:
        return False
    newest = max(each.created_at for each in suspects)
    before = {each.id: each.input for each in items_at(newest - _JUST_BEFORE)}
    return any(before.get(each.id, each.input) != each.input for each in suspects)


def _differ(traced: Any, listed: Any) -> bool:
    return _as_traced(_decoded(traced)) != _as_traced(_decoded(listed))


def _decoded(value: Any) -> Any:
    """A trace holds text, so it cannot tell "1" from 1, or "" from None."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value


def _as_traced(value: Any) -> Any:
    """With what the SDK rewrites in one spelling: huge integers as text, and media by its id."""
    if isinstance(value, dict):
        return {key: _as_traced(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_as_traced(inner) for inner in value]
    if isinstance(value, int) and abs(value) > MAX_NUMBER:
        return str(value)
    if isinstance(value, str) and (reference := _MEDIA_REFERENCE.fullmatch(value)):
        return reference[1]
    if isinstance(value, str) and (uri := _DATA_URI.fullmatch(value)):
        with suppress(binascii.Error, ValueError):
            digest = hashlib.sha256(base64.b64decode(uri[1])).digest()
            return base64.urlsafe_b64encode(digest).decode()[:_MEDIA_ID_LENGTH]
    return value
