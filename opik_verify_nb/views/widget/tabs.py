"""The explorer's tabs, and what each shows above the item table."""

from functools import cached_property
from typing import Any

import pandas as pd

from opik_verify_nb.analysis import charts, distributions
from opik_verify_nb.analysis.group_keys import gated_fields
from opik_verify_nb.analysis.margins import margins
from opik_verify_nb.analysis.noise import evidence
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.criteria.pass_rate import pass_rule
from opik_verify_nb.gate.decision import Decision, with_figures
from opik_verify_nb.gate.wording import count, p_value, percent
from opik_verify_nb.views import lists
from opik_verify_nb.views.charts import figures
from opik_verify_nb.views.charts.style import in_points, points
from opik_verify_nb.views.excerpt import criterion_line, in_reading_order
from opik_verify_nb.views.names import has_case_policy
from opik_verify_nb.views.plain import apart, clip, one_line
from opik_verify_nb.views.section import Section, fitted
from opik_verify_nb.views.widget.filters import Filter
from opik_verify_nb.views.widget.labels_tab import Labels
from opik_verify_nb.views.widget.policy_tab import PolicyTab
from opik_verify_nb.views.widget.review_tab import ReviewTab
from opik_verify_nb.views.widget.tab import Content, Tab
from opik_verify_nb.views.word_diff import word_diff

GROUPS = 20
_OVERVIEW_GROUPS, _MOST_SCORES = 6, 50
_ROWS, _WIDTH, _PROMPT = 12, 240, 2000


class Overview(Tab):
    name, title = "overview", "Overview"
    explanation: list[Section] | None = None

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        return True

    def build(self) -> Content:
        return self._overview

    def on_load(self, *_: Any) -> None:
        from opik_verify_nb.views.explanation import explanation

        if self.explanation is None:
            sections = explanation(self.decision).sections
            self.explanation = [fitted(section, _ROWS, _WIDTH) for section in sections]

    @cached_property
    def _overview(self) -> Content:
        decision = self.decision
        criteria, folds = in_reading_order(criterion_line(decision, n) for n in decision.criteria)
        content = Content({"criteria": criteria, "folds": folds, "figures": [], "ledger": []})
        content.values |= _configs(self.state.report.configs)
        content.values["margins"] = {
            row.name: one_line(row.margin.removeprefix("none found, "), _WIDTH)
            for row in margins(decision).itertuples()
            if row.margin != decision.criteria[row.name].finding
        }
        content.values["notes"] = [one_line(note, 4 * _WIDTH) for note in decision.notes[:_ROWS]]
        if has_case_policy(decision):
            from opik_verify_nb.views.ledger import ledger

            content.values["ledger"] = [
                fitted(section, _ROWS, _WIDTH) for section in ledger(decision, _ROWS)
            ]
        if with_figures(decision):
            changes = charts.rate_changes(decision, gated_fields(decision), _OVERVIEW_GROUPS)
            content.plot("flips", charts.flips(decision.comparison), figures.flips)
            content.plot("pass_rate", changes, figures.rate_changes)
            content.values["figures"] = _headline_figures(decision)
        return content


class Items(Tab):
    name, title = "items", "Items"

    @classmethod
    def offered(cls, decision: Decision) -> bool:
        return True


class Slices(Tab):
    """The groups of one or two fields, a page at a time, and the slices that fell."""

    name, title, criteria = "slices", "Slices", ("subgroups",)
    page = 0
    found: dict[str, Any] | None = None

    @cached_property
    def fields(self) -> tuple[str, ...]:
        gated = gated_fields(self.decision)
        return tuple(gated) if len(gated) == 2 else (*self.state.fields[:1], "", "")[:2]

    @property
    def columns(self) -> list[str]:
        return [f"data.{name}" for name in self.fields]

    def build(self) -> Content:
        content = Content({"fields": self.state.fields, "groups": 0, "groups_per_page": GROUPS})
        if fields := tuple(dict.fromkeys(name for name in self.fields if name)):
            chart = charts.rate_changes(self.decision, fields, GROUPS, self.page * GROUPS)
            content.plot("groups", chart, figures.rate_changes)
            content.values["groups"] = len(chart.table) - 1 + chart.facts["left_out"]
        return content

    def on_field(self, which: str, position: str) -> None:
        name = self.state.fields[int(position)] if position else ""
        self.fields = (name, self.fields[1]) if which == "0" else (self.fields[0], name)
        self.on_page("", "0")

    def on_page(self, _: str, page: str) -> None:
        self.page = int(page)

    def on_load(self, *_: Any) -> None:
        from opik_verify_nb.analysis.slices import search

        if self.found is None:
            found = search(self.decision)
            rows = [
                row
                | {
                    "filter": self._filter(row["slice"], found.masks),
                    "p": p_value(row["p_adjusted"]),
                }
                for row in found.table.to_dict("records")
            ]
            note = one_line(found.table.attrs["note"], 4 * _WIDTH)
            self.found = {"note": note, "rows": rows}

    def on_slice(self, position: str, _: Any = None) -> None:
        assert self.found
        self.state.filters.toggle(self.found["rows"][int(position)]["filter"])

    def _filter(self, label: str, masks: dict[str, pd.Series]) -> Filter:
        fields = [name for name in self.state.fields if f"{name}=" in label]
        return Filter("slice", label, label, masks[label], fields)


class Flakiness(Tab):
    name, title, criteria = "flakiness", "Flakiness", ("stability",)

    def build(self) -> Content:
        decision = self.decision
        comparison, known = decision.comparison, evidence(decision)
        content = Content({"known": comparison.flakiness_known, "case": has_case_policy(decision)})
        if grid := charts.run_grid(comparison):
            content.plot("flakiness", grid, figures.run_grid)
        flaky = count(int(comparison.items["flaky"].sum()), "item")
        content.values["figures"] = [("Flaky", flaky, "both pass and fail under the same code")]
        if grid and known["k"]:
            k, test = known["k"], f"{p_value(known['run_test_p'])}, item for item"
            content.values["figures"] += [
                ("Runs passed", _both(known, "run_pass_rate"), test),
                (f"pass^{k}", _both(known, "pass_k"), f"the chance that {k} runs all pass"),
            ]
        names = [name for name in ("regressions", "stability") if name in decision.criteria]
        content.values["criteria"] = [criterion_line(decision, name) for name in names]
        return content


class Budgets(Tab):
    name, title, criteria = "budgets", "Latency and cost", ("latency", "cost")

    @property
    def columns(self) -> list[str]:
        return list(self.criteria)

    def build(self) -> Content:
        decision = self.decision
        gates = {
            b.name: b.name in decision.criteria and criterion_line(decision, b.name)
            for b in budgets_of(decision.pair)
        }
        return Content({"budgets": gates}, figures.budget_plots(decision))


class Scores(Tab):
    """Every score's two means, and two of the scores item by item."""

    name, title, criteria = "scores", "Scores", ("scores",)
    page = 0

    @property
    def columns(self) -> list[str]:
        return [f"score.{name}" for name, _ in self._on_page]

    @cached_property
    def _plotted(self) -> list[tuple[str, str | None]]:
        return list(distributions.item_score_names(self.decision).items())

    @property
    def _on_page(self) -> list[tuple[str, str | None]]:
        return self._plotted[2 * self.page :][:2]

    def build(self) -> Content:
        decision = self.decision
        means = fitted(lists.scores(decision, _MOST_SCORES), _MOST_SCORES, _WIDTH)
        line = "scores" in decision.criteria and criterion_line(decision, "scores")
        content = Content({"means": means, "line": line, "plotted": len(self._plotted)})
        for position, score in enumerate(self._on_page, 2 * self.page):
            chart = distributions.scores(decision.comparison, *score)
            content.plot(f"score{position}", chart, figures.scores)
        return content

    def on_page(self, _: str, page: str) -> None:
        self.page = int(page)


TABS: tuple[type[Tab], ...] = (
    Overview,
    Items,
    ReviewTab,
    Slices,
    Flakiness,
    Budgets,
    Scores,
    Labels,
    PolicyTab,
)


def _both(known: dict[str, Any], name: str) -> str:
    return f"{percent(known[f'baseline_{name}'])} → {percent(known[f'candidate_{name}'])}"


def _headline_figures(decision: Decision) -> list[tuple[str, str, str]]:
    comparison, known = decision.gated, evidence(decision)
    before, after = comparison.rates
    if before is None or after is None:
        return []
    low, high = map(points, known["difference_interval"])
    repeated = comparison.items["baseline_runs_total"].max() > 1
    rule = pass_rule(comparison) if repeated else "one run of each"
    fixed, regressed = int(comparison.fixed.sum()), int(comparison.regressed.sum())
    test = f"sign test {p_value(known['sign_test_p'])}"
    if hesitant := fixed + regressed - known["fixes"] - known["regressions"]:
        test += f", without {hesitant:,} where the judge hesitated"
    return [
        ("Pass rate", f"{percent(before)} → {percent(after)}", "baseline → candidate"),
        ("Change", in_points(known["difference"]), f"95% interval {low} to {high}"),
        ("Fixed and regressed", f"▲ {fixed:,} ▼ {regressed:,}", test),
        ("Scored", f"{known['items']:,} of {count(len(comparison.pair), 'item')}", rule),
    ]


def _configs(configs: list[tuple[str, str, str]]) -> dict[str, Any]:
    rows = []
    for key, before, after in configs[:_ROWS]:
        fits = max(len(before), len(after)) <= _PROMPT
        texts = [
            clip(text, _PROMPT) for text in ((before, after) if fits else apart(before, after))
        ]
        prose = all(" " in text for text in texts)
        marked = (prose and word_diff(*texts)) or [[(text, False)] for text in texts]
        rows.append((one_line(key, _WIDTH), *marked))
    return {"configs": rows, "more_configs": len(configs) - len(rows)}
