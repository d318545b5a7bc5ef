"""Take from `data=` what an offline form has lost, and only where it can be trusted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import positions, take, truth
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.pair import pair_up
from opik_verify_nb.evidence.schema import DATA, SIDES, TEXT
from opik_verify_nb.sources.item_data import with_data
from opik_verify_nb.sources.opik.content import AS_STORED, task_input
from opik_verify_nb.sources.opik_offline import report, result, ui
from opik_verify_nb.sources.opik_offline.suite import SOURCE as SUITE
from opik_verify_nb.sources.opik_offline.ui_ids import with_suite_ids
from opik_verify_nb.sources.opik_offline.ui_values import as_cells, decoded

_ASK_FOR_SUITE = (
    Remedy.SUPPLY_SUITE,
    Remedy.SUPPLY_SUITE_BY_SIDE,
    Remedy.SUPPLY_SUITE_OR_THRESHOLD,
    Remedy.SUPPLY_SUITE_OBJECT,
)
_POLICY = ("runs_per_item", "pass_threshold")
_FROM_OPIK = ("opik", SUITE)
# These hold an item as the task left it, with any reply appended to its messages.
_AFTER_THE_TASK = (report.SOURCE, result.SOURCE)


def with_suite(experiment: Experiment, suite: Experiment) -> Experiment:
    """`with_data`, and for Opik's offline forms also the policy, checks and list of items."""
    info = experiment.info
    if not info.source.startswith("opik_"):
        return with_data(experiment, suite)
    if info.source == ui.SOURCE:
        experiment = with_suite_ids(experiment, suite)
    rows = positions(experiment.items["item_id"], suite.items["item_id"])
    from_opik = suite.info.source in _FROM_OPIK
    if from_opik and ((rows < 0).any() or _is_other_version(experiment, suite)):
        return _with_tags_only(experiment, suite)
    if from_opik and info.source in (*_AFTER_THE_TASK, ui.SOURCE):
        # The suite has the items as they are stored, and these forms may not.
        blank = dict.fromkeys(
            ("input", "expected"), pd.Series(index=experiment.items.index, dtype=TEXT)
        )
        items = experiment.items.drop(columns=experiment.data.add_prefix(DATA).columns)
        experiment = replace(experiment, items=items.assign(**blank))
    joined = with_data(experiment, suite)
    # `evaluate` ignores a suite's policy and assertions, and each call sets its own trials.
    evaluated = len(joined.checks) > 0 and joined.checks["is_score"].all()
    if not (evaluated and suite.info.source.startswith("opik")):
        policies = {n: joined.items[n].fillna(take(suite.items[n], rows)) for n in _POLICY}
        joined = replace(joined, items=joined.items.assign(**policies))
    if (rows < 0).any():
        return joined
    declares = from_opik and not suite.info.gap(Fact.CHECKS) and not _status_only(joined)
    if from_opik and not evaluated and not _status_only(joined):
        joined = replace(
            joined,
            info=replace(joined.info, declared_checks=suite.info.declared_checks),
            items=joined.items.assign(declared_checks=take(suite.items["declared_checks"], rows)),
        )
    return replace(joined, info=replace(joined.info, gaps=_still_open(joined, suite, declares)))


def _status_only(experiment: Experiment) -> bool:
    """A run's status tells of a failure, but not that every assertion was judged."""
    names = experiment.checks["check"][~experiment.checks["is_score"]]
    return experiment.info.source == ui.SOURCE and names.unique().tolist() == [ui.STATUS]


def _is_other_version(experiment: Experiment, suite: Experiment) -> bool:
    """A suite object gives its latest version, whose thresholds may be laxer than those run."""
    made, ran = (
        pd.to_datetime(e.info.created_at, utc=True, errors="coerce") for e in (suite, experiment)
    )
    if suite.info.source == SUITE and made and ran and made > ran:
        return True
    if experiment.info.source == ui.SOURCE:
        experiment = ui.without_cut_values(experiment)
    found = pair_up(suite, experiment).differences
    found = found[~found["field"].isin(["item", "data.tags", "task_input"])]
    values = zip(*(map(decoded, found[side]) for side in SIDES), strict=True)
    if experiment.info.source in _AFTER_THE_TASK:
        return any(task_input({"v": stored}, {"v": given}) != AS_STORED for stored, given in values)
    if experiment.info.source == ui.SOURCE:
        return any(as_cells(stored) != as_cells(shown) for stored, shown in values)
    return not found.empty


def _with_tags_only(experiment: Experiment, suite: Experiment) -> Experiment:
    """More tags can only guard more items. Nothing else is taken, and no gap is closed."""
    info = experiment.info
    asked = [gap.fact for gap in info.gaps if gap.remedy in _ASK_FOR_SUITE]
    if not info.data_is_content:
        # Nothing else would show that an item was edited between the two runs.
        asked.append(Fact.VERSION)
    note = f"{info.name}: data is not the version of the suite that was run; only its tags count."
    items = experiment.items.assign(tags=with_data(experiment, suite).items["tags"])
    info = info.with_gaps(*(Gap(fact, Remedy.SUPPLY_VERSION_RUN) for fact in asked))
    return replace(experiment, items=items, info=info.with_notes(note))


def _still_open(joined: Experiment, suite: Experiment, declares: bool) -> tuple[Gap, ...]:
    items = joined.items
    present = joined.runs["item_id"].value_counts(sort=False).to_numpy()
    absent = max(len(suite.items), suite.info.items_total or 0) - len(items)
    known = {
        Fact.ITEMS: not absent and not suite.info.gap(Fact.ITEMS),
        Fact.RUNS: bool(truth(items["runs_per_item"] <= np.maximum(present, 1)).all()),
        Fact.THRESHOLDS: not items["pass_threshold"].hasnans,
        Fact.CHECKS: declares,
        Fact.VERSION: suite.info.source in _FROM_OPIK,
    }
    counted = items["runs_per_item"].notna().all()
    checks = (
        Remedy.VERIFY_BY_IDS_FOR_ASSERTIONS if _status_only(joined) else Remedy.SUPPLY_SUITE_OBJECT
    )
    next_remedies = [
        Gap(Fact.CHECKS, checks),
        Gap(Fact.RUNS, Remedy.VERIFY_BY_IDS_FOR_RUNS if counted else Remedy.SUPPLY_RUN_COUNTS),
    ]
    if absent:
        next_remedies.append(
            Gap(Fact.ITEMS, Remedy.EXPORT_EVERY_ROW, {"name": joined.name, "count": absent})
        )
    info = joined.info.with_gaps(*(gap for gap in next_remedies if joined.info.gap(gap.fact)))
    return tuple(gap for gap in info.gaps if not known.get(gap.fact))
