"""Ids for items that no Langfuse dataset gave one."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from opik_verify_nb.evidence.content import case_id
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.langfuse.records import text


def local_ids(contents: Sequence[Mapping[str, Any]], input_ids: Sequence[str]) -> list[str]:
    """Each item's own id, else the one that Langfuse derives from its input.

    Langfuse gives one id to items that share an input and differ otherwise. Taking them for
    repeats would let one's pass hide the other's failure, so each gets a suffix.

    Raises:
        VerifyError: Different items state the same id.
    """
    stated = [_stated_id(content) for content in contents]
    prints = [fingerprint(content) for content in contents]
    ids = [own or derived for own, derived in zip(stated, input_ids, strict=True)]
    variants = defaultdict(set)
    for item_id, mark in zip(ids, prints, strict=True):
        variants[item_id].add(mark)
    for item_id in filter(None, stated):
        if len(variants[item_id]) > 1:
            raise VerifyError(
                "unreadable_source",
                f"Different items have the id {item_id!r}.",
                "Give each item its own id.",
                redacted="Different items have the same id.",
            )
    return [
        item_id if len(variants[item_id]) == 1 else f"{item_id}-{mark}"
        for item_id, mark in zip(ids, prints, strict=True)
    ]


def fingerprint(content: Mapping[str, Any]) -> str:
    """A short hash of all of an item's fields. Unlike the content hash, it refuses nothing."""
    return short_hash(text(content) or "")


def short_hash(written: str) -> str:
    return hashlib.sha256(written.encode()).hexdigest()[:16]


def _stated_id(content: Mapping[str, Any]) -> str | None:
    # An id wins over a different one in the metadata; only the content hash is withheld for that.
    return case_id(content) if content.get("id") is None else str(content["id"])
