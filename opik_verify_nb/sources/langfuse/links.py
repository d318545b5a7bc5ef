"""Addresses in Langfuse's web app: reading pasted ones, and making ours."""

import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

_PAGE = re.compile(
    r"/project/[^/]+/"
    r"(?:experiments/(?:results|analytics)|datasets/[^/]+/(?:compare(?:/charts)?|runs/(?P<run>[^/]+)))"
    r"/?$"
)


def experiment_ids(text: str) -> tuple[str, ...] | None:
    """The id or name in `langfuse:...`, or the ids in an experiment or compare URL.

    Anything else gives None. Only ids are taken from a URL, never its host. Their order means
    nothing: the Compare button puts the newest run in `baseline=`.
    """
    text = text.strip()
    scheme, _, rest = text.partition(":")
    if scheme.lower() == "langfuse":
        return (rest.strip(),) if rest.strip() else None
    try:
        url = urlsplit(text)
    except ValueError:
        return None
    page = _PAGE.search(url.path)
    if url.scheme not in {"http", "https"} or not page:
        return None
    if page["run"]:
        return (unquote(page["run"]),)
    query = parse_qs(url.query)
    # The older compare page lists the baseline among its runs as well.
    ids = dict.fromkeys(each for key in ("baseline", "c", "runs") for each in query.get(key, ()))
    return tuple(ids) or None


def project_url(server: str, project_id: str) -> str:
    return f"{server}/project/{quote(project_id, safe='')}"


def experiment_url(project: str, experiment_id: str) -> str:
    return f"{project}/experiments/results?baseline={quote(experiment_id, safe='')}"


def compare_url(project: str) -> str:
    return project + "/experiments/results?baseline={baseline}&c={candidate}"


def item_url(project: str) -> str:
    """The panel shows a trace, and without one says that the item has no run."""
    return compare_url(project) + "&peek={item}&peekExperimentId={candidate}&traceId={trace}"


def trace_url(project: str, trace_id: str) -> str:
    return f"{project}/traces/{quote(trace_id, safe='')}"
