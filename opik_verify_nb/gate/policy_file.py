"""Where a policy file is, and its YAML in and out."""

import codecs
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import write_whole, writing
from opik_verify_nb.gate.yaml_edit import edit_yaml

FILE_NAME = "opik-release-policy.yaml"
MAX_BYTES = 128 * 2**20
BOM = "\ufeff"
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def repository_root() -> Path:
    """The root of the enclosing repository; outside one, the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def find_policy_file() -> Path | None:
    root = repository_root()
    places = (root / FILE_NAME, root / ".opik" / FILE_NAME)
    # A broken link is a policy that cannot be read, and no reason to use the defaults.
    return next((path for path in places if path.exists() or path.is_symlink()), None)


def read_document(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"The policy file {path} cannot be read: {error.strerror}."
        raise VerifyError("bad_policy", message, "Check the path.") from None
    if len(content) > MAX_BYTES:
        message = f"The policy file {path} is larger than {MAX_BYTES // 2**20} MiB."
        raise VerifyError("bad_policy", message, "Check that it is the policy.")
    return content


def parse_document(content: bytes, name: str) -> Any:
    """The mapping that a YAML or JSON document holds, with its comments and order."""
    from ruamel.yaml import YAML, YAMLError

    yaml = YAML()
    yaml.preserve_quotes = True
    try:
        document = yaml.load(content)
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be parsed")
        where = f", line {mark.line + 1}" if mark else ""
        message = f"{name}{where}, is not valid YAML: {problem.partition(' with value')[0]}."
        step = "Write each key once, as `key: value`, and save the file as UTF-8."
        raise VerifyError("bad_policy", message, step) from None
    if document is not None and not isinstance(document, Mapping):
        message = f"{name} does not hold keys and values."
        raise VerifyError("bad_policy", message, "Write one `key: value` on each line.")
    return {} if document is None else document


def edit_document(
    content: bytes, changes: Mapping[str, Any], removed: Collection[str], *, as_json: bool = False
) -> str:
    """A document with some top-level keys set or removed, and all else as it was written.

    Comments, line ends and a byte order mark stay, as does any part of a changed value that is
    still equal. A document that is JSON stays JSON; `as_json` makes JSON of one that is not.
    """
    old = parse_document(content, "The policy file")
    kept = {key: value for key, value in old.items() if key not in removed}
    new = json.loads(json.dumps(kept | dict(changes)))
    source = content.decode(_UTF_16.get(content[:2], "utf-8"))
    text = source.removeprefix(BOM)
    is_json = bool(old) and _is_json(text)
    if as_json and not is_json:
        return json.dumps(new, indent=2, ensure_ascii=False) + "\n"
    edited = source.removesuffix(text) + edit_yaml(text, old, new, as_json=is_json)
    if parse_document(edited.encode(), "The edited policy") != new:
        message = "The policy file uses YAML that cannot be edited without changing its meaning."
        raise VerifyError("bad_policy", message, "Make this change in the file by hand.")
    return edited


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def write_document(path: Path, text: str, overwrite: bool) -> Path:
    """Write a policy whole or not at all. An edit of a UTF-16 file is UTF-16 again."""
    with writing(path):
        mark = read_document(path)[:2] if text.startswith(BOM) and path.is_file() else b""
    return write_whole(path, text.encode(_UTF_16.get(mark, "utf-8")), overwrite)
