"""The report of a history: what declined, what broke and what only flips."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from opik_verify_nb.analysis.several.item_patterns import broken_by_chance
from opik_verify_nb.analysis.several.timeline import Timeline
from opik_verify_nb.evidence.pair import Pair
from opik_verify_nb.gate.wording import count, money, number, p_value, percent
from opik_verify_nb.views.plain import one_line
from opik_verify_nb.views.report import MOST_ROWS, Report
from opik_verify_nb.views.section import Cell, Section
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
from opik_verify_nb.views.theme import AMBER, BLUE, GREY, RED, STATUSES, Look

# Blue, and with no tick: a steady history is not a verdict that anything may ship.
_LOOKS = {
    "declining": Look("DECLINING", "✗", RED),
    "broken": Look("ITEMS BROKE", "✗", RED),
    "blocked": STATUSES["blocked"],
    "held": Look("NEWEST RUN HELD", "✗", RED),
    "unsettled": Look("UNSETTLED", "?", AMBER),
    "steady": Look("NO DECLINE FOUND", "·", BLUE),
}
_FIRST = Look("FIRST RUN", "·", GREY)
_TITLES = {"pass_rate": "Pass rate", "p90": "p90 latency", "cost": "Mean cost"}
_LABELS = {name: title.lower() for name, title in _TITLES.items()}
_STRIP, _MOST_SCORES = 24, 8


@dataclass(frozen=True, kw_only=True, eq=False)
class HistoryReport(SeveralReport):
    """A history. `reports` are the verdicts' by the names of their runs, oldest first."""

    timeline: Timeline
    reports: Mapping[str, Report]

    @cached_property
    def verdicts(self) -> dict[str, Report]:
        return dict(reversed(list(self.reports.items())))

    def _pairs(self) -> list[Pair]:
        alone = (step.results.comparison.pair for step in self.timeline.steps if step.results)
        return list(dict.fromkeys([*super()._pairs(), *alone]))

    def _finding(self) -> Finding:
        timeline, name = self.timeline, self.timeline.names[-1]
        items, newest = timeline.items, self.reports.get(name)
        worse = timeline.trends[timeline.trends["worse"].fillna(False)]
        broke, flaky = (items[items["pattern"] == each] for each in ("broke", "flaky"))
        undeclared = timeline.trends[timeline.trends["worse"].isna()]
        moved = worse if len(worse) else undeclared
        found = [self._trend(row) for row in moved.head(2).itertuples()]
        if len(broke):
            chance = ", which may be chance" * (not timeline.broken)
            found.append(f"{count(len(broke), 'item')} broke and stayed broken{chance}")
        if len(flaky):
            found.append(f"{count(len(flaky), 'item keeps', 'items keep')} flipping")
        if newest is None:
            found.append(f"no run before {name} could be read")
            step = "Correct the runs that are blocked."
        else:
            why = f" ({newest.reason.removesuffix('.')})" if newest.whole.exit_code else ""
            against = written(timeline.steps[-1].baseline, " against {}".format)
            found.append(f"the newest run, {name}{against}: {newest.look.word.lower()}{why}")
            step = (
                newest.next_step if newest.whole.exit_code else "Nothing here calls for a change."
            )
        if timeline.status == "declining":
            first, last = worse["first"].iloc[0], worse["last"].iloc[0]
            step = f"Verify {last} against {first} to see the items behind it."
            step += " Gate on an approved baseline, and not on the run before."
        elif timeline.status == "broken" or (len(broke) and timeline.status == "steady"):
            since = broke["failing_since"].value_counts(sort=False).idxmax()
            step = f"Look at what changed in {since}, and at its verdict."
        elif timeline.status == "unsettled" and len(undeclared):
            step = f"Give {undeclared['figure'].iloc[0]} a `direction` under `evaluators` in the "
            step += "policy: `higher` or `lower` if that is better, or `none` to only show it."
        return _LOOKS[timeline.status], [*(f"{each};" for each in found[:-1]), found[-1]], step

    def _trend(self, row: Any) -> str:
        write = self._writer(row.figure, row.kind)
        label = row.figure if row.kind == "score" else _LABELS[row.figure]
        moved = f"{label} {'fell' if row.change < 0 else 'rose'}"
        slow = ", though no step was held" * (
            pd.notna(row.worse) and bool(row.worse) and not row.held
        )
        values = f"from {write(row.before)} to {write(row.after)}"
        return f"{moved} {values} between {row.first} and {row.last}{slow}"

    def _writer(self, figure: str, kind: str = "") -> Callable[[float], str]:
        newest = self.timeline.newest
        if kind == "score" or newest is None:
            return number
        writers: dict[str, Callable[[float], str]] = {"pass_rate": percent, "cost": money}
        return writers.get(figure, lambda value: newest.latency.write(value, 0))

    def _facts(self) -> Iterator[tuple[str, Cell]]:
        timeline = self.timeline
        if timeline.newest and (suite := timeline.newest.info.suite_name):
            yield "Suite", suite
        if names := timeline.names:
            yield "Runs", f"{len(names):,}, from {names[0]} to {names[-1]}"
            yield "Items", f"{len(timeline.items):,}"

    def _lists(self) -> Iterator[Section]:
        yield self._runs()
        yield from self._trends()
        yield from self._items()
        held = {name: name for name, report in self.verdicts.items() if report.whole.exit_code}
        yield from self._reasons("Why runs did not pass", held)

    def _runs(self) -> Section:
        table = self.timeline.table
        # The usual baseline, the row below, is not repeated on every row.
        other = table["baseline"].where(table["baseline"] != table["name"].shift())
        table = table.assign(baseline=other).iloc[::-1]
        rows = [
            (
                row.name,
                written(row.created_at, lambda date: date.strftime("%Y-%m-%d")),
                written(row.version, str),
                status_words(row.status),
                written(row.baseline, str),
                written(row.recorded, str),
                with_interval((row.pass_rate, row.pass_rate_low, row.pass_rate_high), percent),
                written(row.p90, self._writer("p90")),
                written(row.cost, money),
            )
            for row in table.itertuples()
        ]
        columns = "Run", "Date", "Version", "Status", "Against", "Recorded", "Pass rate", "p90"
        unless = ", unless another is named" * bool(other.count())
        return Section(
            title="Runs, newest first",
            sentences=(f"Each status is against the run before{unless}. Intervals are 95%.",),
            columns=(*columns, "Cost"),
            rows=tuple(rows),
            items=tuple(table["name"]),
        )

    def _trends(self) -> Iterator[Section]:
        sentences = []
        for row in self.timeline.trends.itertuples():
            test = written(row.p_adjusted, p_value) or "more than the policy allows in one step"
            way = " The policy does not say which way is better." * pd.isna(row.worse)
            sentences.append(f"{self._trend(row)} ({test}).{way}")
        if sentences:
            how = "Each sets the first third of those runs against the last third."
            yield Section(title="Changes that built up", sentences=(*sentences, how))

    def _items(self) -> Iterator[Section]:
        items, since = self.timeline.items, "They failed in every run since."
        if not self.timeline.broken:
            since += " So few, in so few runs, may be chance."
        elif (chance := broken_by_chance(items)) >= 0.5:
            since += f" About {chance:,.0f} would look so by chance."
        for pattern, title, sentence in (
            ("broke", "Broke and stayed broken", since),
            ("flaky", "Keep flipping", "They went from pass to fail, or back, twice or more."),
            (
                "just_failed",
                "Failed for the first time",
                "The next run may tell a break from a flip.",
            ),
        ):
            if len(own := items[items["pattern"] == pattern]):
                yield self._listed(own, pattern, title, sentence)

    def _listed(self, items: pd.DataFrame, pattern: str, title: str, sentence: str) -> Section:
        first = items.head(MOST_ROWS)
        results = self.timeline.passed.loc[first["item_id"]].iloc[:, -_STRIP:]
        strips = ["".join({1: "·", 0: "✗"}.get(x, "?") for x in row) for row in results.to_numpy()]
        rows = tuple(
            (
                one_line(item, ID_WIDTH),
                written(row.failing_since, str) * (pattern == "broke"),
                f"{row.flips:,}" * (pattern == "flaky"),
                f"{row.passes:,} of {row.runs:,}",
                strip,
            )
            for item, row, strip in zip(
                self.shown_ids(first["item_id"]), first.itertuples(), strips, strict=True
            )
        )
        return Section(
            title=f"{title}: {len(items):,}",
            sentences=(sentence,),
            columns=(
                "Item",
                "Since",
                "Flips",
                "Passed",
                f"Last {results.shape[1]} runs (✗ failed)",
            ),
            rows=rows,
            left_out=len(items) - len(first),
        )

    def _panels(self) -> dict[str, Panel]:
        table, scores = self.timeline.table, self.timeline.scores
        panels = {
            name: self._series(
                label, table[[name, f"{name}_low", f"{name}_high"]], self._writer(name)
            )
            for name, label in _TITLES.items()
            if table[name].count()
        }
        for name in scores["score"].unique()[:_MOST_SCORES]:
            own = scores[scores["score"] == name].set_index("name").reindex(table["name"])
            panels[f"score.{name}"] = self._series(name, own.drop(columns="score"), number)
        return panels

    def _series(self, title: str, values: pd.DataFrame, write: Callable[[float], str]) -> Panel:
        table = self.timeline.table
        rows = pd.DataFrame(values.to_numpy(float), columns=["value", "low", "high"])
        hover = [
            ", ".join(filter(None, [with_interval(value, write), *_about(run)]))
            for value, run in zip(rows.to_numpy(), table.itertuples(), strict=True)
        ]
        versions = table["version"].dropna()
        changes = versions[versions != versions.shift()].iloc[1:]
        ringed = table["recorded"].map(STATUSES.get)
        caption = ["95% intervals"] * bool(rows["low"].count())
        caption += ["ring: recorded verdict"] * bool(ringed.count())
        caption += ["dashes: new version"] * bool(len(changes))
        looks = [STATUSES.get(status, _FIRST) for status in table["status"]]
        return Panel(
            kind="series",
            title=title,
            caption="; ".join(caption),
            points=rows.assign(label=table["name"], look=looks, hover=hover, ringed=ringed),
            write=write,
            dividers=changes.to_dict(),
        )

    def _data(self) -> dict[str, Any]:
        timeline, items = self.timeline, self.timeline.items
        items = items[items["pattern"] != "always_passing"]
        return {
            "status": timeline.status,
            "table": records(timeline.table),
            "scores": records(timeline.scores),
            "trends": records(timeline.trends),
            "items": records(items.assign(item_id=self.shown_ids(items["item_id"]))),
        }


def _about(run: Any) -> list[str]:
    return [
        written(run.status, str),
        written(run.recorded, "recorded as {}".format),
        written(run.version, "version {}".format),
    ]
