"""The user's Opik server, configured exactly as the `opik` package is.

Opik asks whether an experiment is cached, and then reads either the cache or the tables. One that
enters the cache in between is in neither, and is left out of that reply and of its total. That can
happen once to an experiment, in its record, its suite's list or its rows, so each is asked again.
"""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import NotFound, Rejected, decode, fetch, public_address
from opik_verify_nb.sources.opik.links import Links, pasted_place
from opik_verify_nb.sources.opik.wire import Interface, Page, Record, Release, Workspace
from opik_verify_nb.sources.waiting import Background, Pace, ShortRead

THREADS = 8
LIST_SIZE = 100
# Before it, traces cannot be listed by experiment, nor spans by trace.
OLDEST_RELEASE = (1, 9, 69)
# What Opik allows a workspace, where its rate limits are on.
SEARCHES_A_MINUTE = 30

_CONFIGURE = "Run `opik configure`, or set OPIK_API_KEY (cloud) or OPIK_URL_OVERRIDE (self-hosted)."


class Server:
    """One workspace of one server. Every request goes here, whatever address was pasted.

    Attributes:
        address: The API's address without credentials, fit for reports.
        project: The configured project.
        pool: For requests made side by side. Its tasks never wait for each other.
        searches: Paces searches for spans and traces.
    """

    def __init__(self, config: Any, http: httpx.Client, pool: Background):
        self.address = public_address(config.url_override)
        self.workspace: str = config.workspace
        self.project: str = config.project_name
        self.pool = pool
        self.searches = Pace(SEARCHES_A_MINUTE, "Opik limits searches for spans and traces")
        self._has_key = bool(config.api_key)
        self._url, self._http = config.url_override.rstrip("/"), http
        # On one machine, compressing the rows takes as long as finding them.
        is_local = urlsplit(self.address).hostname in ("localhost", "127.0.0.1", "::1")
        self._headers = {"Accept-Encoding": "identity"} if is_local else {}
        self._release = pool.submit(self._read_release)

    def send(self, path: str, **request: Any) -> bytes:
        url = f"{self._url}/v1/private/{path}"
        return fetch(self._http, url, product="Opik", headers=self._headers, **request)

    def read[T](self, path: str, shape: type[T], **request: Any) -> T:
        return decode(self.send(path, **request), shape, product="Opik")

    def glance[T](self, path: str, shape: type[T], **request: Any) -> T | None:
        """Like `read`, for what has no bearing on a verdict: None on any fault."""
        with suppress(VerifyError):
            return self.read(path, shape, **request)
        return None

    def look_up[T](self, path: str, shape: type[T], **request: Any) -> T:
        """Like `read`, for the request that opens a read, and so is the first to sign in."""
        try:
            return self.read(path, shape, **request)
        except Rejected as fault:
            self.release()
            if fault.status != 400 or not self._has_key:
                raise
            raise VerifyError(
                "opik_refused",
                f"Opik at {self.address} did not accept the key for the workspace "
                f"{self.workspace!r} (HTTP 400).",
                "Check OPIK_WORKSPACE and OPIK_API_KEY, or run `opik configure`.",
            ) from None

    def release(self) -> tuple[int, ...] | None:
        """The server's version, if it gives one.

        Raises:
            VerifyError: It is too old.
        """
        release = self._release.result()
        if release and release < OLDEST_RELEASE:
            found, oldest = (".".join(map(str, each)) for each in (release, OLDEST_RELEASE))
            raise VerifyError(
                "opik_too_old",
                f"Opik at {self.address} is version {found}, and the oldest that can be read "
                f"is {oldest}.",
                "Upgrade the server, or verify the results that the SDK returns.",
            )
        return release

    def listing[T](self, path: str, shape: type[Page[T]], **params: Any) -> Iterator[T]:
        """A paged list, newest first, fetched as far as it is consumed."""
        seen, params = 0, {"size": LIST_SIZE, **params}
        for number in count(1):
            page = self.read(path, shape, params={**params, "page": number})
            yield from page.content
            seen += len(page.content)
            if seen >= page.total:
                return
            if not page.content:
                raise short_read(f"{seen:,} of the {page.total:,} entries of a list")

    def record(self, experiment_id: str, pasted: str = "") -> Record:
        """An experiment's record. `pasted` is where the id came from, to explain a miss."""
        for _ in range(2):  # it may be entering the cache
            with suppress(NotFound):
                return self.look_up(f"experiments/{quote(experiment_id, safe='')}", Record)
        raise self._missing(experiment_id, pasted)

    def links(self) -> Links:
        # In the cloud, `default` stands for the key's own workspace, and pages need its name.
        aliased = self.workspace == "default" and self._has_key
        named = self.glance("auth/workspace", Workspace) if aliased else None
        # A 2.x server still shows the old UI to a workspace that was not migrated.
        shown = self.glance("workspaces/versions", Interface)
        is_old = shown.opik_version == "version_1" if shown else (self.release() or (2,))[0] < 2
        return Links(self.address, named.workspace_name if named else self.workspace, is_old)

    def _read_release(self) -> tuple[int, ...] | None:
        with suppress(VerifyError):
            body = fetch(self._http, f"{self._url}/is-alive/ver", product="Opik")
            written = decode(body, Release, product="Opik").version
            if numbers := re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", written):
                return tuple(map(int, numbers.groups()))
        return None

    def _missing(self, experiment_id: str, pasted: str) -> VerifyError:
        host, workspace = pasted_place(pasted) or (None, None)
        step = "Check the id, and that OPIK_URL_OVERRIDE and OPIK_WORKSPACE say where it is."
        if host and host != urlsplit(self.address).netloc.lower():
            step = f"The link is for {host}: if you trust it, run `opik configure` for that server."
        elif workspace and workspace != self.workspace:
            step = f"The link is for another workspace: set OPIK_WORKSPACE to {workspace!r}."
        return VerifyError(
            "unreadable_source",
            f"Opik at {self.address} has no experiment {experiment_id} "
            f"in the workspace {self.workspace!r}.",
            step,
        )


def short_read(what: str) -> ShortRead:
    return ShortRead(
        "unreadable_source",
        f"Opik sent {what}.",
        "Try again in a minute: Opik's totals take that long to settle after a run.",
    )


@contextmanager
def connect(client: Any = None) -> Iterator[Server]:
    """The server of an `opik.Opik`, or else the one that Opik's settings name."""
    with ExitStack() as stack:
        config, http = _settings(client)
        if client is None:
            stack.enter_context(http)
        if config.is_cloud_installation and not config.api_key:
            raise VerifyError("opik_not_configured", "Opik is not configured.", _CONFIGURE)
        yield Server(config, http, stack.enter_context(Background(THREADS)))


def _settings(client: Any) -> tuple[Any, httpx.Client]:
    if client is not None and not hasattr(client, "rest_client"):
        raise VerifyError(
            "opik_not_configured",
            f"`client` is a {type(client).__name__}, not an Opik client.",
            "Pass `client=opik.Opik(...)`, or leave it out.",
        )
    try:
        if "opik" not in sys.modules:
            _keep_telemetry_off()
        from opik import config as settings
        from opik import httpx_client

        config = settings.OpikConfig() if client is None else client.config
        url = httpx.URL(config.url_override)
        if url.scheme not in ("http", "https") or not url.host:
            raise httpx.InvalidURL("")
        if client is not None:
            return config, httpx_client.upload_transport(client.rest_client)[0]
        key = (config.api_key or "").strip() or None
        return config, httpx_client.get(config.workspace, key, config.check_tls_certificate, False)
    except httpx.InvalidURL:
        cause = "Opik's configured address is not an http:// or https:// URL."
    except (ValueError, OSError, configparser.Error) as fault:
        # The fault's own text may quote the key.
        cause = f"Opik's settings cannot be read ({type(fault).__name__})."
    raise VerifyError("opik_not_configured", cause, _CONFIGURE)


def _keep_telemetry_off() -> None:
    """Importing opik starts its error reporting and analytics, unless they are switched off."""
    file = configparser.ConfigParser(interpolation=None)
    path = os.environ.get("OPIK_CONFIG_PATH", "").strip() or "~/.opik.config"
    file.read(Path(path).expanduser())
    for switch in ("sentry_enable", "analytics_enable"):
        if not file.has_option("opik", switch):
            os.environ.setdefault(f"OPIK_{switch.upper()}", "false")
