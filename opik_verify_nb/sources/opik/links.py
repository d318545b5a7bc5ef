"""Addresses in Opik's web interface: reading pasted ones, and making ours."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote, urlsplit

from opik_verify_nb.evidence.errors import VerifyError

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ID = re.compile(r"[\w-]+")
_WORKSPACE = re.compile(r"/([^/]+)/(?:projects/[^/]+/)?experiments(?:/|$)")
_OPIK_PATH = re.compile(r"/opik/|/compare/?$|/projects/[^/]+/(?:experiments|test-suites|traces)")


def experiment_ids(text: str) -> tuple[str, ...] | None:
    """The id in a bare UUID, or the ids in an experiment or compare URL, in the URL's order.

    Returns:
        None where the text is neither.

    Raises:
        VerifyError: It is an address in Opik that names no experiment.
    """
    text = text.strip().strip("<>")
    if UUID.fullmatch(text):
        return (tidy_id(text),)
    if not re.match(r"https?://", text, re.IGNORECASE):
        return None
    try:
        url = urlsplit(text)
    except ValueError:
        return None
    listed = parse_qs(url.query, keep_blank_values=True).get("experiments")
    if listed is None and not _OPIK_PATH.search(url.path):
        return None
    # Chat tools encode a pasted link a second time.
    written, closed, _ = unquote(" ".join(listed or ())).partition("]")
    ids = tuple(map(tidy_id, _ID.findall(written)))
    if not ids or not (closed or all(map(UUID.fullmatch, ids))):
        raise VerifyError(
            "unreadable_source",
            "This Opik address names no experiment, or was cut short.",
            "Select the experiments in Opik, press Compare and copy the whole address.",
        )
    return ids


def tidy_id(text: str) -> str:
    """An id as Opik writes it."""
    return text.lower() if UUID.fullmatch(text) else text


def could_be_id(text: str) -> bool:
    """Whether text is one word, with no sign of being a path or an address."""
    return bool(_ID.fullmatch(text))


def pasted_place(text: str) -> tuple[str, str | None] | None:
    """The host and workspace of a pasted URL; None for a bare id."""
    url = urlsplit(text.strip().strip("<>"))
    workspace = _WORKSPACE.search(url.path)
    host = url.netloc.rpartition("@")[2].lower()
    return (host, unquote(workspace[1]) if workspace else None) if host else None


@dataclass(frozen=True)
class Links:
    """Makes the addresses of one workspace.

    Attributes:
        server: The address of its API.
        old_interface: Whether it is shown in the 1.x UI, whose experiments are in no project.
    """

    server: str
    workspace: str
    old_interface: bool = False

    def compare(self, project_id: str | None, suite_id: str, *ids: str) -> str:
        """The page of one or more experiments. Ids go in as they are, so placeholders survive."""
        listed = "%2C".join(f"%22{id}%22" for id in ids)
        home = self._home(None if self.old_interface else project_id)
        return f"{home}/experiments/{quote(suite_id, safe='')}/compare?experiments=%5B{listed}%5D"

    def item(self, project_id: str | None, suite_id: str) -> str:
        """The compare page opened on one item, as `Info.item_url` has it."""
        return self.compare(project_id, suite_id, "{baseline}", "{candidate}") + "&row={item}"

    def trace_prefix(self, project_id: str) -> str:
        """A trace's address, up to its id."""
        return f"{self._home(project_id)}/traces?tab=logs&logsType=traces&trace="

    def _home(self, project_id: str | None) -> str:
        home = f"{self.server.removesuffix('/api')}/{quote(self.workspace, safe='')}"
        return f"{home}/projects/{quote(project_id, safe='')}" if project_id else home
