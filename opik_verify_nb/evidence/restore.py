"""An Experiment from a saved file of any format."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from opik_verify_nb.evidence.arrays import take
from opik_verify_nb.evidence.build import build_experiment
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import as_lists
from opik_verify_nb.evidence.store import Frames, read_saved

# Format 1 had no such columns, so there they are the user's run data.
_NEW_IN_RUNS = ("duration", "cached", "unpriced", "check")


def restore_experiment(content: bytes, path: Path) -> Experiment:
    """The experiment in a saved file. Its `Info.path` is now that file's.

    Raises:
        VerifyError: The file was changed after it was saved, or is of a later format.
    """
    version, values, frames = read_saved(content, path)
    info = msgspec.convert(values, Info)
    return _from_format_1(info, values, frames) if version == 1 else Experiment(info=info, **frames)


def _from_format_1(info: Info, values: dict[str, Any], frames: Frames) -> Experiment:
    """Its six frames refer to each other by position, and it holds its gaps as sentences."""

    def by_id(frame: pd.DataFrame) -> pd.DataFrame:
        ids = take(frames["items"]["item_id"], frame["item"].to_numpy())
        return frame.drop(columns="item").assign(item_id=ids)

    gaps = [
        Gap.from_sentence(Fact(fact), sentence, lost=key == "losses")
        for key in ("lacks", "losses")
        for fact, sentence in values.get(key, {}).items()
    ]
    experiment = build_experiment(
        info.with_gaps(*gaps),
        items=frames["items"],
        runs=by_id(frames["runs"]).rename(columns={name: f"run.{name}" for name in _NEW_IN_RUNS}),
        checks=frames["checks"],
        data=frames["data"],
        declared=by_id(frames["declared"]),
    )
    tags = by_id(frames["tags"]).astype({"item_id": experiment.items["item_id"].dtype})
    items = experiment.items.assign(tags=as_lists(tags, "tag"))
    # It took all rows for repeats, but kept each one's own content where they differed.
    for name in {"run.input", "run.expected"} & set(experiment.runs):
        kinds = experiment.runs.groupby("item_id", observed=False)[name].nunique()
        items["repeats"] &= kinds.to_numpy() <= 1
    return replace(experiment, items=items)
