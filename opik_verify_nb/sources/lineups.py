"""Which of several experiments is the baseline, and in which order they ran."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.sources.selection import (
    BASELINE_WORDS,
    UUID_7,
    Lineup,
    order_pair,
    unapproved_baseline,
)


def line_up(entries: Sequence[Entry], baseline_id: str | None) -> Lineup:
    """The experiment that is named, else the oldest, against the others.

    Raises:
        VerifyError: Nothing shows which is the baseline.
    """
    read = [entry for entry in entries if entry.experiment]
    if not read and entries[0].error:
        raise entries[0].error
    if baseline_id:
        named = [entry for entry in entries if entry.is_called(baseline_id)]
        if len(named) != 1:
            raise VerifyError(
                "unreviewed_baseline",
                f"The baseline is to be {baseline_id}, and {len(named) or 'none'} of the "
                f"{len(entries)} experiments have that name or id.",
                "Name the baseline by its id, or pass its own file as the first argument.",
            )
        return Lineup(baseline=named[0], candidates=[e for e in entries if e is not named[0]])
    if not all(entry.started for entry in read):
        raise _unknown_baseline("The source does not date its experiments.", read)
    oldest, *newer = sorted(read, key=_start)
    for entry in newer:
        try:
            order_pair([each.experiment for each in (oldest, entry) if each.experiment], None)
        except VerifyError as error:
            raise _unknown_baseline(error.message, [oldest, *newer]) from None
    unread = [entry for entry in entries if entry.experiment is None]
    # Losing the real baseline must not make a candidate the baseline of the others.
    unapproved = next(
        (
            (
                f"nobody named the baseline, and the unreadable {entry.name} may be the oldest",
                _name_it(oldest),
            )
            for entry in unread
            if not _id_is_newer(entry, oldest)
        ),
        None,
    )
    return Lineup(
        baseline=oldest,
        candidates=[*newer, *unread],
        notes=(f"The oldest experiment, {oldest.name}, is taken as the baseline.",),
        unapproved=unapproved,
        by_date=True,
    )


def in_time_order(entries: Sequence[Entry]) -> list[Entry] | None:
    """The experiments oldest first; None unless all that were read are dated.

    One that is unreadable and undated goes before the first with a later id, else last.
    """
    if not all(entry.started for entry in entries if entry.experiment):
        return None
    ordered = sorted((entry for entry in entries if entry.started), key=_start)
    for entry in (entry for entry in entries if not entry.started):
        later = (at for at, other in enumerate(ordered) if _id_is_newer(other, entry))
        ordered.insert(next(later, len(ordered)), entry)
    return ordered


def step_to(
    run: Entry, earlier: Sequence[Entry], pinned: str | None, *, in_suite: bool, cut: bool = False
) -> Lineup | None:
    """A run of a history with its baseline; None if no earlier run could be read.

    The baseline is the pinned one, else the usable run before. In a suite it is chosen as
    `verify` would have chosen it when this run was the newest.

    Args:
        run: The candidate.
        earlier: The runs before it, oldest first.
        pinned: The policy's `baseline_run_id`.
        in_suite: Whether the runs are a suite's, so that nobody gave their order.
        cut: Whether the suite has runs before `earlier`.
    """
    shipped = [e for e in earlier if in_suite and e.recorded == "ship" and e.version == run.version]
    if approved := [entry for entry in earlier if entry.is_called(pinned)] or shipped:
        step = Lineup(baseline=approved[-1], candidates=[run])
    elif read := [e for e in earlier if e.usable] or [e for e in earlier if e.experiment]:
        step, before = Lineup(baseline=read[-1], candidates=[run]), read[-1]
        # What cannot be read may be usable.
        others = cut or any(entry is not before and not entry.unusable for entry in earlier)
        if in_suite and (before.recorded or others):
            recorded = None if before.recorded == "ship" else before.recorded
            why = unapproved_baseline(before.name, recorded, run.experiment_id)
            step = replace(step, unapproved=why)
    else:
        return None
    if pinned and not step.baseline.is_called(pinned):
        why = f"the policy pins another baseline, {pinned}", f"Verify this run against {pinned}."
        return replace(step, unapproved=why)
    return step


def _start(entry: Entry) -> Any:
    return entry.started


def _id_is_newer(entry: Entry, other: Entry) -> bool:
    """Opik's ids sort by time."""
    first, second = other.experiment_id or "", entry.experiment_id or ""
    return all(re.fullmatch(UUID_7, each) for each in (first, second)) and first < second


def _unknown_baseline(why: str, entries: Sequence[Entry]) -> VerifyError:
    likely = next((e for e in entries if BASELINE_WORDS[0] in e.name.casefold()), entries[0])
    return VerifyError("unknown_baseline", f"Nothing shows the baseline. {why}", _name_it(likely))


def _name_it(entry: Entry) -> str:
    argument = json.dumps(entry.experiment_id or entry.name, ensure_ascii=False)
    return (
        f"Name the baseline first. If it is {entry.name}: `ov.compare({argument}, source)`. "
        "Or set the policy's `baseline_run_id` to its name or id."
    )
