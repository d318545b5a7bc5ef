"""What each tab shows above the item table: values for its template, and its plots."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from opik_verify_nb.analysis import charts, distributions
from opik_verify_nb.analysis.charts import Chart
from opik_verify_nb.analysis.group_keys import gated_fields, offered_fields
from opik_verify_nb.analysis.margins import margins
from opik_verify_nb.analysis.noise import evidence
from opik_verify_nb.gate.criteria.budgets import budgets_of
from opik_verify_nb.gate.criteria.pass_rate import pass_rule
from opik_verify_nb.gate.decision import Decision, with_figures
from opik_verify_nb.gate.wording import count, p_value, percent
from opik_verify_nb.views.charts import figures
from opik_verify_nb.views.charts.parts import Spec
from opik_verify_nb.views.charts.style import points
from opik_verify_nb.views.excerpt import criterion_line
from opik_verify_nb.views.names import has_case_policy
from opik_verify_nb.views.plain import apart, clip, one_line
from opik_verify_nb.views.section import Section, fitted
from opik_verify_nb.views.word_diff import word_diff

GROUPS = 20
_OVERVIEW_GROUPS = 6
_ROWS, _WIDTH, _PROMPT = 12, 240, 2000


@dataclass
class Tab:
    """A tab's template values, and each of its plots with the chart that it draws."""

    values: dict[str, Any] = field(default_factory=dict)
    plots: dict[str, tuple[Chart, Spec]] = field(default_factory=dict)

    def plot(self, name: str, chart: Chart, draw: Callable[[Chart], Spec]) -> None:
        self.plots[name] = chart, draw(chart)


def overview(decision: Decision, configs: list[tuple[str, str, str]]) -> Tab:
    criteria = [criterion_line(decision, name) for name in decision.criteria]
    tab = Tab({"criteria": criteria, "figures": [], "ledger": [], **_configs(configs)})
    tab.values["margins"] = {
        row.name: one_line(row.margin.removeprefix("none found, "), _WIDTH)
        for row in margins(decision).itertuples()
        if row.margin != decision.criteria[row.name].finding
    }
    tab.values["notes"] = [one_line(note, 4 * _WIDTH) for note in decision.notes[:_ROWS]]
    if has_case_policy(decision):
        from opik_verify_nb.views.ledger import ledger

        tab.values["ledger"] = [
            fitted(section, _ROWS, _WIDTH) for section in ledger(decision, _ROWS)
        ]
    if with_figures(decision):
        changes = charts.rate_changes(decision, gated_fields(decision), _OVERVIEW_GROUPS)
        tab.plot("flips", charts.flips(decision.comparison), figures.flips)
        tab.plot("pass_rate", changes, figures.rate_changes)
        tab.values["figures"] = _headline_figures(decision)
    return tab


def explanation(decision: Decision) -> list[Section]:
    from opik_verify_nb.views.explanation import explanation

    return [fitted(section, _ROWS, _WIDTH) for section in explanation(decision).sections]


def slices(decision: Decision, fields: tuple[str, ...], page: int) -> Tab:
    """The groups of `fields`, a page at a time, those that lost the most items first."""
    tab = Tab({"fields": offered_fields(decision), "groups": 0})
    if fields:
        chart = charts.rate_changes(decision, fields, GROUPS, page * GROUPS)
        tab.plot("groups", chart, figures.rate_changes)
        tab.values["groups"] = len(chart.table) - 1 + chart.facts["left_out"]
    return tab


def found_slices(decision: Decision) -> dict[str, Any]:
    from opik_verify_nb.analysis.slices import search

    found = search(decision)
    rows = [
        row | {"words": one_line(row["slice"], _WIDTH), "p": p_value(row["p_adjusted"])}
        for row in found.table.to_dict("records")
    ]
    note = one_line(found.table.attrs["note"], 4 * _WIDTH)
    return {"note": note, "rows": rows, "masks": found.masks}


def flakiness(decision: Decision) -> Tab:
    comparison, known = decision.comparison, evidence(decision)
    tab = Tab({"known": comparison.flakiness_known, "case": has_case_policy(decision)})
    if grid := charts.run_grid(comparison):
        tab.plot("flakiness", grid, figures.run_grid)
    flaky = count(int(comparison.items["flaky"].sum()), "item")
    tab.values["figures"] = [("Flaky", flaky, "both pass and fail under the same code")]
    if grid and known["k"]:
        k, test = known["k"], f"{p_value(known['run_test_p'])}, item for item"
        tab.values["figures"] += [
            ("Runs passed", _both(known, "run_pass_rate"), test),
            (f"pass^{k}", _both(known, "pass_k"), f"the chance that {k} runs all pass"),
        ]
    names = [name for name in ("regressions", "stability") if name in decision.criteria]
    tab.values["criteria"] = [criterion_line(decision, name) for name in names]
    return tab


def budgets(decision: Decision) -> Tab:
    gates = {
        b.name: b.name in decision.criteria and criterion_line(decision, b.name)
        for b in budgets_of(decision.pair)
    }
    return Tab({"budgets": gates}, figures.budget_plots(decision))


def scores(decision: Decision, first: int) -> Tab:
    """Two of the scores, from position `first`."""
    names = distributions.score_names(decision.comparison)
    tab = Tab({"scores": len(names)})
    for position, name in enumerate(names[first : first + 2], first):
        tab.plot(
            f"score{position}", distributions.scores(decision.comparison, name), figures.scores
        )
    return tab


def _both(known: dict[str, Any], name: str) -> str:
    return f"{percent(known[f'baseline_{name}'])} → {percent(known[f'candidate_{name}'])}"


def _headline_figures(decision: Decision) -> list[tuple[str, str, str]]:
    comparison, known = decision.comparison, evidence(decision)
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
        ("Change", f"{points(known['difference'])} points", f"95% interval {low} to {high}"),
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
