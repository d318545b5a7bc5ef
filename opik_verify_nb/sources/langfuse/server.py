"""Requests to Langfuse's public API: credentials, paging and faults."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import msgspec

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import NotFound, decode, fetch, public_address

MAX_PAGES = 20_000


class _Meta(msgspec.Struct, rename="camel"):
    cursor: str | None = None
    total_pages: int | None = None
    total_items: int | None = None


class _Page[T](msgspec.Struct):
    data: list[T]
    meta: _Meta = msgspec.field(default_factory=_Meta)


class Server:
    """One project's API, with the address, headers and connection settings of an SDK client."""

    def __init__(self, api: Any):
        settings = api._client_wrapper
        self._http = settings.httpx_client.httpx_client
        self._headers = settings.get_headers()
        self._base_url = settings.get_base_url()
        try:
            httpx.URL(self._base_url)
            self.address = public_address(self._base_url)
        except httpx.InvalidURL, ValueError:
            self.address = ""
        if not self.address.startswith(("http://", "https://")):
            raise VerifyError(
                "langfuse_not_configured",
                "Langfuse's address is not an http or https URL.",
                "Set LANGFUSE_BASE_URL to the address of Langfuse's start page.",
            )

    def rows[T](self, path: str, kind: type[T], **query: Any) -> list[T]:
        """Every row of a list, whether it is paged by cursor or by number."""
        rows: list[T] = []
        cursors: set[str] = set()
        for page in range(1, MAX_PAGES + 1):
            reply = self._page(path, kind, query)
            found, meta = reply.data, reply.meta
            rows += found
            if meta.cursor in cursors:
                break
            if meta.cursor:
                cursors.add(meta.cursor)
                query["cursor"] = meta.cursor
            elif found and page < (meta.total_pages or 0):
                query["page"] = page + 1
            elif meta.total_items in (None, len(rows)):
                return rows
            else:
                raise VerifyError(
                    "unreadable_source",
                    f"Langfuse counts {meta.total_items:,} rows in /{path} but sent {len(rows):,}.",
                    "Try again once nothing is writing to the dataset.",
                )
        raise VerifyError(
            "unreadable_source",
            f"Langfuse at {self.address} sent pages of /{path} without end.",
            "Check the server's logs.",
        )

    def _page[T](self, path: str, kind: type[T], query: dict[str, Any]) -> _Page[T]:
        url = f"{self._base_url}/api/public/{path}"
        try:
            body = fetch(self._http, url, product="Langfuse", params=query, headers=self._headers)
        except NotFound:
            raise NotFound(
                "unreadable_source",
                f"Langfuse at {self.address} has no route /{path}.",
                "Check that LANGFUSE_BASE_URL names a Langfuse server in v4 mode.",
            ) from None
        return decode(body, _Page[kind], product="Langfuse")  # type: ignore[valid-type]


@contextmanager
def connect(client: Any = None) -> Iterator[Server]:
    """The server of a `langfuse.Langfuse`, or else the one that the environment names."""
    try:
        from langfuse import Langfuse
        from langfuse.api import LangfuseAPI
    except ImportError:
        raise VerifyError(
            "langfuse_not_installed",
            "Reading from Langfuse needs its SDK, which is not installed.",
            "Run: pip install 'opik-verify-nb[langfuse]'",
        ) from None
    if client is not None:
        if not isinstance(client, Langfuse):
            raise VerifyError(
                "langfuse_not_configured",
                f"client= is a {type(client).__name__}, which cannot read from Langfuse.",
                "Pass client=langfuse.Langfuse(), or leave it out.",
            )
        if not hasattr(client, "api"):  # the SDK disables a client that was given no keys
            raise _no_keys()
        yield Server(client.api)
        return
    public, secret = (os.getenv(f"LANGFUSE_{key}_KEY", "").strip() for key in ("PUBLIC", "SECRET"))
    if not (public and secret):
        raise _no_keys()
    address = os.getenv("LANGFUSE_BASE_URL") or os.getenv("LANGFUSE_HOST")
    # A whole `Langfuse` would start threads and take over the process's tracing.
    with httpx.Client() as connection:
        yield Server(
            LangfuseAPI(
                base_url=(address or "https://cloud.langfuse.com").strip().rstrip("/"),
                username=public,
                password=secret,
                httpx_client=connection,
            )
        )


def _no_keys() -> VerifyError:
    return VerifyError(
        "langfuse_not_configured",
        "No Langfuse keys are set.",
        "Set LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL.",
    )
