"""Runs that `evaluate_experiment` scored again.

It leaves a run's spans as they were. Each scoring is a trace of its own, which names the run.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opik_verify_nb.sources.opik.connection import Server
from opik_verify_nb.sources.opik.facts import scoring_in
from opik_verify_nb.sources.opik.search import find_scorings, find_spans, seconds_in
from opik_verify_nb.sources.opik.wire import Page, Project, Record

# Opik rebuilds its cached rows a minute after the last write, and takes a while to do it.
CACHE_SECONDS = 80
# Each takes one of the searches that Opik allows in a minute.
MAX_OTHER_PROJECTS = 10
PROJECTS_PER_PAGE = 1000


@dataclass(frozen=True, kw_only=True)
class Rescoring:
    """One later scoring of one run.

    Attributes:
        id: Its own trace's id.
        run_id: The id of the run's trace.
        checks: The names of the results that it gave, which replace any earlier ones.
        may_be_uncached: Whether it gave assertions so lately that Opik's rows may lack them.
    """

    id: str
    project_id: str
    run_id: str
    checks: frozenset[str]
    may_be_uncached: bool


def usual_projects(server: Server, records: Sequence[Record]) -> set[str]:
    """The SDK logs a later scoring to whichever project is configured at the time."""
    return {name for record in records for name in (record.project_name, server.project) if name}


def other_projects(server: Server, records: Sequence[Record]) -> list[str]:
    """The rest of the projects to which a scoring was logged since these experiments began.

    Opik has no cheap search across projects, but it lists when each last took a trace.
    """
    first, usual = min(record.id for record in records), usual_projects(server, records)
    written = sorted(
        (project.last_updated_trace_at.timestamp(), project.name)
        for project in server.listing("projects", Page[Project], size=PROJECTS_PER_PAGE)
        if project.last_updated_trace_at and project.name not in usual
    )
    return [
        name
        for at, name in written[-MAX_OTHER_PROJECTS:]
        if at >= seconds_in(first) and any(find_scorings(server, name, first))
    ]


def find_rescorings(server: Server, project_name: str, after_id: str) -> list[Rescoring]:
    """Those that were logged to a project since the experiment `after_id` began."""
    found, cached_until = [], time.time() - CACHE_SECONDS
    for trace in find_scorings(server, project_name, after_id):
        if (scoring := scoring_in(trace.output)) is None:
            continue
        results = [result for result in scoring.score_results if not result.scoring_failed]
        ended = seconds_in(trace.id) + (trace.duration or 0) / 1000
        found.append(
            Rescoring(
                id=trace.id,
                project_id=trace.project_id,
                run_id=scoring.test_case.trace_id,
                checks=frozenset(result.name for result in results),
                may_be_uncached=ended > cached_until
                and any(result.is_assertion for result in results),
            )
        )
    return found


def current_judges(
    server: Server,
    rescorings: Sequence[Rescoring],
    checks: Mapping[str, Collection[str]],
    first_judges: Mapping[str, frozenset[str]],
) -> frozenset[str]:
    """The models behind the results that some runs have now.

    Args:
        server: Where the scorings' spans are.
        rescorings: Those of these runs.
        checks: By a run's trace id, the names of its results.
        first_judges: By a run's trace id, the models that answered when it ran.
    """
    unexplained = {id: set(names) for id, names in checks.items()}
    standing = defaultdict(list)
    for each in sorted(rescorings, key=lambda each: each.id, reverse=True):
        if each.checks & unexplained.get(each.run_id, set()):
            unexplained[each.run_id] -= each.checks
            standing[each.project_id].append(each.id)
    judges: list[Iterable[str]] = [
        models for id, models in first_judges.items() if unexplained.get(id, True)
    ]
    for project_id, ids in standing.items():
        judges += [facts.judges for facts in find_spans(server, project_id, ids).values()]
    return frozenset().union(*judges)
