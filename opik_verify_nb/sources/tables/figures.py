"""A table's durations and costs, and what keeps them from being a measurement."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Floats, Mask
from opik_verify_nb.evidence.flag_words import TRUE
from opik_verify_nb.evidence.gaps import Fact, Gap, Remedy
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.sources.tables import cells, usual
from opik_verify_nb.sources.tables.columns import DURATIONS
from opik_verify_nb.sources.tables.layout import Layout, listed
from opik_verify_nb.sources.tables.sheet import Sheet


def figure_values(sheet: Sheet, name: str, header: str) -> tuple[str, Floats]:
    """The column of `runs` that one of `FIGURES` fills, and its values."""
    column = sheet.frame[header]
    if column.dtype.kind == "m" and name in DURATIONS:
        return "duration_ms", (column / pd.Timedelta(milliseconds=1)).to_numpy(float)
    values = cells.number_text(sheet, column)[0]
    return ("duration_ms", values * 1000) if name == "duration_s" else (name, values)


def read_figures(
    sheet: Sheet, layout: Layout, crashed: Mask, info: Info
) -> tuple[dict[str, Any], Info]:
    """The columns of `runs` for latency and cost, and `info` with their unit, gaps and notes."""
    runs: dict[str, Any] = {}
    alike = {h: usual.looks_like(h, sheet.frame[h]) for h in layout.undeclared}
    for fact, names in ((Fact.LATENCY, DURATIONS), (Fact.COST, ("cost",))):
        name = next((name for name in names if name in layout.ours), None)
        measured = False
        if name:
            header = layout.ours[name]
            figure, values = figure_values(sheet, name, header)
            runs[figure], measured = values, not np.isnan(values).all()
            if figure == "duration":
                info = replace(info, duration_header=header.strip().lower())
            # These are most often time-outs: the very runs that a budget is there to see.
            if count := int(((np.isinf(values) | (values < 0)) & ~crashed).sum()):
                where: dict[str, str | int] = {"name": info.name, "column": header, "count": count}
                info = info.with_gaps(Gap(fact, Remedy.CORRECT_FIGURES, where))
        unused = [header for header, seems in alike.items() if seems is fact]
        if unused and measured and name:
            info = info.with_notes(
                f"{info.name}: {fact} is read from {layout.ours[name]!r}, not {listed(unused)}."
            )
        elif unused:
            remedy = Remedy.MAP_DURATION if fact is Fact.LATENCY else Remedy.MAP_COST
            info = info.with_gaps(Gap(fact, remedy, {"column": unused[0]}))

    cached = np.zeros(len(crashed), bool)
    if "cached" in layout.ours:
        cached = runs["cached"] = cells.among(sheet.frame[layout.ours["cached"]], (*TRUE, "hit"))
    # A table in which nothing was paid for, as with a local model, has no cost to compare.
    if "cost" in runs and (runs["cost"] > 0).any():
        runs["unpriced"] = _used_tokens(sheet, layout) & ~(runs["cost"] > 0) & ~cached
    return runs, info


def _used_tokens(sheet: Sheet, layout: Layout) -> Mask:
    used = np.zeros(len(sheet.frame), bool)
    for header in layout.undeclared:
        if usual.counts_tokens(header, sheet.frame[header]):
            used |= cells.matches(sheet.frame[header], r"[\s0.,]*[1-9].*")
    return used
