"""The review file: a YAML list of accepted findings, made to be committed and read in a diff."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from io import StringIO
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.files import locked, user_path, write_whole
from opik_verify_nb.gate.policy_file import repository_root

FILE_NAME = "opik-release-review.yaml"
MAX_BYTES = 2 * 2**20
DIGITS = 16
_HEADER = """\
# Findings that a person read and accepted. `v.accept` and `opik-verify --accept` add to this list.
# To withdraw an entry, delete it whole. An entry that was edited blocks the verdict.
"""
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7}|\|{7})(\s|$)", re.MULTILINE)
_RESTORE = "Restore it from version control, or delete that entry and accept its finding again."


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something that a person can accept, and the evidence that it rests on. Empty text is none.

    Attributes:
        item: The item's id, hashed if it is content; empty for a finding of the whole suite.
        what: `regression`, or the name of the criterion that asks for a review.
        checks: The checks that the candidate fails on the item; else what the finding concerns.
        outputs: `same` where both sides gave the same output, so that only the judge changed.
        content: A digest of the item's id and content.
        baseline: A digest of the baseline's evidence.
        candidate: The same of the candidate, for a finding that holds for this pair alone.
    """

    item: str = ""
    what: str
    checks: tuple[str, ...] = ()
    outputs: str = ""
    content: str = ""
    baseline: str
    candidate: str = ""

    @property
    def subject(self) -> tuple[str, ...]:
        return self.what, self.content, self.baseline, self.candidate

    def covers(self, other: Finding) -> bool:
        """Whether whoever accepted this has seen all that `other` holds."""
        return (
            self.subject == other.subject
            and set(other.checks) <= set(self.checks)
            and self.outputs in ("", other.outputs)
        )


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A finding, with who accepted it, why and when."""

    finding: Finding
    why: str
    by: str
    at: str

    def as_written(self) -> dict[str, Any]:
        """Its keys in the file. The checksum comes last, so that a cut entry lacks it."""
        values = asdict(self.finding) | {"why": self.why, "by": self.by, "at": self.at}
        written = {key: values[key] for key in _KEYS if values[key]}
        return written | {"checksum": fingerprint(written)}


_KEYS = ("item", "what", "checks", "outputs", "why", "by", "at", "content", "baseline", "candidate")
_REQUIRED = ("what", "why", "by", "at", "baseline", "checksum")


@dataclass(frozen=True)
class ReviewFile:
    """The entries at a path. A file that does not exist yet has none."""

    path: Path
    entries: tuple[Entry, ...] = ()
    text: str = field(default="", repr=False)


def fingerprint(value: Any) -> str:
    """A short digest of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGITS]


def review_path(given: Any, policy_path: Path | None) -> Path:
    """The path that was given; else beside the policy's file; else at the repository's root."""
    if given is None:
        return (policy_path.parent if policy_path else repository_root()) / FILE_NAME
    if not isinstance(given, str | os.PathLike):
        message = f"`review` is a {type(given).__name__}."
        raise VerifyError("bad_review", message, "Pass the path of the review file.")
    return user_path(given).absolute()


def read_review(path: Path) -> ReviewFile:
    """Read a review file.

    Raises:
        VerifyError: It is unreadable, holds a merge conflict, or has a damaged or edited entry.
    """
    if not path.exists() and not path.is_symlink():
        return ReviewFile(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"The review file {path} cannot be read: {error.strerror}."
        raise VerifyError("bad_review", message, "Check the path.") from None
    return _parse(content, path)


def add_entries(path: Path, entries: Sequence[Entry]) -> ReviewFile:
    """Append to the file as it is now, which may hold other people's entries, and return it.

    An entry that is there already, with the same reason and author, is not written twice.
    """
    with locked(path):
        return _append(read_review(path), entries)


def _append(review: ReviewFile, entries: Sequence[Entry]) -> ReviewFile:
    known = {(entry.finding, entry.why, entry.by) for entry in review.entries}
    if not (new := [e for e in entries if (e.finding, e.why, e.by) not in known]):
        return review
    ending = "\r\n" if "\r\n" in review.text else "\n"
    added = "".join(f"\n{_as_yaml(entry)}" for entry in new).replace("\n", ending)
    content = ((review.text or _HEADER).rstrip("\r\n") + ending + added).encode()
    try:
        longer = _parse(content, review.path)
    except VerifyError:
        if len(content) > MAX_BYTES:
            raise
        message = f"{review.path.name} is laid out in a way that cannot be added to."
        step = "Start each entry with `- ` at the start of a line, and put nothing after the list."
        raise VerifyError("bad_review", message, step) from None
    write_whole(review.path, content)
    return longer


def _as_yaml(entry: Entry) -> str:
    from ruamel.yaml import YAML
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

    # Quoted, each value is text to any reader and stays on one line.
    values = {
        key: Quoted(value) if isinstance(value, str) else [*map(Quoted, value)]
        for key, value in entry.as_written().items()
    }
    yaml, text = YAML(), StringIO()
    yaml.width = MAX_BYTES
    yaml.dump([values], text)
    return text.getvalue()


def _parse(content: bytes, path: Path) -> ReviewFile:
    from ruamel.yaml import YAML, YAMLError

    if len(content) > MAX_BYTES:
        message = f"{path.name} is past the limit of {MAX_BYTES // 2**20} MiB for a review file."
        raise VerifyError("bad_review", message, "Delete the entries that no longer apply.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start)
        raise _fault(path, line, "is not UTF-8", "Save the file as UTF-8.") from None
    if conflict := _CONFLICT.search(text):
        step = "Keep the entries of both branches, each one whole, and delete the markers."
        raise _fault(path, text.count("\n", 0, conflict.start()), "holds a merge conflict", step)
    try:
        # Nodes keep their lines, and every value as the text that was typed.
        root = YAML(typ="base", pure=True).compose(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
        raise _fault(path, line, "is not valid YAML") from None
    if root is not None and root.id != "sequence":
        step = "Check that it is the review file, and restore it from version control."
        raise _fault(path, root.start_mark.line, "does not start a list of entries", step)
    return ReviewFile(path, tuple(_entry(node, path) for node in root.value) if root else (), text)


def _entry(node: Any, path: Path) -> Entry:
    start = node.start_mark.line
    if node.id != "mapping":
        raise _fault(path, start, "is not an entry")
    values: dict[str, Any] = {}
    for key, value in node.value:
        line, name = key.start_mark.line, key.value
        if name not in (*_KEYS, "checksum") or name in values:
            raise _fault(path, line, "has a key that is unknown, or that its entry has already")
        is_list = value.id == "sequence"
        texts = value.value if is_list else [value]
        if is_list != (name == "checks") or any(text.id != "scalar" for text in texts):
            raise _fault(path, line, f"has a `{name}` of the wrong kind")
        values[name] = tuple(text.value for text in texts) if is_list else value.value
    if absent := [name for name in _REQUIRED if not values.get(name)]:
        raise _fault(path, start, f"starts an entry that has no `{absent[0]}`")
    finding = Finding(**{f.name: values[f.name] for f in fields(Finding) if f.name in values})
    entry = Entry(finding=finding, why=values["why"], by=values["by"], at=values["at"])
    if entry.as_written()["checksum"] != values["checksum"]:
        raise _fault(path, start, "starts an entry that was edited after it was accepted")
    return entry


def _fault(path: Path, index: int, problem: str, step: str = _RESTORE) -> VerifyError:
    return VerifyError("bad_review", f"{path.name}, line {index + 1}, {problem}.", step)
