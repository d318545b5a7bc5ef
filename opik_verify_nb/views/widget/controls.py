"""The Policy tab's controls: one for each key, and the policy value that a change to it means."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from opik_verify_nb.analysis import distributions
from opik_verify_nb.analysis.group_keys import is_check, offered_fields
from opik_verify_nb.gate.decision import Decision
from opik_verify_nb.gate.criteria.budgets import BUDGETS, Budget
from opik_verify_nb.gate.release.keys import MAX_INCREASE, Keys
from opik_verify_nb.gate.wording import count, increase
from opik_verify_nb.views.plain import one_line

Control = dict[str, Any]

_MOST_CHOICES = 16
_OFF = {"pass_rate": "not_below_baseline"} | {b.key: None for b in BUDGETS}


class Controls:
    """The controls for a release verdict. Their ranges come from it, and stay put as they move."""

    def __init__(self, decision: Decision):
        self._decision = decision
        self._comparison, policy = decision.applied
        self.real = {"pass_threshold": decision.supposed.get("pass_threshold"), **policy.values}
        pair, marked = self._comparison.pair, [e["name"] for e in self.real["evaluators"]]
        fields = [name for name in offered_fields(decision) if not is_check(name)]
        self._choices = {
            "safety_tags": _first(self.real["safety_tags"], pair.tags["tag"].value_counts().index),
            "subgroup_key": _first(_names(self.real["subgroup_key"]), fields),
            "evaluators": _first(marked, distributions.score_names(decision)),
        }
        self._ranges = [distributions.score_range(decision, name) for name in self._choices["evaluators"]]

    def groups(self, values: Mapping[str, Any]) -> dict[str, list[Control]]:
        """The controls under their headings, set to `values`."""
        comparison = self._comparison
        items, runs = len(comparison.pair), int(comparison.total.max(initial=1))
        regressed, missing = int(comparison.regressed.sum()), int(comparison.missing.sum())
        thresholds = {str(n): count(n, "passed run") for n in range(1, min(runs, 100) + 1)}
        own = {} if self.real["pass_threshold"] else {"": "each item's own"}
        ids = [self.real["baseline_run_id"], comparison.pair.baseline.experiment_id]
        groups = {
            "Outcomes": [
                _slider("max_regressions", 0, max(10, regressed + 2)),
                _slider("pass_rate", 0, 1, 0.01) | {"off": "not below the baseline"},
                _choice("flaky_policy", {"exclude": "exclude", "count": "count"}),
                _choice("pass_threshold", own | thresholds),
                self._toggles("safety_tags", values),
                self._toggles("subgroup_key", values),
                _slider("subgroup_min_items", 1, min(items, 100)),
            ],
            "Latency and cost": [self._budget(b, values) for b in BUDGETS],
            "Evidence": [
                _slider("min_items", 0, items + max(10, items // 5)),
                _slider("max_missing", 0, max(10, missing + 2)),
                {"key": "judge_validated", "kind": "switch"},
                {"key": "review_unstable", "kind": "switch"},
                _choice("baseline_run_id", {"": "any baseline"} | {n: n for n in ids if n}),
            ],
        }
        for control in (control for group in groups.values() for control in group):
            key = control["key"]
            control |= {"value": values[key], "changed": values[key] != self.real[key]}
            if control["kind"] == "slider":
                control["is_off"] = key in _OFF and values[key] == _OFF[key]
                if not isinstance(self.real[key], str | None):
                    control["high"] = max(control["high"], self.real[key])
        marks = [self._mark(n, values) for n in range(len(self._ranges))]
        return groups | ({"Pass marks (evaluators)": marks} if marks else {})

    def read(self, values: Mapping[str, Any], control: str, value: Any) -> tuple[str, Any]:
        """The key that a control sets, and its new value. The policy itself checks that value.

        Args:
            values: The policy as the controls have it now.
            control: A key, then any of `:off`, `:POSITION` and `:POSITION:PART`.
            value: What the control holds: text, or a checkbox's state.
        """
        key, _, part = control.partition(":")
        if key == "evaluators":
            return key, self._evaluators(values[key], *part.split(":"), value=value)
        if key in self._choices:
            name = self._choices[key][int(part)]
            names = [other for other in _names(values[key]) if other != name] + [name] * value
            if set(names) == set(_names(self.real[key])):
                return key, self.real[key]
            return key, names if key == "safety_tags" or names[1:] else next(iter(names), None)
        if part == "off":
            return key, _OFF[key] if value else self._turned_on(key)
        if key in ("flaky_policy", "baseline_run_id") or isinstance(value, bool) or value == "":
            return key, None if value == "" else value
        return key, _number(value)

    def _turned_on(self, key: str) -> float:
        if self.real[key] != _OFF[key]:
            return self.real[key]
        if key == "pass_rate":
            return math.floor(100 * (self._comparison.rates[0] or 0)) / 100
        return getattr(Keys, key)

    def _toggles(self, key: str, values: Mapping[str, Any]) -> Control:
        options = [(one_line(name, 40), name in _names(values[key])) for name in self._choices[key]]
        return {"key": key, "kind": "toggles", "options": options}

    def _budget(self, budget: Budget, values: Mapping[str, Any]) -> Control:
        rise = (self._decision.criteria[budget.name].observed or {}).get("increase")
        high = min(max(1, math.ceil(rise or 0) + 0.5 * ((rise or 0) > 0.8)), MAX_INCREASE - 0.01)
        hint = "no figure to compare" if rise is None else f"{budget.label} {increase(rise)}"
        return _slider(budget.key, 0, high, 0.01) | {"off": "no limit", "hint": hint}

    def _mark(self, position: int, values: Mapping[str, Any]) -> Control:
        name, (low, high) = self._choices["evaluators"][position], self._ranges[position]
        now, real = (_named(v["evaluators"], name) for v in (values, self.real))
        ends = [low, high, *([float(real["threshold"])] if real else [])]
        step = 10.0 ** math.floor(math.log10((max(ends) - min(ends) or 1) / 20))
        low, high = math.floor(min(ends) / step) * step, math.ceil(max(ends) / step) * step
        control = _slider(f"evaluators:{position}", round(low, 12), round(high, 12), step)
        control |= {"kind": "mark", "name": one_line(name, 60), "changed": now != real}
        return control | {"value": now.get("threshold"), "direction": now.get("direction", "")}

    def _evaluators(self, now: list[Any], position: str, part: str = "", *, value: Any) -> Any:
        name, (low, high) = self._choices["evaluators"][int(position)], self._ranges[int(position)]
        fresh = {"name": name, "threshold": float(f"{(low + high) / 2:.2g}")}
        entry = _named(now, name) or _named(self.real["evaluators"], name) or fresh
        entry = entry | ({"direction": value} if part else {"threshold": _number(value)})
        entries = {e["name"]: e for e in now} | {name: entry}
        order = self._choices["evaluators"]
        return [entries[n] for n in order if entries.get(n, {}).get("direction")]


def _slider(key: str, low: float, high: float, step: float = 1) -> Control:
    return {"key": key, "kind": "slider", "low": low, "high": high, "step": step}


def _choice(key: str, options: Mapping[str, str]) -> Control:
    return {"key": key, "kind": "choice", "options": options}


def _first(own: list[str], others: Iterable[str]) -> list[str]:
    """All of the policy's own names, then others up to a number that fits."""
    return list(dict.fromkeys([*own, *others]))[: max(_MOST_CHOICES, len(own))]


def _names(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def _named(entries: list[dict[str, Any]], name: str) -> dict[str, Any]:
    return next((entry for entry in entries if entry["name"] == name), {})


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
