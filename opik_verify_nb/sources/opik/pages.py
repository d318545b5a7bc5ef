"""Every row of Opik's comparison of some experiments, page by page."""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import Overloaded, decode
from opik_verify_nb.sources.limits import MAX_ROWS, check_limit
from opik_verify_nb.sources.opik.connection import Server, short_read
from opik_verify_nb.sources.opik.wire import Answer, Page, Record, Row
from opik_verify_nb.sources.waiting import ShortRead, progress

# The server's time goes mostly on each request, not each row, so pages are large.
PAGE_SIZE = 2560
RUNS_PER_PAGE = 16_384
# Pages go by number, so a smaller size must divide the larger.
SHRINK = 8
# Pages on their way while one is decoded. This bounds the memory that raw replies take.
PAGES_AHEAD = 2


def read_pages(server: Server, records: Sequence[Record], items: int | None) -> Iterator[list[Row]]:
    """Yield each page's rows. Where the server cannot manage a page, smaller ones follow.

    Args:
        server: Where they are.
        records: Experiments on one version of one suite.
        items: How many items that version has, if known.

    Raises:
        VerifyError: The total changed between pages, or the rows do not add up to it.
    """
    runs = [record.trace_count or 0 for record in records]
    check_limit("An experiment", max(runs), MAX_ROWS, "runs")
    expected = max(min(items or max(runs), sum(runs)), 1)
    fitting = RUNS_PER_PAGE * expected // max(sum(runs), expected)
    size = min(PAGE_SIZE, max(fitting // SHRINK**2, 1) * SHRINK**2)
    asked: dict[int, Future[bytes]] = {}
    received, total = 0, None
    with progress("Reading Opik", expected, "items") as bar:
        while total is None or received < total:
            number = received // size + 1
            last = max(number, math.ceil((total or expected) / size))
            for ahead in range(number, min(number + PAGES_AHEAD, last) + 1):
                if ahead not in asked:
                    asked[ahead] = _request(server, records, ahead, size)
            try:
                page = _decoded(asked.pop(number).result())
            except Overloaded:
                if not _can_shrink(size):
                    raise
                size, asked = size // SHRINK, {}
                continue
            if total not in (None, page.total):
                raise still_running(records, ShortRead)
            check_limit("An experiment", page.total, MAX_ROWS, "items")
            total = bar.total = page.total
            if not received and 0 < len(page.content) < min(size, total):
                size, asked = len(page.content), {}  # a server or a proxy allows no more
            if len(page.content) != min(size, total - received):
                raise short_read(
                    f"{received + len(page.content):,} items where it counts {total:,}"
                )
            received += len(page.content)
            bar.update(len(page.content))
            yield page.content
            page.content.clear()


def still_running(records: Sequence[Record], kind: type[VerifyError] = VerifyError) -> VerifyError:
    """The error for totals that changed during a read."""
    return kind(
        "unfinished_experiment",
        f"Results for {' or '.join(record.label for record in records)} were still arriving "
        "during the read.",
        "Wait until the experiment has finished, and a minute more, then verify again.",
    )


def _can_shrink(size: int) -> bool:
    return size >= SHRINK**2 and size % SHRINK == 0


def _request(server: Server, records: Sequence[Record], number: int, size: int) -> Future[bytes]:
    path = f"datasets/{quote(records[0].dataset_id, safe='')}/items/experiments/items"
    ids = json.dumps([record.id for record in records])
    params = {"experiment_ids": ids, "page": number, "size": size, "truncate": False}
    return server.pool.submit(server.send, path, params=params, can_ask_less=_can_shrink(size))


def _decoded(body: bytes) -> Page[Row]:
    try:
        return decode(body, Page[Row[Answer]], product="Opik")
    except VerifyError:
        return decode(body, Page[Row[Any]], product="Opik")
