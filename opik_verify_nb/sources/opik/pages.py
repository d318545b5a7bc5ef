"""Every row of Opik's comparison of some experiments, page by page."""

import json
import math
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote

from tqdm import tqdm

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import decode
from opik_verify_nb.sources.limits import MAX_ROWS, check_limit
from opik_verify_nb.sources.opik.connection import Server, short_read
from opik_verify_nb.sources.opik.wire import Answer, Page, Record, Row

PAGE_SIZE = 500
# Pages on their way while one is decoded. This bounds the memory that raw replies take.
PAGES_AHEAD = 4
PROGRESS_AFTER_SECONDS = 2


class Pages:
    """The first pages are requested at once; iterating decodes them and requests the rest."""

    def __init__(self, server: Server, records: Sequence[Record]):
        self._server, self._records = server, records
        self._requested = 0
        self._waiting: deque[Future[bytes]] = deque()
        runs = max(record.trace_count or 0 for record in records)
        check_limit("An experiment", runs, MAX_ROWS, "runs")
        # The number of items comes with the first page. Guessing at a second saves a round trip.
        self._request(2 if runs > PAGE_SIZE else 1)

    def __iter__(self) -> Iterator[list[Row]]:
        """Yield each page's rows.

        Raises:
            VerifyError: The total changed between pages, or the rows do not add up to it.
        """
        page = self._next()
        total, received = page.total, 0
        check_limit("An experiment", total, MAX_ROWS, "items")
        # A server or a proxy may allow a smaller page than was asked for.
        last = math.ceil(total / len(page.content)) if page.content else 1
        with _progress(total, last) as bar:
            for number in range(1, max(last, 1) + 1):
                self._request(min(last, number + PAGES_AHEAD))
                page = self._next() if number > 1 else page
                if page.total != total:
                    raise still_running(self._records)
                if not page.content:
                    break
                received += len(page.content)
                bar.update(len(page.content))
                yield page.content
                page.content.clear()
        if received != total:
            raise short_read(f"{received:,} items where it counts {total:,}")

    def _request(self, up_to: int) -> None:
        path = f"datasets/{quote(self._records[0].dataset_id, safe='')}/items/experiments/items"
        ids = json.dumps([record.id for record in self._records])
        for number in range(self._requested + 1, up_to + 1):
            params = {"experiment_ids": ids, "page": number, "size": PAGE_SIZE, "truncate": False}
            self._waiting.append(self._server.pool.submit(self._server.send, path, params=params))
            self._requested = number

    def _next(self) -> Page[Row]:
        body = self._waiting.popleft().result()
        try:
            return decode(body, Page[Row[Answer]], product="Opik")
        except VerifyError:
            return decode(body, Page[Row[Any]], product="Opik")


def still_running(records: Sequence[Record]) -> VerifyError:
    """The error for totals that changed during a read."""
    return VerifyError(
        "unfinished_experiment",
        f"Results for {' or '.join(record.label for record in records)} were still arriving "
        "during the read.",
        "Wait until the experiment has finished, and a minute more, then verify again.",
    )


def _progress(total: int, pages: int) -> tqdm:
    # A line of text: a notebook bar would be a widget, and stay behind in the saved notebook.
    watched = pages > 1 and ("ipykernel" in sys.modules or sys.stderr.isatty())
    return tqdm(
        total=total,
        desc="Reading Opik",
        unit=" items",
        delay=PROGRESS_AFTER_SECONDS,
        leave=False,
        disable=not watched,
    )
