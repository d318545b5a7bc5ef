"""Take from `data=` what an offline form has lost, and only where it can be trusted."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Ints, positions, take, truth
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import TEXT, Experiment, Loss
from opik_verify_nb.evidence.pair import EXECUTION, SIDES, pair_up
from opik_verify_nb.sources.opik.content import AS_STORED, task_input
from opik_verify_nb.sources.opik_offline import report, result, ui
from opik_verify_nb.sources.opik_offline.rows import BY_IDS, WITH_SUITE
from opik_verify_nb.sources.opik_offline.suite import SOURCE as SUITE
from opik_verify_nb.sources.opik_offline.ui_values import as_cells
from opik_verify_nb.sources.supplied import with_data

_OF_THAT_DAY = (
    'Pass the version that was run, as in `data=suite.get_version_view("v3")`, '
    "or verify the experiments by their ids."
)
_FROM_OPIK = ("opik", SUITE)
# These hold an item as the task left it, with any reply appended to its messages.
_AFTER_THE_TASK = (report.SOURCE, result.SOURCE)


def with_suite(experiment: Experiment, suite: Experiment) -> Experiment:
    """`with_data`, and for Opik's offline forms also the policy, checks and list of items."""
    info = experiment.info
    if not info.source.startswith("opik_"):
        return with_data(experiment, suite)
    rows = positions(experiment.items["item_id"], suite.items["item_id"])
    if (rows < 0).all() and info.losses.get("runs", "").startswith(ui.SHOW_IDS):
        raise VerifyError(
            "bad_option", f"{info.name} has no item ids to join data by.", ui.SHOW_IDS
        )
    from_opik = suite.info.source in _FROM_OPIK
    if from_opik and ((rows < 0).any() or _is_other_version(experiment, suite)):
        return _with_tags_only(experiment, suite)
    if from_opik and info.source in (*_AFTER_THE_TASK, ui.SOURCE):
        # The suite has the items as they are stored, and these forms may not.
        blank = dict.fromkeys(
            ("input", "expected"), pd.Series(index=experiment.items.index, dtype=TEXT)
        )
        experiment = replace(
            experiment, items=experiment.items.assign(**blank), data=experiment.data[[]]
        )
    joined = with_data(experiment, suite)
    # `evaluate` ignores a suite's policy and assertions, and each call sets its own trials.
    evaluated = len(joined.checks) > 0 and joined.checks["is_score"].all()
    if not (evaluated and suite.info.source.startswith("opik")):
        policies = {n: joined.items[n].fillna(take(suite.items[n], rows)) for n in EXECUTION}
        joined = replace(joined, items=joined.items.assign(**policies))
    if (rows < 0).any():
        return joined
    declares = from_opik and "checks" not in suite.info.losses and not _status_only(joined)
    if from_opik and not evaluated and not _status_only(joined):
        joined = replace(joined, declared=_declared(suite, rows))
    return replace(joined, info=replace(joined.info, losses=_still_lost(joined, suite, declares)))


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
    found = pair_up(suite, experiment).differences
    found = found[~found["field"].isin(["item", "data.tags", "task_input"])]
    values = zip(*(map(_decoded, found[side]) for side in SIDES), strict=True)
    if experiment.info.source in _AFTER_THE_TASK:
        return any(task_input({"v": stored}, {"v": given}) != AS_STORED for stored, given in values)
    if experiment.info.source == ui.SOURCE:
        return any(as_cells(stored) != as_cells(shown) for stored, shown in values)
    return not found.empty


def _decoded(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text


def _with_tags_only(experiment: Experiment, suite: Experiment) -> Experiment:
    """More tags can only guard more items. Nothing else is taken, and no loss is made good."""
    info = experiment.info
    losses = {
        loss: _OF_THAT_DAY if "data=suite" in how else how for loss, how in info.losses.items()
    }
    if not info.data_is_content:
        # Nothing else would show that an item was edited between the two runs.
        losses["version"] = _OF_THAT_DAY
    note = f"{info.name}: data is not the version of the suite that was run; only its tags count."
    tags = with_data(experiment, suite).tags
    return replace(experiment, tags=tags, info=replace(info, losses=losses).noted(note))


def _declared(suite: Experiment, rows: Ints) -> pd.DataFrame:
    # The extra slot keeps -1, "every item", as it is; -2 marks an item that was not run.
    own = np.append(np.full(len(suite.items), -2), -1)
    own[rows] = np.arange(len(rows))
    declared = suite.declared.assign(item=own[suite.declared["item"].to_numpy()])
    return declared[declared["item"] > -2].sort_values(["item", "check"], ignore_index=True)


def _still_lost(joined: Experiment, suite: Experiment, declares: bool) -> dict[Loss, str]:
    items, losses = joined.items, joined.info.losses
    present = np.bincount(joined.runs["item"], minlength=len(items))
    extra = max(len(suite.items), suite.info.items_total or 0) - len(items)
    known: dict[Loss, bool] = {
        "items": not extra and "items" not in suite.info.losses,
        "runs": bool(truth(items["runs_per_item"] <= np.maximum(present, 1)).all()),
        "thresholds": not items["pass_threshold"].hasnans,
        "checks": declares,
        "version": suite.info.source in _FROM_OPIK,
    }
    steps: dict[Loss, str] = {
        "checks": f"The export has no assertion columns. {BY_IDS}"
        if _status_only(joined)
        else f"{WITH_SUITE} A list or a table lacks the suite's own assertions.",
        "runs": "Verify the experiments by their ids: this form holds fewer runs than were made."
        if items["runs_per_item"].notna().all()
        else "Pass as `data` a table of the items with `runs_per_item`, or the test suite itself "
        "if `run_tests` ran it.",
    }
    if extra:
        steps["items"] = (
            f"{joined.name} lacks {extra:,} of the suite's items. Export every row, "
            "or verify the experiments by their ids."
        )
    return {loss: steps.get(loss, how) for loss, how in losses.items() if not known.get(loss)}
