"""What the address in a result or a report tells: the server, the suite and the links."""

import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote, unquote

import pandas as pd

from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.opik.links import Links

_PAGE = re.compile(
    r"(?P<scheme>https?://)(?:[^/]*@)?(?P<ui>[^?#\s{}]+?)/(?P<workspace>[^/]+)"
    r"(?:/projects/(?P<project>[^/]+))?/experiments/(?P<suite>[^/]+)/compare"
)


def with_links(info: Info, url: str | None) -> Info:
    """`info` with what the address of the experiment's page shows, less any credentials."""
    page = _PAGE.match(url or "")
    if page is None or info.experiment_id is None:
        return info
    links = Links(f"{page['scheme']}{page['ui']}/api", unquote(page["workspace"]))
    project, suite = page["project"], unquote(page["suite"])
    return replace(
        info,
        server=links.server,
        url=links.compare(project, suite, quote(info.experiment_id, safe="")),
        compare_url=links.compare(project, suite, "{baseline}", "{candidate}"),
        project_id=project,
        suite_id=suite,
    )


def trace_links(info: Info) -> Callable[[pd.Series], pd.Series] | None:
    """Links through the server's redirect, which finds a trace's project by itself."""
    if info.server is None:
        return None
    path = quote(b64encode(f"{info.server}/".encode()), safe="")
    return lambda ids: f"{info.server}/v1/session/redirect/projects/?path={path}&trace_id=" + ids
