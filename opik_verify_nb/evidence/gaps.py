"""What a form of the results cannot show, and how a user can supply it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Self


class Fact(StrEnum):
    """Something that a criterion may require."""

    TAGS = auto()  # the tags in the items' data
    ITEM_TAGS = auto()  # the tags that Opik keeps on an item, which only a server shows
    RUNS = auto()  # every run of a repeated item
    THRESHOLDS = auto()
    ITEMS = auto()  # that every item is there
    CHECKS = auto()  # every check's result
    VERSION = auto()  # the version of the suite that was run
    LATENCY = auto()
    COST = auto()


class Remedy(StrEnum):
    """A way to close a gap. Saved files hold these names, so none may be renamed or removed."""

    AS_SAVED = auto()
    SUPPLY_SUITE = auto()
    SUPPLY_SUITE_BY_SIDE = auto()
    SUPPLY_SUITE_OR_THRESHOLD = auto()
    SUPPLY_SUITE_OBJECT = auto()
    SUPPLY_VERSION_RUN = auto()
    SUPPLY_RUN_COUNTS = auto()
    SUPPLY_ITEM_TAGS = auto()
    ADD_TAGS_COLUMN = auto()
    MAP_DURATION = auto()
    MAP_COST = auto()
    CORRECT_FIGURES = auto()
    SHOW_IDS = auto()
    SHOW_COLUMN = auto()
    VERIFY_BY_IDS = auto()
    VERIFY_BY_IDS_FOR_ASSERTIONS = auto()
    VERIFY_BY_IDS_FOR_RUNS = auto()
    EXPORT_EVERY_ROW = auto()
    EXPORT_TRACES = auto()
    EXPORT_SPANS = auto()
    USE_WHOLE_TRACES = auto()
    EXPORT_COMPLETE = auto()
    LOAD_BY_ID = auto()
    RUN_CURRENT_VERSION = auto()
    RUN_WITH_ITEM_DATA = auto()
    RUN_AGAIN_FOR_TRACES = auto()
    TURN_ON_VERSIONING = auto()
    MEASURE_WHOLE_TRACES = auto()
    SUPPLY_DATASET = auto()
    RUN_ON_DATASET = auto()
    RUN_ON_PINNED_DATASET = auto()


_SUITE = "Pass the suite as it was run, as in `ov.load(source, data=suite)`."
_BY_IDS = "Verify the experiments by their ids."
_AGAIN = "Run both sides again on the suite's current version."
NEXT_STEPS: Mapping[Remedy, str] = {
    Remedy.AS_SAVED: "{sentence}",
    Remedy.SUPPLY_SUITE: _SUITE,
    Remedy.SUPPLY_SUITE_BY_SIDE: "Load each side with the suite as it was run, as in "
    "`ov.load(source, name=..., data=suite)`, and verify them baseline first.",
    Remedy.SUPPLY_SUITE_OR_THRESHOLD: f"{_SUITE} Or give `pass_threshold=`.",
    Remedy.SUPPLY_SUITE_OBJECT: f"{_SUITE} A list or a table lacks the suite's own assertions.",
    Remedy.SUPPLY_VERSION_RUN: "Pass the version that was run, as in "
    '`data=suite.get_version_view("v3")`, or verify the experiments by their ids.',
    Remedy.SUPPLY_RUN_COUNTS: "Pass as `data` a table of the items with `runs_per_item`, or the "
    "test suite itself if `run_tests` ran it.",
    Remedy.SUPPLY_ITEM_TAGS: "Verify the experiments by their ids, or load one with `data=` an "
    "experiment that was read from the server, or a table of every item's id and tags.",
    Remedy.ADD_TAGS_COLUMN: "Add a tags column.",
    Remedy.MAP_DURATION: "The column {column!r} looks like a duration and was not read as one. "
    'Map it with its unit, as in `columns={{"duration_ms": {column!r}}}`; if it is none, map it '
    "to `data.NAME`.",
    Remedy.MAP_COST: "The column {column!r} looks like a cost and was not read as one. Map it, as "
    'in `columns={{"cost": {column!r}}}`; if it is none, map it to `data.NAME`.',
    Remedy.CORRECT_FIGURES: "The column {column!r} of {name} is infinite or negative for {count:,} "
    "of the runs that did not crash. Write what each took, or its error if it never finished.",
    Remedy.SHOW_IDS: f"Show the Item ID column in Opik and export again. {_SUITE}",
    Remedy.SHOW_COLUMN: "Show the {column} column in Opik and export again.",
    Remedy.VERIFY_BY_IDS: _BY_IDS,
    Remedy.VERIFY_BY_IDS_FOR_ASSERTIONS: f"The export has no assertion columns. {_BY_IDS}",
    Remedy.VERIFY_BY_IDS_FOR_RUNS: "Verify the experiments by their ids: this form holds fewer "
    "runs than were made.",
    Remedy.EXPORT_EVERY_ROW: "{name} lacks {count:,} of the suite's items. Export every row, or "
    "verify the experiments by their ids.",
    Remedy.EXPORT_TRACES: "Pass the export's whole folder, with a trace file for every "
    "run, or verify the experiments by their ids.",
    Remedy.EXPORT_SPANS: "Run `opik export` again as JSON, with `--force` and with "
    "OPIK_PROJECT_NAME set to the project, so that it finds the spans. Or pass `task_only=False` "
    "to judge whole traces, judge included.",
    Remedy.USE_WHOLE_TRACES: "The export's figures include the judge. Verify the experiments by "
    "their ids, or pass `task_only=False` to judge whole traces.",
    Remedy.EXPORT_COMPLETE: "Load a complete export of both experiments.",
    Remedy.LOAD_BY_ID: "The export holds only {count:,} runs of {name}, and `opik export` stops "
    "at {cap:,}. Load it by its id, and `save` it for use offline.",
    Remedy.RUN_CURRENT_VERSION: "Opik does not have the suite version that {name} ran on. "
    + _AGAIN,
    Remedy.RUN_WITH_ITEM_DATA: "Opik does not have the data of every item that {name} ran. "
    + _AGAIN,
    Remedy.RUN_AGAIN_FOR_TRACES: "Opik no longer has the traces of {name}. Run it again.",
    Remedy.TURN_ON_VERSIONING: "Dataset versioning is off on this Opik, so it does not show which "
    "assertions {name} should have. Turn it on, and run both sides again.",
    Remedy.MEASURE_WHOLE_TRACES: "Opik has no task span for {count:,} of the runs of {name}. Run "
    "it again with tracking on, or pass `task_only=False` to judge whole traces, judge included.",
    Remedy.SUPPLY_DATASET: "Langfuse leaves out of a result each item whose task failed. Supply "
    "the items that should have run: ov.load(result, data=dataset).",
    Remedy.RUN_ON_DATASET: "No Langfuse dataset shows which items should have run. Run the "
    "experiment on a dataset, or load the result of run_experiment with "
    "ov.load(result, data=items).",
    Remedy.RUN_ON_PINNED_DATASET: "The dataset lacks {count:,} of the items that ran, so it does "
    "not show which should have. Run the experiment on get_dataset(name, version=...).",
}


@dataclass(frozen=True)
class Gap:
    """A fact that a form of the results does not show.

    Attributes:
        values: What the remedy's sentence names, such as a count.
        lost: True if the fact exists and cannot be seen, so that no criterion that requires it
            can pass. False if the form has no place for it, and there may have been none.
    """

    fact: Fact
    remedy: Remedy
    values: Mapping[str, str | int] = field(default_factory=dict)
    lost: bool = True

    @property
    def next_step(self) -> str:
        return NEXT_STEPS[self.remedy].format(**self.values)

    @classmethod
    def from_sentence(cls, fact: Fact, sentence: str, *, lost: bool = True) -> Self:
        """A gap as saved files of format 1 hold it."""
        remedy = next((key for key, text in NEXT_STEPS.items() if text == sentence), None)
        if remedy is None or remedy is Remedy.AS_SAVED:
            return cls(fact, Remedy.AS_SAVED, {"sentence": sentence}, lost)
        return cls(fact, remedy, lost=lost)
