"""The judge against people's labels, in words and tables."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from opik_verify_nb.analysis.judge.agreement import MEASURES
from opik_verify_nb.analysis.judge.check import Agreement
from opik_verify_nb.evidence.private_ids import redacted_ids
from opik_verify_nb.gate.wording import count
from opik_verify_nb.views.formats.text import sections_text
from opik_verify_nb.views.notebook import markdown
from opik_verify_nb.views.report import Report
from opik_verify_nb.views.section import Section, fitted

_ROWS, _WIDTH = 10, 240
_HEADINGS = ("Agreement", "Kappa", "People's passes it passed", "People's failures it failed")
_RESULTS = {True: "pass", False: "fail"}
_SIDES = {"all": "Both sides", "baseline": "Baseline", "candidate": "Candidate"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class JudgeCheck(Agreement):
    """The judge against people. Display it, or read its figures and the frames of `Agreement`.

    Like the verdict's frames, those are whole under `redact`; the display is not.
    """

    sections: tuple[Section, ...]

    def to_text(self, encoding: str = "utf-8") -> str:
        """The result as plain text, in characters that `encoding` can hold."""
        return sections_text(self.sections, encoding)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_markdown_(self) -> str:
        return markdown((), self.sections)


def judge_check(found: Agreement, report: Report) -> JudgeCheck:
    pair = report.whole.pair
    assert pair is not None

    def shown(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.head(_ROWS)
        return rows.assign(item_id=redacted_ids(pair, rows["item_id"])) if report.redacted else rows

    hypothetical = "HYPOTHETICAL: " * report.whole.context.hypothetical
    table = found.table.query("labels > 0")
    sections = [
        Section(
            title=f"{hypothetical}The judge against people",
            sentences=(_basis(found), *found.notes),
            columns=("Measure", *(_SIDES[side] for side in table.index)),
            rows=tuple(_figures(table)),
        )
    ]
    if len(flips := found.flips):
        sections.append(
            Section(
                title="The flips as people saw them",
                sentences=tuple(_flip_counts(flips)),
                columns=("Item", "Judge", "People", "Kind"),
                rows=tuple(
                    (row.item_id, _words(row.judge), _words(row.people), "safety" * row.safety)
                    for row in shown(flips).itertuples()
                ),
                left_out=max(len(flips) - _ROWS, 0),
            )
        )
    if len(wrong := found.disagreements):
        # A run's label may be content, and says nothing where each item has one run.
        repeated = (pair.run_counts > 1).any(axis=None) and not report.redacted
        runs = wrong["run"].fillna("") if repeated else ""
        lenient = int(wrong["judge"].sum())
        sections.append(
            Section(
                title=count(len(wrong), "disagreement"),
                sentences=(
                    f"The judge passed {lenient:,} that people failed, and failed "
                    f"{len(wrong) - lenient:,} that people passed.",
                ),
                columns=("Item", "Side", "Run", "Judge", "People"),
                rows=tuple(
                    (row.item_id, row.side, row.run, _RESULTS[row.judge], _RESULTS[row.people])
                    for row in shown(wrong.assign(run=runs)).itertuples()
                ),
                left_out=max(len(wrong) - _ROWS, 0),
            )
        )
    fitting = tuple(fitted(section, _ROWS, _WIDTH) for section in sections)
    return JudgeCheck(**vars(found), sections=fitting)


def _basis(found: Agreement) -> str:
    strata = found.strata
    if strata is None:
        return (
            f"Over {count(len(found.labels), 'label')}, with 95% intervals. The figures hold for "
            "the suite only if the labelled items were not picked for their results."
        )
    if pd.isna(found.agreement):
        return (
            "There is no estimate for the suite yet. Flips are offered first and are not typical "
            "of it, so each other kind of item needs labels too. Label further in the explorer."
        )
    return (
        f"Estimates for {count(int(strata['items'].sum()), 'item')} from a sample of "
        f"{int(strata['drawn'].sum()):,}, with 95% intervals. Flips were drawn more often, so "
        "each label is weighted by the number of items that it stands for."
    )


def _figures(table: pd.DataFrame) -> Iterator[tuple[str, ...]]:
    yield "Agreed", *(f"{row.agreed:,} of {row.labels:,}" for row in table.itertuples())
    for name, heading in zip(MEASURES, _HEADINGS, strict=True):
        write = "{:z.2f}".format if name == "kappa" else "{:.0%}".format
        figures = table[[name, f"{name}_low", f"{name}_high"]].itertuples(index=False)
        cells = [
            "" if pd.isna(value) else f"{write(value)} ({write(low)} to {write(high)})"
            for value, low, high in figures
        ]
        if any(cells):
            yield heading, *cells


def _flip_counts(flips: pd.DataFrame) -> Iterator[str]:
    kinds = [
        ("regressed", flips, "regression", None),
        ("regressed", flips[flips["safety"]], "safety regression", None),
        ("fixed", flips, "fix", "fixes"),
    ]
    for change, rows, noun, plural in kinds:
        judge, people = rows["judge"] == change, rows["people"] == change
        if judge.any() or people.any():
            yield (
                f"The judge saw {count(int(judge.sum()), noun, plural)} among the labelled items "
                f"and people saw {int(people.sum()):,}; they share {int((judge & people).sum()):,}."
            )


def _words(change: str) -> str:
    return change.replace("_", " ")
