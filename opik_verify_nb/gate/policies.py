"""From what the user passed as `policy` to a policy."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.gate.criterion import AnyPolicy
from opik_verify_nb.gate.policy_file import find_policy_file, parse_document, read_document
from opik_verify_nb.gate.release.keys import known_keys
from opik_verify_nb.gate.release.policy import Policy

PolicyLike = AnyPolicy | Mapping[str, Any] | str | PathLike[str] | None


def read_policy(policy: PolicyLike) -> AnyPolicy:
    """A policy as given, from a path or a dict; else the repository's; else the defaults."""
    if policy is None and (policy := find_policy_file()) is None:
        return Policy(source="defaults")
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, Mapping):
        return Policy(**known_keys(policy))
    if isinstance(policy, str | PathLike):
        path = Path(policy).expanduser().absolute()
        content = read_document(path)
        values = known_keys(parse_document(content, path.name))
        return Policy(**values, source="file", path=path, document=content)
    message = f"The policy is a {type(policy).__name__}."
    raise VerifyError("bad_policy", message, "Pass a path, a dict or a Policy.")
