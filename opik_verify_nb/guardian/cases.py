"""What the case policy needs of an experiment whose source does not record it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import truth
from opik_verify_nb.evidence.content import AS_STORED, content_sha256
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.evidence.text import original

# These hash the original values themselves, so a hash that they lack stays missing.
_SELF_HASHED = ("receipt", "langfuse")


def as_cases(experiment: Experiment) -> Experiment:
    """The experiment with content hashes, and with 1 or 0 as the value of each assertion."""
    checks = experiment.checks
    marks = checks["passed"].to_numpy(float, na_value=np.nan)
    return replace(
        experiment,
        items=experiment.items.assign(content_sha256=_content_hashes(experiment)),
        checks=checks.assign(value=np.where(checks["is_score"], checks["value"], marks)),
    )


def _content_hashes(experiment: Experiment) -> pd.Series:
    """Each item's content hash: the source's own, else that of the content that it holds.

    The content is `input` and `expected`, as text, and the data fields where they are part of
    the item. Missing values are left out. An item has no hash if it has no content, or if its
    task was given other content than the suite now shows.
    """
    items, info = experiment.items, experiment.info
    if info.source in _SELF_HASHED or items["content_sha256"].notna().any():
        return items["content_sha256"]
    texts = items[["input", "expected"]].set_axis(["input", "expectedOutput"], axis=1)
    contents = _records(texts)
    if info.data_is_content and experiment.data.shape[1]:
        for content, fields in zip(contents, _records(experiment.data), strict=True):
            if fields:
                content["metadata"] = fields
    hashes = pd.Series(map(_hash, contents), items.index, TEXT)
    return hashes.mask(truth(items["task_input"] != AS_STORED))


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    rows = frame.to_numpy(object, na_value=None).tolist()
    names = list(frame)
    return [
        {
            name: original(value) if isinstance(value, str) else value
            for name, value in zip(names, row, strict=True)
            if value is not None
        }
        for row in rows
    ]


def _hash(content: dict[str, Any]) -> str | None:
    try:
        return content_sha256(content) if content else None
    except VerifyError:
        return None
