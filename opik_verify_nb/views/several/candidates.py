"""The report of several candidates: which may ship, and which is best."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.several.ranking import Ranking
from opik_verify_nb.evidence.entry import Entry
from opik_verify_nb.gate.wording import (
    count,
    listing,
    money,
    number,
    p_value,
    percent,
    signed,
)
from opik_verify_nb.views.charts.style import points
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import MOST_ROWS, Report
from opik_verify_nb.views.section import Cell, Link, Section
from opik_verify_nb.views.several.panels import Panel
from opik_verify_nb.views.several.report import (
    ID_WIDTH,
    Finding,
    SeveralReport,
    records,
    status_words,
    with_interval,
    written,
)
from opik_verify_nb.views.theme import GREY, STATUSES, Look

_BASELINE = Look("BASELINE", "·", GREY)
_MOST_SCORES, _MOST_DRAWN = 6, 20


@dataclass(frozen=True, kw_only=True, eq=False)
class CandidatesReport(SeveralReport):
    """Several candidates.

    Attributes:
        reports: Every run's, by candidate and then by run.
        numbered_alike: Groups of candidates whose names differ only in a final number.
    """

    ranking: Ranking
    reports: Mapping[str, Mapping[str, Report]]
    baseline: Entry | None = None
    numbered_alike: Sequence[Sequence[str]] = ()

    @cached_property
    def verdicts(self) -> dict[str, Report]:
        return {
            self._label(name, run): report
            for name in self.ranking.table["name"]
            for run, report in self.reports[name].items()
        }

    def _label(self, name: str, run: str | None = None) -> str:
        """The key in `verdicts` of a candidate's run, by default its worst."""
        return f"{name}: {run or self.ranking.worst[name]}" if len(self.reports[name]) > 1 else name

    def _worst(self, name: str) -> Report:
        return self.reports[name][self.ranking.worst[name]]

    def _finding(self) -> Finding:
        ranking, total = self.ranking, len(self.reports)
        if not (shipping := ranking.may_ship):
            return self._none_ships()
        look = STATUSES["ship"]
        look = Look(f"{len(shipping)} OF {total} MAY SHIP", look.mark, look.colour)
        found = [f"{listing(shipping)}.", *self._leads()]
        tied = ranking.leaders(shipping) or shipping
        step = f"Attach the verdict of {ranking.best or tied[0]} to the release review."
        if len(tied) > 1 and not ranking.best:
            step = f"Of those that may ship, {listing(tied)} cannot be told apart. "
            step += f"Choose on other grounds{self._lightest(tied)}."
        return look, found, self._unless_lucky(shipping, step)

    def _unless_lucky(self, offered: list[str], step: str) -> str:
        """The step, after a warning if it offers what may be the lucky one of several runs."""
        for names in self.numbered_alike:
            statuses = {self._worst(name).whole.status for name in names}
            if len(statuses) > 1 and {*names} & {*offered}:
                return (
                    f"If {listing(names)} are runs of one candidate, its worst run counts: pass "
                    f"`numbered_runs=True` (`--numbered-runs`). If they are not: {step}"
                )
        return step

    def _none_ships(self) -> Finding:
        # The table's order puts blocked candidates last; of the others, the mildest status is next.
        def distance(name: str) -> int:
            outcome = self._worst(name).whole
            order = outcome.policy.precedence if outcome.policy else ()
            return -order.index(outcome.status) if outcome.status in order else 1

        name = min(self.ranking.table["name"], key=distance)
        nearest = self._worst(name)
        if nearest.whole.status == "blocked":
            return nearest.look, ["No candidate has a verdict.", nearest.reason], nearest.next_step
        look = Look(f"NONE OF {len(self.reports)} MAY SHIP", nearest.look.mark, nearest.look.colour)
        reason = f"{name} comes closest ({nearest.look.word.lower()}: {nearest.reason})."
        step = self._unless_lucky([name], f"For {name}: {nearest.next_step}")
        return look, [reason, *self._leads()], step

    @property
    def _measure(self) -> str:
        return self.ranking.score.name if self.ranking.score else "pass rate"

    @property
    def _unit(self) -> str:
        return self._measure if self.ranking.score else "points"

    def _change(self, change: float) -> str:
        return signed(change) if self.ranking.score else points(change)

    def _leads(self) -> Iterator[str]:
        ranking = self.ranking
        table, (top, *tied) = ranking.table, ranking.leaders() or [""]
        if (rated := len(ranking.quality)) > 1:
            if tied:
                names = listing([top, *tied])
                yield f"On {self._measure} the leaders cannot be told apart: {names}."
            else:
                but = "" if top in ranking.may_ship else ", but may not ship"
                others = "all others" if rated == len(table) else "the others that have figures"
                yield f"{top} leads {others} on {self._measure}, beyond noise{but}."
        if better := table["name"][table["better"]].tolist():
            yield f"Better than the baseline: {listing(better)}."
        elif rated:
            yield "None is shown to be better than the baseline."

    def _lightest(self, names: list[str]) -> str:
        table = self.ranking.table.set_index("name").loc[names]
        found = [
            f"{word} here: {table[column].idxmin()}"
            for column, word in (("cost", "cheapest"), ("p90", "fastest"))
            if table[column].notna().all() and table[column].nunique() > 1
        ]
        return f" ({'; '.join(found)})" if found else ", or run more items"

    def _facts(self) -> Iterator[tuple[str, Cell]]:
        if self.baseline:
            experiment = self.baseline.experiment
            yield "Baseline", Link(self.baseline.name, experiment.url if experiment else None)
            if self.notes:
                yield "Chosen", "by date"
            runs = len(self.verdicts)
            in_runs = f", in {runs:,} runs" * (runs > len(self.reports))
            yield "Candidates", f"{len(self.reports):,}{in_runs}"
            if experiment:
                yield "Items", f"{len(experiment.items):,}"

    @cached_property
    def _own(self) -> dict[str, float]:
        """The baseline's figures."""
        baseline = self.ranking.baseline
        return baseline.figures(baseline) if baseline else {}

    def _time(self, value: float) -> str:
        assert self.ranking.baseline
        return self.ranking.baseline.latency.write(value, 0)

    def _lists(self) -> Iterator[Section]:
        yield self._table()
        held = [name for name in self.ranking.table["name"] if name not in self.ranking.may_ship]
        yield from self._reasons(
            "Why they may not ship", {name: self._label(name) for name in held}
        )
        yield from self._runs()
        yield from self._scores()
        yield from self._disagreements()

    def _table(self) -> Section:
        table, own = self.ranking.table, self._own
        rows = [
            (
                row.name,
                status_words(row.status),
                str(row.runs) * bool(table["runs"].max() > 1),
                written(row.pass_rate),
                with_interval((row.change, row.change_low, row.change_high), self._change),
                written(row.p_adjusted, _p),
                written(row.p90, self._time),
                written(row.cost, money),
            )
            for row in table.itertuples()
        ]
        figures = [
            f"{label} {write(own[name])}"
            for name, label, write in self._columns()
            if pd.notna(own.get(name))
        ]
        sentences = [f"The baseline: {', '.join(figures)}."] * bool(figures)
        if table["p"].count():
            sentences.append(
                f"Changes are in {self._unit}, with 95% intervals. Each p is adjusted over the "
                f"{count(int(table['p'].count()), 'candidate')}; the intervals are not."
            )
        sentences += [
            f"{listing(names)} differ only in a number, and count as separate candidates."
            for names in self.numbered_alike
        ]
        return Section(
            title="Candidates",
            sentences=tuple(sentences),
            columns=("Name", "Status", "Runs", "Pass rate", "Change", "p", "p90", "Cost"),
            rows=tuple(rows),
            items=tuple(map(self._label, table["name"])),
        )

    def _columns(self) -> list[tuple[str, str, Callable[[float], str]]]:
        return [
            ("pass_rate", "pass rate", percent),
            ("p90", "p90 latency", self._time),
            ("cost", "mean cost", money),
        ]

    def _runs(self) -> Iterator[Section]:
        runs = self.ranking.runs
        runs = runs[runs["name"].duplicated(keep=False)]
        if len(runs):
            yield Section(
                title="Runs that count together",
                sentences=("A candidate has its worst run's status, and its runs' mean figures.",),
                columns=("Candidate", "Run", "Status", "Pass rate"),
                rows=tuple(
                    (row.name, row.run, status_words(row.status), written(row.pass_rate))
                    for row in runs.itertuples()
                ),
                items=tuple(map(self._label, runs["name"], runs["run"], strict=True)),
            )

    def _scores(self) -> Iterator[Section]:
        scores = self.ranking.scores
        if scores.empty:
            return
        names = list(scores["score"].unique())
        cells = {
            (row.name, row.score): written(row.candidate, number)
            + written(row.change, lambda change: f" ({signed(change)})")
            for row in scores.itertuples()
        }
        more = f" Only in `scores`: {listing(names[_MOST_SCORES:])}." * (len(names) > _MOST_SCORES)
        yield Section(
            title="Scores",
            sentences=(f"Means, and their change from the baseline.{more}",),
            columns=("Name", *names[:_MOST_SCORES]),
            rows=tuple(
                (name, *(cells.get((name, score), "") for score in names[:_MOST_SCORES]))
                for name in scores["name"].unique()
            ),
            items=tuple(map(self._label, scores["name"].unique())),
        )

    def _disagreements(self) -> Iterator[Section]:
        shares, baseline = self.ranking.disagreements, self.ranking.baseline
        if shares.empty or baseline is None:
            return
        first = shares.head(MOST_ROWS)
        before = baseline.passed.reindex(first.index).map({1: "passes", 0: "fails"}).fillna("")
        rows = [
            (one_line(item, ID_WIDTH), was, *(listing(list(row.index[own])) for own in _sides(row)))
            for item, was, (_, row) in zip(
                self.shown_ids(first.index), before, first.iterrows(), strict=True
            )
        ]
        yield Section(
            title=f"Items on which candidates disagree: {len(shares):,}",
            sentences=("The most evenly split come first.",),
            columns=("Item", "Baseline", "Pass", "Fail", "Some runs pass"),
            rows=tuple(rows),
            left_out=len(shares) - len(first),
        )

    def _panels(self) -> dict[str, Panel]:
        ranking, score = self.ranking, self.ranking.score
        rated = ranking.table[ranking.table["name"].isin(ranking.quality.index)]
        if rated.empty or ranking.baseline is None:
            return {}
        table, own = rated.head(_MOST_DRAWN), self._own
        left_out = f"; {len(rated) - len(table):,} left out" * (len(rated) > len(table))
        *hover, base_hover = (
            ", ".join(f"{label} {write(row[name])}" for name, label, write in self._known(row))
            for row in [*table.to_dict("records"), own]
        )
        marks = pd.DataFrame(
            {"label": table["name"], "look": table["status"].map(STATUSES), "hover": hover}
        )
        bounds = {"low": table["change_low"], "high": table["change_high"]}
        panels = {
            "change": Panel(
                kind="rows",
                title=f"Change in {self._measure}",
                caption=f"{'Means' if score else 'Points'}, with 95% intervals{left_out}",
                points=marks.assign(value=table["change"], **bounds),
                write=self._change,
            )
        }
        before = ranking.baseline.scores[score.name].mean() if score else own["pass_rate"]
        way = "Down" if score and score.direction == "lower" else "Up"
        for name, label, write in self._columns()[:0:-1]:
            if table[name].count():
                rows = marks.assign(value=table["name"].map(ranking.quality), x=table[name])
                rows.loc[len(self.reports)] = ["baseline", _BASELINE, base_hover, before, own[name]]
                panels[name] = Panel(
                    kind="scatter",
                    title=f"{score.name if score else 'Pass rate'} against {label}",
                    caption=f"{way} and to the left is better",
                    points=rows.dropna(subset=["x", "value"]),
                    write=number if score else percent,
                    write_x=write,
                )
        return panels

    def _known(self, row: Mapping[str, Any]) -> list[tuple[str, str, Callable[[float], str]]]:
        return [column for column in self._columns() if pd.notna(row[column[0]])]

    def _data(self) -> dict[str, Any]:
        ranking, shares = self.ranking, self.ranking.disagreements
        names = ranking.table["name"]
        return {
            "baseline": self.baseline and self.baseline.name,
            "measure": self._measure,
            "may_ship": ranking.may_ship,
            "leaders": ranking.leaders(),
            "best": ranking.best,
            "table": records(ranking.table.assign(reason=[self._worst(n).reason for n in names])),
            "runs": records(ranking.runs),
            "scores": records(ranking.scores),
            "disagreements": dict(zip(self.shown_ids(shares.index), records(shares), strict=True)),
        }


def _sides(shares: pd.Series) -> tuple[pd.Series, ...]:
    return shares == 1, shares == 0, shares.between(0, 1, inclusive="neither")


def _p(p: float) -> str:
    return p_value(p).removeprefix("p ").removeprefix("= ")
