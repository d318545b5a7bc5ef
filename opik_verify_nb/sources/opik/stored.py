"""The suite as the server stores it: what should have run, and how its items are marked now."""

from collections.abc import Iterator
from functools import cached_property
from urllib.parse import quote

import pandas as pd

from opik_verify_nb.sources.http import NotFound, Rejected
from opik_verify_nb.sources.opik.collect import Collected
from opik_verify_nb.sources.opik.connection import Server
from opik_verify_nb.sources.opik.wire import Page, Record, StoredItem, Version

ITEMS_PER_PAGE = 2000


class StoredSuite:
    """One version of a suite. Items are read only if they are needed, and once.

    Attributes:
        history: That version, then every earlier one. Empty if the server does not have it.
        versioning_is_off: Whether the server refuses to list versions at all.
    """

    def __init__(self, server: Server, record: Record):
        self._server = server
        self._path = f"datasets/{quote(record.dataset_id, safe='')}"
        self.versioning_is_off = False
        versions = self._versions() if record.dataset_version_id else []
        ids = [version.id for version in versions]
        position = (
            ids.index(record.dataset_version_id) if record.dataset_version_id in ids else None
        )
        self.history = [] if position is None else versions[position:]
        self._is_latest = position == 0

    @cached_property
    def latest(self) -> list[StoredItem] | None:
        """The latest version's items: none if it is this version, None if the suite is gone."""
        try:
            return [] if self._is_latest else list(self._items())
        except NotFound:
            if self.history:
                raise
            return None

    def not_run(self, record: Record, collected: Collected) -> list[StoredItem]:
        """The items that an experiment could have run and did not.

        Opik's UI adds a row to a version in place, so a version may have grown since.
        """
        ran = {row.id for row in collected.rows}
        if self.history and len(ran) >= (self.history[0].items_total or 0):
            return []
        started = pd.to_datetime(record.created_at or "", utc=True, errors="coerce")
        return [
            item
            for item in self._own_items
            if item.id not in ran and not (item.created_at and item.created_at > started)
        ]

    @cached_property
    def _own_items(self) -> list[StoredItem]:
        if not self.history:
            return self.latest or []
        return list(self._items(version=self.history[0].version_hash))

    def _items(self, **params: str | None) -> Iterator[StoredItem]:
        path = f"{self._path}/items"
        return self._server.listing(path, Page[StoredItem], size=ITEMS_PER_PAGE, **params)

    def _versions(self) -> list[Version]:
        try:
            return list(self._server.listing(f"{self._path}/versions", Page[Version]))
        except Rejected as fault:
            # The key has just read the experiment, so a 403 is not about the key.
            self.versioning_is_off = fault.status == 403
            if fault.status not in (403, 404):
                raise
            return []
