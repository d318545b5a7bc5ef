"""Where a policy file is, and its YAML in and out."""

import io
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import write_whole

FILE_NAME = "opik-release-policy.yaml"
MAX_BYTES = 128 * 2**20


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


def to_yaml(document: Mapping[str, Any], like: str = "") -> str:
    """A document as YAML, with lists indented as they are in `like`."""
    from ruamel.yaml import YAML

    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    dashes = [line.index("-") for line in like.splitlines() if line.lstrip().startswith("- ")]
    offset = dashes[0] if dashes else 2
    yaml.indent(mapping=2, sequence=offset + 2, offset=offset)
    yaml.dump(document, text)
    return text.getvalue()


def edit_document(content: bytes, changes: Mapping[str, Any], removed: Collection[str]) -> str:
    """A document with some top-level keys set or removed, and its comments and order kept.

    The parser ties a comment to the value above it, and loses it with that value. So the lines
    of each changed key are replaced in the text, which is first put in the writer's own layout.
    """
    source = content.decode("utf-8-sig", errors="replace")
    document = parse_document(content, "The policy file")
    if not document:
        # A file of comments alone parses to nothing, so they are carried over as text.
        heading = "".join(f"{line}\n" for line in source.splitlines() if line.startswith("#"))
        return heading + to_yaml(changes)
    text = to_yaml(_key_by_key(document), like=source)
    lines, document = text.splitlines(), parse_document(text.encode(), "The policy file")
    starts = [document.lc.key(key)[0] for key in document]
    parts = lines[: starts[0]]
    for key, start, end in zip(document, starts, [*starts[1:], len(lines)], strict=True):
        if key not in changes and key not in removed:
            parts += lines[start:end]
            continue
        if key in changes:
            first, *rest = to_yaml({key: changes[key]}, like=source).splitlines()
            parts += [first + _remark(document, key, lines[start]), *rest]
        parts += [line for line in lines[start + 1 : end] if line.lstrip()[:1] in ("", "#")]
    added = {key: value for key, value in changes.items() if key not in document}
    return "".join(f"{line}\n" for line in parts) + (to_yaml(added, like=source) if added else "")


def _key_by_key(document: Any) -> Any:
    """The document in a style in which each key has lines of its own and refers to no other."""
    document.fa.set_block_style()
    for value in document.values():
        if hasattr(value, "yaml_set_anchor"):
            value.yaml_set_anchor(None)
    return dict(document) if document.merge else document


def _remark(document: Any, key: str, line: str) -> str:
    """The comment at the end of a key's line, with the space before it."""
    token = document.ca.items.get(key, [None] * 4)[2]
    if token is None or not token.value.startswith("#"):
        return ""
    return line[len(line[: token.column].rstrip()) :]


def write_document(path: Path, text: str, overwrite: bool) -> Path:
    """Write a policy whole or not at all."""
    if path.exists() and not overwrite:
        message = f"{path} exists already."
        raise VerifyError("file_exists", message, "Pass `overwrite=True` to replace it.")
    return write_whole(path, text.encode())
