"""Requests to Langfuse's public API: credentials, paging and faults."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx
import msgspec

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.langfuse.links import without_credentials

# The SDK repeats a request that met 408, 409, 429 or 5xx, and waits as `Retry-After` says,
# for a minute at most.
RETRIES = 4
TIMEOUT_SECONDS = 60  # the observations route may take 45
MAX_PAGES = 20_000

T = TypeVar("T")


class _Meta(msgspec.Struct, rename="camel"):
    cursor: str | None = None
    total_pages: int | None = None
    total_items: int | None = None


class Server:
    """One project's API, through the SDK's transport.

    Replies are checked with msgspec against the few fields that are used, since building the
    SDK's own models takes longer than fetching them.
    """

    def __init__(self, api: Any):
        self._transport = api._client_wrapper.httpx_client
        self.address = without_credentials(api._client_wrapper.get_base_url())

    def rows(self, path: str, kind: type[T], **query: Any) -> list[T]:
        """Every row of a list, whether it is paged by cursor or by number."""
        rows: list[T] = []
        cursors: set[str] = set()
        for page in range(1, MAX_PAGES + 1):
            found, meta = self._page(path, kind, query)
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
        raise self._fault(f"sent pages of /{path} without end", "Check the server's logs.")

    def _page(self, path: str, kind: type[T], query: dict[str, Any]) -> tuple[list[T], _Meta]:
        try:
            response = self._transport.request(
                f"api/public/{path}",
                method="GET",
                params=query,
                request_options={"max_retries": RETRIES, "timeout_in_seconds": TIMEOUT_SECONDS},
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._fault(
                f"did not answer ({type(error).__name__})",
                "Check LANGFUSE_BASE_URL and your connection.",
            ) from None
        if not response.is_success:
            raise self._refusal(path, response.status_code)
        try:
            body = response.json()
            rows = msgspec.convert(body["data"], list[kind])  # type: ignore[valid-type]
            return rows, msgspec.convert(body.get("meta", {}), _Meta)
        except (ValueError, LookupError, TypeError, msgspec.ValidationError):
            raise self._fault(
                f"answered /{path} with something other than Langfuse's API gives",
                "Check that LANGFUSE_BASE_URL leads to the API, and not to a sign-in page.",
            ) from None

    def _refusal(self, path: str, status: int) -> VerifyError:
        if status in (401, 403):
            return VerifyError(
                "langfuse_not_configured",
                f"Langfuse at {self.address} refused the keys (HTTP {status}).",
                "Check that LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY belong to that server.",
            )
        if status == 429:
            return self._fault(
                f"still limited the rate of requests after {RETRIES + 1} tries",
                "Try again when fewer jobs are using the organisation's quota.",
            )
        if status == 404:
            next_step = "Check that LANGFUSE_BASE_URL names a Langfuse server in v4 mode."
        elif status < 500:
            next_step = "Check that LANGFUSE_BASE_URL is the server's own address."
        else:
            next_step = "Try again later."
        return self._fault(f"answered /{path} with HTTP {status}", next_step)

    def _fault(self, what: str, next_step: str) -> VerifyError:
        return VerifyError("langfuse_unreachable", f"Langfuse at {self.address} {what}.", next_step)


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
    with httpx.Client() as http:
        yield Server(
            LangfuseAPI(
                base_url=(address or "https://cloud.langfuse.com").strip().rstrip("/"),
                username=public,
                password=secret,
                httpx_client=http,
            )
        )


def _no_keys() -> VerifyError:
    return VerifyError(
        "langfuse_not_configured",
        "No Langfuse keys are set.",
        "Set LANGFUSE_PUBLIC_KEY, LANGFUSE_SECRET_KEY and LANGFUSE_BASE_URL.",
    )
