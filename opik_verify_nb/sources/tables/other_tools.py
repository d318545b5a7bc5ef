"""Logs of other evaluation tools, which are named in the refusal. The manual has their recipes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError

# What each is, its tool, and keys that its JSON document has.
_DOCUMENTS = (
    ("an Inspect log", "Inspect", {"eval", "plan", "status"}),
    ("a promptfoo results file", "promptfoo", {"evalId", "results"}),
    ("lm-evaluation-harness's summary", "lm-evaluation-harness", {"results", "configs", "n-shot"}),
    ("lm-evaluation-harness's samples", "lm-evaluation-harness", {"doc_id", "filtered_resps"}),
)


def refuse_inspect_archive(names: Sequence[str], path: Path) -> None:
    """Inspect's `.eval` log is a zip archive, as a workbook is."""
    if {"_journal/start.json", "header.json"} & set(names):
        raise _refusal(path, *_DOCUMENTS[0][:2])


def refuse_known_document(document: Any, path: Path) -> None:
    for what, tool, keys in _DOCUMENTS:
        if isinstance(document, dict) and keys <= document.keys():
            raise _refusal(path, what, tool)


def _refusal(path: Path, what: str, tool: str) -> VerifyError:
    return VerifyError(
        "unreadable_source",
        f"{path.name} is {what}, not a table of runs.",
        f"Turn it into a DataFrame with the recipe for {tool} in docs/tables.md.",
    )
