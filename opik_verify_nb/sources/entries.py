"""Many experiments, read so that one that fails does not stop the others."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.sources.langfuse import links as langfuse_links
from opik_verify_nb.sources.load import apply_options, joins_data, read_data
from opik_verify_nb.sources.opik import links as opik_links
from opik_verify_nb.sources.opik_offline.recognise import result_files
from opik_verify_nb.sources.options import Options
from opik_verify_nb.sources.registry import SOURCES, Source, is_folder, read
from opik_verify_nb.sources.sides import FILE_ENDINGS
from opik_verify_nb.sources.waiting import progress

# Faults of a whole server. Asking for fewer experiments would only repeat the wait.
_SERVER_FAULTS = ("_unreachable", "_refused", "_not_configured", "_not_installed", "_too_old")


def read_entries(
    sources: Sequence[Any], options: Options, policy_file: Path | None = None
) -> list[list[Entry]]:
    """For each source, the experiments that it holds. Each server is read in one pass.

    Args:
        sources: Anything that `load` takes, a compare link, or a folder of result files.
        options: How to read them. `data=` is read once.
        policy_file: A file that is no experiment, though it may lie in a folder of them.

    Raises:
        VerifyError: `data=` cannot be read.
    """
    others = [each for each in (policy_file, options.data) if isinstance(each, str | os.PathLike)]
    parts = [_parts(source, {user_path(each).resolve() for each in others}) for source in sources]
    values = {id(value): value for part in parts for value in part}
    suite = read_data(options) if any(map(joins_data, values.values())) else None
    found: dict[int, list[Entry]] = {}
    for kind in (kind for kind in SOURCES if kind.read_many):
        on_server = [value for value in values.values() if _ids(kind, value)]
        found |= zip(map(id, on_server), _from_server(kind, on_server, options), strict=True)
    with progress("Reading", len(values), "experiments") as bar:
        for key, value in values.items():
            entries = found.get(key) or _read(value, options)
            own = suite if joins_data(value) else None
            found[key] = [_with_options(entry, own, options) for entry in entries]
            bar.update()
    return [[entry for value in part for entry in found[id(value)]] for part in parts]


def with_options(entries: Sequence[Entry], options: Options) -> list[Entry]:
    """A suite's experiments with `data=`, the caller's ids and the caller's threshold."""
    suite = read_data(options)
    return [_with_options(entry, suite, options) for entry in entries]


def named(sources: Any) -> list[tuple[str | None, Any]]:
    """Each source with the name that the caller gave it, if any."""
    if isinstance(sources, Mapping):
        # A name with no runs, as from a pattern that matched no file, gets a blocked row.
        each = {name: named(runs) or [(None, runs)] for name, runs in sources.items()}
        return [(str(name), run) for name, runs in each.items() for _, run in runs]
    if isinstance(sources, set | frozenset):
        sources = sorted(sources, key=lambda source: _natural(str(source)))
    if isinstance(sources, list | tuple | Iterator | ValuesView):
        return [run for source in sources for run in named(source)]
    return [(None, sources)]


def with_own_names(entries: Sequence[Entry]) -> list[Entry]:
    """Where a name is only a file's or a table's, sharing it does not make two runs of one thing.

    Such files are named with as much of their paths as tells them apart, and tables are numbered.
    """
    paths = [_naming_path(entry) for entry in entries]
    renamed = []
    for number, (entry, path) in enumerate(zip(entries, paths, strict=True), 1):
        name = entry.name
        if path and len(alike := {each for each in paths if each and each.stem == name}) > 1:
            root = os.path.commonpath(list(alike))
            name = path.relative_to(root).as_posix()
        elif not path and entry.experiment and name == entry.experiment.info.source == "table":
            name = entry.experiment_id or f"table {number}"
        renamed.append(entry if name == entry.name else replace(entry, name=name))
    return renamed


def _naming_path(entry: Entry) -> Path | None:
    path = entry.experiment and entry.experiment.info.path
    return Path(path) if path and Path(path).stem == entry.name else None


def _parts(source: Any, others: set[Path]) -> list[Any]:
    """A folder's result files in the order of their names; anything else as it is."""
    if not is_folder(source):
        return [source]
    folder = user_path(source)
    files = [file for file in result_files(folder) if file.parent != folder]
    files = files or [file for file in folder.glob("*") if file.suffix.lower() in FILE_ENDINGS]
    # Hidden files, and the lock files of spreadsheets that are open.
    files = [f for f in files if not f.name.startswith((".", "~$")) and f.resolve() not in others]
    return sorted(files, key=lambda file: _natural(file.name)) or [source]


def _natural(name: str) -> list[Any]:
    """A sort key under which `run-9` comes before `run-10`."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _read(value: Any, options: Options) -> list[Entry]:
    try:
        return [Entry.of(experiment) for experiment in read(value, options)]
    except VerifyError as error:
        # Other text may be an address with a key in it, or a file's content.
        is_path = isinstance(value, os.PathLike) or (
            isinstance(value, str) and re.fullmatch(r"(?!.*://)[^\n\0]{1,255}", value)
        )
        return [Entry(name=Path(value).stem if is_path else "unreadable", error=error)]


def _with_options(entry: Entry, suite: Experiment | None, options: Options) -> Entry:
    try:
        experiment = entry.experiment and apply_options(entry.experiment, suite, options)
    except VerifyError as error:
        return replace(entry, experiment=None, error=error)
    return replace(entry, experiment=experiment)


def _ids(kind: Source, value: Any) -> list[str]:
    """A reference for each experiment that a value names on this kind of server."""
    with suppress(VerifyError):  # a link that was cut short, which `read` reports
        if not kind.detect(value):
            return []
        if not isinstance(value, str):
            return [value.id]
        on_langfuse = [f"langfuse:{each}" for each in langfuse_links.experiment_ids(value) or ()]
        return on_langfuse or list(opik_links.experiment_ids(value) or ())
    return []


def _from_server(kind: Source, values: list[Any], options: Options) -> list[list[Entry]]:
    if not values:
        return []
    ids = [_ids(kind, value) for value in values]
    # A link is tried as it is first: its error can say that it is for another server.
    entries = iter(_by_halves(kind, values, [each for own in ids for each in own], options))
    return [[next(entries) for _ in own] for own in ids]


def _by_halves(kind: Source, values: list[Any], ids: list[str], options: Options) -> list[Entry]:
    """One pass cannot tell whose fault stopped it, so it is repeated on each half."""
    assert kind.read_many
    try:
        return [Entry.of(experiment) for experiment in kind.read_many(values, options)]
    except VerifyError as error:
        plain = [each.removeprefix("langfuse:") for each in ids]
        failed = [Entry(name=each, experiment_id=each, error=error) for each in plain]
        if len(ids) == 1 or error.code.endswith(_SERVER_FAULTS):
            return failed
    halves = ids[: len(ids) // 2], ids[len(ids) // 2 :]
    entries = [entry for half in halves for entry in _by_halves(kind, half, half, options)]
    return entries if any(entry.experiment for entry in entries) else failed
