"""A verdict written into the candidate's config on the server."""

from typing import Any
from urllib.parse import quote

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.opik.connection import connect


def record_verdict(info: Info, verdict: dict[str, Any], *, client: Any = None) -> None:
    """Store `verdict` in the experiment's config, under that key, keeping every other.

    Opik replaces a config whole, so it is read afresh just before. A config that is not an object
    moves under the key `config`.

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
        config = server.record(info.experiment_id).settings
        server.send(
            f"experiments/{quote(info.experiment_id, safe='')}",
            method="PATCH",
            json={"metadata": {**config, "verdict": verdict}},
            # A redirect to a sign-in page would end in a 200, with nothing written.
            follow_redirects=False,
        )
