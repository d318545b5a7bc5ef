"""One request to the user's server, with time limits and bounded retries.

No message quotes a reply or an underlying exception: either may hold the key.
"""

import time
import zlib
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx
import msgspec
import tenacity

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.limits import check_limit

ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60.0
CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 45.0
# A reply that trickles in is never silent for long, so it has a limit as a whole too.
SILENCES_PER_REPLY = 5
MAX_REPLY_BYTES = 2**30

_PASSING_FAULTS = {408, 429, 500, 502, 503, 504}

T = TypeVar("T")


class NotFound(VerifyError):
    """A 404, for the caller to explain."""


class _Transient(Exception):
    def __init__(self, what: str, asked_wait: str = ""):
        self.what = what
        self.asked_wait = int(asked_wait) if asked_wait.isdecimal() else 0


def public_address(url: str) -> str:
    """A URL without its credentials, query or closing slash."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def fetch(
    client: httpx.Client,
    url: str,
    *,
    product: str,
    method: str = "GET",
    patient: bool = True,
    **request: Any,
) -> bytes:
    """The body of a successful reply.

    Args:
        client: Carries the key and the TLS settings.
        url: An address on the configured server.
        product: `Opik` or `Langfuse`, for messages and their codes.
        method: Only requests that are safe to repeat belong here.
        patient: False for a look-up that may be given up: one short try.
        **request: `params`, `json` and the like, as httpx takes them.

    Raises:
        VerifyError: `<product>_unreachable`, `<product>_refused` or `unreadable_source`; for a
            404, its subclass `NotFound`.
    """
    silence = SILENCE_SECONDS if patient else min(SILENCE_SECONDS, CONNECT_SECONDS)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Transient),
        stop=tenacity.stop_after_attempt(ATTEMPTS if patient else 1)
        | tenacity.stop_after_delay(MAX_WAIT_SECONDS),
        wait=_wait,
        reraise=True,
    )
    server = f"{product} at {public_address(str(httpx.URL(url).copy_with(raw_path=b'/')))}"
    try:
        status, body = retrying(_attempt, client, method, url, silence, request)
    except _Transient as fault:
        raise VerifyError(
            f"{product.lower()}_unreachable",
            f"{server} {fault.what}.",
            f"Check that {product} is running at that address, then try again.",
        ) from None
    if status in (401, 403):
        raise VerifyError(
            f"{product.lower()}_refused",
            f"{server} refused the credentials (HTTP {status}).",
            f"Configure a {product} key that has access to these experiments.",
        )
    if status >= 300:
        raise (NotFound if status == 404 else VerifyError)(
            "unreadable_source",
            f"{server} answered a request with HTTP {status}.",
            f"Check that the configured address is that of {product}'s API.",
        )
    return body


def decode(body: bytes | msgspec.Raw, shape: type[T], *, product: str) -> T:
    """A JSON reply as `shape`. Raises a `VerifyError` where it is cut or is something else."""
    try:
        return msgspec.json.decode(body, type=shape, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise VerifyError(
            "unreadable_source",
            f"{product} sent a reply that is broken, or is not from its API.",
            f"Check that the configured address is that of {product}'s API, then try again.",
        ) from None


def _attempt(
    client: httpx.Client, method: str, url: str, silence: float, request: dict[str, Any]
) -> tuple[int, bytes]:
    deadline = time.monotonic() + silence * SILENCES_PER_REPLY
    timeout = httpx.Timeout(silence, connect=CONNECT_SECONDS)
    try:
        with client.stream(method, url, timeout=timeout, **request) as reply:
            if reply.status_code in _PASSING_FAULTS:
                wait = reply.headers.get("Retry-After") or reply.headers.get("RateLimit-Reset", "")
                raise _Transient(f"could not serve a request (HTTP {reply.status_code})", wait)
            if reply.headers.get("Content-Encoding") != "gzip" or reply.is_stream_consumed:
                return reply.status_code, _gather(reply.iter_bytes(), deadline)
            return reply.status_code, _unzip(_gather(reply.iter_raw(), deadline))
    except httpx.TimeoutException:
        raise _Transient("did not answer in time") from None
    except (httpx.HTTPError, zlib.error) as fault:
        raise _Transient(f"could not be reached or read ({type(fault).__name__})") from None


def _gather(arriving: Iterator[bytes], deadline: float) -> bytes:
    chunks, size = [], 0
    for chunk in arriving:
        chunks.append(chunk)
        size += len(chunk)
        _check_size(size)
        if time.monotonic() > deadline:
            raise _Transient("did not answer in time")
    return b"".join(chunks)


def _unzip(zipped: bytes) -> bytes:
    """In one call, which runs beside other threads. httpx would wait for them at every chunk."""
    body = zipped and zlib.decompress(zipped, wbits=31, bufsize=8 * len(zipped))
    _check_size(len(body))
    return body


def _check_size(size: int) -> None:
    check_limit("One reply of the server", size, MAX_REPLY_BYTES, "bytes")


def _wait(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "asked_wait", 0)
    return min(max(asked, FIRST_WAIT_SECONDS * state.attempt_number), MAX_WAIT_SECONDS)
