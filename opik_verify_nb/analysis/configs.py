"""What differs between the two experiments' configs and prompts."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.evidence.secrets import without_secrets


class ConfigDifference(NamedTuple):
    """A setting, by its keys from the top. A side that lacks it has `None`."""

    path: tuple[str, ...]
    baseline: Any
    candidate: Any


def config_differences(pair: Pair) -> list[ConfigDifference]:
    """The settings whose values differ. Secrets are masked, by their key or their look."""
    # `record` writes the verdict there. It is no setting of the experiment.
    before, after = (
        dict(_leaves({k: v for k, v in e.info.config.items() if k != "verdict"}, ()))
        for e in pair.experiments
    )
    return [
        ConfigDifference(path, *(without_secrets(side.get(path), path) for side in (before, after)))
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    ]


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, (*path, str(key)))
    else:
        yield path, value
