"""Open a file as what its content shows it to be, whatever its name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.sources.limits import MAX_BYTES, check_limit
from opik_verify_nb.sources.options import Columns
from opik_verify_nb.sources.tables.delimited import delimited_sheet
from opik_verify_nb.sources.tables.records import json_values
from opik_verify_nb.sources.tables.sheet import Sheet

_JSON_START = re.compile(rb'\s*((#|//).*\n\s*)?(\{\s*["}]|\[\s*[\[{\]])')
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class JsonFile:
    """A file's JSON values: one for a document, one per line for JSON Lines."""

    values: list[Any]
    path: Path


def open_file(path: Path, columns: Columns) -> Experiment | JsonFile | Sheet:
    """A saved experiment, JSON, or a table's cells. `columns` helps to find a table's header.

    Raises:
        VerifyError: The file cannot be read, or is none of these.
    """
    content = _read_bytes(path)
    if content.startswith(b"PAR1"):
        from opik_verify_nb.sources.tables.parquet import open_parquet

        return open_parquet(content, path)
    if content.startswith(_WORKBOOK_STARTS):
        from opik_verify_nb.sources.tables.workbook import workbook_sheet

        return workbook_sheet(content, path, columns)
    content = content if content.isascii() else _as_utf8(content)
    if b"\0" in content[:20]:
        raise VerifyError(
            "unreadable_source",
            f"{path.name} is not text, Parquet or a workbook.",
            'Unpack it if it is compressed, or save it as UTF-8 ("CSV UTF-8" in Excel).',
        )
    if content.startswith(b"```"):  # copied from a chat or a Markdown page
        content = content.partition(b"\n")[2].rstrip().removesuffix(b"```")
    if not content or content.isspace():
        raise VerifyError("unreadable_source", f"{path.name} is empty.", "Export it again.")
    if _JSON_START.match(content):
        return JsonFile(json_values(content, path), path)
    return delimited_sheet(content, path, columns)


def _read_bytes(path: Path) -> bytes:
    try:
        check_limit(path.name, path.stat().st_size, MAX_BYTES, "bytes")
        return path.read_bytes()
    except FileNotFoundError:
        raise VerifyError(
            "unreadable_source",
            f"There is no file at {path}.",
            "Check the path and the working folder, or pass an experiment's id or URL.",
        ) from None
    except OSError as error:
        raise VerifyError(
            "unreadable_source",
            f"{path.name[:200]} cannot be read: {error.strerror}.",
            "Check the path and the file's permissions.",
        ) from error


def _as_utf8(content: bytes) -> bytes:
    """Excel saves "CSV" as Windows-1252, and "Unicode text" as UTF-16."""
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return (text or "").encode()
