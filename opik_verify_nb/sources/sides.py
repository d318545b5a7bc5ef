"""The experiments of a verdict, from the arguments of `verify`."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.files import user_path
from opik_verify_nb.sources.load import apply_options, joins_data, read_data
from opik_verify_nb.sources.opik_offline.recognise import result_files
from opik_verify_nb.sources.options import Options
from opik_verify_nb.sources.registry import SOURCES, is_address, is_folder, is_reference, read
from opik_verify_nb.sources.selection import Selection, order_pair, pick

FILE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xls", ".xlsx", ".eval")
# More at once would mainly cost memory.
_FILES_AT_ONCE = 2


def choose(
    source: Any, options: Options, *, project: str | None = None, baseline_id: str | None = None
) -> Selection:
    """The two experiments that one argument stands for. Pass them on to `load_all`.

    Args:
        source: An Opik suite's name, a compare link, a comparison's export or a folder; or a
            choice that was made among several experiments.
        options: How to read them.
        project: The Opik project in which to look for a suite.
        baseline_id: The policy's `baseline_run_id`: an experiment's id or name.

    Raises:
        VerifyError: The source cannot be read, or does not show which is the baseline.
    """
    if isinstance(source, Selection):
        return source
    if not is_suite_name(source, in_project=project is not None):
        return order_pair(read(source, options), baseline_id, source)
    from opik_verify_nb.sources.opik.suite import choose_pair

    return choose_pair(
        source,
        project=project,
        baseline_id=baseline_id,
        client=options.client,
        task_only=options.task_only,
    )


def load_all(sources: Sequence[Any], options: Options) -> list[Experiment]:
    """An experiment for each source. `data=` is read once, and each server in one pass.

    Raises:
        VerifyError: A source cannot be read, or holds more than one experiment.
    """
    # One object passed twice must come out as one experiment, so that it is seen as the same.
    distinct = {id(source): source for source in sources}
    found = _read_each(distinct, options)
    suite = read_data(options) if any(map(joins_data, sources)) else None
    loaded = {
        key: apply_options(found[key], suite if joins_data(source) else None, options)
        for key, source in distinct.items()
    }
    experiments = [loaded[id(source)] for source in sources]
    if len({e.info.judge_model for e in experiments} - {None}) < 2:
        return experiments
    from opik_verify_nb.sources.opik.live import align_judges

    return align_judges(experiments)


def _read_each(values: dict[int, Any], options: Options) -> dict[int, Experiment]:
    def read_one(value: Any) -> Experiment:
        experiments = read(value, options)
        return experiments[0] if len(experiments) == 1 else pick(experiments, None, None)

    found: dict[int, Experiment] = {}
    for source in SOURCES:
        keys = [key for key in values if source.read_many and source.detect(values[key])]
        if source.read_many and len(keys) > 1:
            together = source.read_many([values[key] for key in keys], options)
            # Otherwise one of them is a compare link, which `read_one` refuses by name.
            if len(together) == len(keys):
                found |= zip(keys, together, strict=True)
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        files = {key: pool.submit(read_one, v) for key, v in values.items() if _arrow_parses(v)}
        return {
            key: found.get(key) or (files[key].result() if key in files else read_one(value))
            for key, value in values.items()
        }


def is_suite_name(source: Any, in_project: bool) -> bool:
    """Whether it is a suite's name, and not a file that is missing.

    A suite often shares its name with a folder of code, which is no source of results. Where the
    folder holds results, only `in_project` says that the suite is meant.
    """
    if not isinstance(source, str) or source.lower().endswith(FILE_ENDINGS):
        return False
    if is_reference(source):
        on_server = any(each.read_many and each.detect(source) for each in SOURCES)
        return not (on_server or is_address(source))
    path = user_path(source)
    if path.name != source or not is_folder(path):
        return False
    tables = (file for file in path.glob("*") if file.suffix.lower() in FILE_ENDINGS)
    return in_project or not (any(tables) or result_files(path))


def _arrow_parses(source: Any) -> bool:
    """Whether it is a file that is parsed without the interpreter lock. JSON holds the lock."""
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""  # noqa: PTH111
    return os.path.isfile(path) and not path.lower().endswith((".json", ".jsonl"))  # noqa: PTH113
