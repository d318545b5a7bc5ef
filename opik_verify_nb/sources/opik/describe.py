"""One live Experiment, once its rows and traces are in."""

from dataclasses import replace

import pandas as pd

from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.schema import TEXT
from opik_verify_nb.sources.opik.assemble import assemble
from opik_verify_nb.sources.opik.facts import judge_name
from opik_verify_nb.sources.opik.links import Links
from opik_verify_nb.sources.opik.stored import StoredSuite
from opik_verify_nb.sources.opik.traces import Traced
from opik_verify_nb.sources.opik.versions import Plan, config_of
from opik_verify_nb.sources.opik.wire import Record
from opik_verify_nb.sources.values import as_text


def live_experiment(
    record: Record,
    plan: Plan,
    suite: StoredSuite,
    traced: Traced,
    links: Links,
    task_only: bool | None,
) -> Experiment:
    """Assemble an experiment, with the items that it left out and all that it cannot show."""
    collected = traced.collected
    ran = len(collected.rows)
    not_run = suite.not_run(record, collected)
    is_subset = plan.subset and ran >= min(plan.items_total or 0, ran + len(not_run))
    info = replace(
        _identity(record, traced, links),
        items_total=ran + len(not_run) if suite.latest is not None else plan.items_total,
        subset=is_subset,
        measured="trace" if task_only is False else "task",
        gaps=_gaps(record, plan, suite, traced),
    )
    if traceless := int((~collected.runs["has_trace"]).sum()):
        info = info.with_notes(f"{info.name}: Opik has no trace for {traceless:,} of the runs.")
    if ran and not is_subset:
        collected = replace(collected, rows=[*collected.rows, *not_run])

    def trace_url(ids: pd.Series) -> pd.Series:
        projects = ids.map(traced.projects).astype("category")
        return projects.cat.rename_categories(links.trace_prefix).astype(TEXT) + ids

    plan = replace(plan, subset=is_subset)
    return assemble(info, collected, plan, trace_url=trace_url, latest=suite.latest or ())


def _identity(record: Record, traced: Traced, links: Links) -> Info:
    config, summary = config_of(record), record.dataset_version_summary
    first_trace = traced.collected.runs["trace_id"].dropna().tolist()[:1]
    project_id = record.project_id or next(map(traced.projects.get, first_trace), None)
    place = project_id, record.dataset_id
    return Info(
        name=record.label,
        source="opik",
        experiment_id=record.id,
        server=links.server,
        url=links.compare(*place, record.id),
        compare_url=links.compare(*place, "{baseline}", "{candidate}"),
        item_url=links.item(*place),
        created_at=record.created_at,
        status=record.status,
        project_id=project_id,
        suite_name=record.dataset_name,
        suite_id=record.dataset_id,
        suite_version=(summary and summary.version_name) or record.dataset_version_id,
        scores={s.name: s.value for s in record.experiment_scores or () if s.value is not None},
        judge_model=judge_name(as_text(config.get("judge_model") or None), traced.judges),
        config=config,
        data_is_content=True,
    )


def _gaps(record: Record, plan: Plan, suite: StoredSuite, traced: Traced) -> tuple[Gap, ...]:
    runs, named, gaps = traced.collected.runs, {"name": record.label}, []
    no_version = (
        Remedy.TURN_ON_VERSIONING if suite.versioning_is_off else Remedy.RUN_CURRENT_VERSION
    )
    if plan.assertions is None:
        gaps.append(Gap(Fact.CHECKS, no_version, named))
    elif len(runs) and not runs["has_trace"].any():
        # Assertions outlive their traces, but nothing is left to show who judged them.
        gaps.append(Gap(Fact.CHECKS, Remedy.RUN_AGAIN_FOR_TRACES, named))
    if suite.latest is None:
        gaps.append(Gap(Fact.ITEMS, Remedy.RUN_CURRENT_VERSION, named))
    if not all(row.data for row in traced.collected.rows):
        gaps.append(Gap(Fact.TAGS, Remedy.RUN_WITH_ITEM_DATA, named))
    if traced.unmeasured:
        counted: dict[str, str | int] = {"name": record.label, "count": traced.unmeasured}
        gaps += [Gap(f, Remedy.MEASURE_WHOLE_TRACES, counted) for f in (Fact.LATENCY, Fact.COST)]
    return tuple(gaps)
