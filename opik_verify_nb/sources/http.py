"""One request to the user's server, with time limits and bounded retries.

No message quotes a reply or an underlying exception: either may hold the key.
"""

import json
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec
import tenacity

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.text import storable
from opik_verify_nb.sources import waiting
from opik_verify_nb.sources.limits import check_limit

ATTEMPTS = 3
FIRST_WAIT_SECONDS = 0.5
MAX_WAIT_SECONDS = 60.0
CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 45.0
# A reply that trickles in is never silent for long, so it has a limit as a whole too.
SILENCES_PER_REPLY = 5
MAX_REPLY_BYTES = 2**30
# A caller that can ask for less does so past this, which bounds the memory that a page takes.
LARGE_REPLY_BYTES = 2**27

_PASSING_FAULTS = {408, 429, 500, 502, 503, 504}


class Rejected(VerifyError):
    """A status that asking again would not change. A caller may know better what it means."""

    status: int


class NotFound(Rejected):
    """A 404, for the caller to explain."""


class Overloaded(VerifyError):
    """A time-out, a 5xx or a huge reply, as a request for too much gives. Less may work."""


class _Transient(Exception):
    def __init__(self, what: str, status: int | None = None, asked_wait: str = ""):
        self.what, self.status = what, status
        self.asked_wait = int(asked_wait) if asked_wait.isdecimal() else 0

    @property
    def is_overload(self) -> bool:
        return self.status not in (None, 429)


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
    can_ask_less: bool = False,
    **request: Any,
) -> bytes:
    """The body of a successful reply. A wait for a rate limit is shown on stderr.

    Args:
        client: Carries the key and the TLS settings.
        url: An address on the configured server.
        product: `Opik` or `Langfuse`, for messages and their codes.
        method: Only requests that are safe to repeat belong here.
        can_ask_less: Raise `Overloaded` at the first try, as the caller has a smaller request.
        **request: `params`, `json` and the like, as httpx takes them.

    Raises:
        VerifyError: `<product>_unreachable`, `<product>_refused` or `unreadable_source`, as one
            of the subclasses above where it fits.
    """

    def gives_up(state: tenacity.RetryCallState) -> bool:
        fault = _fault_of(state)
        late = fault.status != 429 and (state.seconds_since_start or 0) >= MAX_WAIT_SECONDS
        return state.attempt_number >= ATTEMPTS or late or (can_ask_less and fault.is_overload)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Transient),
        stop=gives_up,
        wait=_wait,
        sleep=lambda seconds: waiting.pause(
            seconds, f"Waiting {seconds:.0f} s for {product}'s rate limit"
        ),
        reraise=True,
    )
    server = f"{product} at {public_address(str(httpx.URL(url).copy_with(raw_path=b'/')))}"
    try:
        status, body = retrying(_attempt, client, method, url, request, can_ask_less)
    except _Transient as fault:
        raise (Overloaded if fault.is_overload else VerifyError)(
            f"{product.lower()}_unreachable",
            f"{server} {fault.what}.",
            "Try again in a minute, when other programs are not using up the limit."
            if fault.status == 429
            else f"Check that {product} is running at that address, then try again.",
        ) from None
    if status >= 300:
        raise _rejection(product, server, status)
    return body


def decode[T](body: bytes | msgspec.Raw, shape: type[T], *, product: str) -> T:
    """A JSON reply as `shape`. Raises a `VerifyError` where it is cut or is something else."""
    with suppress(ValueError, msgspec.MsgspecError, RecursionError):
        try:
            return msgspec.json.decode(body, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # msgspec refuses half an emoji
            valid = msgspec.json.encode(storable(json.loads(bytes(body))))
            return msgspec.json.decode(valid, type=shape, strict=False)
    raise VerifyError(
        "unreadable_source",
        f"{product} sent a reply that is broken, or is not from its API.",
        f"Check that the configured address is that of {product}'s API, then try again.",
    )


def _rejection(product: str, server: str, status: int) -> Rejected:
    if status in (401, 403):
        error = Rejected(
            f"{product.lower()}_refused",
            f"{server} refused the credentials (HTTP {status}).",
            f"Configure a key that has access to these experiments in {product}.",
        )
    else:
        error = (NotFound if status == 404 else Rejected)(
            "unreadable_source",
            f"{server} answered a request with HTTP {status}.",
            f"Check that the configured address is that of {product}'s API.",
        )
    error.status = status
    return error


def _attempt(
    client: httpx.Client, method: str, url: str, request: dict[str, Any], can_ask_less: bool
) -> tuple[int, bytes]:
    deadline = time.monotonic() + SILENCE_SECONDS * SILENCES_PER_REPLY
    timeout = httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS)
    chunks, size = [], 0
    try:
        with client.stream(method, url, timeout=timeout, **request) as reply:
            if (status := reply.status_code) in _PASSING_FAULTS:
                wait = reply.headers.get("Retry-After") or reply.headers.get("RateLimit-Reset", "")
                raise _Transient(f"could not serve a request (HTTP {status})", status, wait)
            for chunk in reply.iter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                if can_ask_less and size > LARGE_REPLY_BYTES:
                    raise _Transient("sent too much at once", 413)
                check_limit("One reply of the server", size, MAX_REPLY_BYTES, "bytes")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
            return status, b"".join(chunks)
    except httpx.ReadTimeout:
        raise _Transient("did not answer in time", 408) from None
    except httpx.HTTPError as fault:
        raise _Transient(f"could not be reached or read ({type(fault).__name__})") from None


def _fault_of(state: tenacity.RetryCallState) -> Any:
    return state.outcome and state.outcome.exception()


def _wait(state: tenacity.RetryCallState) -> float:
    asked = _fault_of(state).asked_wait
    return min(max(asked, FIRST_WAIT_SECONDS * state.attempt_number), MAX_WAIT_SECONDS)
