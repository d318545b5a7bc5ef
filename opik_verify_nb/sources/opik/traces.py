"""The rows of some experiments, completed from their traces and spans.

Rows lack a crash's exception, the judge's model and the task's own figures. Opik also serves them
from a cache that is up to a minute old, while traces are always current.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from urllib.parse import quote

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.http import NotFound
from opik_verify_nb.sources.opik.collect import Collected, with_scores
from opik_verify_nb.sources.opik.connection import Server
from opik_verify_nb.sources.opik.facts import RunFacts, SpanFacts, with_trace
from opik_verify_nb.sources.opik.rescoring import (
    Rescoring,
    current_judges,
    find_rescorings,
    usual_projects,
)
from opik_verify_nb.sources.opik.search import (
    RAISED,
    UNPRICED,
    find_failed_metrics,
    find_spans,
    find_traces,
)
from opik_verify_nb.sources.opik.versions import Plan
from opik_verify_nb.sources.opik.wire import ListedTrace, Record, Score, ScoreNames, Trace
from opik_verify_nb.sources.values import text_array

# For whole traces' figures, only this many runs an experiment are read to find its judge.
JUDGE_SAMPLES = 3
# Up to this many runs, one search for all their spans is quicker than several for a few.
FEW_RUNS = 300
# A trace that the project lacks may be in another. After this many that are nowhere, the rest are
# taken to be deleted too.
DELETED_LOOKUPS = 3

_NO_SPANS = SpanFacts()


@dataclass(frozen=True, kw_only=True)
class Traced:
    """One experiment's records as they stand now.

    Attributes:
        projects: Each run's project id, by its trace id.
        judges: The models that gave the results that it has now.
        unmeasured: How many runs were timed as a whole and lack the task's span.
    """

    collected: Collected
    projects: Mapping[str, str | None]
    judges: frozenset[str]
    unmeasured: int


class TraceReader:
    """Reads what some experiments' traces show. It starts while their rows are on their way."""

    def __init__(
        self,
        server: Server,
        records: Sequence[Record],
        task_only: bool | None,
        other_projects: Future[list[str]],
    ):
        self._server, self._records, self._task_only = server, records, task_only
        self._listed: set[str] = set()  # project ids
        self._traces: dict[str, ListedTrace] = {}
        self._started = server.pool.submit(self._list_if_scored)
        self._other_projects = other_projects
        self._rescored = self._ask_for_rescorings(usual_projects(server, records))

    def complete(self, collected: Sequence[Collected], plans: Sequence[Plan]) -> list[Traced]:
        """For each record in turn, its rows with all that its traces add or correct."""
        homes = {
            id: record.project_id
            for record, found in zip(self._records, collected, strict=True)
            for id in found.runs["trace_id"][found.runs["has_trace"]].tolist()
        }
        is_sampled = self._task_only is False and len(homes) > FEW_RUNS
        samples = self._samples(collected) if is_sampled else None
        spans = self._spans(homes, samples)
        # A long list of traces would add nothing to rows that have an output and no score, and
        # whose spans show that the SDK ran and scored them there.
        is_listed = self._started.result() or not (
            all(spans.get(id, _NO_SPANS).scored for id in (homes if samples is None else samples))
            and all(map(_is_plain, collected, plans, strict=True))
        )
        if is_listed:
            self._list_everywhere(homes)
            projects = {id: trace.project_id for id, trace in self._traces.items()}
            spans |= self._spans(
                {id: at for id, at in projects.items() if at != homes.get(id)}, samples
            )
            if is_sampled:
                raised = [id for id, trace in self._traces.items() if trace.error_info]
                spans |= self._search({id: projects[id] for id in raised}, RAISED)
            homes = projects
            self._add_failed_metrics()
        self._rescored += self._ask_for_rescorings(self._other_projects.result())
        return [self._traced(found, spans, homes, is_listed) for found in collected]

    def awaited(self, collected: Sequence[Collected]) -> str | None:
        """What the cached rows do not show yet, and traces cannot make up for."""
        ids = {id for found in collected for id in found.runs["trace_id"].tolist()}
        if unseen := len(self._traces.keys() - ids):
            return f"Opik to show new runs ({unseen:,})"
        # Traces do not carry assertions' results.
        if any(each.may_be_uncached for each in self._rescorings(ids)):
            return "Opik to show the assertions that were just judged again"
        return None

    def _add_failed_metrics(self) -> None:
        """Where both sides lack a score, it would otherwise seem not to apply to the item."""
        names = {
            id: {score.name for score in trace.feedback_scores or ()}
            for id, trace in self._traces.items()
        }
        usual, short = set().union(*names.values()), defaultdict(list)
        for id, trace in self._traces.items():
            if names[id] != usual and trace.project_id:
                short[trace.project_id].append(id)
        for project_id, ids in short.items():
            for id, failed in find_failed_metrics(self._server, project_id, ids).items():
                trace = self._traces[id]
                missing = [
                    Score(each.name, None, each.reason)
                    for each in failed
                    if not each.is_assertion and each.name not in names[id]
                ]
                trace.feedback_scores = (*(trace.feedback_scores or ()), *missing)

    def _ask_for_rescorings(self, projects: Iterable[str]) -> list[Future[list[Rescoring]]]:
        server, first = self._server, min(record.id for record in self._records)
        return [server.pool.submit(find_rescorings, server, name, first) for name in projects]

    def _rescorings(self, trace_ids: set[str]) -> list[Rescoring]:
        found = (each for asked in self._rescored for each in asked.result())
        return [each for each in found if each.run_id in trace_ids]

    def _judges(
        self, collected: Collected, ids: Sequence[str], facts: Sequence[RunFacts]
    ) -> frozenset[str]:
        if not (rescorings := self._rescorings(set(ids))):
            return frozenset().union(*{run.judges for run in facts})
        checks = defaultdict(set)
        for row, name in collected.checks[["row", "check"]].itertuples(index=False):
            checks[ids[row]].add(name)
        first = {id: run.judges for id, run in zip(ids, facts, strict=True)}
        return current_judges(self._server, rescorings, checks, first)

    def _list_if_scored(self) -> bool:
        ids = json.dumps([record.id for record in self._records])
        path, params = "experiments/feedback-scores/names", {"experiment_ids": ids}
        names = self._server.glance(path, ScoreNames, params=params)
        if names and all(name.type == "experiment_scores" for name in names.scores):
            return False
        self._list_own_projects()
        return True

    def _list_own_projects(self) -> None:
        for project_id in sorted({record.project_id or "" for record in self._records} - {""}):
            self._list(project_id)

    def _list(self, project_id: str) -> None:
        if project_id not in self._listed:
            self._listed.add(project_id)
            found = find_traces(self._server, project_id, [record.id for record in self._records])
            for trace in found.values():
                trace.project_id = project_id
            self._traces |= found

    def _list_everywhere(self, trace_ids: Mapping[str, str | None]) -> None:
        """A 1.x experiment is in no project, and any may link traces of another."""
        self._list_own_projects()
        deleted = 0
        # From the newest, as a project's retention deletes the oldest.
        for id in sorted(trace_ids.keys() - self._traces.keys(), reverse=True):
            if id in self._traces:
                continue
            try:
                path, params = f"traces/{quote(id, safe='')}", {"strip_attachments": True}
                trace = self._server.read(path, ListedTrace, params=params)
            except NotFound:
                if (deleted := deleted + 1) == DELETED_LOOKUPS:
                    return
                continue
            if trace.project_id in self._listed:
                self._listed.remove(trace.project_id)  # it arrived after the list was read
            self._list(trace.project_id or "")
            if id not in self._traces:
                raise VerifyError(
                    "unreadable_source",
                    f"Opik has the trace {id}, but does not list it with its experiment.",
                    "Try again in a minute.",
                )

    def _samples(self, collected: Sequence[Collected]) -> set[str]:
        samples: set[str] = set()
        for found in collected:
            judged = found.runs.iloc[found.checks["row"].unique()]
            ids = judged["trace_id"][judged["has_trace"]].sort_values()
            samples.update(ids[:JUDGE_SAMPLES].tolist())
        return samples

    def _spans(
        self, projects: Mapping[str, str | None], samples: set[str] | None
    ) -> dict[str, SpanFacts]:
        """All these traces' spans; or all the samples', and the others' calls without a price."""
        if samples is None:
            return self._search(projects)
        submit = self._server.pool.submit
        asked = [submit(self._search, projects, UNPRICED)]
        # One search for all would cover every trace between two experiments' samples.
        ids = sorted(samples & projects.keys())
        for start in range(0, len(ids), JUDGE_SAMPLES):
            near = ids[start : start + JUDGE_SAMPLES]
            asked.append(submit(self._search, {id: projects[id] for id in near}))
        return {id: facts for one in asked for id, facts in one.result().items()}

    def _search(
        self, projects: Mapping[str, str | None], filters: Sequence[tuple[str, str, str]] = ()
    ) -> dict[str, SpanFacts]:
        ids = defaultdict(list)
        for trace_id, project_id in projects.items():
            ids[project_id].append(trace_id)
        found: dict[str, SpanFacts] = {}
        for project_id in filter(None, ids):
            found |= find_spans(self._server, project_id, ids[project_id], filters)
        return found

    def _traced(
        self,
        collected: Collected,
        spans: Mapping[str, SpanFacts],
        projects: Mapping[str, str | None],
        is_listed: bool,
    ) -> Traced:
        runs = collected.runs
        ids = runs["trace_id"].tolist()
        traces: Sequence[Trace | None]
        if is_listed:
            traces = listed = [self._traces.get(id) for id in ids]
            collected = with_scores(collected, [t.feedback_scores if t else None for t in listed])
            has_trace = np.array([trace is not None for trace in listed], bool)
            runs = runs.assign(has_trace=has_trace, output=runs["output"].where(has_trace))
        else:
            figures = zip(runs["duration_ms"].tolist(), runs["cost"].tolist(), strict=True)
            traces = [Trace(duration=ms, total_estimated_cost=cost) for ms, cost in figures]
        facts = [
            with_trace(
                spans.get(id, _NO_SPANS) if trace else _NO_SPANS, trace or Trace(), self._task_only
            )
            for id, trace in zip(ids, traces, strict=True)
        ]
        runs = runs.assign(
            duration_ms=np.array([run.duration_ms for run in facts], float),
            cost=np.array([run.cost for run in facts], float),
            unpriced=np.array([run.unpriced for run in facts], bool),
            error=pd.Series(text_array([run.crash for run in facts])),
        )
        timed = np.array([bool(trace and trace.duration is not None) for trace in traces], bool)
        return Traced(
            collected=replace(collected, runs=runs),
            projects=projects,
            judges=self._judges(collected, ids, facts),
            unmeasured=int((timed & runs["duration_ms"].isna()).sum()),
        )


def _is_plain(collected: Collected, plan: Plan) -> bool:
    runs = collected.runs
    # Opik caches a run that pauses for a minute, and its count then agrees with the short rows.
    is_short = len(collected.rows) < (plan.items_total or 0) or bool(
        (runs.groupby("item_id")["item_id"].transform("size") < runs["runs_per_item"]).any()
    )
    complete = runs["output"].notna() & runs["duration_ms"].notna()
    return bool(complete.all()) and not is_short and not collected.checks["logged_as_score"].any()
