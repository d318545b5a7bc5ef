"""From what the user passed as `policy` to a policy."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.gate import keys
from opik_verify_nb.gate.key_kinds import known_keys
from opik_verify_nb.gate.policy import Policy
from opik_verify_nb.gate.policy_file import find_policy_file, parse_document, read_document
from opik_verify_nb.gate.rule import AnyPolicy
from opik_verify_nb.guardian.document import parse_json
from opik_verify_nb.guardian.manifest import CASES, KEYS
from opik_verify_nb.guardian.policy import CasePolicy, check_yaml_size, is_json

PolicyLike = AnyPolicy | Mapping[str, Any] | str | PathLike[str] | None


def read_policy(policy: PolicyLike) -> AnyPolicy:
    """A policy as given, from a path or a dict; else the repository's; else the defaults."""
    if policy is None and (policy := find_policy_file()) is None:
        return Policy(source="defaults", stated=frozenset())
    if isinstance(policy, Policy | CasePolicy):
        return policy
    if isinstance(policy, Mapping):
        return _case_policy(policy) or Policy(stated=frozenset()).changed(
            **known_keys(policy, keys.KEYS)
        )
    if isinstance(policy, str | PathLike):
        path = user_path(policy).absolute()
        content = read_document(path)
        values = _parse(content, path)
        return _case_policy(values, path) or Policy(
            **known_keys(values, keys.KEYS),
            source="file",
            path=path,
            document=content,
            stated=frozenset(),
        )
    message = f"The policy is a {type(policy).__name__}."
    raise VerifyError("bad_policy", message, "Pass a path, a dict or a Policy.")


def _case_policy(values: Mapping[Any, Any], path: Path | None = None) -> CasePolicy | None:
    """A policy that has `mode`, or a manifest, is a case policy."""
    if {"mode", CASES}.isdisjoint(str(key).strip().casefold() for key in values):
        return None
    return CasePolicy(path, **known_keys(values, KEYS))


def _parse(content: bytes, path: Path) -> Mapping[Any, Any]:
    check_yaml_size(content, path)
    if not is_json(path):
        return parse_document(content, path.name)
    # The YAML parser reads JSON too, but takes minutes over a long manifest.
    try:
        values = parse_json(content, path.name)
    except VerifyError as error:
        raise VerifyError("bad_policy", error.message, "Correct the file.") from None
    if not isinstance(values, dict):
        raise VerifyError("bad_policy", f"{path.name} is not a JSON object.", "Correct the file.")
    return values
