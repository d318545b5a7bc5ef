"""A verdict kept with the candidate on the server."""

from typing import Any
from urllib.parse import quote

from opik_verify_nb.evidence.entry import status_in
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.http import Rejected
from opik_verify_nb.sources.opik.connection import connect
from opik_verify_nb.sources.opik.wire import Record

TAG_PREFIX = "verdict: "
MAX_TAGS = 50  # Opik refuses more

_WHY_REFUSED = {
    403: ("the key may read experiments but not change them", "Use a key that may write."),
    405: (
        "it, or a proxy before it, does not allow PATCH",
        "Allow PATCH requests to /v1/private/experiments/ on the way to Opik.",
    ),
}


def record_verdict(info: Info, verdict: dict[str, Any], *, client: Any = None) -> None:
    """Store `verdict` in the experiment's config, under that key, and its status as a tag.

    Opik replaces a config and its tags whole, so they are read afresh just before. A config that
    is not an object moves under the key `config`.

    Raises:
        VerifyError: The experiment was not read from the configured server, or the write failed.
    """
    if info.experiment_id is None or info.server is None:
        raise VerifyError(
            "not_recordable",
            f"{info.name} was not read from an Opik server, so it has no config to write to.",
            "Verify the experiments by their Opik ids, then record that verdict.",
        )
    with connect(client) as server:
        if server.address != info.server:
            raise VerifyError(
                "not_recordable",
                f"{info.name} was read from {info.server}, "
                f"but Opik is configured for {server.address}.",
                "Pass the `client` that it was read with, or configure Opik for that server.",
            )
        record = server.record(info.experiment_id)
        # Opik shows a config as sorted rows, where an underscore comes before every small letter.
        stored = {"_status": verdict["status"], **verdict, "candidate": record.id}
        tags = [tag for tag in record.tags or () if not tag.startswith(TAG_PREFIX)]
        if len(tags) < MAX_TAGS:
            tags.insert(0, TAG_PREFIX + verdict["status"])
        try:
            server.send(
                f"experiments/{quote(record.id, safe='')}",
                method="PATCH",
                json={"metadata": {**record.settings, "verdict": stored}, "tags": tags},
                # A redirect to a sign-in page would end in a 200, with nothing written.
                follow_redirects=False,
            )
        except Rejected as fault:
            server.release()
            if fault.status not in _WHY_REFUSED:
                raise
            why, step = _WHY_REFUSED[fault.status]
            message = f"Opik at {server.address} did not take the verdict: {why}"
            raise VerifyError("not_recordable", f"{message} (HTTP {fault.status}).", step) from None


def recorded_status(record: Record) -> str | None:
    return status_in(record.settings, record.id)
