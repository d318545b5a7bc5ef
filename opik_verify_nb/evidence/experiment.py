"""One experiment, in the form that every source yields."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.keyed import as_rows
from opik_verify_nb.evidence.schema import DATA, KEYS, LATEST, RUN_COLUMNS
from opik_verify_nb.evidence.store import write_saved


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Experiment:
    """The results of one experiment. Sources make it with `build_experiment`.

    Attributes:
        info: Its identity and settings.
        items: One row per `item_id`, sorted: `ITEM_COLUMNS`, `ITEM_LISTS`, then each data field
            as `data.NAME`. An item may have no runs.
        runs: One row per `item_id` and `run`, in the source's order: `RUN_COLUMNS`, then run data.
        checks: One row per result, with `item_id`, `run` and `check`: `CHECK_COLUMNS`. Where a
            run has two results for one check, they are adjacent.
    """

    info: Info
    items: pd.DataFrame
    runs: pd.DataFrame
    checks: pd.DataFrame

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def experiment_id(self) -> str | None:
        return self.info.experiment_id

    @property
    def url(self) -> str | None:
        return self.info.url

    @property
    def data(self) -> pd.DataFrame:
        """The items' data fields under their own names; nested fields have dotted names."""
        return _prefixed(self.items, DATA)

    @property
    def latest(self) -> pd.DataFrame:
        """The items' fields and tags in the suite's latest version, where a source read them."""
        return _prefixed(self.items, LATEST)

    @property
    def tags(self) -> pd.DataFrame:
        """One row per `item_id` and `tag`."""
        return as_rows(self.items, "tags", "tag")

    @property
    def declared(self) -> pd.DataFrame:
        """One row per `item_id` and `check` of its own. `info.declared_checks` has the others."""
        return as_rows(self.items, "declared_checks", "check")

    @property
    def run_data(self) -> list[str]:
        """The columns of `runs` that came from the user."""
        return [name for name in self.runs if name not in KEYS and name not in RUN_COLUMNS]

    def save(self, path: str | Path) -> Path:
        """Write one Parquet file that `load` restores whole."""
        frames = {"items": self.items, "runs": self.runs, "checks": self.checks}
        return write_saved(self.info, frames, Path(path))

    def __repr__(self) -> str:
        return f"Experiment({self.name!r}, {len(self.items):,} items, {len(self.runs):,} runs)"


def _prefixed(items: pd.DataFrame, prefix: str) -> pd.DataFrame:
    names = [name for name in items.columns.tolist() if name.startswith(prefix)]
    fields = {name.removeprefix(prefix): items[name] for name in names}
    return pd.DataFrame(fields, items.index, copy=False)
