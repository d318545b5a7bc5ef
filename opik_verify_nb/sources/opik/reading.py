"""One live Experiment, once its pages are in."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Mask
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.opik import traces
from opik_verify_nb.sources.opik.assemble import assemble
from opik_verify_nb.sources.opik.collect import Collected
from opik_verify_nb.sources.opik.connection import Server
from opik_verify_nb.sources.opik.facts import CRASHED
from opik_verify_nb.sources.opik.links import Links
from opik_verify_nb.sources.opik.versions import Plan, config_of
from opik_verify_nb.sources.opik.wire import Record
from opik_verify_nb.sources.values import as_text

ERROR_LOOKUPS = 24


@dataclass(frozen=True)
class Reading:
    """Everything about one experiment but its runs."""

    server: Server
    record: Record
    plan: Plan
    links: Links
    task_only: bool

    def experiment(self, collected: Collected) -> Experiment:
        runs = collected.runs
        project_id = self._project_id(runs)
        if self.task_only:
            runs = traces.with_task_figures(self.server, self.record.label, project_id, runs)
        silent = runs["output"].isna().to_numpy() & runs["has_trace"].to_numpy()
        if silent.any():
            runs["error"] = self._errors(runs, collected.checks, silent)
        prefix = self.links.trace_prefix(project_id) if project_id else None
        return assemble(
            self._info(project_id, self._gaps(collected), int((~runs["has_trace"]).sum())),
            replace(collected, runs=runs),
            self.plan,
            trace_url=(lambda ids: prefix + ids) if prefix else None,
        )

    def _project_id(self, runs: pd.DataFrame) -> str | None:
        if self.record.project_id or runs.empty:
            return self.record.project_id
        # Older experiments belong to no project, though their traces do.
        trace = traces.read_trace(self.server, runs["trace_id"].iloc[0])
        return trace.project_id if trace else None

    def _errors(self, runs: pd.DataFrame, checks: pd.DataFrame, silent: Mask) -> pd.Series:
        """The SDK stores no output for a run that raised. The exception is only on its trace.

        A run whose trace is deleted or has not arrived is missing, not crashed: as a failure in
        the baseline, it would hide a regression.
        """
        judged = np.zeros(len(runs), bool)
        judged[checks["row"].to_numpy()] = True
        errors = np.full(len(runs), None)
        errors[silent & ~judged] = CRASHED
        # Judged runs come first: for them the trace decides whether there was a crash at all.
        doubtful = np.concatenate(
            [np.flatnonzero(silent & judged), np.flatnonzero(silent & ~judged)]
        )
        asked = {
            id: self.server.pool.submit(traces.read_trace, self.server, id)
            for id in list(dict.fromkeys(runs["trace_id"].iloc[doubtful]))[:ERROR_LOOKUPS]
        }
        for row, id in zip(doubtful, runs["trace_id"].iloc[doubtful], strict=True):
            if id in asked:
                errors[row] = traces.error_text(asked[id].result()) or errors[row]
        return pd.Series(errors, dtype=TEXT)

    def _gaps(self, items: Collected) -> tuple[Gap, ...]:
        named, gaps = {"name": self.record.label}, []
        if self.plan.assertions is None:
            gaps.append(Gap(Fact.CHECKS, Remedy.RUN_CURRENT_VERSION, named))
        if not all(row.data for row in items.rows):
            gaps.append(Gap(Fact.TAGS, Remedy.RUN_WITH_ITEM_DATA, named))
        return tuple(gaps)

    def _info(self, project_id: str | None, gaps: tuple[Gap, ...], traceless: int) -> Info:
        record = self.record
        config = config_of(record)
        summary = record.dataset_version_summary
        notes = [f"{record.label}: Opik has no trace for {traceless:,} of the runs."]
        return Info(
            name=record.label,
            source="opik",
            experiment_id=record.id,
            server=self.server.address,
            url=self.links.compare(project_id, record.dataset_id, record.id),
            compare_url=self.links.compare(
                project_id, record.dataset_id, "{baseline}", "{candidate}"
            ),
            created_at=record.created_at,
            status=record.status,
            project_id=project_id,
            suite_name=record.dataset_name,
            suite_id=record.dataset_id,
            suite_version=(summary and summary.version_name) or record.dataset_version_id,
            items_total=self.plan.items_total,
            judge_model=as_text(config.get("judge_model") or None),
            config=config,
            measured="task" if self.task_only else "trace",
            data_is_content=True,
            gaps=gaps,
            notes=tuple(notes if traceless else ()),
        )
