"""An experiment as the criteria read it, until they read its keyed frames."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import lookup
from opik_verify_nb.evidence.schema import ITEM_COLUMNS, TEXT


@dataclass(frozen=True, kw_only=True, eq=False)
class Positional:
    keyed: Experiment
    info: Info
    items: pd.DataFrame
    data: pd.DataFrame
    tags: pd.DataFrame
    runs: pd.DataFrame
    checks: pd.DataFrame
    declared: pd.DataFrame

    def __getattr__(self, name: str) -> Any:
        if name in ("name", "experiment_id", "url", "run_data"):
            return getattr(self.keyed, name)
        raise AttributeError(name)


def by_position(experiment: Any) -> Any:
    if isinstance(experiment, Positional):
        return experiment

    def placed(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(item=frame["item_id"].cat.codes.astype(int)).astype({"item_id": TEXT})

    runs, checks = experiment.runs, experiment.checks
    row = lookup(runs.assign(row=runs.index), "row", checks, ["item_id", "run"]).astype(int)
    checks = checks.drop(columns=["item_id", "run"]).assign(row=row)
    common = pd.DataFrame({"item": -1, "check": pd.array(experiment.info.declared_checks, TEXT)})
    return Positional(
        keyed=experiment,
        info=experiment.info,
        items=experiment.items[["item_id", *ITEM_COLUMNS]].astype({"item_id": TEXT}),
        data=experiment.data,
        tags=placed(experiment.tags)[["item", "tag"]],
        runs=placed(runs).astype({"run": runs["run"].cat.categories.dtype}),
        checks=checks.sort_values(["row", "check"], ignore_index=True),
        declared=pd.concat([common, placed(experiment.declared)[list(common)]], ignore_index=True),
    )
