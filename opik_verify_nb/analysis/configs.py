"""What differs between the two experiments' configs and prompts."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.secrets import SECRET, without_secrets
from opik_verify_nb.gate.decision import Decision

COLUMNS = ["key", "baseline", "candidate"]
REDACTED = "(redacted)"


def config_differences(decision: Decision) -> pd.DataFrame:
    """One row per dotted `key` whose value differs; a side that lacks the key is missing.

    Values are text. One that looks like a secret, or whose key does, is never given. Under
    `redact` only numbers, switches and model names are, and a key stops at its first part where
    the rest may be content.
    """
    rows = []
    if decision.pair is not None:
        # `record` writes the verdict there. It is no setting of the experiment.
        before, after = (
            dict(_leaves({k: v for k, v in e.info.config.items() if k != "verdict"}, ()))
            for e in decision.pair.experiments
        )
        for path in sorted(before.keys() | after.keys()):
            values = before.get(path), after.get(path)
            if values[0] != values[1]:
                shown = [_shown(path, value, decision.redact) for value in values]
                private = decision.redact and (REDACTED in shown or " " in "".join(path))
                rows.append((".".join(path[:1] if private else path), *shown))
    return pd.DataFrame(list(dict.fromkeys(rows)), columns=COLUMNS, dtype=TEXT)


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, (*path, str(key)))
    else:
        yield path, value


def _shown(path: tuple[str, ...], value: Any, redact: bool) -> str | None:
    value = without_secrets(value, path)
    if value is None or value == SECRET:
        return value
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    text = str(value)
    names_model = path[-1].casefold().endswith(("model", "model_name")) and " " not in text
    return REDACTED if redact and not names_model else text
