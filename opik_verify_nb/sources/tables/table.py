"""Read a table, or refuse it once, with all its faults and a call that would read it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.experiment import Experiment
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.sources.options import Columns, column_names
from opik_verify_nb.sources.tables import cells, proposal
from opik_verify_nb.sources.tables.columns import FIGURES, key
from opik_verify_nb.sources.tables.experiment import table_experiment
from opik_verify_nb.sources.tables.figures import figure_values
from opik_verify_nb.sources.tables.grouping import group_items
from opik_verify_nb.sources.tables.layout import Layout, find_layout, listed
from opik_verify_nb.sources.tables.results import score_columns
from opik_verify_nb.sources.tables.sheet import Sheet


def read_table(sheet: Sheet, columns: Columns) -> Experiment:
    """Read a sheet that holds one experiment.

    Raises:
        VerifyError: A column is lacking or unclear, or a cell cannot be read.
    """
    layout = find_layout(sheet, columns)
    if not (layout.ids and proposal.has_results(sheet, layout)):
        raise _lacking_columns(sheet, layout, columns)
    try:
        return table_experiment(sheet, layout)
    except VerifyError as error:
        raise _joined([error, *_cell_faults(sheet, layout)]) from None


def read_item_table(sheet: Sheet, columns: Columns) -> Experiment:
    """Read a sheet for its items' data and tags; it needs no results.

    Without a tags column it does not say that the items have none, so it has that gap.
    """
    # The mapping was written for the results; it applies here where it fits.
    headers, keys = list(sheet.frame), set(map(key, sheet.frame))
    fitting = {
        ours: theirs
        for ours, theirs in columns.items()
        if all(key(name) in keys for name in column_names(theirs, headers))
    }
    layout = find_layout(sheet, fitting).as_items()
    if not layout.ids:
        fault = f"{sheet.label}, given as data, has no item_id column."
        message = f"{fault} Its columns are {listed(headers)}."
        step = "Give it the same id column as the results."
        raise VerifyError("unreadable_source", message, step, redacted=fault)
    items = table_experiment(sheet, layout)
    if not layout.tags:
        return replace(items, info=items.info.with_gaps(Gap(Fact.TAGS, Remedy.ADD_TAGS_COLUMN)))
    if "data.tags" in headers and "tags" not in headers:
        # What a suite's `to_json()` writes, which is the items' data alone.
        gap = Gap(Fact.ITEM_TAGS, Remedy.ADD_TAGS_COLUMN, lost=False)
        return replace(items, info=items.info.with_gaps(gap))
    return items


def _lacking_columns(sheet: Sheet, layout: Layout, columns: Columns) -> VerifyError:
    if not layout.ids and proposal.lacks_header(sheet):
        # Its headers are content, so none is quoted.
        return VerifyError(
            "unreadable_source",
            f"{sheet.label} has no item_id column: its first row looks like data, not a header.",
            "Add a header row, such as item_id,passed.",
        )
    lacking = ["no item_id column"] * (not layout.ids)
    lacking += ["no passed or score.<name> column"] * (not proposal.has_results(sheet, layout))
    step = (
        "Name the columns that identify an item and hold its results, as in "
        'columns={"item_id": "question", "passed": "correct"} or --column item_id=question.'
    )
    faults: list[VerifyError] = []
    quoted = f"Its columns are {listed(list(sheet.frame))}."
    if mapping := proposal.propose_columns(sheet, layout, columns):
        proposed = find_layout(sheet, mapping)
        faults = list(_cell_faults(sheet, proposed))
        marks = [] if faults else proposal.propose_marks(sheet, proposed)
        lacking += ["no pass mark for its scores, unless the policy gives one"] * bool(marks)
        # `redact` shows a next step as it is, and the call quotes the headers.
        if proposal.shows_header(sheet, proposed):
            step = proposal.next_step(mapping, marks)
        else:
            quoted, faults = f"{quoted} {proposal.next_step(mapping, marks)}", []
    fault = f"{sheet.label} has {', and '.join(lacking)}."
    return _joined([*faults, VerifyError("unreadable_source", f"{fault} {quoted}", step, fault)])


def _cell_faults(sheet: Sheet, layout: Layout) -> Iterator[VerifyError]:
    """The first fault in each column, so that one round of edits can correct them all."""
    ours, frame = layout.ours, sheet.frame
    readers = {"passed": cells.flags, "pass_threshold": cells.counts, "runs_per_item": cells.counts}
    attempts: list[Callable[[], object]] = [
        partial(group_items, sheet, layout.ids),
        *(partial(read, sheet, frame[ours[n]]) for n, read in readers.items() if n in ours),
        *(partial(cells.errors, sheet, frame[header]) for header in layout.errors),
        *(partial(figure_values, sheet, name, ours[name]) for name in FIGURES if name in ours),
        *(partial(score_columns, sheet, header, layout) for header in layout.scores.values()),
    ]
    for attempt in attempts:
        try:
            attempt()
        except VerifyError as error:
            yield error


def _joined(faults: list[VerifyError]) -> VerifyError:
    message, next_step, redacted = (
        " ".join(dict.fromkeys(getattr(fault, part) for fault in faults[-10:]))
        for part in ("message", "next_step", "redacted")
    )
    return VerifyError(faults[0].code, message, next_step, redacted)
